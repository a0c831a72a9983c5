"""The parent of all workers. It starts them, reports how they end, and clears up after them.

It may first import torch, so that a fork is all that a worker costs; it never computes. Each
worker has a lease, a connection to the controller. When a lease closes, for whatever reason, the
worker is killed: a controller that is itself killed leaves nothing running.
"""

import gc
import os
import signal
import socket
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import NoReturn

import psutil

from torch_conform.errors import ConformError
from torch_conform.worker import lineage, process, protocol


class Server:
    def __init__(self, requests: socket.socket, warm: bool) -> None:
        self._requests = requests
        self._warm = warm
        self._leases: dict[int, Connection] = {}
        self._child_ended, self._wake_up = socket.socketpair()

    def serve(self) -> None:
        lineage.adopt_orphans()
        self._wake_up.setblocking(False)
        signal.set_wakeup_fd(self._wake_up.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: self._requests.shutdown(socket.SHUT_RD))
        while True:
            leases = {lease: pid for pid, lease in self._leases.items() if not lease.closed}
            ready = wait([self._requests, self._child_ended, *leases])
            for lease in leases.keys() & ready:
                self._obey(lease, leases[lease])
            if self._child_ended in ready:
                self._child_ended.recv(4096)
                self._reap()
            if self._requests in ready:
                _, descriptors, _, _ = socket.recv_fds(self._requests, 1, 4)
                if not descriptors:
                    return self._kill_everything()
                self._start(*descriptors)

    def _start(self, lease: int, channel: int, output: int, stacks: int) -> None:
        pid = os.fork()
        if pid == 0:
            self._become_worker(lease, channel, output, stacks)
        self._leases[pid] = Connection(lease)
        for descriptor in (channel, output, stacks):
            os.close(descriptor)

    def _become_worker(self, lease: int, channel: int, output: int, stacks: int) -> NoReturn:
        try:
            os.setpgid(0, 0)  # not a session, which on Linux would escape the user's `nice`
            lineage.die_with_parent()
            lineage.adopt_orphans()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.close(lease)
            for inherited in (self._requests, self._child_ended, self._wake_up):
                inherited.close()
            for other in self._leases.values():
                other.close()
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.close(output)
            if self._warm:
                process.run_forked(channel, stacks)
            process.run_fresh(channel, stacks)
        finally:
            os._exit(1)

    def _obey(self, lease: Connection, pid: int) -> None:
        try:
            order = lease.recv()
        except (EOFError, OSError):
            order = protocol.KILL
            lease.close()
        os.kill(pid, process.STACK_SIGNAL if order == protocol.DUMP_STACK else signal.SIGKILL)

    def _reap(self) -> None:
        ended = []
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                ended.append(child)
        reports = [(self._leases.pop(pid), pid, code) for pid, code in ended if pid in self._leases]
        self._kill_strays()
        for lease, pid, status in reports:
            with suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
            with suppress(OSError), lease:
                lease.send(os.waitstatus_to_exitcode(status))

    def _kill_strays(self) -> list[psutil.Process]:
        """Kills the processes that ended workers left behind.

        A live worker adopts its own orphans, so any other child of ours is a stray.
        """
        strays = []
        for child in psutil.Process().children():
            if child.pid not in self._leases:
                with suppress(psutil.Error):
                    strays += [child, *child.children(recursive=True)]
        for stray in strays:
            with suppress(psutil.Error):
                stray.kill()
        return strays

    def _kill_everything(self) -> None:
        self._leases.clear()
        for _ in range(3):  # a process may fork between being listed and being killed
            psutil.wait_procs(self._kill_strays(), timeout=2)


def main() -> None:
    os.setpgid(0, 0)  # Ctrl-C is for the controller alone
    requests = socket.socket(fileno=int(sys.argv[1]))
    with Connection(os.dup(requests.fileno())) as connection:
        warm_up = connection.recv()
        answer: str | ConformError | None = None
        if warm_up:
            from torch_conform.worker.warm import warm

            lineage.die_with_parent()  # importing a back end can hang
            try:
                answer = warm(warm_up)
            except ConformError as error:
                answer = error
            lineage.die_with_parent(False)
        connection.send(answer)
    if answer is None:
        gc.freeze()  # or each worker's first collection would copy every page
        Server(requests, warm=bool(warm_up)).serve()
    os._exit(0)


if __name__ == "__main__":
    main()
