"""Provides what Python 3.11 has built in and 3.10 lacks."""

import sys
from enum import Enum

if sys.version_info >= (3, 11):
    from builtins import BaseExceptionGroup

    import tomllib
else:
    import tomli as tomllib
    from exceptiongroup import BaseExceptionGroup

__all__ = ["BaseExceptionGroup", "StrEnum", "add_note", "python_command", "tomllib"]

_RUN_MODULE = (
    "import sys; sys.path[:] = filter(None, sys.path); import runpy; "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)


class StrEnum(str, Enum):
    def __str__(self) -> str:
        return str(self.value)


def add_note(error: BaseException, note: str) -> None:
    """Adds a line that pytest shows after the error's message."""
    vars(error).setdefault("__notes__", []).append(note)


def python_command(module: str, *options: str) -> list[str]:
    """Returns the equivalent of `python -P -m module`, in which no local file can shadow torch."""
    return [sys.executable, *options, "-c", _RUN_MODULE, module]
