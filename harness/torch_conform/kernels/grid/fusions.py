"""The fused reductions that the suite runs: for each, one group and what becomes of its totals.

Each has the name and the inputs of the plain torch formula that the suite holds it to.
"""

from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_conform.kernels.batch_norm import gradient_sums
from torch_conform.kernels.grid.barrier import Grid
from torch_conform.kernels.grid.group import Group, Op, Output, Reduction
from torch_conform.kernels.grid.plan import Tiling


@triton.jit
def _shifted(x: tl.tensor, shift: tl.tensor) -> tl.tensor:
    return x + shift


@triton.jit
def _added(totals: tl.tuple, x: tl.tensor) -> tl.tuple:
    for i in tl.static_range(len(totals)):
        x = x + totals[i]
    return (x,)


@triton.jit
def _added_with_one(totals: tl.tuple, x: tl.tensor) -> tl.tuple:
    return (x + (totals[0] + 1),)


@triton.jit
def _means_added(totals: tl.tuple, x: tl.tensor, count: tl.tensor) -> tl.tuple:
    return _added([total / count for total in totals], x)


@triton.jit
def _mean_added(totals: tl.tuple, x: tl.tensor) -> tl.tuple:
    return (x + totals[0],)


@triton.jit
def _centred_with_m2(totals: tl.tuple, x: tl.tensor) -> tl.tuple:
    return (x - totals[0] + totals[1],)


@triton.jit
def _each_added(totals: tl.tuple, a: tl.tensor, b: tl.tensor) -> tl.tuple:
    return a + totals[0], b + totals[1]


@triton.jit
def _scaled_three_ways(totals: tl.tuple, x: tl.tensor) -> tl.tuple:
    return x / totals[0], x / totals[1], x - totals[2]


@triton.jit
def _each_share(totals: tl.tuple, x: tl.tensor, y: tl.tensor, n: tl.tensor) -> tl.tuple:
    return x / totals[0], y / totals[1], n.to(tl.float64) / totals[2].to(tl.float64)


@triton.jit
def _both_totals_added(totals: tl.tuple) -> tl.tuple:
    return (totals[0] + totals[1],)


@triton.jit
def _copy_one(program: tl.tensor, source: tl.tensor, copy: tl.tensor, size: tl.tensor) -> None:
    tl.store(copy + program, tl.load(source + program, program < size), program < size)


@dataclass(frozen=True)
class Fusions:
    """The fusions as methods. Each reduces over `dims`, in one launch where the grid allows it."""

    grid: Grid
    dims: tuple[int, ...]
    tiling: Tiling

    def plus_sum(self, x: Tensor) -> Tensor:
        return self._all_reduce([self.of(x)], _added, x)

    def plus_sum_and_one(self, x: Tensor) -> Tensor:
        return self._all_reduce([self.of(x)], _added_with_one, x)

    def plus_sum_and_copy(self, x: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
        group, y, copy = Group(self.of(x)), torch.empty_like(x), torch.empty_like(other)
        if group.plan(self.grid).programs < other.numel():
            raise ValueError(f"the copy needs one program for each of {other.numel()} elements")
        aside = (_copy_one, (other, copy, other.numel()))
        group.run(self.grid, per_element=Output(_added, [x], [y]), aside=aside)
        return y, copy

    def plus_mean(self, x: Tensor) -> Tensor:
        return self._all_reduce([self.of(x, "welford")], _mean_added, x)

    def plus_mean_and_m2(self, x: Tensor) -> Tensor:
        return self._all_reduce([self.of(x, "welford")], _added, x)

    def centred_plus_m2(self, x: Tensor) -> Tensor:
        return self._all_reduce([self.of(x, "welford")], _centred_with_m2, x)

    def sums(self, *inputs: Tensor) -> list[Tensor]:
        return Group(*map(self.of, inputs)).totals(self.grid)

    def sums_of_successors(self, *inputs: Tensor) -> list[Tensor]:
        return Group(*(self.of(x, plus=1.0) for x in inputs)).totals(self.grid)

    def single_and_double_sum(self, x: Tensor) -> list[Tensor]:
        return Group(self.of(x), self.of(x, dtype=torch.float64)).totals(self.grid)

    def shifted_sum_and_max(self, x: Tensor) -> Tensor:
        return self._total_of(self.of(x, plus=1.0), self.of(x, "max", plus=2.0))

    def shifted_sums(self, x: Tensor) -> Tensor:
        return self._total_of(self.of(x, plus=1.0), self.of(x, plus=2.0))

    def plus_shifted_sums(self, x: Tensor) -> Tensor:
        return self._all_reduce([self.of(x, plus=1.0), self.of(x, plus=2.0)], _added, x)

    def plus_sum_twice(self, x: Tensor) -> Tensor:
        return self._all_reduce([self.of(x), self.of(x)], _added, x)

    def plus_single_and_double_sum(self, x: Tensor) -> Tensor:
        return self._all_reduce([self.of(x), self.of(x, dtype=torch.float64)], _added, x)

    def plus_eight_means(self, x: Tensor) -> Tensor:
        group = [self.of(x, plus=float(i)) for i in range(8)]
        count = Group(*group).plan(self.grid).length
        return self._all_reduce(group, _means_added, x, float(count))

    def scaled_three_ways(self, x: Tensor) -> list[Tensor]:
        group = Group(self.of(x), self.of(x, "max"), self.of(x, "min"))
        return self._finish(group, _scaled_three_ways, [x], like=[x, x, x])

    def shares_in_three_dtypes(self, x: Tensor, y: Tensor, n: Tensor) -> list[Tensor]:
        group = Group(self.of(x), self.of(y), self.of(n))
        return self._finish(group, _each_share, [x, y, n], like=[x, y, y])

    def gradient_sums(self, a: Tensor, b: Tensor, mean: Tensor) -> list[Tensor]:
        return gradient_sums(a, b, mean, self.dims, self.tiling).totals(self.grid)

    def plus_gradient_sums(self, a: Tensor, b: Tensor, mean: Tensor) -> list[Tensor]:
        group = gradient_sums(a, b, mean, self.dims, self.tiling)
        return self._finish(group, _each_added, [a, b], like=[a, b])

    def of(
        self,
        x: Tensor,
        op: Op = "sum",
        plus: float | Reduction | None = None,
        dtype: torch.dtype | None = None,
    ) -> Reduction:
        """The reduction of x, or of x + `plus`."""
        if plus is None:
            return Reduction(x, self.dims, self.tiling, op, dtype=dtype)
        return Reduction(x, self.dims, self.tiling, op, _shifted, (plus,), dtype)

    def _all_reduce(self, group: list[Reduction], finish: Any, x: Tensor, *more: float) -> Tensor:
        return self._finish(Group(*group), finish, [x, *more], like=[x])[0]

    def _finish(
        self, group: Group, finish: Any, operands: list[Any], like: list[Tensor]
    ) -> list[Tensor]:
        results = [torch.empty_like(tensor) for tensor in like]
        group.run(self.grid, per_element=Output(finish, operands, results))
        return results

    def _total_of(self, first: Reduction, second: Reduction) -> Tensor:
        group = Group(first, second)
        total = first.source.new_empty(group.totals_shape)
        group.run(self.grid, per_total=Output(_both_totals_added, [], [total]))
        return total
