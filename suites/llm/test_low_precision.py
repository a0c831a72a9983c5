"""float8 casts, and the products of float8, integer and grouped matrices."""

import math

import torch
from torch import bfloat16, float32

from torch_conform import FLOATS, assert_equal, level, parametrize, run_tests
from torch_conform.calls import Placement, fetch
from torch_conform.calls.float8 import FORMATS, decoded
from torch_conform.execute.eager import Eager
from torch_conform.execute.memory import place
from torch_conform.operators import plan
from torch_conform.operators.choices import try_choices
from torch_conform.operators.scorecard import Scorecard
from torch_conform.ops.llm import products

pytest_generate_tests = plan.generate_for_programs

PLACEMENTS = (Placement.AS_GIVEN, Placement.OFFSET, Placement.TRANSPOSED)


def cast(values, dtype, placement, device):
    return fetch(place(values, placement, device).tensor.to(dtype))


def assert_same_values(actual, expected, what):
    __tracebackhide__ = True
    assert_equal(actual, expected, what, exact=True)
    assert_equal((1 / actual).isneginf(), (1 / expected).isneginf(), f"{what}, the negative zeros")


@level("standard")
@parametrize(float8=list(FORMATS), dtype=FLOATS)
def test_cast_from_float8(float8, dtype, device):
    """Each of the 256 codes has the value that its format defines."""
    codes = torch.arange(256, dtype=torch.uint8).view(float8).view(16, 16)
    for placement in PLACEMENTS:
        wide = cast(codes, dtype, placement, device)
        assert_same_values(wide, decoded(codes).to(dtype), placement.value)


@level("standard")
@parametrize(float8=list(FORMATS), dtype=FLOATS)
def test_cast_to_float8(float8, dtype, device):
    """Each code's value, each tie, and their neighbours round to nearest, and ties to even."""
    form = FORMATS[float8]
    steps = form.magnitudes
    points = torch.cat([steps, (steps[:-1] + steps[1:]) / 2, steps[-1:] * 4]).to(dtype)
    points = torch.cat([points, torch.tensor([math.inf, math.nan], dtype=dtype)])
    beside = [points.nextafter(torch.full_like(points, end)) for end in (0, math.inf)]
    numbers = torch.stack([sign * x for x in (points, *beside) for sign in (1, -1)])
    nearest = form.nearest(numbers)
    if 0x80 in form.nans:  # in place of a negative zero
        nearest += 0.0
    for placement in PLACEMENTS:
        got = decoded(cast(numbers, float8, placement, device))
        # With no infinity to go to, releases of torch give either NaN or the largest number.
        overflow = got.where(got.isnan(), nearest.sign() * steps[-2])
        wanted = nearest if form.infinities else overflow.where(nearest.isinf(), nearest)
        assert_same_values(got, wanted, placement.value)


@plan.for_each_program([products.SCALED, products.SCALED_FNUZ], FLOATS)
def test_float8_product(request, planned, device):
    """Scales for tensors, rows and blocks, a bias, a scaled result and fast accumulation."""
    try_choices(Scorecard(plan.source_of(request, planned), Eager(device)))


@plan.for_each_program([products.INTEGER, products.INT8, products.INT4], (*FLOATS, torch.int8))
def test_integer_product(request, planned, device):
    """Sums of bytes are exact, and quantised weights act as the floats that they stand for."""
    try_choices(Scorecard(plan.source_of(request, planned), Eager(device)))


@plan.for_each_program([products.GROUPED], FLOATS, backward=(float32, bfloat16))
def test_grouped_product(request, planned, device):
    """Each group meets its own matrix, though it is empty or ends inside a tile."""
    try_choices(Scorecard(plan.source_of(request, planned), Eager(device)))


if __name__ == "__main__":
    run_tests()
