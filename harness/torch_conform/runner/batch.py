"""Tests of one file that run in one process and, if that is lost, in the next."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from typing_extensions import Self

from torch_conform.results.records import Result
from torch_conform.runner import supervise
from torch_conform.runner.history import LONGEST_WARM_UP, SECONDS_ROUND_A_TEST
from torch_conform.runner.machine import Seat, Site
from torch_conform.runner.plan import CardDemand, ListedFile
from torch_conform.runner.schedule import Job
from torch_conform.worker import protocol
from torch_conform.worker.protocol import PlannedTest

_SECONDS_WORTH_A_PROCESS = 2.0
_RECENT_TESTS = 20
_MOST_FAILED_IMPORTS = 2


@dataclass(frozen=True)
class FileRunner:
    """Runs any of one file's tests in a new process."""

    site: Site
    file: ListedFile
    filter: protocol.Filter
    probed: Mapping[str, str | None]
    demand: CardDemand
    #: For each of its processes, the seconds that went on no test.
    overheads: list[float] = field(default_factory=list)

    def start_ahead(self) -> None:
        self.site.start_ahead(self.file.source.id, protocol.Proceed(self.probed))

    def results(self, seat: Seat, queue: deque[PlannedTest]) -> Iterator[Result]:
        source, digest, only = self.file.source, self.file.digest, None
        if source.shipped:  # a user's file is listed whole, since it may differ on each import
            only = frozenset(test.name for test in queue.copy())
            digest = protocol.digest_of(only)
        task = protocol.OpenFile(source, self.filter, planning=False, only=only)
        proceed = protocol.Proceed(self.probed)
        return self.site.stream(supervise.run_tests, seat, task, digest, proceed, queue)


@dataclass(frozen=True)
class ExecutedTest:
    """A test that has run, with what ran before it in its process."""

    runner: FileRunner
    sequence: Sequence[PlannedTest]
    position: int


class BatchJob(Job):
    """A job that runs some of one file's tests, and records their results."""

    def __init__(
        self,
        runner: FileRunner,
        tests: Sequence[PlannedTest],
        record: Callable[[Result, ExecutedTest | None], None],
    ) -> None:
        self.demand = runner.demand
        self._runner = runner
        self._tests = list(tests)
        self._record = record
        self._queue: deque[PlannedTest] = deque()
        self._finished = 0
        self._seconds = 0.0
        #: What its first test may have spent on lazy loading, which a new process would spend too.
        self._warm_up = 0.0
        self._recent_seconds: deque[float] = deque(maxlen=_RECENT_TESTS)
        self._failed_imports = 0
        self._lock = threading.Lock()

    def prepare(self) -> None:
        self._runner.start_ahead()

    def run(self, seat: Seat) -> None:
        sequence, self._finished, self._seconds = list(self._tests), 0, 0.0
        self._queue, started = deque(sequence), time.monotonic()
        try:
            for result in self._runner.results(seat, self._queue):
                if result.id == self._runner.file.source.id:
                    self._record(result, None)
                else:
                    if sequence[self._finished].needs.foundation:
                        result.facts["foundation"] = True
                    self._record(result, ExecutedTest(self._runner, sequence, self._finished))
                    self._count(result.seconds)
            self._failed_imports += not self._finished
            on_tests = self._seconds + self._finished * SECONDS_ROUND_A_TEST
            self._runner.overheads.append(max(0.0, time.monotonic() - started - on_tests))
        finally:
            with self._lock:
                self._queue = deque()
                del self._tests[: self._finished]

    def _count(self, seconds: float) -> None:
        if self._finished:
            self._recent_seconds.append(seconds)
        else:
            self._warm_up = min(seconds, LONGEST_WARM_UP)
        self._finished += 1
        self._seconds += seconds

    def is_unfinished(self) -> bool:
        return bool(self._tests) and self._failed_imports < _MOST_FAILED_IMPORTS

    def split_off(self) -> Self | None:
        """Gives up the second half of the remaining tests, if they are worth another process."""
        with self._lock:
            half = (len(self._queue) + 1) // 2
            cost = max(_SECONDS_WORTH_A_PROCESS, self._runner.file.seconds_to_list + self._warm_up)
            if half * self._pace() < cost:
                return None
            taken: deque[PlannedTest] = deque()
            with suppress(IndexError):  # the worker has got there first
                for _ in range(half):
                    taken.appendleft(self._queue.pop())
            del self._tests[len(self._tests) - len(taken) :]
        return type(self)(self._runner, taken, self._record) if taken else None

    def _pace(self) -> float:
        """Seconds for each test. Slow tests come in runs, which the mean of all would hide."""
        if not self._finished:
            return 0.0
        mean = (self._seconds - self._warm_up) / max(1, self._finished - 1)
        return max(mean, sum(self._recent_seconds) / _RECENT_TESTS)
