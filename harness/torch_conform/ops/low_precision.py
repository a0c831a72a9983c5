"""The exact results of products of float8, integer and grouped matrices."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from torch_conform.calls import Call, UncheckableError
from torch_conform.calls.float8 import decoded
from torch_conform.calls.schema import Arguments, by_name
from torch_conform.device.adapter import NarrowAccumulator
from torch_conform.ops.gradients import Results
from torch_conform.ops.spec import define

#: How many rows or columns share a scale, unless one or all do.
BLOCK = 128


def _scaled(matrix: Tensor, scale: Tensor) -> Tensor:
    if scale.numel() == 1:
        return decoded(matrix) * scale.double().reshape(())
    sides = list(zip(matrix.shape, scale.shape, strict=False))
    if scale.dim() != 2 or any(count not in (1, n, math.ceil(n / BLOCK)) for n, count in sides):
        raise UncheckableError("its scales are in a layout of the chip's own")
    for dim, (size, count) in enumerate(sides):
        if count not in (1, size):
            scale = scale.repeat_interleave(BLOCK, dim).narrow(dim, 0, size)
    return decoded(matrix) * scale.double()


def _factors(a: Arguments) -> tuple[Tensor, Tensor]:
    """Two matrices whose product is the result, so that it is one sum and one rounding."""
    with _disable_current_modes():
        left, right = _scaled(a["self"], a["scale_a"]), _scaled(a["mat2"], a["scale_b"])
        if a["bias"] is not None:
            left = torch.cat([left, left.new_ones(len(left), 1)], 1)
            right = torch.cat([right, a["bias"].double().view(1, -1)])
        return left * (1 if a["scale_result"] is None else a["scale_result"].double()), right


def scaled_product(*args: Any, **kwargs: Any) -> Tensor:
    """What `torch._scaled_mm` should give."""
    a = by_name(torch.ops.aten._scaled_mm.default, args, kwargs)
    left, right = _factors(a)
    return (left @ right).to(a["out_dtype"] or a["self"].dtype)


def narrow_sum_error(call: Call, accumulator: NarrowAccumulator) -> Tensor:
    """What `torch._scaled_mm` may lose if each addition cuts its terms short.

    Terms of both signs lose as a random walk does. Those of one sign all lose the same way.
    """
    a = by_name(torch.ops.aten._scaled_mm.default, call.args, call.kwargs)
    left, right = _factors(a)
    terms = len(right) if a["use_fast_accum"] else min(len(right), accumulator.terms)
    walk = 8 * math.sqrt(terms) * (left.square() @ right.square()).sqrt()
    return (walk + terms / 2 * (left @ right).abs()) * 2.0**-accumulator.fraction_bits


def grouped_product(left: Tensor, right: Tensor, offs: Tensor | None = None) -> Tensor:
    """What `torch._grouped_mm` should give. `offs` has the end of each group."""
    if offs is None:
        return left @ right
    ends = offs.tolist()
    sizes = [end - start for start, end in pairwise([0, *ends])]
    # Split, not sliced: the gradient of each slice would be as large as the whole operand.
    if left.dim() == right.dim():
        parts = left[:, : ends[-1]].split(sizes, 1), right[: ends[-1]].split(sizes)
        return torch.stack(list(map(torch.matmul, *parts)))
    if ends[-1] != (len(left) if left.dim() == 2 else right.shape[1]):
        raise UncheckableError("what lies past its last group is not defined")
    if left.dim() == 2:
        return torch.cat(list(map(torch.matmul, left.split(sizes), right.unbind())))
    return torch.cat(list(map(torch.matmul, left.unbind(), right.split(sizes, 1))), 1)


def _grouped_kernel(**a: Any) -> Results:
    if a["bias"] is not None:
        raise UncheckableError("torch does not say what its bias means")
    return [grouped_product(a["self"], a["mat2"], a["offs"])]


def _scaled_axes(a: Arguments, dims: int) -> list[Any]:
    has_blocks = a["scale_a"].numel() not in (1, len(a["self"]))
    return [] if has_blocks else [(-2, ("self", "scale_a")), (-1, ("mat2", "scale_b", "bias"))]


def _grouped_axes(a: Arguments, dims: int) -> list[Any]:
    """Not the dimension that the groups divide."""
    left, right = a["self"].dim(), a["mat2"].dim()
    return [(-2, ("self",))] * (left >= right) + [(-1, ("mat2",))] * (right >= left)


define(
    "_scaled_mm",
    reference=lambda **a: [scaled_product(**a)],
    widens=True,
    narrow_sum_error=narrow_sum_error,
    batch_axes=_scaled_axes,
)
define("_grouped_mm", reference=_grouped_kernel, batch_axes=_grouped_axes, precision_flag="matmul")
