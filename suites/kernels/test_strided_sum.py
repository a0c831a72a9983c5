"""The sum of a matrix over dimension 0."""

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
from torch_conform.workloads.triton_cases import (
    COMPILED,
    FULL,
    STANDARD,
    TRITON_FLOATS,
    standard,
    whole_numbers,
)

pytestmark = requires("triton")

SHAPES = [
    (34, 128),
    *standard((384, 128), (3072, 128), (16, 128), (16, 512), (8, 384)),
    *standard((8, 1024), (8, 2048), (8, 4096), (4, 12288)),
]
RAGGED_SHAPES = [
    (257, 33),
    *standard((5, 1), (7, 129), (255, 3), (1025, 130)),
    *(case(shape, COMPILED, FULL) for shape in [(1_000_003, 17), (4099, 4097), (5, 8_400_001)]),
]


def check(x, layout=Layout.CONTIGUOUS):
    assert_matches_reference(
        kernels.strided_sum.sum_over_rows,
        x,
        formula=lambda wide: wide.sum(0).to(x.dtype),
        layout=layout,
        precision=torch.float32,
    )


class TestStridedSum(TestCase):
    @parametrize(dtype=TRITON_FLOATS, shape=SHAPES)
    def test_sum(self, dtype, shape):
        check(randn(*shape, dtype=dtype))

    @parametrize(shape=RAGGED_SHAPES)
    def test_every_element_counts_once(self, shape):
        x = whole_numbers(*shape)
        total = kernels.strided_sum.sum_over_rows(x.to(self.device))
        self.assertEqual(total, x.sum(0), exact=True)

    @STANDARD
    @parametrize(dtype=TRITON_FLOATS)
    def test_a_long_sum_of_one_sign_does_not_stall(self, dtype):
        check(randn(3072, 128, dtype=dtype, mean=1, std=0.1))

    @STANDARD
    def test_an_unaligned_input(self):
        check(randn(34, 128), Layout.OFFSET)

    @STANDARD
    def test_rows_with_gaps_between_them(self):
        x = whole_numbers(34, 128)
        total = kernels.strided_sum.sum_over_rows(x.to(self.device)[:, :100])
        self.assertEqual(total, x[:, :100].sum(0), exact=True)

    @STANDARD
    def test_no_columns(self):
        check(randn(4, 0))

    @parametrize(
        refusal={
            "transposed": (lambda x: x.t(), "transposed"),
            "3-D": (lambda x: x.view(4, 2, 16), "not a 3-D one"),
            "3_rows": (lambda x: x[:3], "fewer than 4 rows"),
            "integers": (lambda x: x.view(torch.int32), "not torch.int32"),
        }
    )
    def test_refuses(self, refusal):
        spoil, message = refusal
        with self.assertRaisesRegex((TypeError, ValueError), message):
            kernels.strided_sum.sum_over_rows(spoil(randn(8, 16).to(self.device)))


if __name__ == "__main__":
    run_tests()
