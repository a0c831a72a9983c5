"""results.json, with one test on each line so that it can be searched and diffed."""

import json
from collections.abc import Iterator
from typing import Any

from torch_conform.report.digest import Digest
from torch_conform.results.journal import FORMAT
from torch_conform.results.run import Verdict


def render(digest: Digest) -> Iterator[str]:
    outcome, run = digest.outcome, digest.outcome.run
    cause_of = digest.cause_numbers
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
        "causes": [
            {"cause": str(cause), "tests": len(cause.failures), "example": cause.failures[0].id}
            for cause in digest.causes
        ],
        "fallbacks": [total._asdict() for total in digest.fallback_totals],
        "stale_known_failures": digest.stale,
    }
    yield json.dumps(head, indent=1).removesuffix("\n}") + ',\n "tests": ['
    for index, verdict in enumerate(outcome.verdicts):
        entry = _entry(verdict, cause_of.get(verdict.result.id))
        yield f"{',' if index else ''}\n  {json.dumps(entry)}"
    yield "\n ]\n}\n"


def _entry(verdict: Verdict, cause: int | None) -> dict[str, Any]:
    result, rerun = verdict.result, verdict.rerun
    optional = {
        "cause": cause,
        "known_failure": verdict.known,
        "known_failure_missed": verdict.near_miss,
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
