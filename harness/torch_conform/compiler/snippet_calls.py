"""How a test tries a table of snippets."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import Call, values
from torch_conform.calls.values import Draw
from torch_conform.cases.source import CallSource
from torch_conform.compiler.packing import packed
from torch_conform.device.target import current_target
from torch_conform.execute.compiled import Compiled
from torch_conform.operators.scorecard import Check, Scorecard
from torch_conform.ops.snippets import Snippet
from torch_conform.ops.spec import OpSpec

Operands = Mapping[str, Any]


def scorecard(op: OpSpec, backward: bool = False) -> Scorecard:
    """For snippets that are judged as `op`. Their operands have any dtypes."""
    return Scorecard(CallSource(op, torch.float32, backward), Compiled(current_target().device))


def calls_of(table: Iterable[Snippet | str], *operands: Operands, **fields: Any) -> list[Call]:
    """Each snippet with each set of operands, and with these fields of `Call`."""
    snippets = [Snippet(each) if isinstance(each, str) else each for each in table]
    return [replace(each.call(**given), **fields) for given in operands for each in snippets]


def try_snippets(
    op: OpSpec,
    table: Iterable[Snippet | str],
    *operands: Operands,
    backward: bool = False,
    check: Check = packed,
    dynamic: bool | None = False,
) -> None:
    """Runs a whole test."""
    __tracebackhide__ = True
    scorecard(op, backward)(check, calls_of(table, *operands, dynamic=dynamic))


def small(dtype: torch.dtype, *shape: int) -> Tensor:
    """Values with which sums and products are exact, in any order."""
    return Draw(dtype, style=values.halves if dtype.is_floating_point else values.ordinary)(*shape)


def every_pair(numbers: Iterable[float], dtype: torch.dtype) -> Operands:
    """`x` and `y`, in which each of the numbers meets each."""
    listed = torch.tensor(list(numbers), dtype=dtype)
    return {"x": listed.repeat_interleave(len(listed)), "y": listed.repeat(len(listed))}
