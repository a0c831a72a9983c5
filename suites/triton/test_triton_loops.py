"""Loops and `tl.dot` give the same answer at every count of warps and of pipeline stages."""

import math

import torch

from torch_conform import (
    Layout,
    TestCase,
    case,
    kernels,
    parametrize,
    randn,
    reference,
    requires,
    run_tests,
)
from torch_conform.testing.checks import to_device
from torch_conform.workloads.triton_cases import (
    COMPILED,
    FULL,
    STAGES,
    STANDARD,
    TRITON_FLOATS,
    WARPS,
    standard,
    unwritten,
    whole_numbers,
)

pytestmark = requires("triton")


def collatz_length(n):
    return 0 if n == 1 else 1 + collatz_length(3 * n + 1 if n % 2 else n // 2)


class TestLoops(TestCase):
    def check_fold(self, kernel, steps, warps, stages):
        # The tiles after the last are NaN: a pipeline that runs ahead must not use them.
        tiles, target = whole_numbers(steps + 8, 16, 64), unwritten(16)
        tiles[steps:] = math.nan
        kernel[(1,)](to_device(tiles), target, steps, 16, 64, stages, num_warps=warps)
        weights = torch.arange(1.0, steps + 1)[:, None]
        self.assertEqual(target, (weights * tiles[:steps].sum(2)).sum(0), exact=True)

    @parametrize(steps=[7, case(2, STANDARD)], warps=WARPS, stages=STAGES)
    def test_a_reduction_in_a_loop(self, steps, warps, stages):
        self.check_fold(kernels.language.loops.fold_fixed, steps, warps, stages)

    @COMPILED  # with NumPy 2.4, the interpreter of Triton 3.6 cannot loop to an argument
    @parametrize(steps=standard(0, 1, 2, 4, 33), warps=WARPS, stages=STAGES)
    def test_a_count_that_is_known_only_at_run_time(self, steps, warps, stages):
        self.check_fold(kernels.language.loops.fold, steps, warps, stages)

    @parametrize(warps=WARPS, stages=STAGES)
    def test_carried_values_that_change_places(self, warps, stages):
        terms = whole_numbers(11, 256, dtype=torch.int32)
        expected, older, newer = torch.empty_like(terms), 0, 0
        for step in reversed(range(11)):
            older, newer = newer, older + newer + terms[step]
            expected[step] = newer
        target = unwritten(11, 256, dtype=torch.int32)
        kernels.language.loops.fibonacci_backwards[(1,)](
            to_device(terms), target, 11, 256, stages, num_warps=warps
        )
        self.assertEqual(target, expected)

    @STANDARD
    @parametrize(warps=WARPS)
    def test_a_while_loop_that_its_data_ends(self, warps):
        starts = torch.randint(1, 27, (512,), dtype=torch.int32)
        starts[300] = 27  # by far the longest, so one warp alone keeps its program going
        target = unwritten(512, dtype=torch.int32)
        kernels.language.loops.collatz_lengths[(2,)](
            to_device(starts), target, 256, num_warps=warps
        )
        self.assertEqual(target, [collatz_length(n) for n in starts.tolist()])


class TestDot(TestCase):
    def matmul(self, a, b, tile=32, **options):
        (height, depth), width = a.shape, b.shape[1]
        target = unwritten(
            height, width, dtype=torch.float32 if a.is_floating_point() else torch.int32
        )
        kernels.language.loops.matmul[math.ceil(height / tile), math.ceil(width / tile)](
            a, *a.stride(), b, *b.stride(), target, height, width, depth, tile, 32, **options
        )
        return target

    @parametrize(dtype=TRITON_FLOATS, shape=[(33, 70, 47), *standard((32, 32, 32), (1, 200, 65))])
    def test_float32_accumulation_with_tails_on_every_axis(self, dtype, shape):
        height, depth, width = shape
        a, b = randn(height, depth, dtype=dtype), randn(depth, width, dtype=dtype)
        expected = reference(torch.mm, a, b, precision=torch.float32)
        self.assertEqual(self.matmul(*to_device((a, b))), expected)

    @STANDARD
    @parametrize(
        dtype=[torch.float16, torch.int8],
        a_layout=[Layout.CONTIGUOUS, Layout.TRANSPOSED],
        b_layout=[Layout.CONTIGUOUS, Layout.TRANSPOSED],
    )
    def test_transposed_operands(self, dtype, a_layout, b_layout):
        a, b = (whole_numbers(*shape, dtype=dtype, limit=127) for shape in [(64, 96), (96, 80)])
        product = self.matmul(to_device(a, a_layout), to_device(b, b_layout), tile=64)
        self.assertEqual(product, (a.double() @ b.double()).to(product.dtype), exact=True)

    @STANDARD
    @parametrize(tile=[64, case(16, COMPILED, FULL)], warps=WARPS, stages=STAGES)
    def test_a_pipelined_product(self, tile, warps, stages):
        a, b = (
            whole_numbers(128, 208, dtype=torch.float16),
            whole_numbers(208, 80, dtype=torch.float16),
        )
        product = self.matmul(*to_device((a, b)), tile, num_warps=warps, num_stages=stages)
        self.assertEqual(product, a.float() @ b.float(), exact=True)

    @STANDARD
    @parametrize(dtype=TRITON_FLOATS, size=[16, 64])
    def test_a_product_of_a_product(self, dtype, size):
        # No score passes 256, so even bfloat16 holds each exactly.
        q, k, v = whole_numbers(3, size, size, dtype=dtype, limit=2)
        target = unwritten(size, size)
        kernels.language.loops.chained_dots[(1,)](*to_device((q, k, v)), target, size)
        self.assertEqual(target, q.float() @ k.float().T @ v.float(), exact=True)


if __name__ == "__main__":
    run_tests()
