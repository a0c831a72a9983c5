"""What cannot be grouped is refused, and each check of structure fails where it should."""

from dataclasses import replace

import pytest
import torch

from torch_conform import TestCase, kernels, level, randn, reference, requires, run_tests
from torch_conform.kernels.grid.forms import device_grid, one_barrier, one_launch
from torch_conform.kernels.grid.plan import Tiling

pytestmark = requires("triton", "triton_tuples")

TILING = Tiling(splits=4)


def total(x, tiling=TILING, dims=(0,), plus=None):
    return kernels.grid.fusions.Fusions(None, dims, tiling).of(x, plus=plus)


def group(*reductions):
    return kernels.grid.group.Group(*reductions)


class TestRefusals(TestCase):
    def test_grouped_4_different_shapes(self):
        x, y = randn(99, 999).to(self.device), randn(99, 998).to(self.device)
        with pytest.raises(ValueError, match=r"different shapes: \[99, 999\].*\[99, 998\]"):
            group(total(x), total(y))
        with pytest.raises(ValueError, match=r"different shapes: .* over \[0\] .* over \[1\]"):
            group(total(x), total(x, dims=(1,)))

    def test_grouped_5_different_tilings(self):
        x = randn(999).to(self.device)
        with pytest.raises(ValueError, match="different tilings"):
            group(total(x), total(x, replace(TILING, reduced=64)))

    def test_grouped_7_one_needs_the_other(self):
        x = randn(999).to(self.device)
        first = total(x)
        for second in (total(x, plus=first), total(x, plus=total(x, plus=first))):
            with pytest.raises(ValueError, match="reduction 1: it needs another one's result"):
                group(first, second)

    @level("standard")
    def test_one_that_needs_another_runs_after_it(self):
        x = randn(999)
        placed = x.to(self.device)
        with device_grid() as grid:
            [result] = group(total(placed, plus=total(placed))).totals(grid)
        self.assertEqual(result, reference(lambda x: (x + x.sum()).sum(), x, chain=grid.chain))


@level("standard")
class TestBarrierCount(TestCase):
    def test_a_group_has_one_barrier(self):
        x = randn(999).to(self.device)
        with device_grid() as grid, one_barrier(grid):
            group(total(x), total(x, plus=1.0)).totals(grid)

    def test_the_check_fails_for_the_same_sums_ungrouped(self):
        x = randn(999).to(self.device)
        with device_grid() as grid, pytest.raises(AssertionError, match="got 2"), one_barrier(grid):
            group(total(x)).totals(grid)
            group(total(x, plus=1.0)).totals(grid)


@level("standard")
@requires("triton_compiler")
class TestLaunchCount(TestCase):
    def test_the_check_fails_for_separate_phases(self):
        x = randn(999).to(self.device)
        fails = pytest.raises(AssertionError, match="got 2")
        with device_grid(together=False) as grid, fails, one_launch():
            group(total(x)).totals(grid)

    def test_the_check_fails_when_torch_adds_the_total(self):
        x = randn(999).to(self.device)
        fails = pytest.raises(AssertionError, match=r"got 2: .*aten\.add")
        with device_grid(together=True) as grid, fails, one_launch():
            torch.add(x, *group(total(x)).totals(grid))


if __name__ == "__main__":
    run_tests()
