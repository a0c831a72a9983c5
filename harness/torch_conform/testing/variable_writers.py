"""Tells the environment variables that a back end sets for itself from those that a test sets."""

import os
import sys
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

# `os.environ` and the mapping methods that it inherits.
_GO_BETWEENS = (__name__, "os", "collections.abc", "_collections_abc")


class VariableWriters:
    def __init__(self, back_end_packages: Collection[str]) -> None:
        self._packages = back_end_packages
        self._notes: dict[object, dict[str, bool]] = {}
        if back_end_packages:
            os.putenv, os.unsetenv = self._noted(os.putenv), self._noted(os.unsetenv)

    @contextmanager
    def noting(self) -> Iterator[dict[str, bool]]:
        """Fills a table of each variable that is written, and whether only the back end did so."""
        key = object()
        try:
            yield self._notes.setdefault(key, {})
        finally:
            del self._notes[key]

    def _noted(self, write: Callable[..., None]) -> Callable[..., None]:
        def note_and_write(variable: Any, *value: Any) -> None:
            write(variable, *value)
            modules = (
                f.f_globals.get("__name__", "") for f, _ in traceback.walk_stack(sys._getframe())
            )
            writer = next((module for module in modules if module not in _GO_BETWEENS), "")
            name = os.fsdecode(variable)
            for notes in list(self._notes.values()):
                notes[name] = notes.get(name, True) and writer.partition(".")[0] in self._packages

        return note_and_write
