"""What a call does to memory beside its results: views must alias, and operands must stay."""

from typing import Any

import torch
from torch import Tensor

from torch_conform.oracle.calls import Operator, flat
from torch_conform.oracle.compare import agree, difference, identical
from torch_conform.replay.calls import (
    Arguments,
    UncheckableError,
    fetch,
    tensors_of,
    written_names,
)

_aliases = torch._C._is_alias_of  # type: ignore[attr-defined]
# Long enough for any view to lie in. Meta tensors take no memory.
_ROOM = 2**48


def view_problem(operator: Operator, arguments: Arguments, returned: Any) -> str | None:
    """A view in the right place of the right memory is right, without reading a value."""
    name, source = next(iter(arguments.items()))
    views = flat([returned])
    if source.layout is not torch.strided or source.is_nested or source.is_quantized:
        raise UncheckableError("sparse, nested and quantized tensors are not replayed")
    if all(_aliases(view, source) for view in views):
        room = torch.empty(_ROOM, dtype=source.dtype, device="meta")
        twins = flat([operator(**arguments | {name: room.as_strided(*_place(source))})])
        if list(map(_place, views)) == list(map(_place, twins)):
            return None
    elif source.numel() and _aliases(torch.ops.aten.alias(source), source):
        return "the view does not share its operand's memory"
    # Some back ends report strides that they do not have.
    if "stride" in arguments:
        raise UncheckableError("it addresses memory whose layout the device does not report")
    expected = flat([operator(**arguments | {name: fetch(source)})])
    problem = difference(list(map(fetch, views)), expected, "the views", exact=True)
    return problem and problem.partition("\n")[0]


def _place(tensor: Tensor) -> tuple[Any, Any, Any]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


class Surroundings:
    """The operands that a call only reads, and the base of the view that it writes to."""

    def __init__(self, operator: Operator, arguments: Arguments, before: Arguments) -> None:
        written = tensors_of(arguments, written_names(operator))
        self._before, given = tensors_of(before), tensors_of(arguments)
        self._read = {
            label: given[label]
            for label in self._before.keys() & given.keys()
            if not any(_aliases(given[label], target) for target in written.values())
        }
        self._targets = [
            (label, target, fetch(target._base))
            for label, target in written.items()
            if len(written) == 1 and target._base is not None and _is_plain_view(target)
        ]

    def problem(self) -> str | None:
        for label, operand in sorted(self._read.items()):
            if not identical(fetch(operand), self._before[label]):
                return f"it changed `{label}`, which it should only read"
        for label, target, base_before in self._targets:
            if target.shape != self._before[label].shape or target._base is None:
                continue  # an `out=` that was resized
            in_view = int((~agree(fetch(target), self._before[label])).sum())
            in_base = int((~agree(fetch(target._base), base_before)).sum())
            if in_view != in_base:
                return (
                    f"it changed {in_view:,} elements of `{label}`, but {in_base:,} of the tensor "
                    "that this is a view of"
                )
        return None


def _is_plain_view(view: Tensor) -> bool:
    """Whether each of its elements is a different element of its base."""
    base = view._base
    if base is None or base.dtype != view.dtype or not _aliases(base, view):
        return False
    return _is_one_to_one(view) and base.is_contiguous() and _end(view) <= _end(base)


def _is_one_to_one(tensor: Tensor) -> bool:
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return False
        reach += stride * max(size - 1, 0)
    return True


def _end(tensor: Tensor) -> int:
    steps = zip(tensor.stride(), tensor.shape, strict=True)
    return int(tensor.storage_offset()) + sum(stride * (size - 1) for stride, size in steps)
