"""The program that a rank runs. It ties itself to the test's process before it imports torch."""

import atexit
import ctypes
import faulthandler
import gc
import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from torch_conform.testing.ranks.collectives import collectives_entered

_PR_SET_PDEATHSIG = 1


def main() -> None:
    rank, requests, lifeline = map(int, sys.argv[1:4])
    stack_file = Path(sys.argv[4])
    for descriptor in (requests, lifeline):
        os.set_inheritable(descriptor, False)
    _end_with_the_parent(Connection(lifeline))
    _record_stacks_in(stack_file)
    connection = Connection(requests)
    plan, sys.path[:] = connection.recv()

    gc.disable()  # it finds nothing to free in torch's import, and takes a fifth of the time
    from torch_conform.testing.ranks.session import serve

    gc.freeze()
    gc.enable()
    serve(rank, plan, stack_file.with_name("rendezvous"), connection)
    # Tearing down the modules is slow. A back end's exit handlers and destructors still run.
    atexit._run_exitfuncs()
    ctypes.PyDLL(None).exit(0)


def _end_with_the_parent(lifeline: Connection) -> None:
    """A thread answers the parent's questions, and ends the process when the parent is gone."""
    end = os._exit

    def answer() -> None:
        with suppress(EOFError, OSError):
            while lifeline.recv():
                lifeline.send(collectives_entered())
        end(1)

    threading.Thread(target=answer, name="lifeline", daemon=True).start()
    if sys.platform == "linux":
        # The thread cannot run while a stuck driver call holds the interpreter's lock.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops its ranks


def _record_stacks_in(path: Path) -> None:
    """Dumps the stacks to `path` on a fatal signal, on `os._exit`, and on the parent's SIGUSR1."""
    file, pid, end = path.open("a"), os.getpid(), os._exit
    faulthandler.enable(file)
    faulthandler.register(signal.SIGUSR1, file)
    faulthandler.register(signal.SIGTERM, file, chain=True)

    def record_and_exit(status: int) -> NoReturn:
        if os.getpid() == pid:
            faulthandler.dump_traceback(file)
        end(status)

    os._exit = record_and_exit


if __name__ == "__main__":
    main()
