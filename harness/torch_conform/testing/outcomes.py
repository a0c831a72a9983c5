"""Turns the exception that ended a test into a status and a one-line reason."""

import dis
import re
from pathlib import Path

import pytest

from torch_conform.device.adapter import Adapter
from torch_conform.locations import SUITES
from torch_conform.oracle.reference import BrokenReferenceError
from torch_conform.results.records import NO_REFERENCE, Status
from torch_conform.results.text import describe, first_line

_UNSUPPORTED = re.compile(
    r"not implemented for '|Could not run '\w+::|not currently (implemented|supported)"
)


class DeviceFaultError(Exception):
    """The test left the device unusable. Its process must be replaced."""


class OutcomeError(Exception):
    """Ends a test with a status that no ordinary exception gives, such as a rank's crash."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


def classify(error: BaseException, test_file: Path, adapter: Adapter) -> tuple[Status, str]:
    """`test_file` is where the test is written: its own `raise` is not the back end's."""
    message = _message(error)
    if isinstance(error, OutcomeError):
        return error.status, first_line(message)
    if isinstance(error, DeviceFaultError):
        return Status.CRASH, first_line(message)
    # In a user's test, the reference is the user's own code.
    if isinstance(error, BrokenReferenceError) and test_file.is_relative_to(SUITES):
        return Status.NOT_RUN, first_line(f"{NO_REFERENCE}: {message}")
    if isinstance(error, AssertionError | pytest.fail.Exception) and message:
        return Status.FAIL, first_line(message)
    summary = adapter.summarize_error(_with_its_cause(error, message))
    reason = first_line(f"{type(error).__name__}: {summary}".removesuffix(": "))
    says_unsupported = (
        (isinstance(error, RuntimeError | TypeError) and _UNSUPPORTED.search(message))
        # A back end may have an exception of its own for this.
        or (adapter.unsupported_error and re.search(adapter.unsupported_error, message))
        or (isinstance(error, NotImplementedError) and not _raised_in(error, test_file))
    )
    return (Status.UNSUPPORTED if says_unsupported else Status.FAIL), reason


def _message(error: BaseException) -> str:
    try:
        return str(error).strip()
    except Exception:
        return "(its message cannot be printed)"


def _with_its_cause(error: BaseException, message: str) -> str:
    """Triton's compiler starts with a place, such as 'at 4:28:', and says why only further in."""
    if not (place := re.match(r"at \d+:\d+:$", message, re.MULTILINE)):
        return message
    innermost = error
    while innermost.__cause__:
        innermost = innermost.__cause__
    return f"{place[0]} {getattr(innermost, 'error_message', None) or describe(innermost)}"


def _raised_in(error: BaseException, file: Path) -> bool:
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None:
        return False
    code = last.tb_frame.f_code
    by_statement = code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"]
    return by_statement and code.co_filename == str(file)


def skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    text = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    return text.removeprefix("Skipped").removeprefix(":").strip() or "no reason given"
