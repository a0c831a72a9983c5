"""What earlier runs on a device showed: how long things took, and which tests failed."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from statistics import fmean, median
from typing import Any

from torch_conform.locations import cache_file
from torch_conform.report.files import replace_file
from torch_conform.results.records import FAILURES, FATAL, Result, Status, file_of, function_of
from torch_conform.results.run import Run

#: A test of this many seconds starts first, since it cannot be shared out at the end.
LONG_TEST = 10.0
#: So a process's first test may be slow by itself. No more than this of it counts as a warm-up.
LONGEST_WARM_UP = 5.0
#: The names of the runner's own steps. A process's first test also pays for what is loaded lazily.
STARTING, LISTING, PROBING, WARMING = "start", "list {}", "probe {}", "warm up {}"
#: What a process spends on no test: on starting the device, importing its file, and ending.
PROCESS = "process for {}"
#: What the runner and pytest spend on each test, and on the reports' line for it.
SECONDS_ROUND_A_TEST = 0.004
_UNKNOWN_TEST, _UNKNOWN_STEP = 0.1, 0.2
_FEWEST_FOR_A_PACE = 20
_MOST_TESTS = 300_000


def shipped_times(device: str, level: str = "standard") -> Path:
    """The estimates for a machine that has no history. benchmarks/timings.py writes them."""
    measured_on = "cpu" if device in ("cpu", "sim") else "cuda"
    # The full level has been timed on a card alone. Its slow tests are slow anywhere.
    name = "full" if level == "full" else measured_on
    return Path(__file__).with_name("timings") / f"{name}.json"


def means(seconds: Mapping[str, float], group_of: Callable[[str], str]) -> dict[str, float]:
    groups = defaultdict(list)
    for test_id, taken in seconds.items():
        groups[group_of(test_id)].append(taken)
    return {group: fmean(each) for group, each in groups.items()}


class History:
    """A cache. If it is lost or damaged, only the order of tests and a budget's plan suffer."""

    def __init__(self, device: str, level: str) -> None:
        # The full level gives the same test more inputs.
        self._path = cache_file(f"history-{device}{'-full' * (level == 'full')}.json")
        self._shipped_paths = shipped_times(device), shipped_times(device, level)
        self._load()

    def _load(self) -> None:
        #: By test, and by step of the runner's own, such as listing a file.
        self.tests: dict[str, float] = {}
        self.steps: dict[str, float] = {}
        self.failed: set[str] = set()
        self.skipped: set[str] = set()
        with suppress(OSError, ValueError, TypeError, AttributeError, KeyError):
            saved = json.loads(self._path.read_bytes())
            self.tests, self.steps = _seconds(saved["tests"]), _seconds(saved["steps"])
            self.failed, self.skipped = set(saved["failed"]), set(saved["skipped"])

    def seconds_for_test(self, test_id: str) -> float:
        """What it took last time, or else an estimate from its function or its file."""
        if test_id in self.tests or test_id in self.skipped:
            return self.tests.get(test_id, 0.0)
        function, file = function_of(test_id), file_of(test_id)
        if shipped := self._shipped_for(test_id):
            return shipped * self._paces.get(file, 1.0)
        return self._means.get(function) or self._means.get(file, _UNKNOWN_TEST)

    def seconds_for_step(self, step: str, guess: float = _UNKNOWN_STEP) -> float:
        return float(self.steps.get(step, self._shipped[0]["steps"].get(step, guess)))

    def _shipped_for(self, test_id: str) -> float:
        function = function_of(test_id)
        return max(
            float(times["long_tests"].get(test_id) or times["functions"].get(function, 0.0))
            for times in self._shipped
        )

    @cached_property
    def _shipped(self) -> list[Any]:
        """The standard level's times and, at the full level, its own too."""
        return [json.loads(path.read_bytes()) for path in dict.fromkeys(self._shipped_paths)]

    @cached_property
    def _means(self) -> dict[str, float]:
        return means(self.tests, file_of) | means(self.tests, function_of)

    @cached_property
    def _paces(self) -> dict[str, float]:
        """By shipped file: how many times as long its tests take here."""
        pairs = defaultdict(list)
        for test_id, seconds in self.tests.items():
            if there := self._shipped_for(test_id):
                pairs[file_of(test_id)].append((seconds, there))
        return {
            file: sum(here for here, _ in each) / sum(there for _, there in each)
            for file, each in pairs.items()
            if len(each) >= _FEWEST_FOR_A_PACE
        }

    def save(self, run: Run, steps: Mapping[str, float], with_times: bool) -> None:
        self._load()  # another shard may have ended since
        results = [result for result in run.results.values() if "::" in result.id]
        failed = {r.id for r in results if r.status in FAILURES and run.verdict_on(r).is_news}
        self.failed = self.failed.difference(run.results) | failed
        if with_times:
            skipped = {result.id for result in results if result.status is Status.SKIP}
            self.skipped = self.skipped.difference(run.results) | skipped
            older = {k: v for k, v in self.tests.items() if k not in run.results}
            timed = [result for result in results if result.id not in skipped]
            self.steps |= _warm_ups(timed) | {**steps}
            self.tests = {result.id: self._cost_of(result) for result in timed} | older
        saved = {
            "tests": dict(_within_the_limit(self.tests.items())),
            "steps": self.steps,
            "failed": _within_the_limit(sorted(self.failed)),
            "skipped": _within_the_limit(sorted(self.skipped)),
        }
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(self._path, [json.dumps(saved)])

    def _cost_of(self, result: Result) -> float:
        """A test that loses its process also costs the start of the next."""
        if result.status not in FATAL:
            return result.seconds
        steps = (step.format(file_of(result.id)) for step in (PROCESS, WARMING))
        return result.seconds + sum(map(self.seconds_for_step, steps))


def _warm_ups(results: Sequence[Result]) -> dict[str, float]:
    """As steps: how much longer each file's first test took than the others of its function."""
    by_function = defaultdict(list)
    for result in results:
        by_function[function_of(result.id)].append(result.seconds)
    steps: dict[str, float] = {}
    for function, (first, *later) in by_function.items():
        extra = max(0.0, first - median(later or [0.0]))
        steps.setdefault(WARMING.format(file_of(function)), min(extra, LONGEST_WARM_UP))
    return steps


def _within_the_limit(items: Iterable[Any]) -> list[Any]:
    return list(islice(items, _MOST_TESTS))


def _seconds(saved: Any) -> dict[str, float]:
    return {name: seconds for name, seconds in saved.items() if 0 <= seconds < 1e6}
