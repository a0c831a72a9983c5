"""Reductions and scans over each axis of tiles of one to four dimensions."""

import torch

from torch_conform import TestCase, assert_equal, case, kernels, parametrize, requires, run_tests
from torch_conform.testing.checks import to_device
from torch_conform.workloads.triton_cases import (
    BFLOAT16,
    STANDARD,
    WARPS,
    standard,
    unwritten,
    whole_numbers,
)

pytestmark = requires("triton")


def along_each_axis(*shapes):
    return {
        f"{'x'.join(map(str, shape))}-axis={axis}": (shape, axis)
        for shape in shapes
        for axis in range(len(shape))
    }


def from_standard(cases):
    return {name: case(value, STANDARD) for name, value in cases.items()}


# An axis lies within a thread, across a warp or across warps, by its length and its place.
SMALL = along_each_axis((64,), (4, 32), (2, 4, 8), (2, 4, 2, 8))
LARGE = along_each_axis((2,), (2048,), (64, 4), (1, 128), (32, 64), (16, 4, 32), (4, 8, 8, 8))
TILES = SMALL | from_standard(LARGE)
AXIS_PAIRS = {
    f"{'x'.join(map(str, shape))}-axes={first},{second}": (shape, first, second)
    for shape in [(8, 32), (4, 8, 16), (2, 4, 8, 16)]
    for first in range(len(shape))
    for second in range(len(shape) - 1)
}
DIRECTIONS = {"forward": False, "reverse": case(True, STANDARD)}


def check_reductions(x, axis, warps=4):
    shape = x.sum(axis).shape
    actual = {
        "sum": unwritten(*shape, dtype=x.dtype),
        "max": unwritten(*shape, dtype=x.dtype),
        "argmin": unwritten(*shape, dtype=torch.int32),
    }
    kernels.language.tiles.reduce[(1,)](
        to_device(x), *actual.values(), tuple(x.shape), axis, num_warps=warps
    )
    # Both libraries promise the first of equal minima.
    expected = {
        "sum": x.sum(axis, dtype=x.dtype),
        "max": x.amax(axis),
        "argmin": x.argmin(axis).int(),
    }
    assert_equal(actual, expected, exact=True)


class TestReductions(TestCase):
    @parametrize(tile=TILES, warps=WARPS)
    def test_sum_max_and_argmin(self, tile, warps):
        shape, axis = tile
        check_reductions(whole_numbers(*shape, limit=99), axis, warps)

    @parametrize(
        dtype=[*standard(torch.float16, torch.float64, torch.int32, torch.int64), BFLOAT16],
        axis=[0, 1],
    )
    def test_other_dtypes(self, dtype, axis):
        # The wide types get values that 32-bit floats cannot hold.
        scale = {torch.float64: 2**40 + 1, torch.int64: 2**40 + 1, torch.int32: 2**23 + 1}
        check_reductions(whole_numbers(16, 32, dtype=dtype, limit=7) * scale.get(dtype, 1), axis)

    @STANDARD
    @parametrize(tile=AXIS_PAIRS, warps=WARPS)
    def test_a_sum_of_sums(self, tile, warps):
        shape, first, second = tile
        x = whole_numbers(*shape, limit=99)
        expected = x.sum(first).sum(second)
        target = unwritten(*expected.shape)
        kernels.language.tiles.sum_twice[(1,)](to_device(x), target, *tile, num_warps=warps)
        self.assertEqual(target, expected, exact=True)

    @parametrize(shape=[(4, 8, 16), *standard((32, 64), (4, 8, 8, 8))], warps=WARPS)
    def test_a_sum_over_all_axes(self, shape, warps):
        x, target = whole_numbers(*shape, limit=99), unwritten()
        kernels.language.tiles.sum_all[(1,)](to_device(x), target, shape, num_warps=warps)
        self.assertEqual(target, x.sum(), exact=True)

    @parametrize(tile=from_standard(SMALL | LARGE))
    def test_a_result_is_broadcast_back_over_its_axis(self, tile):
        shape, axis = tile
        x, target = whole_numbers(*shape, limit=999), unwritten(*shape)
        kernels.language.tiles.subtract_max[(1,)](to_device(x), target, shape, axis)
        self.assertEqual(target, x - x.amax(axis, keepdim=True), exact=True)

    @parametrize(tile=from_standard(SMALL))
    def test_a_combiner_of_our_own_over_two_tiles(self, tile):
        shape, axis = tile
        x = whole_numbers(*shape, limit=999)
        expected = x.amin(axis), x.amax(axis)
        actual = [unwritten(*result.shape) for result in expected]
        kernels.language.tiles.extremes[(1,)](to_device(x), *actual, shape, axis)
        self.assertEqual(actual, expected, exact=True)


class TestScans(TestCase):
    @parametrize(tile=TILES, reverse=DIRECTIONS, warps=WARPS[:2])
    def test_cumsum(self, tile, reverse, warps):
        shape, axis = tile
        x, target = whole_numbers(*shape, limit=99), unwritten(*shape)
        kernels.language.tiles.cumsum[(1,)](to_device(x), target, *tile, reverse, num_warps=warps)
        expected = x.flip(axis).cumsum(axis).flip(axis) if reverse else x.cumsum(axis)
        self.assertEqual(target, expected, exact=True)

    @parametrize(tile=from_standard(SMALL | along_each_axis((512,))), reverse=DIRECTIONS)
    def test_a_scan_that_does_not_commute(self, tile, reverse):
        shape, axis = tile
        signs, terms = torch.randint(2, shape) * 2.0 - 1, whole_numbers(*shape, limit=99)
        expected, state = torch.empty(shape), 0
        for i in range(shape[axis])[:: -1 if reverse else 1]:
            state = signs.select(axis, i) * state + terms.select(axis, i)
            expected.select(axis, i).copy_(state)
        target = unwritten(*shape)
        kernels.language.tiles.recurrence[(1,)](*to_device((signs, terms)), target, *tile, reverse)
        self.assertEqual(target, expected, exact=True)


if __name__ == "__main__":
    run_tests()
