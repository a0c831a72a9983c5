"""The part of the pytest plugin that records each test's fallbacks, and enforces --no-fallback."""

import pytest

from torch_conform.device.fallback_watch import FallbackWatch
from torch_conform.results import facts, fallbacks


class FallbackPlugin:
    def __init__(self, watch: FallbackWatch, forbids: bool) -> None:
        self._watch = watch
        self._forbids = forbids
        self._outcomes: set[str] = set()
        self._is_watching = False

    def begin(self) -> None:
        self._outcomes.clear()
        self._is_watching = True
        self._watch.begin()

    def end(self, has_failed: bool) -> None:
        """Records the test's fallbacks, and fails it if they are forbidden.

        This comes after the test has run to its end, so that a fallback hides no wrong value.
        """
        __tracebackhide__ = True
        if not self._is_watching:  # it was skipped for what it needs
            return
        self._is_watching = False
        facts.record_fallbacks(self._watch.end())
        if self._watch.said_early:
            facts.label(f"may have missed a fallback announced earlier: {self._watch.said_early}")
        found = facts.fallbacks()
        if found and self._forbids and "skipped" not in self._outcomes:
            if not has_failed and "failed" not in self._outcomes:
                facts.record(only_fell_back=True)
            pytest.fail(f"{fallbacks.listed(found)} {fallbacks.FELL_BACK}", pytrace=False)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # A subtest has a context. One that is skipped does not speak for the whole test.
        if report.failed or not (hasattr(report, "context") or hasattr(report, "wasxfail")):
            self._outcomes.add(report.outcome)
