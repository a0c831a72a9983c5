"""Errors in what a file's tests left running, which come when pytest no longer listens."""

import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from torch_conform.results.sources import is_the_users
from torch_conform.results.text import describe

# A daemon may be meant to run for ever. Any other thread is waited for when the process ends.
_SECONDS_FOR_THREADS = 3


def report_to(report: Callable[[str], None]) -> None:
    """From now on: whatever a thread raises, and an assertion in a finalizer or an exit handler."""
    print_unraisable = sys.__unraisablehook__

    def in_a_thread(raised: threading.ExceptHookArgs) -> None:
        if raised.exc_value and not isinstance(raised.exc_value, SystemExit):
            report(_message("a thread that a test left running", raised.exc_value))

    def unraisable(raised: "sys.UnraisableHookArgs") -> None:
        if isinstance(raised.exc_value, AssertionError):
            report(_message("a finalizer or an exit handler", raised.exc_value))
        print_unraisable(raised)

    threading.excepthook, sys.unraisablehook = in_a_thread, unraisable


def _message(where: str, error: BaseException) -> str:
    return f"{where} raised {describe(error)}\n{''.join(traceback.format_tb(error.__traceback__))}"


def wait_for_threads() -> None:
    """For a while, and only for those that run the user's own code: libraries keep idle ones."""
    deadline = time.monotonic() + _SECONDS_FOR_THREADS
    while time.monotonic() < deadline and any(map(_runs_the_users_code, threading.enumerate())):
        time.sleep(0.02)


def _runs_the_users_code(thread: threading.Thread) -> bool:
    frame = sys._current_frames().get(thread.ident or 0)
    if frame is None or thread is threading.current_thread():
        return False
    files = {each.f_code.co_filename for each, _ in traceback.walk_stack(frame)}
    return isinstance(thread, threading.Timer) or any(is_the_users(Path(file)) for file in files)
