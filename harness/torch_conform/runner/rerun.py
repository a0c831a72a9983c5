"""Runs unexpected failures again, to tell steady ones from flakes and from victims of order."""

import re
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from torch_conform.results.records import FAILURES, Recurrence, Result, Status, file_of
from torch_conform.results.run import Rerun
from torch_conform.runner.batch import ExecutedTest
from torch_conform.runner.machine import Seat
from torch_conform.runner.schedule import Job
from torch_conform.worker.protocol import PlannedTest

_FEWEST_SECONDS = 30
_SHARE_OF_THE_RUN = 0.2


class _NoAnswer(Exception):
    """The budget is spent, or the process did not get as far as the test."""


def deadline_after(seconds_spent: float) -> float:
    return time.monotonic() + max(_FEWEST_SECONDS, _SHARE_OF_THE_RUN * seconds_spent)


def most_telling(failures: Sequence[Result], limit: int) -> list[Result]:
    """Picks up to `limit` failures: one of each kind before a second of any.

    Thousands of failures often share one cause.
    """
    seen: Counter[tuple[str, str]] = Counter()
    ranks = {}
    for result in failures:
        kind = file_of(result.id), re.sub(r"\d+", "", result.reason)[:60]
        seen[kind] += 1
        ranks[result.id] = seen[kind]
    worth_it = [result for result in failures if not _is_certain(result)]
    return sorted(worth_it, key=lambda result: ranks[result.id])[:limit]


def _is_certain(failure: Result) -> bool:
    return failure.status is Status.UNSUPPORTED or bool(failure.facts.get("only_fell_back"))


class Diagnosis(Job):
    def __init__(
        self,
        executed: ExecutedTest,
        first_results: Mapping[str, Result],
        deadline: float,
        record: Callable[[Rerun], None],
    ) -> None:
        self.demand = executed.runner.demand
        self._runner = executed.runner
        self._test = executed.sequence[executed.position]
        self._earlier = executed.sequence[: executed.position]
        self._first_results = first_results
        self._deadline = deadline
        self._record = record

    def run(self, seat: Seat) -> None:
        with suppress(_NoAnswer):
            for finding in self._findings(seat):
                self._record(finding)

    def _findings(self, seat: Seat) -> Iterator[Rerun]:
        """Reruns the test, and yields ever better founded accounts of when it fails.

        Each replaces the last, since the budget may end at any point.
        """
        if self._fails_after([], seat):
            yield Rerun(Recurrence.STEADY)
            return
        yield Rerun(Recurrence.FLAKY, "passed when run alone")
        if not self._earlier or self._fails_after([], seat):
            return
        if not self._fails_after(self._earlier, seat):
            yield Rerun(Recurrence.FLAKY, "passed alone, and after the same tests")
            return
        suspects = self._earlier
        while len(suspects) > 1:
            names = [test.name for test in suspects]
            yield Rerun(Recurrence.ORDER, f"fails after {names[0]} to {names[-1]}", names)
            halves = suspects[len(suspects) // 2 :], suspects[: len(suspects) // 2]
            guilty = next((half for half in halves if self._fails_after(half, seat)), None)
            if guilty is None:
                return
            suspects = guilty
        yield Rerun(Recurrence.ORDER, f"fails after {suspects[0].name}", [suspects[0].name])

    def _fails_after(self, earlier: Sequence[PlannedTest], seat: Seat) -> bool:
        file, tests = self._runner.file, [*earlier, self._test]
        ids = [f"{file.source.id}::{test.name}" for test in tests]
        cost = file.seconds_to_list + sum(self._first_results[id].seconds for id in ids)
        if time.monotonic() + cost > self._deadline:
            raise _NoAnswer
        statuses = {result.id: result.status for result in self._runner.results(seat, deque(tests))}
        if statuses.get(ids[-1], Status.SKIP) is Status.SKIP:
            raise _NoAnswer
        return statuses[ids[-1]] in FAILURES
