"""Each operator of a tile, with another tile, a scalar and a literal, and with other dtypes."""

import itertools

import torch
from torch import (
    bfloat16,
    float16,
    float32,
    float64,
    int8,
    int32,
    int64,
    uint32,
)

from torch_conform import parametrize, run_tests
from torch_conform.ops.tl.element_types import SIGNED
from torch_conform.ops.triton_kernels import ROUNDED, WITH_SIGNED_ZEROS
from torch_conform.triton_suite.calls import elementwise, kernel_call
from torch_conform.triton_suite.checks import try_kernels
from torch_conform.triton_suite.plan import (
    FLOATS,
    INTEGERS,
    MARKS,
    NUMBERS,
    about,
    computed_in,
)
from torch_conform.triton_suite.values import (
    LANES,
    between,
    varied,
)

pytestmark = MARKS
SYMBOLS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "and": "&",
    "or": "|",
    "xor": "^",
    "lshift": "<<",
    "rshift": ">>",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}
COMPARISONS = "lt le gt ge eq ne"
#: A compiler turns each kind into other instructions: shifts, masks, products with a reciprocal.
INTEGER_LITERALS = (1, 2, 3, 7, 8, 64, 127, -1, -4, -5)
FLOAT_LITERALS = (0.0, 1.0, -1.0, 2.0, 0.375, 3)


def operators(names):
    return about(f"tensor.{name}" for name in names.split())


def symbol_of(function):
    return SYMBOLS[function.removeprefix("tensor.")]


def with_each_operand(function, dtype, **facts):
    symbol = symbol_of(function)
    yield from elementwise(f"x {symbol} y", x=dtype, y=dtype, **facts)
    literals = FLOAT_LITERALS if dtype.is_floating_point else INTEGER_LITERALS
    literals = [each for each in literals if each >= 0 or dtype.is_signed]
    results = [f"x {symbol} {each}" for each in literals]
    results += [f"{each} {symbol} x" for each in literals[2:5]]
    yield from elementwise(", ".join(results), f"x {symbol} literals", x=dtype, **facts)


@parametrize(function=operators("add sub mul mod"), dtype=computed_in(NUMBERS))
def test_arithmetic(function, dtype):
    """Integers wrap, floats round to nearest even, and a remainder has the dividend's sign."""
    try_kernels(function, with_each_operand(function, dtype), WITH_SIGNED_ZEROS)


@parametrize(function=operators("floordiv and or xor"), dtype=INTEGERS)
def test_of_integers(function, dtype):
    """A quotient is truncated, as in C."""
    try_kernels(function, with_each_operand(function, dtype))


@parametrize(function=operators("truediv"), dtype=computed_in(NUMBERS))
def test_quotient(function, dtype):
    """It is computed in float32 at least, and may be approximate."""
    try_kernels(function, with_each_operand(function, dtype, is_exact=False), ROUNDED)


@parametrize(function=operators(COMPARISONS), dtype=computed_in(NUMBERS))
def test_comparison(function, dtype):
    try_kernels(function, with_each_operand(function, dtype))


@parametrize(function=operators("lshift rshift"), dtype=INTEGERS)
def test_shift(function, dtype):
    """To the right, a signed integer keeps its sign and an unsigned one gets zeros."""
    symbol, last = symbol_of(function), 8 * dtype.itemsize - 1
    text = f"x {symbol} y, x {symbol} 0, x {symbol} 1, x {symbol} {last}"
    try_kernels(function, elementwise(text, x=dtype, y=between(0, last, dtype, LANES)))


@parametrize(function=operators("neg"), dtype=computed_in([*SIGNED, *FLOATS]))
def test_negation(function, dtype):
    try_kernels(function, elementwise("-x", x=dtype), WITH_SIGNED_ZEROS)


@parametrize(function=operators("invert"), dtype=[torch.bool, *INTEGERS])
def test_inversion(function, dtype):
    try_kernels(function, elementwise("~x", x=dtype))


@parametrize(function=operators(f"and or xor {COMPARISONS}"), dtype=[torch.bool])
def test_booleans(function, dtype):
    """True is the larger, though its one bit would be the sign of a signed integer."""
    try_kernels(function, elementwise(f"x {symbol_of(function)} y", x=dtype, y=dtype))


@parametrize(function=about("tl.add tl.sub tl.mul"), dtype=[int8, int32, uint32, int64, float32])
def test_as_a_function(function, dtype):
    text = f"{function}(x, y, sanitize_overflow=False), {function}(x, 3)"
    try_kernels(function, elementwise(text, x=dtype, y=dtype))


@parametrize(function=operators("sub mul mod rshift lt"), dtype=[int8, int32, uint32, int64])
def test_scalars_and_broadcasts(function, dtype):
    """Each thread holds a scalar whole, and a back end may compute it on another unit."""
    symbol = symbol_of(function)
    text = ", ".join(f"{a} {symbol} {b}" for a, b in ("st", "ct", "sr", "cr"))
    operands = {"s": varied(dtype), "t": between(1, 7, dtype)}
    operands |= {"c": varied(dtype, 16, 1), "r": between(1, 7, dtype, 32)}
    try_kernels(function, [kernel_call(text, **operands)])


PAIRS = [
    (a, b)
    for a, b in itertools.combinations((torch.bool, *NUMBERS), 2)
    if b is not bfloat16 or a.is_floating_point  # else the manual and the compiler disagree
]


@parametrize(function=operators("add"), dtypes=computed_in(PAIRS))
def test_promotion(function, dtypes):
    """The higher kind wins, then the wider type, then float16 or the unsigned one."""
    text = """
        s = x + y
        kind = 100 * s.dtype.is_floating() + 200 * s.dtype.is_int_signed()
        s, y - x, x < y, tl.where(x == y, x, y), kind + s.dtype.primitive_bitwidth
    """
    try_kernels(function, elementwise(text, "x and y", x=dtypes[0], y=dtypes[1]))


@parametrize(function=operators("mul"), dtype=computed_in([*INTEGERS, float16, bfloat16, float64]))
def test_a_literal_takes_the_tiles_dtype(function, dtype):
    """But a float beside integers is a float32. In float64, a literal keeps all of its digits."""
    try_kernels(function, elementwise("x * 100, 0.1 * x, (x * 3).to(tl.float32)", x=dtype))


if __name__ == "__main__":
    run_tests()
