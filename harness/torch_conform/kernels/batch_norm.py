"""Batch norm in training mode, forward and backward: one launch each, around a grid barrier."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_conform.kernels.grid.barrier import Grid
from torch_conform.kernels.grid.group import Group, Output, Reduction
from torch_conform.kernels.grid.plan import Tiling

# Tuned on an H100. The backward of 64 images of 14 by 14 stays in registers, and so is read once.
_FORWARD = Tiling(kept=4, reduced=1024, warps=8, stages=6, held=8)
_BACKWARD = Tiling(kept=2, reduced=512, warps=8, stages=3, held=13)
_CHANNELS_LAST = Tiling(kept=64, reduced=64, warps=8, stages=4)


@triton.jit
def _statistics(
    totals: tl.tuple,
    running_mean: tl.tensor,
    running_var: tl.tensor,
    count: tl.tensor,
    momentum: tl.tensor,
    eps: tl.tensor,
) -> tl.tuple:
    mean, m2 = totals
    running_mean = (1 - momentum) * running_mean + momentum * mean
    running_var = (1 - momentum) * running_var + momentum * (m2 / (count - 1))
    return mean, tl.rsqrt(m2 / count + eps), running_mean, running_var


@triton.jit
def _normalized(
    totals: tl.tuple,
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    count: tl.tensor,
    eps: tl.tensor,
) -> tl.tuple:
    mean, m2 = totals
    return ((x - mean) * (tl.rsqrt(m2 / count + eps) * weight) + bias,)


@triton.jit
def _times_centred(a: tl.tensor, b: tl.tensor, mean: tl.tensor) -> tl.tensor:
    return a * (b - mean)


@triton.jit
def _parameter_gradients(totals: tl.tuple, invstd: tl.tensor) -> tl.tuple:
    return totals[1] * invstd, totals[0]


@triton.jit
def _input_gradient(
    totals: tl.tuple,
    dy: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    mean: tl.tensor,
    invstd: tl.tensor,
    count: tl.tensor,
) -> tl.tuple:
    slope = totals[1] / count * invstd * invstd
    return ((dy - totals[0] / count - (x - mean) * slope) * (invstd * weight),)


def forward(
    grid: Grid,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns y, the mean and 1/std, and updates the running statistics in place."""
    count, y = _count(x), torch.empty_like(x)
    dims, tiling, (source, result) = _in_memory_order(_FORWARD, x, y)
    welford = Reduction(source, dims, tiling, "welford")
    mean, invstd = (x.new_empty(x.shape[1], dtype=welford.accumulator) for _ in range(2))
    running = (running_mean, running_var)
    Group(welford).run(
        grid,
        per_total=Output(_statistics, (*running, count, momentum, eps), (mean, invstd, *running)),
        per_element=Output(_normalized, (source, weight, bias, count, eps), (result,)),
    )
    return y, mean, invstd


def backward(
    grid: Grid, dy: Tensor, x: Tensor, weight: Tensor, mean: Tensor, invstd: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the gradients of x, the weight and the bias. `dy` must be laid out as `x` is."""
    count, dx = _count(x), torch.empty_like(x)
    dweight, dbias = torch.empty_like(weight), torch.empty_like(weight)
    dims, tiling, (x, dy, result) = _in_memory_order(_BACKWARD, x, dy, dx)
    gradient_sums(dy, x, mean, dims, tiling).run(
        grid,
        per_total=Output(_parameter_gradients, (invstd,), (dweight, dbias)),
        per_element=Output(_input_gradient, (dy, x, weight, mean, invstd, count), (result,)),
    )
    return dx, dweight, dbias


def gradient_sums(
    a: Tensor, b: Tensor, mean: Tensor, dims: tuple[int, ...], tiling: Tiling
) -> Group:
    """Returns the group that computes Σa and Σa·(b - mean)."""
    return Group(
        Reduction(a, dims, tiling),
        Reduction(a, dims, tiling, term=_times_centred, operands=(b, mean)),
    )


def _count(x: Tensor) -> float:
    count = math.prod((*x.shape[:1], *x.shape[2:]))
    if x.dim() != 4 or count < 2:
        raise ValueError(f"x must be [N, C, H, W] with N·H·W of 2 or more, not {list(x.shape)}")
    return float(count)


def _in_memory_order(
    tiling: Tiling, *tensors: Tensor
) -> tuple[tuple[int, ...], Tiling, list[Tensor]]:
    if tensors[0].is_contiguous():
        return (0, 2, 3), tiling, list(tensors)
    return (0, 1, 2), _CHANNELS_LAST, [tensor.permute(0, 2, 3, 1) for tensor in tensors]
