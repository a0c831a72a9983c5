"""Kernels in which features meet, drawn from the seed. `explore triton` draws more."""

import pytest
from torch import (
    bfloat16,
    float16,
    float32,
    int8,
    int32,
)

from torch_conform import run_tests
from torch_conform.results.subjects import GENERATED_KERNELS
from torch_conform.triton_suite.generated import try_generated
from torch_conform.triton_suite.plan import (
    COMPILED,
    FULL,
    MARKS,
)

pytestmark = MARKS
KERNELS_IN_A_TEST = 5
#: By family, the tests of the standard level. The full level has three times as many.
TESTS = {"indices": 8, "tiles": 6, "loops": 6}
#: The dtypes that a kernel may use. Triton's interpreter has no bfloat16.
PLAIN, MIXED = (float32, float16, float16, int32), (float32, bfloat16, int8, int32)
PLANNED = [
    pytest.param(
        family,
        dtypes,
        id=f"{GENERATED_KERNELS}-{family}-{number}",
        marks=[*[FULL] * (number >= count), *[COMPILED] * (dtypes is MIXED)],
    )
    for family, count in TESTS.items()
    for number in range(3 * count)
    for dtypes in [MIXED if number % 4 == 3 else PLAIN]
]


@pytest.mark.conform_op(GENERATED_KERNELS)
@pytest.mark.parametrize(("family", "dtypes"), PLANNED)
def test_generated(family, dtypes):
    """Every result is compared whole and exactly."""
    try_generated(family, dtypes, KERNELS_IN_A_TEST)


if __name__ == "__main__":
    run_tests()
