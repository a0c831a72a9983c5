"""A file's tests by name, and what went wrong while pytest looked for them."""

import re
from collections import Counter
from collections.abc import Generator
from typing import Any

import pytest

from torch_conform.errors import UsageError, did_you_mean
from torch_conform.options import LEVELS, unaliased
from torch_conform.results.moves import on_device
from torch_conform.results.records import Result, Status
from torch_conform.results.subjects import subject_of
from torch_conform.results.text import describe, first_line, head_and_tail, printable_id
from torch_conform.testing.marks import level_of, needs_of, ops_of
from torch_conform.testing.outcomes import skip_reason
from torch_conform.testing.upstream.classes import was_generated
from torch_conform.testing.upstream.generation import is_left_out
from torch_conform.worker import protocol


class Lister:
    def __init__(self, task: protocol.OpenFile, device_type: str) -> None:
        self._task = task
        self._device_type = device_type
        self._found: list[pytest.Item] = []
        self.fault: Result | None = None
        #: A mistake in the command, which ends the whole run.
        self.mistake: UsageError | None = None

    def blame_file(self, status: Status, reason: str, detail: str = "") -> None:
        if self.fault is None or self.fault.status is Status.SKIP:
            file = self._task.file.id
            self.fault = Result(file, status, first_line(reason), detail=head_and_tail(detail))

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_parse(self) -> Generator[None, Any, Any]:
        try:
            return (yield)
        except pytest.UsageError as error:
            self.mistake = UsageError(f"pytest: {str(error).rpartition('error: ')[2].strip()}")
            raise
        except Exception as error:
            self.blame_file(Status.FAIL, f"its configuration raised {error}", describe(error))
            raise

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, Any, Any]:
        try:
            return (yield)
        except pytest.UsageError as error:
            self.mistake = self.mistake or (None if self.fault else UsageError(f"pytest: {error}"))
            raise
        except BaseException as error:
            self.blame_file(Status.FAIL, f"importing it raised {describe(error)}")
            raise

    def pytest_exception_interact(
        self, node: object, call: pytest.CallInfo[Any], report: Any
    ) -> None:
        if isinstance(node, pytest.Collector) and call.excinfo:
            error = call.excinfo.value
            if isinstance(error, UsageError):
                self.mistake = error
            if isinstance(error, pytest.Collector.CollectError):
                error = error.__cause__ or error
            reason = f"listing its tests raised {describe(error)}"
            self.blame_file(Status.FAIL, reason, report.longreprtext)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            self.blame_file(Status.SKIP, skip_reason(report))
        elif report.failed:
            self.blame_file(Status.FAIL, report.longreprtext, report.longreprtext)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if self._is_of_this_file(item):
            self._found.append(item)

    def _is_of_this_file(self, item: pytest.Item) -> bool:
        """Whether the test is in the worker's file. A path among pytest's arguments adds others."""
        return item.path == self._task.file.path

    def chosen(self, items: list[pytest.Item]) -> dict[str, pytest.Item]:
        """Returns the tests that were asked for, by their names in the journal."""
        self._check_that_there_are_tests()
        named: dict[str, pytest.Item] = {}
        seen: Counter[str] = Counter()
        for item in filter(self._is_of_this_file, items):
            name = _name_of(item)
            seen[name] += 1
            named[f"{name}#{seen[name]}" if seen[name] > 1 else name] = item
        if self._task.only is not None:
            return {name: item for name, item in named.items() if name in self._task.only}
        asked = dict.fromkeys(on_device(name, self._device_type) for name in self._task.file.names)
        if not asked:
            return named
        present = {"", *(group for name in named for group in _groups_of(name))}
        unknown = [wanted for wanted in asked if wanted not in present]
        if self._task.filter.narrows_ids:
            unknown = self._vanished(unknown)
        if unknown and not self.fault:
            hint = did_you_mean(unknown[-1], {*named, *(name.partition("::")[0] for name in named)})
            self.mistake = UsageError(f"{self._task.file.id} has no test '{unknown[-1]}'.{hint}")
        level = LEVELS.index(self._task.filter.selection.level)
        return {
            name: item
            for name, item in named.items()
            if name in asked
            or (level_of(item) <= level and any(group in asked for group in _groups_of(name)))
        }

    def _vanished(self, names: list[str]) -> list[str]:
        """Those of these missing tests that the selection did not just leave out."""
        found = {group for item in self._found for group in _groups_of(_name_of(item))}
        return [name for name in names if name not in found and not self._is_never_built(name)]

    def _is_never_built(self, name: str) -> bool:
        """The tests of an operator are built only if it and their dtype are selected."""
        subject = subject_of(f"{self._task.file.id}::{name}")
        selection = self._task.filter.selection
        return subject is not None and (
            subject.op not in (selection.ops or [subject.op])
            or subject.dtype not in map(unaliased, selection.dtypes or [subject.dtype])
        )

    def _check_that_there_are_tests(self) -> None:
        if self.fault:
            return
        if any(map(is_left_out, self._found)) and not any(map(was_generated, self._found)):
            reason = f"its device-generic classes make no tests for '{self._device_type}'"
            self.blame_file(Status.FAIL, reason)
        elif not self._found:
            self.blame_file(Status.FAIL, "there are no tests in it")


def planned(name: str, item: pytest.Item) -> protocol.PlannedTest:
    mark = item.get_closest_marker("timeout")
    seconds = mark and (mark.args[0] if mark.args else mark.kwargs.get("timeout"))
    timeout = float(seconds) if seconds else None
    calls = sum(mark.args[0] for mark in item.iter_markers("conform_calls"))
    return protocol.PlannedTest(name, needs_of(item), timeout, ops_of(item), calls)


def _name_of(item: pytest.Item) -> str:
    return printable_id(item.nodeid.partition("::")[2])


def _groups_of(name: str) -> list[str]:
    """All that selects the test: nothing at all, its classes, its function, and its own name."""
    return ["", *(name[: end.start()] for end in re.finditer(r"::|\[", name)), name]
