"""Programs of 3 to 30 operators, drawn from the seed. `explore compile` draws more."""

import pytest
from torch import bfloat16, float32, int32, int64

from torch_conform import level, requires, run_tests
from torch_conform.compiler.generated import try_programs
from torch_conform.device.capabilities import dtype_name
from torch_conform.results.subjects import GRAPHS

pytestmark = [level("standard"), requires("compile"), pytest.mark.conform_op(GRAPHS)]

PROGRAMS_IN_A_TEST = 5
# By dtype and direction: the tests of the standard level. The full level has three times as many.
TESTS = {
    (float32, False): 5,
    (float32, True): 4,
    (bfloat16, False): 1,
    (int64, False): 4,
    (int32, False): 1,
}
PLANNED = [
    pytest.param(
        dtype,
        backward,
        id=f"{GRAPHS}-{dtype_name(dtype)}{'-backward' * backward}-{number}",
        marks=level("standard" if number < count else "full"),
    )
    for (dtype, backward), count in TESTS.items()
    for number in range(3 * count)
]


@pytest.mark.parametrize(("dtype", "backward"), PLANNED)
def test_generated(dtype, backward):
    """Every output, every input and every gradient is compared whole."""
    try_programs(PROGRAMS_IN_A_TEST, dtype, backward)


if __name__ == "__main__":
    run_tests()
