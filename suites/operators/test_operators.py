"""Every operator of `op_db`, on torch's own samples and on each kind of hostile input."""

from dataclasses import replace
from itertools import chain, islice

import pytest
import torch
from torch import bfloat16, complex64, float16, float32, int32, int64, uint8

from torch_conform import requires, run_tests
from torch_conform.calls import Placement
from torch_conform.calls.values import COMPLEX, EVERY_DTYPE, EVERY_FLOAT, INTEGERS
from torch_conform.cases import hostile, scalars, shapes
from torch_conform.cases.size_products import large_products
from torch_conform.cases.source import each_recipe, in_bulk, ordinary, samples
from torch_conform.execute.eager import Eager
from torch_conform.operators import checks, plan, variations
from torch_conform.operators.checks import every_form
from torch_conform.operators.invalid_calls import assert_refused
from torch_conform.operators.plan import for_each_operator
from torch_conform.operators.scorecard import Scorecard
from torch_conform.ops import derivatives
from torch_conform.ops.elementwise import ELEMENTWISE
from torch_conform.ops.lists import LISTS
from torch_conform.ops.movement import INDEXING
from torch_conform.workloads.operator_races import back_to_back

pytest_generate_tests = plan.generate_tests

LAYOUTS = (
    *(Placement.TRANSPOSED, Placement.CHANNELS_LAST),
    *(Placement.STEPPED, Placement.PADDED, Placement.CONJUGATED),
)
DERIVED = (float32, torch.float64)


def any_offset(op):
    return not op.reads_storage


def any_layout(op):
    return any_offset(op) and not op.needs_dense


def has_recipes(op):
    return op.family is not None


def has_two_sizes(op):
    return op.family not in (None, ELEMENTWISE, LISTS)


def can_race(op):
    return op.family and not (op.is_view or op.reads_storage)


def has_second_derivative(op):
    return op.has_second_derivative and not op.properties


def has_forward_derivative(op):
    return op.has_forward_derivative and not op.properties


def indexes(op):
    return op.family is INDEXING


@pytest.fixture
def source(request, planned):
    return plan.source_of(request, planned)


@pytest.fixture
def check(source, device):
    return Scorecard(source, Eager(device))


@for_each_operator(EVERY_DTYPE, backward=(*EVERY_FLOAT, complex64))
def test_samples(check, source):
    """Ordinary inputs give the right values: as a function, in place, with `out=` and backward."""
    calls = samples(source), scalars.long_scalars(source), hostile.branch_cuts(source)
    check(every_form, chain(*calls))


@for_each_operator((float32, float16, int64, complex64), backward=(float32,), where=any_layout)
def test_layouts(check, source):
    """The values do not depend on the order of the elements in memory."""
    check(checks.placed(*LAYOUTS), ordinary(source))


@for_each_operator((float32, bfloat16, int64), backward=(float32,), where=any_offset)
def test_offsets(check, source):
    """A view need not start where its storage does, nor at an aligned address."""
    check(checks.placed(Placement.OFFSET), ordinary(source))


@for_each_operator((float32,), where=lambda op: op.has_out and any_layout(op))
def test_out_layouts(check, source):
    """`out=` may be any view, and only its own elements are written."""
    check(checks.out_placed(*LAYOUTS, Placement.OFFSET), ordinary(source))


@for_each_operator((float32, int64), backward=(float32,))
def test_stride_zero(check, source):
    """An operand or a gradient may be expanded."""
    check(every_form, shapes.expanded(source))


@for_each_operator((float32,), backward=(float32,), where=has_recipes, smoke=False)
def test_long_dimensions(check, source):
    """Each dimension may be longer than 2^16."""
    check(every_form, shapes.long_dimensions(source))


@for_each_operator(
    (*EVERY_FLOAT, complex64, int32, int64, uint8, torch.bool),
    backward=EVERY_FLOAT[:3],
    where=has_recipes,
)
def test_tails(check, source):
    """A size need not be a multiple of a vector, warp or block, and nothing past it is written."""
    check(every_form, shapes.tails(source))


@for_each_operator((float32, float16, int64), backward=(float32,), where=has_recipes)
def test_empty(check, source):
    """Each dimension may be 0, and what is left of the result is still written."""
    check(every_form, shapes.empties(source))


@for_each_operator(EVERY_FLOAT, full=EVERY_FLOAT, where=hostile.has_special_values)
def test_special_values(check, source):
    """NaN, the infinities and the zeros have their effect wherever they stand."""
    check(every_form, hostile.special_values(source))


@for_each_operator((), (float32,), (float32,), where=lambda op: op.masks_gradient)
def test_special_gradients(check, source):
    """Where an operator passes no gradient, it passes no NaN or infinity either."""
    check(every_form, hostile.special_gradients(source))


@for_each_operator(
    EVERY_FLOAT, backward=(float32, bfloat16), full=EVERY_FLOAT, where=hostile.has_hard_values
)
def test_precision(check, source):
    """Long, ill-conditioned, tiny, huge and tied inputs lose no more digits than they must."""
    check(every_form, hostile.hard_values(source))


@for_each_operator((complex64,), full=COMPLEX, where=lambda op: op.whole_complex_range)
def test_complex_range(check, source):
    """The squares of a complex number's parts may overflow where the result does not."""
    check(every_form, hostile.extreme_magnitudes(source))


@for_each_operator(EVERY_FLOAT[:3], full=EVERY_FLOAT[:3], where=lambda op: op.correctly_rounded)
def test_rounding_ties(check, source):
    """Sums and products are rounded to nearest, and ties to even."""
    check(checks.correct_rounding, hostile.rounding_ties(source))


@for_each_operator(
    (float32, float16, int64), backward=(float32,), full=(float32, float16, int64), where=indexes
)
def test_indices(check, source):
    """Indices may count from the end, and hundreds may name one element."""
    check(every_form, shapes.indices(source))


@for_each_operator(EVERY_FLOAT[:3], full=EVERY_FLOAT[:3], where=lambda op: op.takes_dtype)
def test_wider_dtype(check, source):
    """With `dtype=`, the operand is widened first, and the result has that dtype's digits."""
    check(every_form, scalars.wider_dtype(source))


@for_each_operator((int64, int32, uint8), full=INTEGERS, where=has_recipes)
def test_wide_integers(check, source):
    """Integers keep all of their digits, which a float or a narrower integer would not."""
    check(every_form, scalars.wide_integers(source))


@for_each_operator((*EVERY_FLOAT, int64, int32, uint8), where=scalars.takes_scalars)
def test_scalars_and_promotion(check, source):
    """An operand may be a Python number, a 0-dim tensor or a tensor of another dtype."""
    check(every_form, scalars.scalars_and_mixed_dtypes(source))


@for_each_operator((float32,), backward=(float32,), full=EVERY_FLOAT)
def test_call_history(check, source):
    """A call does not depend on the calls before it, nor disturb their results."""
    check(checks.in_sequence, scalars.nearby(source))


@for_each_operator((float32, int64), full=(float32, int64, complex64))
def test_aliasing(check, source):
    """A view shares memory with its base, both ways, and any other result shares none."""
    check(checks.aliasing, chain(ordinary(source), shapes.degenerate(source)))


@for_each_operator((float32,), full=(float32,), where=lambda op: op.is_view or op.keeps_layout)
def test_strides(check, source):
    """A view has the strides that define it, and an elementwise result keeps its input's order."""
    check(checks.strides, ordinary(source))


@for_each_operator((float32, bfloat16, int64), backward=(float32,), smoke=False)
def test_generated(check, source):
    """Each optional argument, alone and in pairs, with sizes, values and layouts from the seed."""
    variations.generated(check, 3 if source.thorough else 1 if source.dtype is float32 else 0.4)


@for_each_operator(
    (float32,), backward=(float32,), full=(float32, float16), where=has_two_sizes, smoke=False
)
def test_size_products(check, source):
    """The product of two sizes may pass 2^16, 2^24 and 2^31, though no tensor is that large."""
    check(every_form, large_products(source))


@for_each_operator((), (float32,), (float32,), where=lambda op: op.picks_elements)
def test_gradient_routes(source, device):
    """Where right devices may pick different elements, the gradient goes to those picked."""
    any_call = replace(source, op=replace(source.op, adjust=None))
    variations.generated(Scorecard(any_call, Eager(device)), 12, checks.gradient_follows_the_result)


@for_each_operator((float32,), (float32,), (float32,), where=can_race, smoke=False)
def test_races(check, source):
    """A kernel reads its operands in its turn, whatever is queued before and after it."""
    check(back_to_back, chain(islice(ordinary(source), 1), in_bulk(source)))


@for_each_operator((), (float32,), DERIVED, where=has_second_derivative, smoke=False)
def test_second_derivative(source, device):
    """The backward pass of its backward pass is right."""
    derived = replace(source, op=derivatives.gradient_of(source.op))
    Scorecard(derived, Eager(device))(every_form, each_recipe(source))


@for_each_operator((), (float32,), DERIVED, where=has_forward_derivative, smoke=False)
def test_forward_derivative(source, device):
    """Its forward-mode derivative is right."""
    derived = replace(source, op=derivatives.tangent_of(source.op), backward=False)
    Scorecard(derived, Eager(device))(every_form, each_recipe(source))


@for_each_operator((float32,), full=(float32,), where=lambda op: op.invalid_calls, smoke=False)
def test_invalid_calls(source, device):
    """Where the CPU raises for a call's shapes or arguments, the device raises too."""
    assert_refused(source.op, device)


@requires(cards=2)
@for_each_operator((float32,), backward=(float32,), full=(float32,), where=has_recipes, smoke=False)
def test_other_card(source, devices):
    """An operator runs on the card that its operands are on, whichever is current."""
    Scorecard(source, Eager(devices[1]))(every_form, ordinary(source))


if __name__ == "__main__":
    run_tests()
