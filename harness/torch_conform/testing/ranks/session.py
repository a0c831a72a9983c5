"""Inside a rank: a pytest session that runs the tests that it is asked for, one at a time.

It has the same device plugin as the test's process, so seeds, flags, fixtures and the state guard
are the same without being sent.
"""

import re
import traceback
from collections.abc import Generator
from datetime import timedelta
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import pytest
import torch.distributed as dist

from torch_conform.device.target import Target
from torch_conform.results import facts
from torch_conform.results.records import Status
from torch_conform.results.text import describe, first_line
from torch_conform.testing.outcomes import classify
from torch_conform.testing.plugin import DevicePlugin
from torch_conform.testing.ranks.case import MultiRankTestCase
from torch_conform.testing.ranks.collectives import collectives_entered
from torch_conform.testing.ranks.messages import Done, RankPlan, RankRequest, Trouble

_PYTEST_ARGUMENTS = (
    *("-qq", "-s", "--no-header", "--no-summary", "--tb=short", "--color=no", "-o", "addopts="),
    *("--disable-plugin-autoload", "-p", "no:cacheprovider", "-p", "no:faulthandler"),
    *("-p", "no:logging", "-p", "no:torch_conform.testing.standalone"),
)
# The test's process ends a hang, with every rank's stack. The back end's limit must not come first.
_NO_TIMEOUT = timedelta(days=1)
_COMMUNICATION = re.compile(r"ccl|gloo|peer|connection|socket|broken pipe|timed out", re.IGNORECASE)


def serve(rank: int, plan: RankPlan, rendezvous: Path, connection: Connection) -> None:
    try:
        target = Target(plan.choice)
        target.start(plan.cards_of(rank))
        dist.init_process_group(
            target.adapter.collective_backend,
            store=dist.FileStore(str(rendezvous), plan.world_size),  # type: ignore[attr-defined]
            rank=rank,
            world_size=plan.world_size,
            timeout=_NO_TIMEOUT,
        )
    except Exception as error:
        reason = f"could not start: {first_line(describe(error))}"
        connection.send(Trouble(rank, Status.FAIL, reason, traceback.format_exc(), _is_echo(error)))
        connection.send(Done(None))
        connection.recv()  # stays until it is stopped, so that the others lose no connection
        return
    MultiRankTestCase.rank = rank
    plugins = [DevicePlugin(target, plan.selection), RankServer(rank, target, connection)]
    pytest.main([str(plan.file), *_PYTEST_ARGUMENTS, *plan.pytest_arguments], plugins)
    if dist.is_initialized():
        dist.destroy_process_group()


def _is_echo(error: BaseException) -> bool:
    return isinstance(error, dist.DistError) or (
        isinstance(error, RuntimeError) and bool(_COMMUNICATION.search(str(error)))
    )


class RankServer:
    """A pytest plugin that runs each test that the test's process asks this rank for."""

    def __init__(self, rank: int, target: Target, connection: Connection) -> None:
        self._rank = rank
        self._target = target
        self._connection = connection

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            reason = "could not import the test's file"
            self._connection.send(Trouble(self._rank, Status.FAIL, reason, report.longreprtext))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = {item.nodeid.partition("::")[2]: item for item in session.items}
        self._connection.send(Done(collectives_entered()))
        request: RankRequest
        while request := self._connection.recv():
            if request.name in items:
                MultiRankTestCase.shared_folder = request.shared_folder
                self._target.probed.update(request.probed)
                self._run(items[request.name])
            else:
                reason = f"has no {request.name}: a test's id must be the same in every process"
                self._connection.send(Trouble(self._rank, Status.FAIL, reason))
            self._connection.send(Done(collectives_entered(), facts.take()))
        return True

    def _run(self, item: pytest.Item) -> None:
        def report(_case: object, raised: Any) -> None:
            self._report(item, pytest.ExceptionInfo.from_exc_info(raised))

        # pytest would keep these until after tearDown, which may wait for the other ranks.
        vars(item).update(addError=report, addFailure=report, addExpectedFailure=report)
        # Whether a failure is expected is for the test's process to judge, from all ranks.
        vars(item).update(addUnexpectedSuccess=lambda _case: None)
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, Any]:
        report = yield
        if call.excinfo:
            self._report(item, call.excinfo)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self) -> tuple[str, str, str]:
        return "", "", ""  # no progress marks in the test's output

    def _report(self, item: pytest.Item, raised: pytest.ExceptionInfo[BaseException]) -> None:
        error = raised.value
        if isinstance(error, pytest.skip.Exception):
            trouble = Trouble(self._rank, Status.SKIP, str(error))
        else:
            status, reason = classify(error, item.path, self._target.adapter)
            stack = str(item.repr_failure(raised))
            trouble = Trouble(self._rank, status, reason, stack, _is_echo(error))
        self._connection.send(trouble)
