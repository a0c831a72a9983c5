"""Cuts a call into smaller ones that float64 can afford."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch import Tensor

from torch_conform.oracle import noise_rules
from torch_conform.oracle.rules import names
from torch_conform.replay.calls import Call, UncheckableError, map_tensors, tensors_of
from torch_conform.replay.kinds import has_lists_of_operands

# A dimension, counted from the end, along which the call is many independent ones. With it go the
# arguments that have that dimension, or None for all.
_Axis = tuple[int, tuple[str, ...] | None]
# A block has at most this share of the limit, so that three of them are soon checked.
_BLOCK = 1 / 16


def one_for_each_operand(call: Call) -> list[Call]:
    """A `_foreach` call or a fused optimizer's, as one call for each tensor in its lists."""
    if not has_lists_of_operands(call.name) or not call.outputs:
        return [call]
    count = len(next(value for value in call.arguments.values() if isinstance(value, list)))

    def item(name: str, value: Any, index: int) -> Any:
        return value[index : index + 1] if isinstance(value, list) or name == "scalars" else value

    return [
        replace(
            call,
            arguments={name: item(name, value, index) for name, value in call.arguments.items()},
            outputs=call.outputs[index::count],
            labels=call.labels[index::count],
        )
        for index in range(count)
    ]


def is_larger(call: Call, limit: float) -> bool:
    tensors = [*tensors_of(call.arguments).values(), *call.outputs]
    return any(isinstance(tensor, Tensor) and tensor.numel() > limit for tensor in tensors)


def blocks(call: Call, limit: int) -> Iterator[Call]:
    """The first, middle and last rows: a kernel that outgrows its indices fails at the end."""
    shape = next(output.shape for output in call.outputs if output is not None)
    axes = [axis for axis in _axes(call, len(shape)) if shape[axis[0]] > 1]
    if not axes or not is_larger(call, limit * _BLOCK):
        if is_larger(call, limit):
            raise UncheckableError(f"a tensor has more than max_elements={limit:,}")
        yield call
        return
    dim, cut = max(axes, key=lambda axis: shape[axis[0]])
    tensors = [
        *tensors_of(call.arguments, None if cut is None else list(cut)).values(),
        *call.outputs,
    ]
    largest = max(tensor.numel() for tensor in tensors if tensor is not None)
    size = shape[dim]
    length = max(1, min(int(size * limit * _BLOCK / largest), size // 4))
    for start in sorted({0, (size - length) // 2, size - length}):
        yield from blocks(_narrowed(call, dim, cut, size, start, length), limit)


def _narrowed(
    call: Call, dim: int, cut: tuple[str, ...] | None, size: int, start: int, length: int
) -> Call:
    def narrow(tensor: Tensor) -> Tensor:
        has_it = tensor.dim() >= -dim and tensor.shape[dim] == size
        return tensor.narrow(dim, start, length).contiguous() if has_it else tensor

    arguments = {
        name: map_tensors(narrow, value) if cut is None or name in cut else value
        for name, value in call.arguments.items()
    }
    labels = [f"{label}, from {start} in dimension {dim}" for label in call.labels]
    return Call(call.operator, arguments, map_tensors(narrow, call.outputs), labels)


def _axes(call: Call, dims: int) -> list[_Axis]:
    name, a = call.name, call.arguments
    every = range(-dims, 0)
    is_pointwise = noise_rules.is_pointwise(call.operator, name)
    if is_pointwise or (has_lists_of_operands(name) and name not in _FOREACH_REDUCTIONS):
        return [(dim, None) for dim in every]
    if name in ("mm", "bmm", "addmm", "baddbmm"):
        left, right = ("batch1", "batch2") if "batch1" in a else ("mat1", "mat2")
        rows = (left, "self") if left in a else ("self",)
        columns = (right, "self") if left in a else (right,)
        return [(-2, rows), (-1, columns), *([(-3, None)] if dims == 3 else [])]
    if name == "convolution":
        return [(-dims, ("input",))]
    if name in _SOFTMAXES:
        return [(dim, None) for dim in every if (dim - a["dim"]) % dims]
    if name in ("native_layer_norm", "_fused_rms_norm"):
        return [(dim, None) for dim in every[: -len(a["normalized_shape"])]]
    if name.startswith("_scaled_dot_product") and dims == 4:
        alike = a["query"].shape[1] == a["key"].shape[1]
        return [(-4, None), *([(-3, None)] if alike else [])]
    return []


_FOREACH_REDUCTIONS = names("_foreach_max _foreach_mm _foreach_norm _foreach_powsum")
_SOFTMAXES = names(
    "_log_softmax _log_softmax_backward_data _safe_softmax _softmax _softmax_backward_data"
)
