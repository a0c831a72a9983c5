"""Reductions that span a grid of programs, alone and in groups: as Triton, eager and compiled."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_leaves

from torch_conform import (
    TestCase,
    assert_equal,
    case,
    kernels,
    level,
    parametrize,
    randn,
    reference,
    requires,
    run_tests,
)
from torch_conform.kernels.grid import formulas as f
from torch_conform.kernels.grid.forms import compiled, device_grid, one_barrier, one_launch
from torch_conform.kernels.grid.plan import Tiling, plan_for
from torch_conform.testing.checks import to_device


def normal(count=1, **how):
    return lambda shape: [randn(*shape, **how) for _ in range(count)]


def three_dtypes(shape):
    past_32_bits = torch.randint(-(2**38), 2**40, shape)
    return [randn(*shape, mean=1), randn(*shape, mean=1, dtype=torch.float64), past_32_bits]


ONE_INPUT = normal()


@dataclass
class Row:
    formula: Callable
    shape: tuple[int, ...]
    dims: tuple[int, ...]
    tiling: Tiling
    make: Callable = ONE_INPUT
    needs: tuple = ()
    #: False for partials in one launch and their total in the next, on every device.
    together: bool | None = None

    def run_triton(self, grid, inputs):
        fusions = kernels.grid.fusions.Fusions(grid, self.dims, self.tiling)
        return getattr(fusions, self.formula.__name__)(*inputs)

    def check(self, results, inputs, chain=None):
        """Without `chain`, any order of summation is right."""
        __tracebackhide__ = True
        chain = chain or math.prod(self.shape[dim] for dim in self.dims)
        expected = []
        for index, result in enumerate(tree_leaves(self.formula(self.dims, *inputs))):
            every = reference(self.formula, self.dims, *inputs, precision=result.dtype, chain=chain)
            expected.append(tree_leaves(every)[index])
        assert_equal(tree_leaves(results), expected, "result")


ALL = ((999,), (0,), Tiling(splits=4))
TEN_ROWS = ((10, 999), (1,), Tiling(kept=8, reduced=256, splits=2))
ROWS = ((99, 999), (1,), Tiling(kept=32, reduced=256, splits=3, warps=16))
LOOPED_ROWS = ((100, 5000), (1,), Tiling(kept=16, reduced=1024, splits=2, teams=1, warps=16))
LONG = ((12345,), (0,), Tiling(reduced=512, splits=7))
FEW_COLUMNS = ((99, 101), (0,), Tiling(kept=16, reduced=32, splits=2, warps=1))
MANY_COLUMNS = ((99, 129), (0,), Tiling(kept=64, reduced=16, splits=3, held=2))
FLOAT64 = (torch.float64,)

TABLE = {
    "all_reduce_1": Row(f.plus_sum, *ALL),
    "all_reduce_1_float16": Row(f.plus_sum, *ALL, normal(dtype=torch.half), (torch.half,)),
    "all_reduce_1_bfloat16": Row(f.plus_sum, *ALL, normal(dtype=torch.bfloat16), (torch.bfloat16,)),
    "all_reduce_2": Row(f.plus_sum, (99,), (0,), Tiling(reduced=16, splits=7, warps=1)),
    "all_reduce_3": Row(f.plus_sum, *LOOPED_ROWS),
    "all_reduce_3_row_by_row": Row(f.plus_sum, (100, 5000), (1,), Tiling(splits=8, teams=1)),
    "all_reduce_4": Row(f.plus_sum_and_one, *ALL),
    # The copy widens the grid to 3 by 9, so the last team and each last split have nothing to add.
    "all_reduce_5": Row(
        f.plus_sum_and_copy,
        *((2, 999), (1,), Tiling(splits=9, teams=3)),
        make=lambda shape: [randn(*shape), randn(3, 9)],
    ),
    "all_reduce_6": Row(f.plus_sum, (99, 200), (0,), Tiling(kept=128, reduced=8, splits=4)),
    "all_reduce_whole_device": Row(
        f.plus_sum, (2**21 + 4,), (0,), Tiling(reduced=2048, stages=3, held=2)
    ),
    "welford_1": Row(f.plus_mean_and_m2, *ALL),
    "welford_1_large_mean": Row(f.plus_mean_and_m2, *TEN_ROWS, normal(mean=500)),
    "welford_1_idle_programs": Row(f.plus_mean_and_m2, (99,), (0,), Tiling(reduced=32, splits=6)),
    "welford_2": Row(f.plus_mean, *LOOPED_ROWS),
    "grouped_1": Row(f.sums, *ROWS, normal(2)),
    # Here and in group_all_reduce_3 the mean is such that padding, if counted, is the extreme.
    "grouped_2": Row(f.shifted_sum_and_max, *ROWS, normal(mean=-8)),
    "grouped_3": Row(f.single_and_double_sum, *ROWS, needs=FLOAT64),
    "grouped_6": Row(f.sums, *ROWS, normal(3)),
    "two_stage_1": Row(f.sums, *LONG, normal(2)),
    "two_stage_2": Row(f.sums, *LONG, normal(2), together=False),
    "two_stage_inlined": Row(f.sums_of_successors, (3, 1234), (1,), Tiling(splits=2), normal(2)),
    "group_all_reduce_1": Row(f.plus_sum_twice, *ALL),
    "group_all_reduce_2": Row(f.plus_single_and_double_sum, *TEN_ROWS, needs=FLOAT64),
    "group_all_reduce_3": Row(f.scaled_three_ways, *ALL, normal(mean=8)),
    "group_all_reduce_4": Row(f.plus_eight_means, *ALL),
    "group_all_reduce_5": Row(f.shares_in_three_dtypes, *ALL, three_dtypes, (*FLOAT64, "int64")),
    "reentrant": Row(f.shifted_sums, (99, 999), (0,), Tiling(128, 32, splits=2, teams=2)),
    "cross_iteration_1": Row(f.plus_sum, *FEW_COLUMNS),
    "cross_iteration_2": Row(f.plus_sum, *MANY_COLUMNS),
    "cross_iteration_3": Row(f.plus_shifted_sums, *FEW_COLUMNS),
    "cross_iteration_4": Row(f.shifted_sums, *MANY_COLUMNS),
    "cross_iteration_welford_1": Row(f.plus_mean, *FEW_COLUMNS),
    "cross_iteration_welford_2": Row(f.plus_mean, *MANY_COLUMNS),
}
BUSY_BARRIERS = ("all_reduce_3_row_by_row", "all_reduce_whole_device", "reentrant", "welford_2")
# The interpreter rounds to bfloat16 wrongly, and takes a tenth of a second over each barrier.
NOT_INTERPRETED = ("all_reduce_1_bfloat16", "all_reduce_3_row_by_row", "all_reduce_whole_device")
SMOKE = ("all_reduce_1", "group_all_reduce_1")


def rows(*, smoke=(), triton=False):
    for name, row in TABLE.items():
        compiler = ["triton_compiler"] if triton and name in NOT_INTERPRETED else []
        at = level("smoke" if name in smoke else "standard")
        yield case(row, at, requires(*row.needs, *compiler), id=name)


class TestValues(TestCase):
    @requires("triton", "triton_tuples")
    @parametrize(row=rows(smoke=SMOKE, triton=True))
    def test_triton(self, row):
        inputs = row.make(row.shape)
        with device_grid(together=row.together) as grid:
            results = row.run_triton(grid, to_device(inputs))
        row.check(results, inputs, grid.chain)

    @parametrize(row=rows(smoke=[name for name, r in TABLE.items() if math.prod(r.shape) < 10**5]))
    def test_eager(self, row):
        inputs = row.make(row.shape)
        row.check(row.formula(row.dims, *to_device(inputs)), inputs)

    @requires("compile")
    @parametrize(row=rows())
    def test_compiled(self, row):
        inputs = row.make(row.shape)
        row.check(compiled(row.formula)(row.dims, *to_device(inputs)), inputs)


@requires("triton", "triton_tuples", "triton_compiler")
class TestStructure(TestCase):
    """test_reduction_groups.py has the cases in which these checks fail."""

    @parametrize(row=[row for row in rows() if row.values[0].together is None])
    def test_is_one_launch_with_one_barrier_a_round(self, row):
        inputs = to_device(row.make(row.shape))
        with device_grid(together=True) as grid:
            rounds = plan_for(row.shape, row.dims, row.tiling, grid.resident).rounds
            with one_barrier(grid, rounds), one_launch():
                row.run_triton(grid, inputs)

    @parametrize(row=[row for row in rows() if row.id in BUSY_BARRIERS])
    def test_barrier_holds_over_many_calls(self, row):
        """A partial that is read too early is left from other inputs, and changes the bits."""
        variants = [row.make(row.shape) for _ in range(3)]
        placed = to_device(variants)
        with device_grid(together=True) as grid:
            results = [row.run_triton(grid, inputs) for inputs in placed * 10]
        for call, result in enumerate(results):
            if call < len(variants):
                row.check(result, variants[call], grid.chain)
            else:
                self.assertEqual(result, results[call % 3], f"call {call}", exact=True)


if __name__ == "__main__":
    run_tests()
