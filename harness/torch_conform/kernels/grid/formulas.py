"""Each fusion of `fusions.py` in plain torch, under the same name, reducing over `dims`.

One formula is the eager form, the compiled form and, run in float64, the reference of all three.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

Dims = tuple[int, ...]


def plus_sum(dims: Dims, x: Tensor) -> Tensor:
    return x + x.sum(dims, keepdim=True)


def plus_sum_and_one(dims: Dims, x: Tensor) -> Tensor:
    return x + (x.sum(dims, keepdim=True) + 1)


def plus_sum_and_copy(dims: Dims, x: Tensor, other: Tensor) -> Sequence[Tensor]:
    return plus_sum(dims, x), other.clone()


def plus_mean(dims: Dims, x: Tensor) -> Tensor:
    return x + _welford(dims, x)[0]


def plus_mean_and_m2(dims: Dims, x: Tensor) -> Tensor:
    mean, m2 = _welford(dims, x)
    return x + mean + m2


def centred_plus_m2(dims: Dims, x: Tensor) -> Tensor:
    mean, m2 = _welford(dims, x)
    return x - mean + m2


def sums(dims: Dims, *inputs: Tensor) -> Sequence[Tensor]:
    return [x.sum(dims) for x in inputs]


def sums_of_successors(dims: Dims, *inputs: Tensor) -> Sequence[Tensor]:
    return [(x + 1).sum(dims) for x in inputs]


def single_and_double_sum(dims: Dims, x: Tensor) -> Sequence[Tensor]:
    return x.sum(dims), x.double().sum(dims)


def shifted_sum_and_max(dims: Dims, x: Tensor) -> Tensor:
    return (x + 1).sum(dims) + (x + 2).amax(dims)


def shifted_sums(dims: Dims, x: Tensor) -> Tensor:
    return (x + 1).sum(dims) + (x + 2).sum(dims)


def plus_shifted_sums(dims: Dims, x: Tensor) -> Tensor:
    return x + (x + 1).sum(dims, keepdim=True) + (x + 2).sum(dims, keepdim=True)


def plus_sum_twice(dims: Dims, x: Tensor) -> Tensor:
    return x + x.sum(dims, keepdim=True) + x.sum(dims, keepdim=True)


def plus_single_and_double_sum(dims: Dims, x: Tensor) -> Tensor:
    return (x + x.sum(dims, keepdim=True) + x.double().sum(dims, keepdim=True)).float()


def plus_eight_means(dims: Dims, x: Tensor) -> Tensor:
    return sum(((x + i).mean(dims, keepdim=True) for i in range(8)), start=x)


def scaled_three_ways(dims: Dims, x: Tensor) -> Sequence[Tensor]:
    return x / x.sum(dims, True), x / x.amax(dims, True), x - x.amin(dims, True)


def shares_in_three_dtypes(dims: Dims, x: Tensor, y: Tensor, n: Tensor) -> Sequence[Tensor]:
    return x / x.sum(dims, True), y / y.sum(dims, True), n.double() / n.sum(dims, True)


def gradient_sums(dims: Dims, a: Tensor, b: Tensor, mean: Tensor) -> Sequence[Tensor]:
    """Returns Σa and Σa·(b - mean). The last dimension is the one that is kept."""
    return a.float().sum(dims), (a.float() * (b.float() - mean)).sum(dims)


def plus_gradient_sums(dims: Dims, a: Tensor, b: Tensor, mean: Tensor) -> Sequence[Tensor]:
    first, second = gradient_sums(dims, a, b, mean)
    return (a.float() + first).half(), (b.float() + second).half()


def _welford(dims: Dims, x: Tensor) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(x, dims, correction=0, keepdim=True)
    return mean, variance * (x.numel() // mean.numel())
