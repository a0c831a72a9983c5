"""Imports what workers need into the fork server, and checks that it can then be forked."""

import ctypes
import importlib
import os
import weakref
from contextlib import suppress
from importlib.metadata import entry_points
from pathlib import Path

import psutil

from torch_conform.device import registry
from torch_conform.worker.protocol import WarmUp

_HARMLESS_FILES = ("/dev/null", "/dev/urandom", "/dev/random", "/dev/shm/", "/dev/tty", "/dev/pts")


def warm(request: WarmUp) -> str | None:
    """Does the imports, and returns why forking is not safe, or None if it seems to be."""
    # First, because its BLAS starts threads, and knows how to survive a fork.
    import numpy  # noqa: F401

    threads, handles = psutil.Process().num_threads(), _handles()
    registry.import_torch(request.choice)
    _spare_workers_torchs_destructors()
    adapter, _ = registry.load(request.choice)
    if not adapter.fork_safe:
        return f"the {adapter.name} adapter says that its back end cannot be forked"
    from torch_conform.worker import invocation, session, tasks  # noqa: F401

    for module in request.modules:
        with suppress(Exception):  # the test that needs it will say what is wrong
            importlib.import_module(module)
    invocation.warm_up()
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False  # what they would clean up is shared by all workers

    if adapter.is_started():
        return "importing the back end initialises the device"
    if opened := _handles() - handles:
        return f"importing the back end opens {min(opened)}"
    if psutil.Process().num_threads() > threads or psutil.Process().children():
        return "importing the back end starts threads or processes"
    return None


def _spare_workers_torchs_destructors() -> None:
    """Makes workers exit without running the destructors of torch's own libraries.

    Unregistering every operator at exit takes longer than all the rest of a small file. C's exit
    handlers run last to first, so those of the back end and of the tests come before this one. A
    back end that torch has loaded by itself would come after it, and so rules it out.
    """
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit") and not entry_points(group="torch.backends"):
        libc.on_exit(libc._exit, None)


def _handles() -> set[str]:
    """Open device files and sockets: what a driver or a simulator holds once it has started."""
    names = set()
    for descriptor in Path("/proc/self/fd").glob("*"):
        with suppress(OSError):
            names.add(os.fspath(descriptor.readlink()))
    return {
        name
        for name in names
        if name.startswith(("/dev/", "socket:")) and not name.startswith(_HARMLESS_FILES)
    }
