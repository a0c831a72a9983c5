"""The mean and the biased variance of each row."""

import torch

from torch_conform import (
    Layout,
    TestCase,
    assert_matches_reference,
    case,
    kernels,
    parametrize,
    randn,
    requires,
    run_tests,
)
from torch_conform.workloads.triton_cases import COMPILED, STANDARD, TRITON_FLOATS, standard

pytestmark = requires("triton")


def check(x, layout=Layout.CONTIGUOUS):
    assert_matches_reference(
        kernels.row_stats.mean_and_variance,
        x,
        formula=lambda x: (x.mean(-1), x.var(-1, correction=0)),
        layout=layout,
        precision=torch.float32,
    )


class TestRowStats(TestCase):
    @parametrize(dtype=TRITON_FLOATS, shape=[(2, 5, 384), case((4, 2048, 384), COMPILED, STANDARD)])
    def test_mean_and_biased_variance(self, dtype, shape):
        check(randn(*shape, dtype=dtype))

    @parametrize(width=[48, *standard(1, 2, 3, 31, 32, 33, 127, 129, 1000, 2049)])
    def test_padding_lanes_stay_out_of_a_ragged_row(self, width):
        check(randn(7, width, mean=3))

    @STANDARD
    def test_a_large_mean_does_not_swamp_a_small_spread(self):
        check(randn(7, 384, mean=1000))

    @STANDARD
    def test_float16_accumulates_in_float32(self):
        check(randn(7, 384, dtype=torch.float16, mean=20000, std=1000))

    @parametrize(layout=standard(Layout.TRANSPOSED, Layout.STEPPED, Layout.OFFSET))
    def test_layouts(self, layout):
        check(randn(7, 48), layout)

    @parametrize(shape=standard((48,), (0, 48)))
    def test_one_row_or_none(self, shape):
        check(randn(*shape))

    @STANDARD
    @parametrize(dtype=TRITON_FLOATS)
    def test_a_row_of_64_kb_is_the_longest(self, dtype):
        width = 64 * 1024 // dtype.itemsize
        check(randn(3, width, dtype=dtype))
        with self.assertRaisesRegex(ValueError, "over the limit of 64 KB"):
            kernels.row_stats.mean_and_variance(randn(3, width + 1, dtype=dtype).to(self.device))

    @parametrize(shape=[(), (3, 0)])
    def test_refuses_rows_without_elements(self, shape):
        with self.assertRaisesRegex(ValueError, "no rows with elements"):
            kernels.row_stats.mean_and_variance(torch.zeros(shape).to(self.device))

    def test_refuses_integers(self):
        with self.assertRaisesRegex(TypeError, "not torch.int32"):
            kernels.row_stats.mean_and_variance(torch.ones(3, 4, dtype=torch.int32).to(self.device))


if __name__ == "__main__":
    run_tests()
