"""Starts workers through the fork server, and exchanges messages with them under time limits."""

import os
import re
import select
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from typing_extensions import Self

from torch_conform.compat import python_command
from torch_conform.errors import ConformError
from torch_conform.locations import child_environment
from torch_conform.results.records import Status
from torch_conform.results.text import printable
from torch_conform.runner.capture import Capture, tidy_stacks
from torch_conform.runner.stop import POLL_SECONDS, Stop
from torch_conform.worker import protocol

# A process that is stuck in a driver can ignore even SIGKILL. The run goes on without it.
_SECONDS_TO_DIE = 10
_SETTINGS = {
    # Nothing that a test prints is lost in a crash, or fails to encode.
    "PYTHONUNBUFFERED": "1",
    "PYTHONIOENCODING": "utf-8:backslashreplace",
    # It could narrow a run, and leave no trace of that in the report.
    "PYTEST_ADDOPTS": "",
    # It would remove each `assert` that pytest does not rewrite, such as a helper's.
    "PYTHONOPTIMIZE": "",
}


class CannotForkError(Exception):
    """The warmed-up server must not be forked, for this reason."""


@dataclass
class WorkerLost(Exception):
    """The worker ended, or was ended, before it had said what was expected of it."""

    status: Status
    cause: str
    stacks: str = ""
    exit_code: int | None = None


class Launcher:
    """A fork server. With no `warm_up`, each of its workers is a fresh interpreter."""

    def __init__(
        self, warm_up: protocol.WarmUp | None, directory: Path, limit: float, stop: Stop
    ) -> None:
        self._warm_up = warm_up
        self._directory = directory
        self._limit = limit
        self._stop = stop
        self._lock = threading.Lock()
        self._start()

    def _start(self) -> None:
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [*python_command("torch_conform.worker.server"), str(theirs.fileno())],
                cwd=self._directory,
                # With a fixed hash seed, ids that come from a set are the same in every process.
                env={"PYTHONHASHSEED": "0", **child_environment(), **_SETTINGS},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL if self._warm_up else None,
            )
        try:
            if refusal := self._await_warm_up():
                raise refusal if isinstance(refusal, ConformError) else CannotForkError(refusal)
        except BaseException:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()  # it may not lead its group yet
            self.close()
            raise

    def _await_warm_up(self) -> object:
        deadline = time.monotonic() + self._limit
        with Connection(os.dup(self._requests.fileno())) as connection:
            connection.send(self._warm_up)
            while not connection.poll(POLL_SECONDS):
                self._stop.check()
                if time.monotonic() > deadline:
                    return f"importing the back end takes more than {self._limit:g} s"
            try:
                return connection.recv()
            except (EOFError, OSError):
                return "importing the back end ends the process"

    def start_worker(self, assignment: protocol.Assignment) -> "Worker":
        lease, their_lease = Pipe()
        channel, their_channel = Pipe()
        (output, their_output), (stacks, their_stacks) = os.pipe(), os.pipe()
        theirs = [their_lease.fileno(), their_channel.fileno(), their_output, their_stacks]
        with their_lease, their_channel, self._lock:
            if self._process.poll() is not None:  # a test, or the kernel, has killed it
                self._requests.close()
                self._start()
            server = self._process
            with suppress(OSError):  # the worker will be found lost
                socket.send_fds(self._requests, [b"w"], theirs)
        os.close(their_output)
        os.close(their_stacks)
        worker = Worker(server, lease, channel, Capture(output), Capture(stacks), self._stop)
        worker.send(assignment)
        return worker

    def close(self) -> None:
        self._requests.close()
        try:
            self._process.wait(_SECONDS_TO_DIE)
        except subprocess.TimeoutExpired:
            self._process.kill()


class Worker:
    def __init__(
        self,
        server: "subprocess.Popen[bytes]",
        lease: Connection,
        channel: Connection,
        output: Capture,
        stacks: Capture,
        stop: Stop,
    ) -> None:
        self._server = server
        self._lease = lease
        self._channel = channel
        self._output = output
        self._stacks = stacks
        self._stop = stop
        self.has_proceeded = False
        self._poll = select.poll()
        for descriptor in (lease.fileno(), channel.fileno(), output.descriptor, stacks.descriptor):
            self._poll.register(descriptor, select.POLLIN)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with suppress(OSError):
            self._lease.send(protocol.KILL)
            self._lease.poll(_SECONDS_TO_DIE)  # so that the card is free for the next worker
        self._lease.close()
        self._channel.close()
        os.close(self._output.descriptor)
        os.close(self._stacks.descriptor)

    def send(self, message: object) -> None:
        with suppress(OSError):  # the next `receive` says why
            self._channel.send(message)

    def proceed(self, message: protocol.Proceed) -> None:
        """Tells it, once, to start the device for its file's tests."""
        if not self.has_proceeded:
            self.has_proceeded = True
            self.send(message)

    def listen_for(self, wording: str) -> None:
        self._output.wanted = re.compile(wording, re.IGNORECASE)

    def take_output(self) -> str:
        self._stacks.take()  # any there are those of a child that the test let crash
        return printable(self._output.take())

    def receive(self, limit: float, overdue: str) -> Any:
        """The next message. Raises `WorkerLost`, with `overdue` as the cause after `limit` s."""
        deadline = time.monotonic() + limit
        while True:
            ready = self._wait(POLL_SECONDS)
            self._stop.check()
            if self._channel.fileno() in ready:
                try:
                    message = self._channel.recv()
                except Exception:  # closed, or written to by the test
                    self._poll.unregister(self._channel)
                    continue
                self._output.read()
                if isinstance(message, ConformError):
                    raise message
                if isinstance(message, protocol.ReadPrinted):
                    self.send(self._output.take_matches())
                    continue
                return message
            if self._lease.fileno() in ready:
                raise self._ended()
            if time.monotonic() > deadline:
                raise WorkerLost(Status.TIMEOUT, overdue, self._live_stacks())

    def _wait(self, seconds: float) -> set[int]:
        ready = {descriptor for descriptor, _ in self._poll.poll(seconds * 1000)}
        for capture in (self._output, self._stacks):
            if capture.descriptor in ready and not capture.read():
                self._poll.unregister(capture.descriptor)
        return ready

    def _ended(self) -> WorkerLost:
        self._output.read()
        self._stacks.read()
        stacks = printable(tidy_stacks(self._stacks.take()))
        try:
            code = self._lease.recv()
        except (EOFError, OSError):
            # Its files close before it counts as ended, and until then no new one is started.
            with suppress(subprocess.TimeoutExpired):
                self._server.wait(_SECONDS_TO_DIE)
            return WorkerLost(Status.CRASH, "the process's parent was killed", stacks)
        return WorkerLost(Status.CRASH, _describe_exit(code), stacks, code)

    def _live_stacks(self) -> str:
        with suppress(OSError):
            self._lease.send(protocol.DUMP_STACK)
        dump, deadline = "", time.monotonic() + 2
        while time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            self._wait(0)
            more = self._stacks.take()
            if dump and not more:
                break
            dump += more
        return printable(tidy_stacks(dump))


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"the process exited with code {code}"
    name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
    meaning = "often for lack of memory" if -code == signal.SIGKILL else signal.strsignal(-code)
    return f"the process was killed by {name} ({meaning})"
