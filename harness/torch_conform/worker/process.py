"""A worker process from its start to its exit, whether forked or fresh."""

import _thread
import atexit
import ctypes
import faulthandler
import os
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from typing import NoReturn

from torch_conform.compat import python_command
from torch_conform.errors import ConformError
from torch_conform.worker.protocol import Assignment

STACK_SIGNAL = signal.SIGUSR2


def run_fresh(channel: int, stacks: int) -> NoReturn:
    for descriptor in (channel, stacks):
        os.set_inheritable(descriptor, True)
    os.execv(sys.executable, [*python_command(__name__), str(channel), str(stacks)])


def run_forked(channel: int, stacks: int) -> NoReturn:
    """Runs a forked worker, and exits as an interpreter does.

    It leaves out only the teardown of modules, which takes a second.
    """
    code = 0
    try:
        _work(channel, stacks)
    except BaseException:
        traceback.print_exc()
        code = 1
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    libc = ctypes.PyDLL(None)
    libc.fflush(None)
    # Not os._exit: a back end's C++ destructors are a favourite place to crash.
    libc.exit(code)
    raise AssertionError("exit() returned")


def _work(channel_descriptor: int, stacks: int) -> None:
    for descriptor in (channel_descriptor, stacks):
        os.set_inheritable(descriptor, False)
    _dump_stacks_to(stacks)
    channel = Connection(channel_descriptor)
    assignment: Assignment = channel.recv()
    # Before torch is imported, where this process has a choice.
    os.environ.update(assignment.pin)
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"):
        os.environ.setdefault(variable, str(assignment.threads))
    from torch_conform.worker import tasks

    try:
        tasks.perform(assignment, channel)
    except ConformError as error:
        channel.send(error)


def _dump_stacks_to(descriptor: int) -> None:
    faulthandler.enable(descriptor, all_threads=True)
    faulthandler.register(STACK_SIGNAL, descriptor, all_threads=True)
    # An idle thread takes the signal when a hung test has blocked it. The handler needs no GIL.
    never = _thread.allocate_lock()
    never.acquire()
    mask = signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {STACK_SIGNAL})
    _thread.start_new_thread(never.acquire, ())
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


if __name__ == "__main__":
    _work(int(sys.argv[1]), int(sys.argv[2]))
