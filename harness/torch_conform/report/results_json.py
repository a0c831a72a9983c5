"""results.json, with one test or kernel on each line so that it can be searched and diffed."""

import json
from collections.abc import Iterator
from typing import Any

from torch_conform.report.digest import Digest
from torch_conform.results.coverage import INVENTORY, REACHED
from torch_conform.results.journal import FORMAT
from torch_conform.results.language import FUNCTIONS, SHOWN
from torch_conform.results.run import Verdict

_SUMMED_UP = (REACHED, INVENTORY, SHOWN, FUNCTIONS)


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
            | ({"models": cause.models} if cause.models else {})
            for cause in digest.causes
        ],
        "fallbacks": [total._asdict() for total in digest.fallback_totals],
        "models": [model.to_json() for model in digest.models],
        "stale_known_failures": digest.stale,
    }
    yield json.dumps(head, indent=1).removesuffix("\n}") + ',\n "tests": ['
    for index, verdict in enumerate(outcome.verdicts):
        entry = _entry(verdict, cause_of.get(verdict.result.id))
        yield f"{',' if index else ''}\n  {json.dumps(entry)}"
    yield '\n ],\n "coverage": ['
    for index, kernel in enumerate(digest.kernels):
        yield f"{',' if index else ''}\n  {json.dumps(kernel.to_json())}"
    yield '\n ],\n "triton": ['
    for index, row in enumerate(digest.triton_table):
        yield f"{',' if index else ''}\n  {json.dumps(row.to_json())}"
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
        **{key: fact for key, fact in result.facts.items() if key not in _SUMMED_UP},
        **{key: value for key, value in optional.items() if value},
    }
