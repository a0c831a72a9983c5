"""One rank, as the test's process sees it."""

import signal
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path

import psutil

from torch_conform.compat import python_command
from torch_conform.results.records import Status
from torch_conform.testing.ranks.blame import RankLocation, readable_stack
from torch_conform.testing.ranks.messages import Done, Trouble

_SECONDS_TO_ANSWER = 1
_SECONDS_TO_DIE = 10


class RankProcess:
    def __init__(self, rank: int, folder: Path, environment: Mapping[str, str]) -> None:
        self.rank = rank
        #: Set when it has finished what it was last asked for, or has died.
        self.done: Done | None = None
        self._stack_file = folder / f"rank-{rank}.stack"
        self._stack_file.touch()
        self.connection, requests = Pipe()
        self._lifeline, lifeline = Pipe()
        descriptors = [requests.fileno(), lifeline.fileno()]
        command = python_command("torch_conform.testing.ranks.main", "-u")
        log = folder / f"rank-{rank}.log"
        with requests, lifeline, log.open("ab") as output:
            self._process = subprocess.Popen(
                [*command, *map(str, (rank, *descriptors, self._stack_file))],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=descriptors,
            )
        self._output = log.open(errors="backslashreplace")

    def ask(self, request: object) -> None:
        self.done = None
        with suppress(OSError):  # it has died, which `troubles` will say
            self.connection.send(request)

    def troubles(self) -> Iterator[Trouble]:
        """Yields the rank's troubles since the last call, without waiting."""
        code = self._process.poll()  # first, so that its last words are not missed
        try:
            while self.connection.poll():
                if isinstance(message := self.connection.recv(), Done):
                    self.done = message
                else:
                    yield message
        except (EOFError, OSError):
            # It is on its way out. Waiting keeps its death ahead of what that does to the others.
            with suppress(subprocess.TimeoutExpired):
                code = self._process.wait(_SECONDS_TO_DIE)
        if code is not None and not self.done:
            self.done = Done(None)
            yield self._death(code)

    def _death(self, code: int) -> Trouble:
        names = {number.value: number.name for number in signal.Signals}
        how = f"was killed by {names.get(-code, f'signal {-code}')}"
        stack = readable_stack(self._stack_file.read_text(errors="replace"))
        if code == -signal.SIGKILL:
            stack = "SIGKILL leaves no stack. The system sends it when memory runs out."
        return Trouble(
            self.rank, Status.CRASH, how if code < 0 else f"exited with code {code}", stack
        )

    def ask_whereabouts(self) -> None:
        self._process.send_signal(signal.SIGUSR1)
        with suppress(OSError):
            self._lifeline.send(True)

    def location(self, asked_at: float) -> RankLocation:
        answered = False
        while not answered and time.monotonic() < asked_at + _SECONDS_TO_ANSWER:
            answered = self._stack_file.stat().st_size > 0 and self._lifeline.poll()
            time.sleep(0.05)  # also after the answer: a stack is written piece by piece
        collectives = None
        with suppress(EOFError, OSError):
            collectives = self._lifeline.recv() if self._lifeline.poll() else None
        stack = readable_stack(self._stack_file.read_text(errors="replace"))
        return RankLocation(self.rank, self.done is not None, collectives or 0, stack)

    def forward_output(self) -> None:
        for line in filter(str.strip, self._output.readlines()):
            print(f"[rank {self.rank}]", line.removesuffix("\n"), flush=True)

    def wait_for_exit(self, deadline: float) -> Trouble | None:
        try:
            code = self._process.wait(max(0.0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            self.ask_whereabouts()
            stack = self.location(time.monotonic()).stack
            return Trouble(self.rank, Status.TIMEOUT, "did not exit", stack)
        return self._death(code) if code else None

    def kill(self) -> None:
        """Kills the rank and the processes that it started."""
        if self._process.poll() is not None:
            return
        descendants = []
        with suppress(psutil.Error):
            descendants = psutil.Process(self._process.pid).children(recursive=True)
        self._process.kill()
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()

    def close(self) -> None:
        with suppress(subprocess.TimeoutExpired):  # a process inside a stuck driver cannot die
            self._process.wait(_SECONDS_TO_DIE)
        self.forward_output()
        for handle in (self.connection, self._lifeline, self._output):
            handle.close()
