"""Puts faults into the kernels.

A fault's expressions can use `torch`, the operator's arguments under their names in its schema (as
CPU tensors), the functions of mistakes.py, and the public members of `KernelCall`.
"""

import os
import threading
import warnings
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, Protocol

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_map_only

from torch_conform.sim import memory, mistakes
from torch_conform.sim.card import CARD
from torch_conform.sim.catalogue import LOG_VARIABLE, Fault
from torch_conform.sim.kernel import REPLACEMENTS, Arguments, Kernel

# Batch norm writes these, though its schema does not say so.
_SECRETLY_WRITTEN = ("running_mean", "running_var")

_remembered: dict[tuple[Any, ...], Any] = {}


class KernelCall:
    """One call of a kernel, and the ways in which it can go wrong."""

    def __init__(self, kernel: Kernel, arguments: Arguments, on_cpu: set[str]) -> None:
        self._kernel = kernel
        self._arguments = arguments
        #: The names of the arguments that are not on the device.
        self.on_cpu = on_cpu
        #: The `out=` or in-place tensor, if there is one.
        self.target: Any = next(map(arguments.get, kernel.signature.written), None)

    def argument(self, name: str) -> Any:
        """Returns an argument whose name is a keyword, or that only some overloads have."""
        return self._arguments.get(name)

    def launch(self, /, **changes: Any) -> Any:
        """Runs the operator, with some arguments changed."""
        return self._kernel.run(self._arguments | changes)

    def op(self, /, **changes: Any) -> Any:
        """What `launch` would return. Nothing is written."""
        arguments = self._arguments | changes
        written = arguments.keys() & {*self._kernel.signature.written, *_SECRETLY_WRITTEN}
        copies = {name: tree_map_only(Tensor, torch.clone, arguments[name]) for name in written}
        return self._kernel.run(arguments | copies)

    def write_nowhere(self) -> Any:
        self.op()
        return self.target

    def write_densely(self) -> Any:
        """Writes the result as if the target were contiguous, as far as its storage goes."""
        values = self.op().flatten()
        room = mistakes.memory_from(self.target)[: len(values)]
        room.copy_(values[: len(room)])
        return self.target

    def overrun(self, width: int) -> Any:
        """Writes a whole last vector, where the target's storage has room for it."""
        result, count = self.launch(), self.target.numel()
        mistakes.memory_from(self.target)[count : count + -count % width].zero_()
        return result

    def read_later(self, source: Tensor, *, if_freed: bool = False) -> Any:
        """A copy that reads its source only when the next kernel starts."""
        result, storage = self.launch(), StorageWeakRef(source.untyped_storage())
        if if_freed:
            CARD.queue.append(lambda: storage.expired() and result.fill_(memory.JUNK))
        else:
            CARD.queue.append(lambda: result.copy_(source))
        return result

    def cached(self, value: Any, *key: Any) -> Any:
        """The value that this kernel was first given with this key."""
        return _remembered.setdefault((self._kernel.name, *key), value)

    def fail(self, message: str) -> NoReturn:
        raise RuntimeError(message)

    def fail_later(self, *, for_good: bool = False) -> Any:
        CARD.late_error = f"{memory.device().type} error: an illegal memory access was encountered"
        CARD.errors_stick = for_good
        return self.launch()

    def poison(self) -> Any:
        CARD.poison()
        return self.launch()

    def crash(self) -> NoReturn:
        os.abort()

    def hang(self) -> None:
        threading.Event().wait()

    def be_missing(self) -> NoReturn:
        raise NotImplementedError(
            f"Could not run '{self._kernel.qualified_name}' with arguments from the "
            f"'{memory.device().type}' backend."
        )

    def fall_back(self) -> Any:
        warnings.warn(
            f"The operator '{self._kernel.qualified_name}' has no {memory.device().type} kernel "
            "and will fall back to run on the CPU.",
            stacklevel=1,
        )
        return self.launch()


_CALL_METHODS = [name for name in vars(KernelCall) if not name.startswith("_")]


class Launchable(Protocol):
    """A call that a fault can change."""

    def launch(self) -> Any: ...


class PlantedFault:
    def __init__(self, fault: Fault) -> None:
        self._fault = fault
        self._when = compile(fault.when, fault.name, "eval")
        self._effect = compile(fault.gives or fault.does or "", fault.name, "eval")
        self._last_logged = ""

    def applies(self, scope: dict[str, Any]) -> bool:
        try:
            return bool(eval(self._when, scope))
        except Exception:
            # Written for another overload or rank. An accidental error would be too easy to catch.
            return False

    def fire(self, call: Launchable, scope: dict[str, Any]) -> Any:
        if self._fault.does:
            self._log()
            return eval(self._effect, scope)
        try:
            wrong = tree_map_only(Tensor, torch.clone, eval(self._effect, scope))
        except Exception:
            wrong = None  # as above
        result = call.launch()
        for output, values in zip(_as_tuple(result), _as_tuple(wrong), strict=False):
            if _would_change(output, values):
                self._log()
                output.copy_(values)
        return result

    def _log(self) -> None:
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]
        line = f"{self._fault.name}\t{test}\n"
        if line != self._last_logged and (path := os.environ.get(LOG_VARIABLE)):
            self._last_logged = line
            with Path(path).open("a", encoding="utf-8") as log:
                log.write(line)


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def _would_change(output: Tensor | None, values: Tensor | None) -> bool:
    if output is None or values is None or output.shape != values.shape:
        return False
    values = values.to(output.dtype)
    return bool(((output != values) & ~(output.isnan() & values.isnan())).any())


def _run_with(
    faults: list[PlantedFault], kernel: Kernel, arguments: Arguments, on_cpu: set[str]
) -> Any:
    call = KernelCall(kernel, arguments, on_cpu)
    scope = vars(mistakes) | {name: getattr(call, name) for name in (*_CALL_METHODS, *vars(call))}
    scope |= kernel.signature.defaults | arguments
    for fault in faults:
        if fault.applies(scope):
            return fault.fire(call, scope)
    return call.launch()


def plant(faults: Iterable[Fault]) -> None:
    """Makes these the only faults. Of those in one kernel, the first that applies fires."""
    by_kernel: dict[str, list[PlantedFault]] = {}
    for fault in faults:
        for name in fault.kernels:
            by_kernel.setdefault(name, []).append(PlantedFault(fault))
    _remembered.clear()
    REPLACEMENTS.clear()
    REPLACEMENTS.update({name: partial(_run_with, found) for name, found in by_kernel.items()})
