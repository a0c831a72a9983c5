"""Importing this module plants the chosen faults in Triton's interpreter, as in a fork's compiler.

Their expressions can use `np`, and the method's arguments under their own names, with NumPy arrays
for tiles. `gives` has the right `result` too, and `does` has `launch`, which takes other arguments.
"""

import copy
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from operator import attrgetter
from typing import Any
from unittest import mock

import numpy as np
from triton.runtime import interpreter

from torch_conform.sim.catalogue import Fault, chosen_faults
from torch_conform.sim.planting import PlantedFault

_patches = ExitStack()


def plant(faults: Iterable[Fault]) -> None:
    """Makes the interpreter's faults among these the only ones. The first that applies fires."""
    by_method = defaultdict(list)
    for fault in faults:
        for method in fault.methods:
            by_method[method].append(InterpreterFault(fault))
    _patches.close()
    for method, planted in by_method.items():
        owner, _, name = method.rpartition(".")
        cls = attrgetter(owner or "InterpreterBuilder")(interpreter)
        _patches.enter_context(mock.patch.object(cls, name, _faulty(getattr(cls, name), planted)))


def _faulty(method: Callable[..., Any], faults: list["InterpreterFault"]) -> Callable[..., Any]:
    signature = inspect.signature(method)

    def faulty(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments

        def launch(**changes: Any) -> Any:
            return method(**given | {k: _like(given[k], x) for k, x in changes.items()})

        scope = {"np": np, "launch": launch} | {k: _array(x) for k, x in given.items()}
        fault = next((each for each in faults if each.applies(scope)), None)
        return fault.spoil(scope) if fault else launch()

    return faulty


class InterpreterFault(PlantedFault):
    """A fault in one of the interpreter's methods."""

    def spoil(self, scope: dict[str, Any]) -> Any:
        if self._fault.does:
            self._log()
            return eval(self._effect, scope)
        result = scope["launch"]()
        last: Any = result[-1] if isinstance(result, tuple | list) else result
        right = _array(last)
        wrong = np.broadcast_to(eval(self._effect, scope | {"result": right}), right.shape)
        if (wrong := wrong.astype(right.dtype)).tobytes() != right.tobytes():
            self._log()
            _handle(last).data = wrong
        return result


def _handle(value: Any) -> Any:
    return getattr(value, "handle", value)


def _array(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return list(map(_array, value))
    handle = _handle(value)
    return handle.data if isinstance(handle, interpreter.TensorHandle) else value


def _like(original: Any, value: Any) -> Any:
    if not isinstance(original, interpreter.TensorHandle):
        return value
    handle = copy.copy(original)
    handle.data = np.broadcast_to(value, original.data.shape).astype(original.data.dtype)
    return handle


plant(chosen_faults())
