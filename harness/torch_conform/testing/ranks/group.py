"""The ranks that run a file's tests: starting them, asking them for a test, and stopping them."""

import shutil
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from multiprocessing.connection import wait
from pathlib import Path

import psutil

from torch_conform.results import facts
from torch_conform.testing.ranks.blame import RankError, blame, blame_for_hang, is_cause
from torch_conform.testing.ranks.messages import RankPlan, RankRequest, Trouble
from torch_conform.testing.ranks.process import RankProcess

_SECONDS_TO_START = 180
_SECONDS_TO_EXIT = 30
_SECONDS_TO_TEAR_DOWN = 1
# After a skip or a lost connection, another rank may yet report a failure that matters more.
_SECONDS_TO_FIND_A_CAUSE = 5
_SECONDS_BETWEEN_LOOKS = 0.05

# Gloo, TensorPipe, NCCL and RCCL, HCCL, oneCCL, and the libfabric beneath it.
_INTERFACE_VARIABLES = (
    *("GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "HCCL_SOCKET_IFNAME"),
    *("CCL_KVS_IFACE", "FI_TCP_IFACE"),
)
# These name an address, which would win over the interface, or would change the rank's pytest.
_NOT_INHERITED = ("NCCL_COMM_ID", "HCCL_IF_IP", "CCL_KVS_IP_PORT", "PYTEST_ADDOPTS")


class RankGroup:
    """The processes of all ranks. Its methods raise `RankError` unless every rank passes."""

    def __init__(self, plan: RankPlan) -> None:
        self.plan = plan
        self._folder = Path(tempfile.mkdtemp(prefix="torch-conform-ranks-"))
        self._ranks: list[RankProcess] = []

    def start(self, environments: Sequence[Mapping[str, str]]) -> None:
        for rank, environment in enumerate(environments):
            variables = _confined_to_loopback(environment)
            variables |= dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank))
            variables |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(len(environments)))
            self._ranks.append(RankProcess(rank, self._folder, variables))
        self._ask_all((self.plan, sys.path), _SECONDS_TO_START)

    def run(self, name: str, probed: dict[str, str | None], seconds: float) -> None:
        with tempfile.TemporaryDirectory(dir=self._folder, ignore_cleanup_errors=True) as shared:
            self._ask_all(RankRequest(name, Path(shared), probed), seconds)

    @property
    def in_step(self) -> bool:
        """Whether every rank waits for a request, with a process group that the next can use."""
        counts = {rank.done.collectives if rank.done else None for rank in self._ranks}
        return len(counts) == 1 and None not in counts

    def stop(self) -> None:
        """Lets the ranks end by themselves: a back end that cannot shut down is broken too."""
        try:
            for rank in self._ranks:
                rank.ask(None)
            deadline = time.monotonic() + _SECONDS_TO_EXIT
            troubles = [t for rank in self._ranks if (t := rank.wait_for_exit(deadline))]
        finally:
            self.kill()
        if troubles:
            error = blame(troubles, self.plan.world_size)
            raise RankError(error.status, f"while the ranks shut down, {error}")

    def kill(self) -> None:
        for rank in self._ranks:
            rank.kill()
        while self._ranks:
            self._ranks.pop(0).close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _ask_all(self, request: object, seconds: float) -> None:
        for rank in self._ranks:
            rank.ask(request)
        troubles = self._watch(time.monotonic() + seconds)
        for rank in self._ranks:
            _adopt_facts(rank)
        if troubles:
            raise blame(troubles, self.plan.world_size)
        if not all(rank.done for rank in self._ranks):
            asked_at = time.monotonic()
            for rank in self._ranks:
                rank.ask_whereabouts()
            raise blame_for_hang([rank.location(asked_at) for rank in self._ranks], seconds)

    def _watch(self, deadline: float) -> list[Trouble]:
        """Collects troubles until all ranks are done, a failure's cause is known, or time is up."""
        troubles: list[Trouble] = []
        awaited = self._ranks
        while time.monotonic() < deadline and not all(rank.done for rank in awaited):
            wait([rank.connection for rank in self._ranks if not rank.done], _SECONDS_BETWEEN_LOOKS)
            for rank in self._ranks:
                troubles += rank.troubles()
                rank.forward_output()
            if cause := next(filter(is_cause, troubles), None):
                awaited = [self._ranks[cause.rank]]
                deadline = min(deadline, time.monotonic() + _SECONDS_TO_TEAR_DOWN)
            elif troubles:
                deadline = min(deadline, time.monotonic() + _SECONDS_TO_FIND_A_CAUSE)
        return troubles


def _adopt_facts(rank: RankProcess) -> None:
    theirs = rank.done.facts if rank.done else {}
    for text in theirs.get("labels", ()):
        facts.label(text)
    facts.record_fallbacks(theirs.get("fallbacks", {}))
    if "bound_used" in theirs:
        facts.record_bound_used(theirs["bound_used"])


def _confined_to_loopback(environment: Mapping[str, str]) -> dict[str, str]:
    interfaces = psutil.net_if_addrs().items()
    loopback = (name for name, own in interfaces if any(a.address == "127.0.0.1" for a in own))
    kept = {name: value for name, value in environment.items() if name not in _NOT_INHERITED}
    confined = dict.fromkeys(_INTERFACE_VARIABLES, next(loopback, "lo"))
    return kept | confined | {"NCCL_IB_DISABLE": "1"}
