"""The part of a cluster run that lives in a Dask worker, and drives a `Machine` there."""

import shutil
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch_conform.errors import InconclusiveError
from torch_conform.runner.bundle import Bundle
from torch_conform.runner.machine import Machine, Seat, Setup
from torch_conform.runner.stop import Stop
from torch_conform.worker.protocol import DeviceReport

#: After this long without a word from the other side, each side takes it for dead.
SILENCE_SECONDS = 30


@dataclass(frozen=True)
class Opened:
    report: DeviceReport
    isolation: str
    notes: list[str]
    default_jobs: int
    is_exclusive: bool


@dataclass(frozen=True)
class Ended:
    """Marks the end of the items that a remote call yields, with its error if it raised one."""

    error: BaseException | None = None


class _Agent:
    def __init__(self, key: str) -> None:
        self.outbox: deque[tuple[int, Any]] = deque()
        self.heard = time.monotonic()
        self.stop = Stop()
        self._key = key
        self._folder = Path(tempfile.mkdtemp(prefix="torch-conform-"))
        self._machine: Machine | None = None
        threading.Thread(target=self._close_when_forsaken, daemon=True).start()

    def open(self, setup: Setup, bundle: Bundle, position: int, peers: int) -> Iterator[Opened]:
        """Opens the machine for the Dask worker at `position` among the `peers` on its host."""
        self._unpacked = bundle.unpack(self._folder)
        machine = self._machine = Machine(self._unpacked.setup(setup), self.stop)
        # A Dask worker that was not pinned to a card sees them all.
        self._card, self._peers = machine.cards[position % len(machine.cards)], peers
        jobs = max(1, machine.default_jobs() // peers)
        yield Opened(machine.report, machine.isolation, machine.notes, jobs, machine.is_exclusive)

    def work(self, work: Callable[..., Iterator[Any]], share: float, *args: Any) -> Iterator[Any]:
        seat = Seat((self._card,), share / self._peers)
        return work(self._machine, seat, *map(self._unpacked.argument, args))

    def _close_when_forsaken(self) -> None:
        while not self.stop.reason and time.monotonic() - self.heard < SILENCE_SECONDS:
            time.sleep(0.2)
        self.stop.because(InconclusiveError("the controller has gone"))
        if self._machine:
            self._machine.close()
        shutil.rmtree(self._folder, ignore_errors=True)
        del _agents[self._key]


_agents: dict[str, _Agent] = {}


def create(key: str) -> None:
    _agents[key] = _Agent(key)


def perform(key: str, call: int, method: str, *args: Any) -> None:
    """Runs a method of the agent, as a Dask task.

    Its items leave through `drain`, so a lost worker loses only the newest.
    """
    from distributed import secede

    secede()  # this thread only waits; the controller decides how many run at once
    agent = _agents[key]
    try:
        for item in getattr(agent, method)(*args):
            agent.outbox.append((call, item))
    except Exception as error:
        agent.outbox.append((call, Ended(error)))
    else:
        agent.outbox.append((call, Ended()))


def drain(key: str) -> list[tuple[int, Any]]:
    agent = _agents[key]
    agent.heard = time.monotonic()
    return [agent.outbox.popleft() for _ in range(len(agent.outbox))]


def close(key: str) -> None:
    _agents[key].stop.because(InconclusiveError("the run has ended"))
