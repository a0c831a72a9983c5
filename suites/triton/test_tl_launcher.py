"""The launcher: how arguments arrive, which grids run, and what tells two compiled kernels apart.

The calls of one test share a function, so each may be handed what was compiled for an earlier one.
"""

import itertools
import math

from torch import (
    float16,
    float32,
    int8,
    int32,
    int64,
    uint8,
    uint64,
)

from torch_conform import parametrize, run_tests
from torch_conform.calls import Placement
from torch_conform.ops.triton_kernels import WITH_SIGNED_ZEROS
from torch_conform.triton_suite.calls import kernel_call
from torch_conform.triton_suite.checks import KernelScorecard, try_kernels
from torch_conform.triton_suite.plan import (
    MARKS,
    WIDTHS,
    about,
)
from torch_conform.triton_suite.values import (
    small,
    unwritten,
    varied,
)

pytestmark = MARKS
#: Triton compiles apart for 1, for multiples of 16, and for each width.
INTEGER_ARGUMENTS = (
    16,
    17,
    1,
    2,
    0,
    -1,
    -16,
    2**31 - 1,
    -(2**31),
    2**31,
    2**32,
    -(2**31) - 1,
    2**63 - 1,
    -(2**63),
    3,
)
FLOAT_ARGUMENTS = (1.0, 0.1, -0.0, 2.0**-100, 3e38, math.inf, math.nan, 16.0)


def launched_with(text, name, values, **facts):
    for value in values:
        given = {"constants": {name: value}} if name.isupper() else {name: value}
        yield kernel_call(text, f"{name}={value!r}", **given, **facts)


@parametrize(function=about("triton.jit"), order={"forwards": 1, "backwards": -1})
def test_integer_argument(function, order):
    text = "v = tl.zeros((2,), tl.int64) + n\nv, v % 16, v >> 32, x + (n & 3)"
    try_kernels(function, launched_with(text, "n", INTEGER_ARGUMENTS[::order], x=small(int64, 2)))


@parametrize(function=about("triton.jit"))
def test_other_arguments(function):
    """A float arrives as a float32, and an integer past the int64s as a uint64."""
    calls = [
        *launched_with("x * f", "f", FLOAT_ARGUMENTS, x=small(float32, 16)),
        *launched_with("tl.where(b, x, x + 5)", "b", (True, False), x=small(float32, 16)),
        *launched_with("x + n", "n", (2**63, 2**64 - 1), x=small(uint64, 16)),
        *launched_with("x if p is None else x + p", "p", (None, 5, None), x=small(int32, 16)),
    ]
    try_kernels(function, calls, WITH_SIGNED_ZEROS)


@parametrize(function=about("triton.jit"))
def test_many_arguments_keep_their_places(function):
    """Those that are compiled in, as a 1 is, leave no gap among the rest."""
    kinds = (1, 2**40 + 3, 7, 32, 1, -9)
    numbers = {f"n{index}": kinds[index % 6] + (index % 6 == 2) * index for index in range(40)}
    text = ", ".join(f"x + {name}" for name in numbers)
    try_kernels(function, [kernel_call(text, "40 arguments", x=small(int64, 2), **numbers)])


CONSTANTS = {
    "integers": ("x * 0 + C", (3, 4, -1, -2, 2**31, 2**61 - 1, 0)),  # Python hashes some alike
    "floats": ("x.to(tl.float32) * C", (0.5, 0.25, 0.0, -0.0, 0.1, 0.1 + 2**-26)),
    "kinds": ("(x + 2**24 + 1) * C", (1, 1.0, True)),
    "sizes": ("tl.arange(0, C)", (4, 64, 8)),
    "branches": ("x + 1 if C == 'up' else x - 1", ("up", "down", None, "up")),
}


@parametrize(function=about("triton.jit"), table=CONSTANTS)
def test_constexpr(function, table):
    text, values = table
    try_kernels(function, launched_with(text, "C", values, x=small(int64, 16)), WITH_SIGNED_ZEROS)


@parametrize(function=about("triton.jit"))
def test_the_cache_tells_dtypes_apart(function):
    text = "i = tl.arange(0, 64)\ntl.store(OUT + i, tl.load(X + i) * 2 + 1)"
    pairs = itertools.product((float32, int32, float16, int8, uint8), (float32, int32))
    calls = (
        kernel_call(text, f"{a} to {b}", X=small(a, 64), OUT=unwritten(b, 64)) for a, b in pairs
    )
    try_kernels(function, calls)


@parametrize(function=about("triton.jit"), dtype=WIDTHS)
def test_the_cache_tells_alignments_apart(function, dtype):
    """What was compiled for aligned tensors and a multiple of 16 uses vectors."""
    text = "i = tl.arange(0, 1024)\ntl.store(OUT + i, tl.load(X + n + i, i < n), i < n)"
    card = KernelScorecard(function)
    with card.scoring():
        for placement, n in itertools.product((Placement.GUARDED, Placement.OFFSET), (512, 509, 8)):
            operands = {"X": varied(dtype, 1024), "OUT": unwritten(dtype, 1024), "n": n}
            if expected := card.reference(kernel_call(text, f"n={n}", **operands)):
                card.try_kernel(expected, placement)


@parametrize(function=about("triton.jit"))
def test_the_cache_sees_a_called_function(function):
    """The kernel's own text is the same each time."""
    texts = {n: f"def step(a):\n    return a + {n}\nstep(x)" for n in (1, 2)}
    try_kernels(
        function, (kernel_call(text, f"+ {n}", x=small(int32, 16)) for n, text in texts.items())
    )


GRIDS = [(5,), (1, 3), (3, 2, 4), (1, 1, 7), (0,), (2, 0), (2, 3, 0), (2, 2, 2)]


@parametrize(function=about("tl.program_id tl.num_programs"))
def test_grid(function):
    """Each program runs once. A grid with a 0 runs none."""
    text = f"""
        at = OUT + ((tl.program_id(0) * 3 + tl.program_id(1)) * 7 + tl.program_id(2)) * 3
        for axis in tl.static_range(3):
            found = tl.atomic_add(at + axis, {function}(axis) + 100)
    """
    try_kernels(
        function,
        (kernel_call(text, f"grid {x}", grid=x, OUT=small(int32, 5, 3, 7, 3)) for x in GRIDS),
    )


if __name__ == "__main__":
    run_tests()
