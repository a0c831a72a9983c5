"""One pytest session over one file, in a worker, with the controller saying what to run."""

import io
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Generator
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import pytest

from torch_conform.device.target import Target
from torch_conform.errors import InconclusiveError, UsageError, did_you_mean
from torch_conform.options import LEVELS
from torch_conform.results import facts
from torch_conform.results.records import Result, Status
from torch_conform.results.text import describe, first_line, head_and_tail, printable_id
from torch_conform.testing import upstream
from torch_conform.testing.marks import level_of, needs_of
from torch_conform.testing.plugin import DevicePlugin
from torch_conform.worker import invocation, protocol
from torch_conform.worker.reports import result_from, skip_reason


def run(
    target: Target, task: protocol.OpenFile, channel: Connection, start_device: Callable[[], None]
) -> None:
    selection = task.filter.selection
    # A test that is asked for by its whole id runs, whatever its level.
    plugin = DevicePlugin(
        target, replace(selection, level="full") if task.file.names else selection
    )
    session = Session(target, task, plugin, channel, start_device)
    invocation.tolerate_any_name()
    sys.argv[:] = [str(task.file.path)]
    sys.stdout = terminal = io.StringIO()  # pytest's reporter keeps this; tests get the real one
    try:
        pytest.main(invocation.arguments_for(task), plugins=[session, plugin])
    finally:
        sys.stdout = sys.__stdout__
        if task.filter.pytest_arguments or not session.listed:
            os.write(1, head_and_tail(terminal.getvalue()).encode())
    if not session.listed:
        session.send_listing([], "pytest stopped before it had listed the tests")


class Session:
    def __init__(
        self,
        target: Target,
        task: protocol.OpenFile,
        plugin: DevicePlugin,
        channel: Connection,
        start_device: Callable[[], None],
    ) -> None:
        self._target = target
        self._task = task
        self._plugin = plugin
        self._channel = channel
        self._start_device = start_device
        self._pid = os.getpid()
        self._found = 0
        self._fault: Result | None = None
        self._reports: list[pytest.TestReport] = []
        self.listed = False

    def _send(self, message: object) -> None:
        if os.getpid() != self._pid:
            os._exit(0)  # a test forked, and its child has come back into pytest
        self._channel.send(message)

    def _blame_file(self, status: Status, reason: str, detail: str = "") -> None:
        self._fault = self._fault or Result(
            self._task.file.id, status, first_line(reason), detail=head_and_tail(detail)
        )

    def pytest_addhooks(self, pluginmanager: pytest.PytestPluginManager) -> None:
        # Shipped suites get other people's plugins only for the sake of their options.
        if not self._task.file.shipped or self._task.filter.pytest_arguments:
            for name, plugin in invocation.installed_plugins().items():
                pluginmanager.register(plugin, name)

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_parse(self) -> Generator[None, Any, Any]:
        try:
            config = yield
        except pytest.UsageError as error:
            raise UsageError(f"pytest: {str(error).rpartition('error: ')[2].strip()}") from None
        except Exception as error:
            self._blame_file(Status.FAIL, f"its conftest.py raised {error}", describe(error))
            raise
        # The runner does the distributing.
        vars(config.option).update(numprocesses=0, dist="no", tx=[])
        return config

    @pytest.hookimpl(optionalhook=True)
    def pytest_timeout_set_timer(self) -> bool:
        return True  # the controller keeps the clock, not pytest-timeout

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, Any, Any]:
        sys.stdout = sys.__stdout__
        try:
            return (yield)
        except pytest.UsageError as error:
            if not self._fault:
                self._send(UsageError(f"pytest: {error}"))
            raise
        except BaseException as error:
            self._blame_file(Status.FAIL, f"importing it raised {describe(error)}")
            raise

    def pytest_exception_interact(
        self, node: object, call: pytest.CallInfo[Any], report: Any
    ) -> None:
        if isinstance(node, pytest.Collector) and call.excinfo:
            error = call.excinfo.value
            if isinstance(error, UsageError):
                self._send(error)
            if isinstance(error, pytest.Collector.CollectError):
                error = error.__cause__ or error
            reason = f"listing its tests raised {describe(error)}"
            self._blame_file(Status.FAIL, reason, report.longreprtext)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            self._blame_file(Status.SKIP, skip_reason(report))
        elif report.failed:
            self._blame_file(Status.FAIL, report.longreprtext, report.longreprtext)

    def pytest_itemcollected(self) -> None:
        self._found += 1

    def send_listing(self, tests: list[protocol.PlannedTest], if_none: str, limit: int = 0) -> None:
        if not self._found:
            self._blame_file(Status.FAIL, if_none)
        digest = protocol.digest_of(test.name for test in tests)
        wanted, started = tests if self._task.planning else [], self._target.adapter.is_started()
        self._send(protocol.Listing(wanted, digest, self._fault, limit, holds_the_device=started))
        self.listed = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = self._chosen(session.items)
        tests = [
            protocol.PlannedTest(name, needs_of(item), _timeout_of(item))
            for name, item in items.items()
        ]
        self.send_listing(tests, self._why_empty(), session.config.option.maxfail or 0)
        session.config.option.maxfail = 0
        self._target.probed.update(self._channel.recv().probed)
        try:
            self._start_device()
        except InconclusiveError as error:
            self._send(error)
            return True
        self._send(protocol.Started())
        invocation.drop_unused_work(session, self._task)
        facts.clock_listeners.append(lambda running: self._send(protocol.Clock(running)))
        while step := self._channel.recv():
            self._send(self._run(step, items))
        return True

    def _why_empty(self) -> str:
        if upstream.DEVICE_TEST_BASE in sys.modules:
            return f"it makes no tests for the device type '{self._target.adapter.device_type}'"
        return "there are no tests in it"

    def _chosen(self, items: list[pytest.Item]) -> dict[str, pytest.Item]:
        asked = self._task.file.names
        prefixes = tuple(name + separator for name in asked for separator in ("::", "["))
        level = LEVELS.index(self._task.filter.selection.level)
        seen: Counter[str] = Counter()
        chosen = {}
        for item in items:
            name = printable_id(item.nodeid.partition("::")[2])
            seen[name] += 1
            name += f"#{seen[name]}" if seen[name] > 1 else ""
            if (
                not asked
                or name in asked
                or (name.startswith(prefixes) and level_of(item) <= level)
            ):
                chosen[name] = item
        for name in asked if not self._fault else ():
            if not any(
                found == name or found.startswith((f"{name}::", f"{name}[")) for found in seen
            ):
                hint = did_you_mean(name, {*seen, *(found.partition("::")[0] for found in seen)})
                self._send(UsageError(f"{self._task.file.id} has no test '{name}'.{hint}"))
        return chosen

    def _run(self, step: protocol.Step, items: dict[str, pytest.Item]) -> protocol.Finished:
        test_id = f"{self._task.file.id}::{step.name}"
        if step.name not in items:
            reason = "the test vanished: it was listed, but is gone when its file is imported again"
            return protocol.Finished(Result(test_id, Status.FAIL, reason), spent=False)
        item, self._reports = items[step.name], []
        os.environ["TORCH_CONFORM_TIMEOUT"] = str(
            step.timeout
        )  # for tests with limits of their own
        started = time.perf_counter()
        try:
            item.ihook.pytest_runtest_protocol(item=item, nextitem=items.get(step.following or ""))
            result = result_from(test_id, item, self._reports)
            spent = bool(self._plugin.device_fault) or self._plugin.has_refused_a_fallback
        except BaseException as error:  # such as KeyboardInterrupt and pytest.exit
            reason = first_line(f"the test tried to stop pytest: {describe(error)}")
            result, spent = Result(test_id, Status.FAIL, reason), True
        result.seconds = round(time.perf_counter() - started, 4)
        result.facts = facts.take()
        return protocol.Finished(result, spent)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)
        if report.failed and report.when != "teardown":
            self._send(protocol.Failing(getattr(report, "conform_reason", "")))


def _timeout_of(item: pytest.Item) -> float | None:
    mark = item.get_closest_marker("timeout")
    seconds = mark and (mark.args[0] if mark.args else mark.kwargs.get("timeout"))
    return float(seconds) if seconds else None
