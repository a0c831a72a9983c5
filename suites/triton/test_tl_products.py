"""`tl.dot` and `tl.dot_scaled`. Their operands are whole numbers, so any order gives one sum."""

import math
import random

import numpy as np
import torch
from torch import (
    bfloat16,
    float16,
    float32,
    float64,
    int8,
    int32,
    uint8,
)

from torch_conform import case, parametrize, run_tests
from torch_conform.ops.tl.element_types import TYPES
from torch_conform.ops.tl.products import DIGITS_KEPT
from torch_conform.ops.tl.tiles import Tile
from torch_conform.ops.triton_kernels import ROUNDED
from torch_conform.triton_suite.calls import kernel_call
from torch_conform.triton_suite.checks import try_kernels
from torch_conform.triton_suite.plan import (
    FLOAT8,
    FLOATS,
    FULL,
    MARKS,
    about,
    computed_in,
    launch_options,
)
from torch_conform.triton_suite.values import (
    between,
    small,
    sprinkled,
    tile,
    varied,
)

pytestmark = MARKS
DTYPES = [int8, *FLOATS, *FLOAT8]
#: Rows, inner size and columns. Larger blocks get other instructions than small ones.
SIZES = [(16, 32, 16), (64, 64, 32), (32, 128, 128), case((128, 32, 256), FULL)]


def factors(dtype, rows, inner, columns, *batch):
    """As large as keeps the sums exact. Some chips add float8 products in 14 bits."""
    limit = 3 if dtype in FLOAT8 else 127
    shapes = {"a": (*batch, rows, inner), "b": (*batch, inner, columns)}
    return {name: small(dtype, *shape, limit=limit) for name, shape in shapes.items()}


def accumulator(dtype, *shape):
    own = int32 if dtype is int8 else float64 if dtype is float64 else float32
    return small(own, *shape, limit=999), TYPES[own]


@parametrize(function=about("tl.dot"), dtype=computed_in(DTYPES), sizes=SIZES)
def test_product(function, dtype, sizes):
    """It adds in 32 bits at least, to the accumulator if it is given one."""
    c, own = accumulator(dtype, sizes[0], sizes[2])
    texts = "tl.dot(a, b)", f"tl.dot(a, b, c, out_dtype={own})"
    try_kernels(function, (kernel_call(text, c=c, **factors(dtype, *sizes)) for text in texts))


@parametrize(function=about("tl.dot"), dtype=computed_in(FLOATS))
def test_the_smallest_product(function, dtype):
    try_kernels(function, [kernel_call("tl.dot(a, b)", **factors(dtype, 16, 16, 16))])


@parametrize(function=about("tl.dot"), dtype=computed_in(DTYPES[:4]), batch=[1, 4])
def test_batched(function, dtype, batch):
    c, own = accumulator(dtype, batch, 32, 16)
    text = f"tl.dot(a, b, c, out_dtype={own})"
    try_kernels(function, [kernel_call(text, c=c, **factors(dtype, 32, 32, 16, batch))])


PRECISIONS = {f"input_precision={name!r}": digits for name, digits in DIGITS_KEPT.items() if name}
PRECISIONS |= {"allow_tf32=False": 24, "allow_tf32=True": 11}


@parametrize(
    function=about("tl.dot"),
    option={each.partition("_")[2].replace("'", ""): each for each in PRECISIONS},
)
def test_precision(function, option):
    """One factor has all the digits that the precision promises, and the other picks among them."""
    digits = PRECISIONS[option]
    picks = Tile(np.eye(32)[np.random.permutation(32)], TYPES[float32])
    wide = between(2 ** (digits - 1), 2**digits - 1, float32, 32, 32)
    text = f"tl.dot(a, b, {option})"
    pairs = {"left": (wide, picks), "right": (picks, wide)}
    calls = (kernel_call(text, f"digits on the {side}", a=a, b=b) for side, (a, b) in pairs.items())
    try_kernels(function, calls)


FORMS = {
    "transposed": "tl.dot(tl.trans(a), b), tl.dot(a, tl.trans(b))",
    "with_itself": "tl.dot(a, tl.trans(a)), tl.dot(a, a)",
    "added_afterwards": "tl.dot(a, b) + c, c - tl.dot(b, a), tl.dot(a, b, c) + c",
    "chained": "tl.dot(tl.dot(a, b).to(a.dtype), b), tl.dot(a, tl.dot(a, b).to(a.dtype))",
    "reduced": "p = tl.dot(a, b)\ntl.sum(p, 0), tl.max(p, 1), p - tl.max(p, 1)[:, None]",
    "scanned": "p = tl.dot(a, b)\ntl.cumsum(p, 1), tl.reshape(p, 128, 32)",
    "computed_operands": "tl.dot(a + b, tl.where(c > 0, a, b))",
    "widened_operands": "tl.dot(a.to(tl.int8).to(a.dtype), b.to(tl.int16).to(b.dtype))",
}


@parametrize(
    function=about("tl.dot"),
    text=FORMS,
    dtype=[float16, float32],
    options=launch_options(num_warps=[2, 8]),
)
def test_neighbours_of_a_product(function, text, dtype, options):
    """A product has layouts of its own, to and from which its neighbours must be converted."""
    operands = {name: small(dtype, 64, 64) for name in "ab"} | {"c": small(float32, 64, 64)}
    try_kernels(function, [kernel_call(text, options=options, **operands)])


@parametrize(function=about("tl.dot"), dtype=[float16])
def test_float16_accumulator(function, dtype):
    operands = {name: small(dtype, 32, 32) for name in "abc"}
    text = "tl.dot(a, b, out_dtype=tl.float16), tl.dot(a, b, c, out_dtype=tl.float16)"
    try_kernels(function, [kernel_call(text, **operands)])


@parametrize(function=about("tl.dot"), dtypes=[FLOAT8[:2], FLOAT8[1::-1], FLOAT8[:1] * 2])
def test_float8_options(function, dtypes):
    """Two formats may meet. Every so many terms, the sum moves to a full float32 accumulator."""
    a, b = small(dtypes[0], 64, 128), small(dtypes[1], 128, 64)
    c = between(2**22, 2**23, float32, 64, 64)
    texts = "tl.dot(a, b)", "tl.dot(a, b, c, max_num_imprecise_acc=32)"
    try_kernels(function, (kernel_call(text, a=a, b=b, c=c) for text in texts))


@parametrize(function=about("tl.dot"), dtype=computed_in(FLOATS[:3]))
def test_special_values(function, dtype):
    """NaN and infinities reach their own row and column, and no other."""
    a, b = (sprinkled(small(dtype, 32, 32), math.nan, math.inf, share=0.004) for _ in "ab")
    try_kernels(function, [kernel_call("tl.dot(a, b, input_precision='ieee')", a=a, b=b)])


@parametrize(function=about("tl.dot"), dtype=[float32, float64])
def test_rounding(function, dtype):
    a, b = (tile(dtype, (32, 32), lambda: random.gauss(0, 1)) for _ in "ab")
    call = kernel_call("tl.dot(a, b, input_precision='ieee')", a=a, b=b, is_exact=False)
    try_kernels(function, [call], ROUNDED)


STORED_AS = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2, "bf16": bfloat16}
SCALED = [
    *(("e2m1", "e2m1"), ("e4m3", "e4m3"), ("e2m1", "e5m2"), ("e5m2", "e2m1"), ("e4m3", "e5m2")),
    *(("e2m1", "bf16"), ("bf16", "e4m3")),
]


def scaled_factor(format, packed_axis, *shape):
    """Two e2m1 numbers share a byte."""
    if format != "e2m1":
        return small(STORED_AS[format], *shape)
    return varied(uint8, *(size // (1 + (axis == packed_axis)) for axis, size in enumerate(shape)))


@parametrize(function=about("tl.dot_scaled"), left=["e2m1", "e4m3"])
def test_one_side_scaled(function, left):
    """The only form that Triton 3.2 has."""
    operands = {"a": scaled_factor(left, 1, 64, 64), "b": scaled_factor("e5m2", 0, 64, 32)}
    text = f"tl.dot_scaled(a, s, {left!r}, b, None, 'e5m2')"
    try_kernels(function, [kernel_call(text, s=between(126, 128, uint8, 64, 2), **operands)])


@parametrize(function=about("tl.dot_scaled"), formats=SCALED)
def test_scaled(function, formats):
    """Each 32 elements along the inner axis share a power of two, whose exponent is biased."""
    left, right = formats
    scales = ["None" if each == "bf16" else name for each, name in zip(formats, "st", strict=True)]
    start = f"tl.dot_scaled(a, {scales[0]}, {left!r}, b, {scales[1]}, {right!r}"
    given = {"s": between(126, 128, uint8, 128, 4), "t": between(126, 128, uint8, 64, 4)}
    given["c"] = small(float32, 128, 64)
    options = {"": (1, 0), ", c, fast_math=True": (1, 0)}
    if formats == ("e2m1", "e2m1"):
        options[", lhs_k_pack=False, rhs_k_pack=False"] = (0, 1)
    calls = (
        kernel_call(
            f"{start}{more})",
            a=scaled_factor(left, i, 128, 128),
            b=scaled_factor(right, j, 128, 64),
            **given,
        )
        for more, (i, j) in options.items()
    )
    try_kernels(function, calls)


if __name__ == "__main__":
    run_tests()
