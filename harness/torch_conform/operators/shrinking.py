"""Shrinks a generated program inside its test, so that the failure names only what it needs."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from torch_conform.calls import Call
from torch_conform.operators.scorecard import Scorecard, verdict_of
from torch_conform.oracle.expected import Expected
from torch_conform.oracle.verdict import Mismatch
from torch_conform.results.signature import signature_of
from torch_conform.results.text import first_line

_SECONDS_TO_SHRINK = 60  # in one test. Each attempt is a compilation.


def smallest_failing(
    card: Scorecard, expected: Expected, simpler: Callable[[Call], Iterator[Call]]
) -> Expected:
    """The smallest part that fails alike. It is the whole if that is right, or not the first."""
    mismatch = None if card.failed else _mismatch(card, expected)
    candidates, tried = simpler(expected.call), set[str]()
    deadline = time.monotonic() + _SECONDS_TO_SHRINK
    while mismatch and time.monotonic() < deadline and (call := next(candidates, None)):
        if str(call) not in tried and (part := card.reference(replace(call, is_guess=True))):
            tried.add(str(call))
            found = _mismatch(card, part)
            if (
                found
                and _error(found) == _error(mismatch)
                and found.is_slight <= mismatch.is_slight
            ):
                expected, candidates = part, simpler(part.call)
    return expected


def _error(mismatch: Mismatch) -> str:
    return signature_of(first_line(mismatch.problem)) if mismatch.error else ""


def _mismatch(card: Scorecard, expected: Expected) -> Mismatch | None:
    executor = card.executor
    verdict = verdict_of(lambda: executor.check(executor.make(expected, expected.call)))
    return verdict if isinstance(verdict, Mismatch) else None
