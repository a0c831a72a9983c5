"""Generated programs of 3 to 30 operators. `explore compile` draws more.

New programs keep finding defects that torch's own compiler has, which would fail any back end that
builds on it. So the standard level's are the same for every seed, and only their values differ.
"""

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
        name if number < count else None,
        id=name,
        marks=level("standard" if number < count else "full"),
    )
    for (dtype, backward), count in TESTS.items()
    for number in range(3 * count)
    for name in [f"{GRAPHS}-{dtype_name(dtype)}{'-backward' * backward}-{number}"]
]


@pytest.mark.parametrize(("dtype", "backward", "series"), PLANNED)
def test_generated(dtype, backward, series):
    """Every output, every input and every gradient is compared whole."""
    try_programs(PROGRAMS_IN_A_TEST, dtype, backward, series)


if __name__ == "__main__":
    run_tests()
