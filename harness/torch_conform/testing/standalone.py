"""Bare `pytest --device NAME`: the options, known failures and exit codes of `torch-conform run`.

There is no process isolation here, so a crash or a poisoned device ends the run.
"""

import os
from collections.abc import Generator
from dataclasses import replace
from datetime import datetime, timezone
from typing import Any

import pytest

from torch_conform import options
from torch_conform.device import registry
from torch_conform.device.detect import detect
from torch_conform.errors import ConformError, ExitCode
from torch_conform.results import known_files
from torch_conform.results.expectations import Expectations
from torch_conform.results.records import Result, Status

_FAILED_AS_KNOWN = pytest.StashKey[bool]()
_SHOULD_HAVE_FAILED = pytest.StashKey[str]()
_NOTHING_FAILED = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("torch-conform")
    options.add_device_options(group.addoption)
    options.add_selection_options(group.addoption)


def pytest_configure(config: pytest.Config) -> None:
    if config.option.help:
        return
    try:
        config.pluginmanager.register(Standalone(config), "torch-conform-standalone")
    except ConformError as error:
        pytest.exit(str(error), error.exit_code)


class Standalone:
    def __init__(self, config: pytest.Config) -> None:
        choice = options.DeviceChoice.from_arguments(config.option)
        self._detected = choice.name is None
        choice = replace(choice, name=choice.name or detect(choice))
        registry.import_torch(choice)  # first, to explain a torch that cannot be imported
        from torch_conform.device.target import Target
        from torch_conform.testing.plugin import DevicePlugin

        self._target: Target = Target(choice)
        cards = self._target.available_cards()
        first = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % len(cards)
        self._target.start(cards[first:] + cards[:first])
        self._identity = self._target.identity()

        own = self._target.source.known_failures
        self._known = known_files.load([own] * own.exists() + (config.option.expect or []))
        selection = options.Selection.from_arguments(config.option)
        today = datetime.now(timezone.utc).date().isoformat()
        self._expectations = Expectations(self._known, self._identity, selection.level, today)
        self._any_ran = False
        self._plugin: DevicePlugin = DevicePlugin(self._target, selection)
        config.pluginmanager.register(self._plugin, "torch-conform-device")

    def pytest_report_header(self) -> list[str]:
        found = ", chosen because no --device was given" if self._detected else ""
        device = "device: {name} ({chip}), torch {torch}".format(**self._identity) + found
        return [device, *self._known.notes]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        from torch_conform.testing.marks import needs_of, ops_of

        needs = needs_of(item).capabilities
        if why := self._expectations.why_not_run(item.nodeid, ops_of(item), needs):
            pytest.skip(why)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        from torch_conform.testing.marks import xfail_reason

        report = yield
        if report.failed:
            status = Status(getattr(report, "conform_status", Status.FAIL))
            failure = Result(item.nodeid, status, getattr(report, "conform_reason", ""))
            if known := self._expectations.explaining(failure):
                report.outcome, report.wasxfail = "skipped", known.reason
                item.stash[_FAILED_AS_KNOWN] = True
        elif report.passed and report.when == "call":
            known = self._expectations.explaining(Result(item.nodeid, Status.PASS))
            if not (known and known.is_flaky):
                reason = known.reason if known else xfail_reason(item, report)
                item.stash[_SHOULD_HAVE_FAILED] = reason
        elif report.passed and report.when == "teardown":
            # Only now is it a pass: the state guard fails tests while they are torn down.
            reason = item.stash.get(_SHOULD_HAVE_FAILED, "")
            if reason and _FAILED_AS_KNOWN not in item.stash:
                report.outcome, report.longrepr = "failed", f"unexpected pass: {reason}"
        if self._plugin.device_fault:
            item.session.shouldfail = "the device is unusable; `torch-conform run` would carry on"
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._any_ran |= hasattr(report, "wasxfail") or (report.when == "call" and report.passed)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config = session.config
        if hasattr(config, "workerinput") or config.option.collectonly:
            return
        verdict = None
        for name in self._target.declared:
            if why := self._target.why_not(name):
                verdict = ExitCode.UNEXPECTED, f"the device must have {name}, but {why}"
        if not verdict and not self._any_ran and session.exitstatus in _NOTHING_FAILED:
            verdict = ExitCode.INCONCLUSIVE, "no test ran, so nothing can be concluded"
        if verdict:
            session.exitstatus = verdict[0]
            config.get_terminal_writer().line(f"\n{verdict[1]}", red=True)
