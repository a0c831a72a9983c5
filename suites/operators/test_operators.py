"""Every operator of `op_db`, on torch's own samples and on each kind of hostile input."""

from dataclasses import replace
from itertools import chain

import pytest
import torch
from torch import bfloat16, complex64, float16, float32, int32, int64, uint8

from torch_conform import requires, run_tests
from torch_conform.operators import checks, hostile, plan, scalars
from torch_conform.operators.families import family_of
from torch_conform.operators.families.elementwise import WHOLE_COMPLEX_RANGE
from torch_conform.operators.families.movement import INDEXING
from torch_conform.operators.judges import (
    CORRECTLY_ROUNDED,
    KEEP_LAYOUT,
    MASK_THEIR_GRADIENT,
    READ_STORAGE,
    TAKE_A_DTYPE,
    VIEWS,
)
from torch_conform.operators.memory import Placement
from torch_conform.operators.plan import for_each_operator
from torch_conform.operators.values import COMPLEX, EVERY_DTYPE, EVERY_FLOAT, INTEGERS

pytest_generate_tests = plan.generate_tests

LAYOUTS = (
    *(Placement.TRANSPOSED, Placement.CHANNELS_LAST),
    *(Placement.STEPPED, Placement.PADDED, Placement.CONJUGATED),
)


def any_layout(op):
    return op.name not in READ_STORAGE


def indexes(op):
    return family_of(op) is INDEXING


@pytest.fixture
def subject(request, planned):
    return plan.subject_of(request, planned)


@for_each_operator(EVERY_DTYPE, backward=(*EVERY_FLOAT, complex64))
def test_samples(subject):
    """Ordinary inputs give the right values: as a function, in place, with `out=` and backward."""
    checks.check_every_form(subject, chain(hostile.samples(subject), scalars.long_scalars(subject)))


@for_each_operator((float32, float16, int64, complex64), backward=(float32,), where=any_layout)
def test_layouts(subject):
    """The values do not depend on the order of the elements in memory."""
    checks.check_placements(subject, hostile.ordinary(subject), *LAYOUTS)


@for_each_operator((float32, bfloat16, int64), backward=(float32,), where=any_layout)
def test_offsets(subject):
    """A view need not start where its storage does, nor at an aligned address."""
    checks.check_placements(subject, hostile.ordinary(subject), Placement.OFFSET)


@for_each_operator((float32,), where=lambda op: op.has_out and any_layout(op))
def test_out_layouts(subject):
    """`out=` may be any view, and only its own elements are written."""
    checks.check_out_placements(subject, hostile.ordinary(subject), *LAYOUTS, Placement.OFFSET)


@for_each_operator((float32, int64), backward=(float32,))
def test_stride_zero(subject):
    """An operand or a gradient may be expanded."""
    checks.check_every_form(subject, hostile.expanded(subject))


@for_each_operator((float32,), backward=(float32,), where=family_of, smoke=False)
def test_long_dimensions(subject):
    """Each dimension may be longer than 2^16."""
    checks.check_every_form(subject, hostile.long_dimensions(subject))


@for_each_operator(
    (*EVERY_FLOAT, complex64, int32, int64, uint8, torch.bool),
    backward=EVERY_FLOAT[:3],
    where=family_of,
)
def test_tails(subject):
    """A size need not be a multiple of a vector, warp or block, and nothing past it is written."""
    checks.check_every_form(subject, hostile.tails(subject))


@for_each_operator((float32, float16, int64), backward=(float32,), where=family_of)
def test_empty(subject):
    """Each dimension may be 0, and what is left of the result is still written."""
    checks.check_every_form(subject, hostile.empties(subject))


@for_each_operator(EVERY_FLOAT, full=EVERY_FLOAT, where=hostile.has_special_values)
def test_special_values(subject):
    """NaN, the infinities and the zeros have their effect wherever they stand."""
    checks.check_every_form(subject, hostile.special_values(subject))


@for_each_operator((), (float32,), (float32,), where=lambda op: op.name in MASK_THEIR_GRADIENT)
def test_special_gradients(subject):
    """Where an operator passes no gradient, it passes no NaN or infinity either."""
    checks.check_every_form(subject, hostile.special_gradients(subject))


@for_each_operator(
    EVERY_FLOAT, backward=(float32, bfloat16), full=EVERY_FLOAT, where=hostile.has_hard_values
)
def test_precision(subject):
    """Long, ill-conditioned, tiny, huge and tied inputs lose no more digits than they must."""
    checks.check_every_form(subject, hostile.hard_values(subject))


@for_each_operator((complex64,), full=COMPLEX, where=lambda op: op.name in WHOLE_COMPLEX_RANGE)
def test_complex_range(subject):
    """The squares of a complex number's parts may overflow where the result does not."""
    checks.check_every_form(subject, hostile.extreme_magnitudes(subject))


@for_each_operator(
    EVERY_FLOAT[:3], full=EVERY_FLOAT[:3], where=lambda op: op.name in CORRECTLY_ROUNDED
)
def test_rounding_ties(subject):
    """Sums and products are rounded to nearest, and ties to even."""
    checks.check_correct_rounding(subject, hostile.rounding_ties(subject))


@for_each_operator(
    (float32, float16, int64), backward=(float32,), full=(float32, float16, int64), where=indexes
)
def test_indices(subject):
    """Indices may count from the end, and hundreds may name one element."""
    checks.check_every_form(subject, hostile.indices(subject))


@for_each_operator(EVERY_FLOAT[:3], full=EVERY_FLOAT[:3], where=lambda op: op.name in TAKE_A_DTYPE)
def test_wider_dtype(subject):
    """With `dtype=`, the operand is widened first, and the result has that dtype's digits."""
    checks.check_every_form(subject, scalars.wider_dtype(subject))


@for_each_operator((int64, int32, uint8), full=INTEGERS, where=family_of)
def test_wide_integers(subject):
    """Integers keep all of their digits, which a float or a narrower integer would not."""
    checks.check_every_form(subject, scalars.wide_integers(subject))


@for_each_operator((*EVERY_FLOAT, int64, int32, uint8), where=scalars.takes_scalars)
def test_scalars_and_promotion(subject):
    """An operand may be a Python number, a 0-dim tensor or a tensor of another dtype."""
    checks.check_every_form(subject, scalars.scalars_and_mixed_dtypes(subject))


@for_each_operator((float32,), backward=(float32,), full=EVERY_FLOAT)
def test_call_history(subject):
    """A call does not depend on the calls before it, nor disturb their results."""
    checks.check_in_sequence(subject, scalars.nearby(subject))


@for_each_operator((float32, int64), full=(float32, int64, complex64))
def test_aliasing(subject):
    """A view shares memory with its base, both ways, and any other result shares none."""
    checks.check_aliasing(subject, chain(hostile.ordinary(subject), hostile.degenerate(subject)))


@for_each_operator((float32,), full=(float32,), where=lambda op: op.name in VIEWS | KEEP_LAYOUT)
def test_strides(subject):
    """A view has the strides that define it, and an elementwise result keeps its input's order."""
    checks.check_strides(subject, hostile.ordinary(subject))


@requires(cards=2)
@for_each_operator((float32,), backward=(float32,), full=(float32,), where=family_of, smoke=False)
def test_other_card(subject, devices):
    """An operator runs on the card that its operands are on, whichever is current."""
    subject = replace(subject, device=devices[1])
    checks.check_every_form(subject, hostile.ordinary(subject))


if __name__ == "__main__":
    run_tests()
