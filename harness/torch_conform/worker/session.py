"""One pytest session over one file, in a worker, with the controller saying what to run."""

import io
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Generator
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import pytest

from torch_conform.device.target import Target
from torch_conform.errors import InconclusiveError
from torch_conform.results import facts, sources
from torch_conform.results.records import Result, Status
from torch_conform.results.text import describe, first_line, head_and_tail
from torch_conform.testing import late_errors
from torch_conform.testing.plugin import DevicePlugin
from torch_conform.worker import invocation, protocol
from torch_conform.worker.growth import Growth
from torch_conform.worker.listing import Lister, planned
from torch_conform.worker.reports import results_from

_CORRUPTED = re.compile(r'INTERNAL ASSERT FAILED at "\S*(pyobject|python_variable|intrusive_ptr)')


def _has_corrupted_objects(result: Result) -> bool:
    """Whether torch found its tensors' bookkeeping broken. Any later test could crash of that."""
    reasons = (result.reason, *(case.reason for case in result.failed_cases))
    return any(map(_CORRUPTED.search, reasons))


class Session:
    def __init__(
        self,
        target: Target,
        task: protocol.OpenFile,
        channel: Connection,
        start_device: Callable[[], None],
    ) -> None:
        self._target = target
        self._task = task
        self._channel = channel
        self._start_device = start_device
        selection = task.filter.selection
        selection = replace(selection, as_cuda=selection.as_cuda and not task.file.shipped)
        files = {Path(name).absolute() for name in task.filter.whole_files}
        self._plugin = DevicePlugin(target, selection, files, {*task.file.names}, task.only)
        self._lister = Lister(task, target.adapter.device_type)
        self._pid = os.getpid()
        self._earlier_modules = list(sys.modules)
        self._listed = self._has_run = False
        self._sending = threading.Lock()
        self._reports: list[pytest.TestReport] = []
        self._stdout = sys.stdout
        self._pytests_output = io.BytesIO()
        self._terminal = io.TextIOWrapper(
            self._pytests_output, "utf-8", "backslashreplace", write_through=True
        )

    def run(self) -> None:
        sys.argv[:] = [str(self._task.file.path)]
        late_errors.report_to(self._report_late_error)  # the hooks that pytest puts back at its end
        try:
            invocation.run_pytest(self._task, [self, self._lister, self._plugin])
        except Exception as error:
            if self._listed:
                raise
            self._lister.blame_file(Status.FAIL, f"pytest raised {describe(error)}")
        sys.stdout = self._stdout
        if self._has_run:
            late_errors.wait_for_threads()
        output = head_and_tail(self._pytests_output.getvalue().decode(errors="backslashreplace"))
        if not self._listed:
            last_words = output.rstrip().rpartition("INTERNALERROR> ")[2]
            reason = f"pytest stopped before it had listed the tests: {last_words}"
            self._lister.blame_file(Status.FAIL, reason.removesuffix(": "), output)
            self._send_listing([])
        elif self._task.filter.pytest_arguments:
            os.write(1, output.encode())

    def pytest_addhooks(self, pluginmanager: pytest.PytestPluginManager) -> None:
        invocation.register_installed_plugins(pluginmanager, self._task)

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_parse(self) -> Generator[None, Any, Any]:
        config = yield
        options = vars(config.option)
        options.update(numprocesses=0, dist="no", tx=[])  # the runner does the distributing
        if isinstance(options.get("device", ()), str | None) and not any(
            argument.startswith("--device") for argument in self._task.filter.pytest_arguments
        ):
            options["device"] = self._target.adapter.device_type  # a conftest.py's own --device
        # pytest's reporter is about to take sys.stdout for good. Tests get the real one back.
        self._stdout, sys.stdout = sys.stdout, self._terminal
        return config

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        sys.stdout = self._stdout

    @pytest.hookimpl(optionalhook=True)
    def pytest_timeout_set_timer(self) -> bool:
        return True  # the controller keeps the clock, not pytest-timeout

    def _send_listing(self, tests: list[protocol.PlannedTest], max_failures: int = 0) -> None:
        listing = protocol.Listing(
            tests if self._task.planning else [],
            protocol.digest_of(test.name for test in tests),
            self._lister.fault,
            max_failures,
            holds_the_device=self._target.adapter.is_started(),
            sources=self._sources(),
        )
        self._channel.send(self._lister.mistake or listing)
        self._listed = True

    def _sources(self) -> list[str]:
        if self._task.file.shipped or not self._task.planning:
            return []
        return sources.imported_since(self._earlier_modules, self._task.file.path)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = self._lister.chosen(session.items)
        tests = [planned(name, item) for name, item in items.items()]
        self._send_listing(tests, session.config.option.maxfail or 0)
        session.config.option.maxfail = 0
        self._target.probed.update(self._channel.recv().probed)
        try:
            self._start_device()
        except InconclusiveError as error:
            self._channel.send(error)
            return True
        self._channel.send(protocol.Started())
        invocation.drop_unused_work(session, self._task)
        facts.clock_listeners.append(lambda running: self._channel.send(protocol.Clock(running)))
        growth = Growth()
        while step := self._channel.recv():
            finished = self._run(step, items)
            # A user's tests may depend on the process that they share.
            if self._task.file.shipped and growth.is_too_much():
                finished = finished._replace(is_last=True)
            self._channel.send(finished)
        # What a thread raised since the last test, pytest raises when it ends.
        late_errors.report_to(self._report_late_error)
        self._has_run = True
        return True

    def _report_late_error(self, message: str) -> None:
        with self._sending:
            if self._has_run and os.getpid() == self._pid:
                self._channel.send(protocol.Failing(message))

    def _run(self, step: protocol.TestStep, items: dict[str, pytest.Item]) -> protocol.Finished:
        test_id = f"{self._task.file.id}::{step.name}"
        if step.name not in items:
            reason = "the test vanished: it was listed, but is gone when its file is imported again"
            return protocol.Finished(Result(test_id, Status.FAIL, reason), spent=False)
        item, self._reports = items[step.name], []
        os.environ["TORCH_CONFORM_TIMEOUT"] = str(step.timeout)  # ranks keep a limit inside it
        started = time.perf_counter()
        try:
            item.ihook.pytest_runtest_protocol(item=item, nextitem=items.get(step.following or ""))
            result, fault = results_from(test_id, item, self._reports)
            spent = bool(self._plugin.device_fault) or _has_corrupted_objects(result)
        except BaseException as error:  # such as KeyboardInterrupt and pytest.exit
            self._exit_if_forked(error)
            reason = first_line(f"the test tried to stop pytest: {describe(error)}")
            result, fault, spent = Result(test_id, Status.FAIL, reason), None, True
        result.seconds = round(time.perf_counter() - started, 4)
        result.facts |= facts.take()
        # Only a new process would hear again what the back end has said once.
        is_last = bool(self._target.fallbacks and self._target.fallbacks.said_once)
        return protocol.Finished(result, spent, fault, is_last)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield  # which is when a unittest's exception reaches `call`
        self._exit_if_forked(call.excinfo.value if call.excinfo else None)
        return report

    def _exit_if_forked(self, error: BaseException | None) -> None:
        """Ends a forked child of the test that has returned into pytest, as a script would end."""
        if os.getpid() != self._pid:
            code = error.code or 0 if isinstance(error, SystemExit) else int(error is not None)
            os._exit(code if isinstance(code, int) else 1)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)
        if self._listed and report.failed and report.when != "teardown":
            self._channel.send(protocol.Failing(getattr(report, "conform_reason", "")))
