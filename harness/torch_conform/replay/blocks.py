"""Cuts a kernel call into smaller ones that float64 can afford."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from torch_conform.calls import UncheckableError, call, map_tensors
from torch_conform.calls.schema import tensors_of
from torch_conform.replay.kernels import Observed

# A block has at most this share of a whole call's limit, so that three of them are soon checked.
_BLOCK = 1 / 16


@dataclass(frozen=True)
class SizeLimits:
    """On the elements of a call's largest tensor."""

    whole: int  # a larger call is cut into blocks, if it can be
    most: int  # a larger one that cannot is not checked


def one_for_each_operand(observed: Observed) -> Iterator[Observed]:
    """A `_foreach` call or a fused optimizer's, as one call for each tensor in its lists."""
    arguments, outputs = observed.call.kwargs, list(observed.outputs.items())
    if not observed.op.has_lists or not outputs:
        yield observed
        return
    lists = {name: x for name, x in arguments.items() if isinstance(x, list) or name == "scalars"}
    count = len(next(iter(lists.values())))
    for index in range(count):
        one = call(**arguments | {name: x[index : index + 1] for name, x in lists.items()})
        yield replace(observed, call=one, outputs=dict(outputs[index::count]))


def is_larger(observed: Observed, limit: float) -> bool:
    return _largest(observed, observed.call.tensors) > limit


def _largest(observed: Observed, operands: Iterable[Tensor]) -> int:
    sizes = (tensor.numel() for tensor in (*operands, *observed.tensors))
    return max((observed.op.inner_elements(observed.call.kwargs), *sizes))


def some_rows(observed: Observed, limits: SizeLimits) -> Iterator[Observed]:
    """The first, middle and last rows: a kernel that outgrows its indices fails at the end."""
    op, arguments = observed.op, observed.call.kwargs
    shape = observed.tensors[0].shape
    axes: list[Any] = [(dim, None) for dim in range(-len(shape), 0)] * op.rule.pointwise
    axes = op.batch_axes(arguments, len(shape)) if op.batch_axes else axes
    axes = [axis for axis in axes if shape[axis[0]] > 1]
    if not axes or not is_larger(observed, limits.whole * _BLOCK):
        if is_larger(observed, limits.most):
            raise UncheckableError(f"a tensor has more than max_elements={limits.most:,}")
        yield observed
        return
    dim, names = max(axes, key=lambda axis: shape[axis[0]])
    size, cut = shape[dim], names or list(arguments)
    largest = _largest(observed, tensors_of(arguments, cut).values())
    length = max(1, min(int(size * limits.whole * _BLOCK / largest), size // 4))
    for start in sorted({0, (size - length) // 2, size - length}):

        def narrow(tensor: Tensor, start: int = start) -> Tensor:
            has_it = tensor.dim() >= -dim and tensor.shape[dim] == size
            return tensor.narrow(dim, start, length).contiguous() if has_it else tensor

        block = call(**arguments | {name: map_tensors(narrow, arguments[name]) for name in cut})
        rows = {
            f"{label}, from {start} in dimension {dim}": x for label, x in observed.outputs.items()
        }
        yield from some_rows(Observed(observed.overload, block, map_tensors(narrow, rows)), limits)
