"""Errors in what a file's tests left running, which come when pytest no longer listens."""

import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FrameType

from torch_conform.results.sources import is_the_users
from torch_conform.results.text import describe

# A daemon may be meant to run for ever. Any other thread is waited for when the process ends.
_SECONDS_FOR_THREADS = 3


def report_to(report: Callable[[str], None]) -> None:
    """Passes to `report` each later error of a thread or a user's exit handler.

    It also passes on the failed assertion of a finalizer.
    """
    print_unraisable = sys.__unraisablehook__

    def in_a_thread(raised: threading.ExceptHookArgs) -> None:
        if raised.exc_value and not isinstance(raised.exc_value, SystemExit):
            report(_message("a thread that a test left running", raised.exc_value))

    def unraisable(raised: "sys.UnraisableHookArgs") -> None:
        # Finalizers often trip over modules that are gone, so only their assertions count.
        is_no_finalizer = re.search("atexit|thread started by", raised.err_msg or "")
        if (error := raised.exc_value) and (
            isinstance(error, AssertionError)
            or (is_no_finalizer and _has_the_users_code(traceback.walk_tb(raised.exc_traceback)))
        ):
            report(_message("a finalizer or an exit handler", error))
        print_unraisable(raised)

    threading.excepthook, sys.unraisablehook = in_a_thread, unraisable


def _message(where: str, error: BaseException) -> str:
    return f"{where} raised {describe(error)}\n{''.join(traceback.format_tb(error.__traceback__))}"


def wait_for_threads() -> None:
    """Waits a while for the threads that run the user's own code. Libraries keep idle ones."""
    deadline = time.monotonic() + _SECONDS_FOR_THREADS
    while time.monotonic() < deadline and _a_thread_may_still_report():
        time.sleep(0.02)


def _a_thread_may_still_report() -> bool:
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    stacks = [list(traceback.walk_stack(frame)) for frame in frames.values()]
    # A thread that is reporting its error has left the user's code already.
    is_reporting = any(f.f_code.co_name == "invoke_excepthook" for s in stacks for f, _ in s)
    has_timer = any(isinstance(thread, threading.Timer) for thread in threading.enumerate())
    return is_reporting or has_timer or any(map(_has_the_users_code, stacks))


def _has_the_users_code(stack: Iterable[tuple[FrameType, int]]) -> bool:
    return any(is_the_users(Path(frame.f_code.co_filename)) for frame, _ in stack)
