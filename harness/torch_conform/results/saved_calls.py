"""Adds calls to a file of them, which `operators/saved_calls.py` reads."""

from collections.abc import Iterable
from pathlib import Path

from torch_conform.errors import UsageError
from torch_conform.locations import CALLS_SUFFIX


def add(file: Path, calls: Iterable[str]) -> None:
    """Each call is a line of JSON. One that is there already is not added again."""
    if file.suffix != CALLS_SUFFIX:
        raise UsageError(f"the name of a file of calls ends with {CALLS_SUFFIX}, unlike {file}")
    try:
        with file.open("a+b") as lines:
            lines.seek(0)
            old = lines.read()
            new = [call.encode() + b"\n" for call in calls if call.encode() not in old]
            lines.writelines([b"\n" * bool(old and not old.endswith(b"\n")), *new])
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}") from None
