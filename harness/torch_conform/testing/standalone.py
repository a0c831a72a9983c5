"""Bare `pytest --device NAME`: the options, known failures and exit codes of `torch-conform run`.

There is no process isolation here, so a crash or a poisoned device ends the run.
"""

import os
import re
from collections.abc import Generator
from dataclasses import replace
from datetime import datetime, timezone
from functools import partial
from typing import Any

import pytest

from torch_conform import options
from torch_conform.device import registry
from torch_conform.device.detect import detect
from torch_conform.errors import ConformError, ExitCode, InconclusiveError
from torch_conform.results import facts, fallbacks, known_files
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
        self._expectations = Expectations(
            self._known, self._identity, selection.level, today, str(config.rootpath)
        )
        self._any_ran = False
        self._forbids_fallbacks = selection.no_fallback
        self._has_fallen_back = False
        self._plugin: DevicePlugin = DevicePlugin(self._target, selection)
        self._why_blind = selection.no_fallback and self._target.why_not(fallbacks.VISIBLE)
        if self._why_blind and self._why_blind != fallbacks.NEVER_HEARD:
            raise InconclusiveError(fallbacks.refusal(self._why_blind))
        config.pluginmanager.register(self._plugin, "torch-conform-device")

    def pytest_report_header(self) -> list[str]:
        found = ", chosen because no --device was given" if self._detected else ""
        device = "device: {name} ({chip}), torch {torch}".format(**self._identity) + found
        others = self._known.of_other_devices(self._identity["name"])
        return [device, *self._target.notes(), *self._known.notes, *others]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        from torch_conform.testing.marks import needs_of, ops_of

        if self._target.fallbacks:
            self._target.fallbacks.read_printed = partial(self._printed_by, item)
        needs = needs_of(item).capabilities
        if why := self._expectations.why_not_run(item.nodeid, ops_of(item), needs):
            pytest.skip(why)
        return (yield)

    def _printed_by(self, item: pytest.Item) -> list[str]:
        """The announcements of fallbacks in what pytest has captured of the test so far."""
        assert self._target.fallbacks
        lines = (line for *_, text in item._report_sections for line in text.splitlines())
        return [line for line in lines if re.search(self._target.fallbacks.wording, line, re.I)]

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
        watch = self._target.fallbacks
        if report.when == "teardown" and (found := facts.fallbacks()):
            report.user_properties.append(("fallbacks", fallbacks.listed(found)))
        if self._forbids_fallbacks and watch and watch.said_once:
            item.session.shouldfail = (
                "this fallback may not show again; `torch-conform run` sees all"
            )
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._any_ran |= hasattr(report, "wasxfail") or (report.when == "call" and report.passed)
        self._has_fallen_back |= "fallbacks" in dict(report.user_properties)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        from torch_conform.testing import late_errors

        config, errors = session.config, list[str]()
        late_errors.report_to(errors.append)
        late_errors.wait_for_threads()
        if errors:
            session.exitstatus = ExitCode.UNEXPECTED
            config.get_terminal_writer().line(f"\n{errors[0]}", red=True)
        if hasattr(config, "workerinput") or config.option.collectonly:
            return
        verdict = None
        for name in self._target.declared:
            if why := self._target.why_not(name):
                verdict = ExitCode.UNEXPECTED, f"the device must have {name}, but {why}"
        if not verdict and not self._any_ran and session.exitstatus in _NOTHING_FAILED:
            verdict = ExitCode.INCONCLUSIVE, "no test ran, so nothing can be concluded"
        if self._why_blind and not (verdict or session.exitstatus or self._has_fallen_back):
            verdict = ExitCode.INCONCLUSIVE, fallbacks.refusal(self._why_blind)
        if verdict:
            session.exitstatus = verdict[0]
            config.get_terminal_writer().line(f"\n{verdict[1]}", red=True)
