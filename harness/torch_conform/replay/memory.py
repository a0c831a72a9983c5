"""What a call does to memory beside its results: views must alias, and operands must stay."""

from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import TensorSpec, UncheckableError, agree, identical, leaves
from torch_conform.calls.schema import Arguments, Overload, tensors_of, written_names
from torch_conform.oracle.compare import difference
from torch_conform.replay.kernels import require_strides, snapshot

_aliases = torch._C._is_alias_of  # type: ignore[attr-defined]
# Long enough for any view to lie in. Meta tensors take no memory.
_ROOM = 2**48


def view_problem(overload: Overload, arguments: Arguments, returned: Any) -> str | None:
    """A view in the right place of the right memory is right, without reading a value."""
    name, source = next(iter(arguments.items()))
    views = leaves(returned)
    require_strides(source)
    if all(_aliases(view, source) for view in views):
        room = torch.empty(_ROOM, dtype=source.dtype, device="meta")
        twins = leaves(overload(**arguments | {name: TensorSpec.of(source).view(room)}))
        if list(map(TensorSpec.of, views)) == list(map(TensorSpec.of, twins)):
            return None
    elif source.numel() and _aliases(torch.ops.aten.alias(source), source):
        return "the view does not share its operand's memory"
    # Some back ends report strides that they do not have.
    if "stride" in arguments:
        raise UncheckableError("it addresses memory whose layout the device does not report")
    expected = leaves(overload(**arguments | {name: snapshot(source)}))
    problem = difference(list(map(snapshot, views)), expected, "the views", exact=True)
    return problem and problem.partition("\n")[0]


class Surroundings:
    """The operands that a call only reads, and the base of the view that it writes to."""

    def __init__(self, overload: Overload, arguments: Arguments, before: Arguments) -> None:
        written = tensors_of(arguments, written_names(overload))
        self._before, given = tensors_of(before), tensors_of(arguments)
        self._read = {
            label: given[label]
            for label in self._before.keys() & given.keys()
            if not any(_aliases(given[label], target) for target in written.values())
        }
        self._targets = [
            (label, target, snapshot(target._base))
            for label, target in written.items()
            if len(written) == 1 and target._base is not None and _is_plain_view(target)
        ]

    def problem(self) -> str | None:
        for label, operand in sorted(self._read.items()):
            if not identical(snapshot(operand), self._before[label]):
                return f"it changed `{label}`, which it should only read"
        for label, target, base_before in self._targets:
            if target.shape != self._before[label].shape or target._base is None:
                continue  # an `out=` that was resized
            in_view = int((~agree(snapshot(target), self._before[label])).sum())
            in_base = int((~agree(snapshot(target._base), base_before)).sum())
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
    is_inside = TensorSpec.of(view).end <= TensorSpec.of(base).end
    return _is_one_to_one(view) and base.is_contiguous() and is_inside


def _is_one_to_one(tensor: Tensor) -> bool:
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return False
        reach += stride * max(size - 1, 0)
    return True
