"""results.json, with one test on each line so that it can be searched and diffed."""

import json
from collections.abc import Iterator
from typing import Any

from torch_conform.results.journal import FORMAT
from torch_conform.results.outcome import Outcome
from torch_conform.results.run import Verdict


def render(outcome: Outcome) -> Iterator[str]:
    run = outcome.run
    head = {
        "format": FORMAT,
        "complete": outcome.complete,
        "exit_code": outcome.exit_code,
        "conclusion": outcome.conclusion,
        "started": run.header["started"],
        "device": {"name": run.header["arguments"]["device"], **run.identity, **run.circumstances},
        "selected": {key: value for key, value in run.header["selected"].items() if key != "files"},
        "counts": outcome.counts,
        "notes": run.notes,
    }
    yield json.dumps(head, indent=1).removesuffix("\n}") + ',\n "tests": ['
    for index, verdict in enumerate(outcome.verdicts):
        yield f"{',' if index else ''}\n  {json.dumps(_entry(verdict))}"
    yield "\n ]\n}\n"


def _entry(verdict: Verdict) -> dict[str, Any]:
    result, rerun = verdict.result, verdict.rerun
    optional = {
        "known_failure": verdict.known,
        "recurrence": rerun and rerun.recurrence,
        "recurrence_note": rerun and rerun.note,
        "detail": result.detail,
        "output": result.output,
    }
    return {
        "id": result.id,
        "status": result.status,
        "expected": verdict.expected,
        "reason": verdict.reason,
        "seconds": result.seconds,
        **result.facts,
        **{key: value for key, value in optional.items() if value},
    }
