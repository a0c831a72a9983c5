"""Masked loads and stores touch what they should and nothing else."""

import math

import torch

from torch_conform import Layout, TestCase, case, kernels, parametrize, requires, run_tests
from torch_conform.testing.checks import to_device
from torch_conform.workloads.triton_cases import (
    COMPILED,
    STANDARD,
    WARPS,
    standard,
    unwritten,
    whole_numbers,
)

pytestmark = requires("triton")

# One of each width, since the width decides how many elements a vector holds.
DTYPES = [torch.float32, *standard(torch.int8, torch.float16, torch.int64)]
# Triton compiles apart for 1 and for multiples of 16, and uses vector loads only for the latter.
SIZES = [513, *standard(1, 15, 16, 17, 63, 64, 65, 496, 511, 512, 528)]
BLOCK = 512


class TestMasks(TestCase):
    @parametrize(dtype=DTYPES, size=SIZES, start={"aligned": 64, "unaligned": case(65, STANDARD)})
    def test_a_tail_is_copied_and_its_neighbours_are_left(self, dtype, size, start):
        source = whole_numbers(start + size + BLOCK, dtype=dtype, limit=99)
        target = unwritten(*source.shape, dtype=dtype)
        expected = target.cpu().clone()
        expected[start : start + size] = source[start : start + size]
        kernels.language.memory.copy[(math.ceil(size / BLOCK),)](
            source.to(self.device)[start:], target[start:], size, BLOCK
        )
        self.assertEqual(target, expected, exact=True)

    @parametrize(
        dtype=[*DTYPES, case(torch.int16, STANDARD)],
        size=[17, *standard(0, 48)],
        other=[77, case(-77, STANDARD)],
    )
    def test_masked_lanes_get_the_other_value(self, dtype, size, other):
        """A vector load packs narrow values into one word, where a sign can spread over them."""
        source, target = whole_numbers(BLOCK, dtype=dtype), unwritten(BLOCK, dtype=dtype)
        kernels.language.memory.pad[(1,)](source.to(self.device), target, size, other, BLOCK)
        self.assertEqual(target, source.masked_fill(torch.arange(BLOCK) >= size, other), exact=True)

    @parametrize(
        layout=[Layout.TRANSPOSED, *standard(Layout.CONTIGUOUS, Layout.STEPPED, Layout.OFFSET)],
        shape=[(33, 47), case((48, 16), STANDARD)],
        warps=WARPS,
    )
    def test_a_tile_is_masked_on_both_axes(self, layout, shape, warps):
        values, target = whole_numbers(*shape, limit=999), unwritten(64, 64)
        source, expected = to_device(values, layout), target.cpu().clone()
        expected[: shape[0], : shape[1]] = values
        kernels.language.memory.copy_matrix[2, 2](
            source, *source.stride(), target, *target.stride(), *shape, 32, num_warps=warps
        )
        self.assertEqual(target, expected, exact=True)

    @parametrize(dtype=DTYPES)
    def test_indices_and_masks_that_come_from_data(self, dtype):
        source, target = whole_numbers(256, dtype=dtype, limit=99), unwritten(256, dtype=dtype)
        reads, writes = torch.randint(-64, 256, (256,)), torch.randperm(256) - 32
        wanted, expected = (reads >= 0) & (writes >= 0), target.cpu().clone()
        expected[writes[wanted]] = source[reads[wanted]]
        kernels.language.memory.move_indexed[(1,)](
            *to_device((source, reads.int())), target, writes.int().to(self.device), 256
        )
        self.assertEqual(target, expected, exact=True)

    @parametrize(
        grid=[(2, 3, 5), *(case(g, COMPILED, STANDARD) for g in [(70_000, 1, 1), (2, 65_535, 1)])]
    )
    def test_every_program_of_a_grid_runs(self, grid):
        target = unwritten(math.prod(grid), 3, dtype=torch.int32)
        kernels.language.memory.program_ids[grid](target)
        self.assertEqual(target, torch.cartesian_prod(*map(torch.arange, grid)).int())


if __name__ == "__main__":
    run_tests()
