"""Runs the same work on a Dask cluster. Each Dask worker counts as one card."""

import itertools
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from torch_conform.errors import InconclusiveError, UsageError
from torch_conform.results.merge import differences
from torch_conform.results.text import describe, first_line
from torch_conform.runner import agent
from torch_conform.runner.bundle import Bundle
from torch_conform.runner.machine import CardFault, Seat, Setup
from torch_conform.runner.stop import POLL_SECONDS, Stop
from torch_conform.worker.protocol import Proceed, SourceFile

try:
    from distributed import Client
except ImportError:
    raise UsageError("--scheduler needs Dask: install torch-conform's [cluster] extra") from None

_SECONDS_TO_CONNECT = 15
_SECONDS_FOR_A_FIRST_WORKER = 60


class _Remote:
    """One Dask worker and the agent in it."""

    def __init__(self, client: Any, address: str, stop: Stop) -> None:
        self.address = address
        self._client = client
        self._stop = stop
        self._key = uuid.uuid4().hex
        self._calls = itertools.count()
        self._inboxes: dict[int, SimpleQueue[Any]] = {}
        self._heard = time.monotonic()
        self._gone: str | None = None
        self._created = threading.Event()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _ask(self, function: Callable[[str], Any]) -> Any:
        return self._client.run(function, self._key, workers=[self.address])[self.address]

    def _listen(self) -> None:
        try:
            self._ask(agent.create)
            self._created.set()
            while not self._gone:
                for call, item in self._ask(agent.drain):
                    self._inboxes[call].put(item)
                self._heard = time.monotonic()
                time.sleep(POLL_SECONDS / 2)
            self._ask(agent.close)
        except Exception as error:
            needs = "torch-conform must be installed on it: " if not self._created.is_set() else ""
            self._gone = f"the Dask worker was lost: {needs}{first_line(describe(error))}"

    def _check(self) -> None:
        self._stop.check()
        if time.monotonic() - self._heard > agent.SILENCE_SECONDS:
            self._gone = self._gone or "the Dask worker stopped answering"
        if self._gone:
            raise CardFault(self._gone)

    def call(self, method: str, *args: Any) -> Iterator[Any]:
        while not self._created.wait(POLL_SECONDS):
            self._check()
        self._check()
        call = next(self._calls)
        inbox = self._inboxes[call] = SimpleQueue()
        # A partial, so that Dask does not search the arguments for tasks of its own.
        task = partial(agent.perform, self._key, call, method, *args)
        future = self._client.submit(
            task, key=f"conform-{self._key}-{call}", workers=[self.address]
        )
        while True:
            try:
                item = inbox.get(timeout=POLL_SECONDS)
            except Empty:
                if future.status in ("error", "cancelled"):
                    self._gone = self._gone or "the Dask worker lost its task"
                self._check()
                continue
            if not isinstance(item, agent.Ended):
                yield item
            elif item.error:
                raise item.error
            else:
                return

    def close(self) -> None:
        self._gone = self._gone or "the run has ended"
        self._listener.join(2)


class Cluster:
    is_local = False

    def __init__(self, address: str, setup: Setup, files: Sequence[SourceFile], stop: Stop) -> None:
        self.notes: list[str] = []
        self._remotes: list[_Remote] = []
        bundle = Bundle.of(setup, files)
        try:
            self._client: Any = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
        except ValueError as error:
            raise UsageError(f"--scheduler {address}: {error}") from None
        except OSError as error:
            raise InconclusiveError(f"no Dask scheduler answers at {address}: {error}") from None
        try:
            self._open(setup, bundle, stop)
        except BaseException:
            self.close()
            raise

    def _open(self, setup: Setup, bundle: Bundle, stop: Stop) -> None:
        self._remotes = [_Remote(self._client, address, stop) for address in self._workers(stop)]
        hosts = defaultdict(list)
        for remote in self._remotes:
            hosts[remote.address.rpartition(":")[0]].append(remote)

        def open_one(remote: _Remote) -> agent.Opened | str:
            peers = hosts[remote.address.rpartition(":")[0]]
            try:
                (opened,) = remote.call("open", setup, bundle, peers.index(remote), len(peers))
            except (CardFault, InconclusiveError) as error:
                return str(error)
            assert isinstance(opened, agent.Opened)
            return opened

        with ThreadPoolExecutor(len(self._remotes)) as pool:
            answers = list(pool.map(open_one, self._remotes))
        self._adopt(answers)

    def _workers(self, stop: Stop) -> list[str]:
        deadline = time.monotonic() + _SECONDS_FOR_A_FIRST_WORKER
        while not (addresses := sorted(self._client.nthreads())):
            stop.check()
            if time.monotonic() > deadline:
                raise InconclusiveError("the Dask cluster has no workers")
            time.sleep(POLL_SECONDS)
        return addresses

    def _adopt(self, answers: list[agent.Opened | str]) -> None:
        usable = {card: a for card, a in enumerate(answers) if isinstance(a, agent.Opened)}
        if not usable:
            raise InconclusiveError(f"on {self.card_name(0)}: {answers[0]}")
        self.cards = list(usable)
        first = usable[self.cards[0]]
        self.report, self.isolation = first.report, first.isolation
        self.is_exclusive = any(opened.is_exclusive for opened in usable.values())
        self._default_jobs = sum(opened.default_jobs for opened in usable.values())
        for card, answer in enumerate(answers):
            name = self.card_name(card)
            if isinstance(answer, str):
                self.notes.append(f"{name} is left out: {first_line(answer)}")
            elif difference := differences(first.report.identity, answer.report.identity):
                raise UsageError(f"the cluster's workers differ: on {name}, {difference}")
            else:
                self.notes += [note for note in answer.notes if note not in self.notes]

    def default_jobs(self) -> int:
        return self._default_jobs

    def card_name(self, card: int) -> str:
        return f"the Dask worker {self._remotes[card].address}"

    def start_ahead(self, file: str, proceed: Proceed) -> None:
        """Does nothing: which Dask worker will get the file is not yet known."""

    def stream(
        self, work: Callable[..., Any], seat: Seat, /, *args: Any, **_: Any
    ) -> Iterator[Any]:
        share = min(1.0, seat.share_of_cores * len(self.cards))
        return self._remotes[seat.cards[0]].call("work", work, share, *args)

    def close(self) -> None:
        for remote in self._remotes:
            remote.close()
        with suppress(Exception):
            self._client.close(timeout=5)
