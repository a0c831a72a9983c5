"""Casts round to nearest even, truncate towards zero, wrap and extend as torch's do on the CPU."""

import math

import pytest
import torch
from torch import bfloat16, float16, float32, float64, int8, int16, int32, int64, uint8

from torch_conform import TestCase, case, kernels, parametrize, randn, requires, run_tests
from torch_conform.workloads.triton_cases import COMPILED, STANDARD, unwritten

pytestmark = requires("triton")


def pairs(first, *others):
    """The first is a smoke test."""
    marks = {pair: [STANDARD, COMPILED] if bfloat16 in pair else [STANDARD] for pair in others}
    return [first, *(case(pair, *marks[pair]) for pair in others)]


NARROWING = pairs((float32, float16), (float32, bfloat16), (float64, float32), (float16, bfloat16))
WIDENING = pairs((float16, float32), (bfloat16, float32), (float32, float64), (float16, float64))


def integers(dtype):
    """Both ends of the range, and values of every length in between."""
    info = torch.iinfo(dtype)
    drawn = torch.randint(info.min, info.max, (500,)) >> torch.randint(info.bits, (500,))
    return torch.cat([torch.tensor([info.min, info.max, 0, 1]), drawn]).to(dtype)


class TestCasts(TestCase):
    def check(self, x, dtype):
        target = unwritten(len(x), dtype=dtype)
        kernels.language.memory.copy[(1,)](x.to(self.device), target, len(x), 1024)
        self.assertEqual(target, x.to(dtype), exact=True)

    @parametrize(dtypes=NARROWING)
    def test_narrowing_rounds_ties_to_even(self, dtypes):
        wide, narrow = dtypes
        ties = 1 + (torch.arange(8, dtype=float64) + 0.5) * torch.finfo(narrow).eps
        nudge = torch.finfo(wide).eps
        edges = torch.cat([ties, ties - nudge, ties + nudge]).to(wide)
        self.check(torch.cat([edges, -edges, randn(500, dtype=wide, std=100)]), narrow)

    @parametrize(dtypes=WIDENING)
    def test_widening_is_exact(self, dtypes):
        narrow, wide = dtypes
        info = torch.finfo(narrow)
        edges = torch.tensor([info.max, info.min, info.smallest_normal], dtype=narrow)
        self.check(torch.cat([edges, randn(500, dtype=narrow)]), wide)

    @requires("inf_nan")
    @pytest.mark.filterwarnings("ignore:overflow encountered")  # NumPy, in the interpreter
    @parametrize(dtypes=NARROWING + WIDENING)
    def test_nan_infinity_and_overflow(self, dtypes):
        source, target = dtypes
        largest = torch.finfo(source).max
        self.check(
            torch.tensor([math.nan, math.inf, -math.inf, largest, -largest], dtype=source), target
        )

    @parametrize(dtypes=pairs((float32, float16), (float16, float32)))
    def test_float16_keeps_its_subnormals(self, dtypes):
        source, target = dtypes
        self.check((torch.arange(-250, 250) * 2.0**-26).to(source), target)

    @parametrize(
        dtypes=pairs(
            (float32, int32),
            *((float32, int8), (float32, uint8), (float32, int64), (float64, int64)),
            *((float16, int32), (bfloat16, int32)),
        )
    )
    def test_a_float_is_truncated_towards_zero(self, dtypes):
        source, target = dtypes
        info = torch.iinfo(target)
        fractions = torch.arange(-40 if info.min else 0, 40) / 4
        large = torch.rand(400, dtype=float64) * 0.9 * min(info.max, torch.finfo(source).max)
        self.check(torch.cat([fractions, large]).to(source), target)

    @parametrize(
        dtypes=pairs(
            (int32, float32),
            *((int64, float32), (int64, float64), (int32, float64), (int16, float16)),
            *((int8, float16), (uint8, float32), (int16, bfloat16)),
        )
    )
    def test_an_integer_is_rounded_to_the_nearest_float(self, dtypes):
        self.check(integers(dtypes[0]), dtypes[1])

    @parametrize(
        dtypes=pairs(
            (int8, int32),
            *((uint8, int32), (int32, int64), (int8, uint8)),
            *((int64, int32), (int32, int16), (int32, int8)),
        )
    )
    def test_integers_extend_by_their_sign_and_wrap(self, dtypes):
        self.check(integers(dtypes[0]), dtypes[1])

    @parametrize(
        dtypes=pairs((float32, int32), (float16, int16), (bfloat16, int16), (float64, int64))
    )
    def test_a_bitcast_keeps_the_bits(self, dtypes):
        source, target = dtypes
        x, bits = randn(256, dtype=source), unwritten(256, dtype=target)
        kernels.language.memory.bitcast[(1,)](x.to(self.device), bits, 256)
        self.assertEqual(bits, x.view(target))


if __name__ == "__main__":
    run_tests()
