"""Keeps hold of descendants, so that none outlives its test file or the run.

Without Linux's `prctl` only a worker's process group can be ended.
"""

import ctypes
import signal
import sys

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def adopt_orphans() -> None:
    """Makes descendants whose parent dies our children, even if they left our session."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent(enabled: bool = True) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL if enabled else 0)
