"""Turns the exception that ended a test into a status and a one-line reason."""

import dis
import re
from pathlib import Path

import pytest

from torch_conform.device.adapter import Adapter
from torch_conform.locations import SUITES
from torch_conform.oracle.isolation import BrokenReferenceError
from torch_conform.results import differences
from torch_conform.results.records import NO_REFERENCE, WRAPPED, Status
from torch_conform.results.text import describe, first_line

_UNSUPPORTED = re.compile(
    r"not implemented for '|Could not run '\w+::|not currently (implemented|supported)"
)
# Each kernel has its own words for a dtype that it does not take, but they demand and name a type.
_DEMANDS = re.compile(
    r"\b(support|unsupported|implemented|only|expect|must|should|require|cannot|can.t)", re.I
)
_NAMES_A_TYPE = re.compile(
    r"\b(d?types?|b?float\w*|integ\w+|complex\w*|bool\w*|u?int\d*"
    r"|(byte|char|short|long|half|double)(tensor)?)\b",
    re.I,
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
        return Status.FAIL, first_line(first_line(message) + differences.in_one_line(message))
    if (cause := _unwrapped(error)) is not error:
        status, said = classify(cause, test_file, adapter)
        said = said.removeprefix(f"{type(cause).__name__}: ")
        # Older torches say only which sample it was, and known failures have that as a signature.
        sample = f"; {WRAPPED}{message}" if message.startswith("Caused by") else ""
        return status, first_line(f"{WRAPPED}{said}{sample}")
    summary = adapter.summarize_error(_with_its_cause(error, message))
    reason = first_line(f"{type(error).__name__}: {summary}".removesuffix(": "))
    says_unsupported = (
        (isinstance(error, RuntimeError | TypeError) and _UNSUPPORTED.search(message))
        # A back end may have an exception of its own for this.
        or (adapter.unsupported_error and re.search(adapter.unsupported_error, message))
        or (isinstance(error, NotImplementedError) and not _raised_in(error, test_file))
    )
    return (Status.UNSUPPORTED if says_unsupported else Status.FAIL), reason


def is_an_assertion(error: BaseException) -> bool:
    """Whether a check failed, or the harness ended the test, and no other error was raised."""
    return isinstance(
        _unwrapped(error), AssertionError | pytest.fail.Exception | OutcomeError | DeviceFaultError
    )


def _unwrapped(error: BaseException) -> BaseException:
    """PyTorch's `@ops` and `@modules` wrap any error in a bare one that names the sample."""
    return error.__cause__ if hasattr(error, "_tracked_input") and error.__cause__ else error


def refuses_a_dtype(error: Exception, adapter: Adapter) -> bool:
    """Whether the error says that a kernel is missing, or is about types, and is not a fault."""
    if classify(error, Path(), adapter)[0] is Status.UNSUPPORTED:
        return True
    message = first_line(adapter.summarize_error(_message(error)))
    if not isinstance(error, RuntimeError | TypeError) or "INTERNAL ASSERT" in message:
        return False
    return bool(_DEMANDS.search(message) and _NAMES_A_TYPE.search(message))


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
