"""Where in the user's code an operator was called, also when autograd calls it."""

import linecache
import os
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

import torch
from torch import nn

_LIBRARIES = tuple(f"{Path(file).parent}{os.sep}" for file in (torch.__file__, __file__))
_MODULE_CALL = nn.Module._call_impl.__code__


@dataclass(frozen=True)
class CallSite:
    """The line and the modules from which an operator was called."""

    line: tuple[str, int] | None  # the innermost that is not torch's
    modules: tuple[nn.Module, ...]  # being called, the innermost first
    is_compiled: bool  # under torch.compile

    def describe(self) -> str:
        parts = [f"in {self._module_path()}"] if self.modules else []
        if self.line:
            source = linecache.getline(*self.line).strip()
            parts.append(f"at {self.line[0]}:{self.line[1]}{': ' * bool(source)}{source}")
        return ", ".join(parts)

    def _module_path(self) -> str:
        innermost = self.modules[0]
        for outer in reversed(self.modules[1:]):
            for name, module in outer.named_modules(prefix=type(outer).__name__):
                if module is innermost:
                    return f"{name} ({type(innermost).__name__})"
        return type(innermost).__name__


def here() -> CallSite:
    line, modules, is_compiled = None, [], False
    frame: FrameType | None = sys._getframe(1)
    while frame:
        file = frame.f_code.co_filename
        if frame.f_code is _MODULE_CALL:
            modules.append(frame.f_locals["self"])
        is_compiled |= frame.f_code.co_name == "compile_wrapper"
        if line is None and not file.startswith(_LIBRARIES):
            line = file, frame.f_lineno
        frame = frame.f_back
    return CallSite(line, tuple(modules), is_compiled)


class Origins:
    """The site that made each node of the autograd graph.

    A node is numbered just before its forward operator runs. Each thread has its own numbers.
    """

    def __init__(self) -> None:
        self._sites: dict[int, list[CallSite]] = {}
        self._next = {threading.get_ident(): torch._C._autograd._get_sequence_nr()}

    def note(self, site: CallSite) -> None:
        thread, number = threading.get_ident(), torch._C._autograd._get_sequence_nr()
        if number > self._next.get(thread, number):
            self._sites.setdefault(number - 1, []).append(site)
        self._next[thread] = number

    def describe(self, site: CallSite) -> list[str]:
        """Lines that say where the running operator comes from."""
        node = torch._C._current_autograd_node()
        if node is None or site.modules:  # a checkpoint runs modules in the backward pass
            return [f"called {site.describe() or 'by torch'}"]
        origins = dict.fromkeys(p.describe() for p in self._sites.get(node._sequence_nr(), ()))
        return [
            f"called in the backward pass, by {node.name()}",
            *(f"whose forward call was {origin}" for origin in origins),
        ]
