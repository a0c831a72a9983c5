"""The grid, loops, barriers, and the hints and checks that change no value."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from torch_conform.ops.tl.element_types import INT32, promoted
from torch_conform.ops.tl.launches import UndefinedError, current_launch, meaning, undefined_where
from torch_conform.ops.tl.tiles import Tile, as_tile

_MOST_STEPS = 10_000


@meaning("tl.program_id")
def program_id(axis: int) -> Tile:
    return Tile(current_launch().program[axis], INT32)


@meaning("tl.num_programs")
def num_programs(axis: int) -> Tile:
    return Tile(current_launch().grid[axis], INT32)


@meaning("tl.static_range")
def static_range(arg1: Any, arg2: Any = None, step: Any = None) -> range:
    start, stop = (0, arg1) if arg2 is None else (arg1, arg2)
    if len(steps := range(start, stop, 1 if step is None else step)) > _MOST_STEPS:
        raise UndefinedError("so long a loop")
    return steps


@meaning("tl.range")
def loop(arg1: Any, arg2: Any = None, step: Any = None, **options: Any) -> Iterator[Tile]:
    """As Python's. Its options change no value."""
    if isinstance(step, Tile) and int(step) < 1:
        raise UndefinedError("a step that is negative, but not known to be")
    dtype = INT32
    for bound in (arg1, arg2, step):
        dtype = dtype if bound is None else promoted(dtype, as_tile(bound).dtype)
    return (Tile(index, dtype) for index in static_range(arg1, arg2, step))


@meaning("tl.condition")
def condition(arg1: Any, disable_licm: bool = False) -> Any:
    return arg1


@meaning("tl.debug_barrier")
def debug_barrier() -> None:
    current_launch().barriers += 1


def _holds(cond: Any, msg: str = "", mask: Tile | None = None) -> None:
    checked = True if mask is None else mask.values.astype(bool)
    undefined_where(checked & (as_tile(cond).values == 0), "a false assertion or assumption")


def _prints(*values: Any, **options: Any) -> None:
    """What it prints is for the test to read."""


def _hinted(input: Tile, values: Any) -> Tile:
    """The hint must be true."""
    return input


for _name in ("assume", "device_assert", "static_assert"):
    meaning(f"tl.{_name}")(_holds)
for _name in ("device_print", "static_print"):
    meaning(f"tl.{_name}")(_prints)
for _name in ("max_constancy", "max_contiguous", "multiple_of"):
    meaning(f"tl.{_name}")(_hinted)


@meaning("tl.expect_zero")
def expect_zero(x: Tile, mask: Tile) -> Tile:
    _holds(Tile(np.equal(x.values, 0), INT32), mask=mask)
    return x
