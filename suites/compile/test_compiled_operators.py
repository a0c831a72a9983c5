"""Every operator of `op_db`, through `torch.compile`. Each test's calls share a graph."""

from dataclasses import replace

import pytest
from torch import bfloat16, float16, float32, int32, int64

from torch_conform import requires, run_tests
from torch_conform.cases import scalars
from torch_conform.cases.source import samples
from torch_conform.compiler import operator_calls, operator_plan
from torch_conform.compiler.packing import alone, packed
from torch_conform.execute.compiled import Compiled
from torch_conform.operators import plan, variations
from torch_conform.operators.scorecard import Scorecard

pytestmark = requires("compile")
pytest_generate_tests = operator_plan.generate_tests


def at_the_full_level(*dtypes, backward=(float32,), where=lambda op: True):
    return plan.for_each_operator(dtypes, backward, dtypes, where, lowest="full")


def has_recipes(op):
    return op.family is not None


@pytest.fixture
def source(request, planned):
    return plan.source_of(request, planned)


@pytest.fixture
def check(source, device, request):
    if source.backward and source.op.unrolls_gradient and hasattr(request.function, "scope"):
        pytest.skip("traced, its backward pass has nodes for each element; small sizes are tried")
    return Scorecard(source, Compiled(device))


def test_main_dtypes(check, source, request):
    """Special values, negative and wide integers, layouts, tails and each optional argument."""
    dtypes = operator_plan.chosen_dtypes(request.config, source.op, source.backward)
    check(packed, operator_calls.in_dtypes(source, dtypes))


@at_the_full_level(float32, bfloat16, int64)
def test_samples(check, source):
    """torch's own samples."""
    check(packed, samples(replace(source, thorough=False)))


@at_the_full_level(float32, where=has_recipes)
def test_shapes(check, source):
    """Sizes of 0 and 1, sizes that split a reduction, and expanded operands."""
    check(packed, operator_calls.unusual_shapes(source))


@at_the_full_level(float32, float16, int32, backward=(), where=scalars.takes_scalars)
def test_scalars_and_promotion(check, source):
    """An operand may be a Python number, a 0-dim tensor or a tensor of another dtype."""
    check(packed, scalars.scalars_and_mixed_dtypes(source))


@at_the_full_level(float32, where=has_recipes)
def test_dynamic_shapes(check, source):
    """One compiled function serves other sizes, 0 and 1 among them."""
    check(alone, operator_calls.changing_sizes(source))


@at_the_full_level(float32, bfloat16, int64)
def test_generated(check):
    """Optional arguments in pairs, with sizes, values and layouts from the seed."""
    variations.generated(check, 0.3, for_a_factory=1)


if __name__ == "__main__":
    run_tests()
