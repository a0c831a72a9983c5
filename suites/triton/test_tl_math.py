"""The elementwise functions of `triton.language`, of its `math`, and of `libdevice`."""

import pytest
import torch
from torch import (
    float16,
    float32,
    float64,
    int32,
    int64,
    uint32,
    uint64,
)

from torch_conform import parametrize, run_tests
from torch_conform.ops.tl import libdevice
from torch_conform.ops.triton_kernels import EXACT, ROUNDED, WITH_SIGNED_ZEROS
from torch_conform.triton_suite.calls import elementwise, kernel_call
from torch_conform.triton_suite.checks import try_kernels
from torch_conform.triton_suite.plan import (
    COMPILED,
    FLOAT8,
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
    small,
    varied,
)

pytestmark = MARKS
WIDE = [float32, float64]
APPROXIMATE = "cos erf exp exp2 log log2 rsqrt sin sqrt sigmoid"
OF_TWO = ("atan2", "copysign", "fast_dividef", "fmod", "hypot", "nextafter", "pow")
ONE_DTYPE = {
    "fast_dividef": float32,
    "fast_expf": float32,
    "finitef": float32,
    "isfinited": float64,
}


def tl(names):
    return about(f"tl.{name}" for name in names.split())


def in_libdevice(names):
    """Each function with each dtype that it takes. The interpreter has none of them."""
    return [
        pytest.param(
            f"libdevice.{name}",
            dtype,
            marks=[COMPILED, pytest.mark.conform_op(f"libdevice.{name}")],
        )
        for name in names
        for dtype in WIDE
        if ONE_DTYPE.get(name, dtype) is dtype
    ]


def applied(function, dtype, **facts):
    operands = "xy" if function.partition(".")[2] in OF_TWO else "x"
    text = f"{function}({', '.join(operands)})"
    return elementwise(text, **dict.fromkeys(operands, dtype), **facts)


@parametrize(function=tl(APPROXIMATE), dtype=WIDE)
def test_approximate(function, dtype):
    try_kernels(function, applied(function, dtype, is_exact=False), ROUNDED)


@parametrize(function=tl("floor ceil"), dtype=WIDE)
def test_rounding(function, dtype):
    try_kernels(function, applied(function, dtype), WITH_SIGNED_ZEROS)


@parametrize(function=tl("abs"), dtype=[*NUMBERS, *FLOAT8[:2]])
def test_abs(function, dtype):
    try_kernels(function, applied(function, dtype), EXACT if dtype in FLOAT8 else WITH_SIGNED_ZEROS)


CORRECTLY_ROUNDED = {
    "tl.sqrt_rn": "tl.math.sqrt_rn(x)",
    "tl.div_rn": "tl.math.div_rn(x, y)",
    "tl.fdiv": "tl.fdiv(x, y, ieee_rounding=True)",
}


@parametrize(function=about(CORRECTLY_ROUNDED), dtype=[float32])
def test_correctly_rounded(function, dtype):
    calls = elementwise(CORRECTLY_ROUNDED[function], x=dtype, y=dtype)
    try_kernels(function, calls, WITH_SIGNED_ZEROS)


@parametrize(function=tl("fdiv"), dtype=WIDE)
def test_fast_division(function, dtype):
    texts = ["tl.fdiv(x, y)", *["tl.fdiv(x, y, approx=True)"] * (dtype is float32)]
    calls = (c for text in texts for c in elementwise(text, x=dtype, y=dtype, is_exact=False))
    try_kernels(function, calls, ROUNDED)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        *(
            pytest.param("tl.fma", x, marks=pytest.mark.conform_op("tl.fma"))
            for x in (*WIDE, float16)
        ),
        *in_libdevice(["fma"]),
    ],
)
def test_fma(function, dtype):
    """It rounds once."""
    try_kernels(function, elementwise(f"{function}(x, y, z)", x=dtype, y=dtype, z=dtype))


@parametrize(function=tl("minimum maximum"), dtype=computed_in(NUMBERS))
def test_extreme(function, dtype):
    """NaN gives way to the other operand."""
    try_kernels(function, elementwise(f"{function}(x, y), {function}(x, 2)", x=dtype, y=dtype))


@parametrize(function=tl("minimum maximum"), dtype=computed_in(FLOATS))
def test_extreme_that_propagates_nan(function, dtype):
    text = f"{function}(x, y, propagate_nan=tl.PropagateNan.ALL)"
    try_kernels(function, elementwise(text, x=dtype, y=dtype))


@parametrize(function=tl("clamp"), dtype=computed_in(FLOATS))
def test_clamp(function, dtype):
    """Limits that differ only in sign have an instruction of their own on some chips."""
    texts = [
        f"tl.clamp(x, {limits}{more})"
        for limits in ("y, z", "-tl.abs(y), tl.abs(y)")
        for more in ("", ", propagate_nan=tl.PropagateNan.ALL")
    ]
    calls = (c for text in texts for c in elementwise(text, x=dtype, y=dtype, z=dtype))
    try_kernels(function, calls)


@parametrize(function=tl("where"), dtype=[torch.bool, *NUMBERS, *FLOAT8[:2]])
def test_where(function, dtype):
    """It selects, so a NaN on the other side leaves no trace."""
    calls = list(elementwise("tl.where(c, x, y)", c=small(torch.bool, LANES), x=dtype, y=dtype))
    operands = {"c": small(torch.bool, 8, 1), "s": small(torch.bool), "x": varied(dtype, 8, 16)}
    text = "tl.where(c, x, y), tl.where(s, x, y), tl.where(~s, x, y)"
    try_kernels(function, [*calls, kernel_call(text, y=varied(dtype, 16), **operands)])


@parametrize(function=tl("umulhi"), dtype=[int32, uint32, int64, uint64])
def test_umulhi(function, dtype):
    try_kernels(function, elementwise("tl.umulhi(x, y)", x=dtype, y=dtype))


@parametrize(function=tl("cdiv"), dtype=INTEGERS)
def test_cdiv(function, dtype):
    try_kernels(function, elementwise("tl.cdiv(x, y), tl.cdiv(x, 8)", x=dtype, y=dtype))


@parametrize(function=tl("swizzle2d"), group=[1, 3, 4])
def test_swizzle2d(function, group):
    text = """
        i = tl.arange(0, 64) % 55
        tl.swizzle2d(i // 5, i % 5, 11, 5, group)
    """
    try_kernels(function, [kernel_call(text, group=group)])


MAPPED = {
    "branches": """
        def step(a, b):
            if a > b:
                return a - b
            else:
                return a + a
        tl.map_elementwise(step, x, y)
    """,
    "two_results": """
        def step(a, b):
            return a + b, a - b
        tl.map_elementwise(step, x, y)
    """,
    "packed": """
        def step(a0, a1, b0, b1):
            return a0 - b0, a1 - b1, a0 * b0, a1 * b1
        tl.map_elementwise(step, x, y, pack=2)
    """,
}


@parametrize(function=about("tl.map_elementwise", COMPILED), text=MAPPED, dtype=[int32, float32])
def test_map_elementwise(function, text, dtype):
    try_kernels(function, [kernel_call(text, x=small(dtype, 512), y=small(dtype, 512))])


@pytest.mark.parametrize(
    ("function", "dtype"), in_libdevice([*libdevice.APPROXIMATE, "fast_dividef"])
)
def test_approximate_in_libdevice(function, dtype):
    try_kernels(function, applied(function, dtype, is_exact=False), ROUNDED)


EXACT_IN_LIBDEVICE = "abs finitef ilogb isfinited isinf isnan llrint nextafter signbit"


@pytest.mark.parametrize(
    ("function", "dtype"), in_libdevice([*libdevice.ROUNDED_ONCE, *EXACT_IN_LIBDEVICE.split()])
)
def test_exact_in_libdevice(function, dtype):
    """A predicate may give any number but 0 for true."""
    is_predicate = function.endswith(("finitef", "isfinited", "isinf", "isnan", "signbit"))
    calls = (
        elementwise(f"{function}(x) != 0", x=dtype) if is_predicate else applied(function, dtype)
    )
    try_kernels(function, calls, WITH_SIGNED_ZEROS)


@parametrize(function=about("libdevice.ldexp", COMPILED), dtype=WIDE)
def test_ldexp(function, dtype):
    exponents = between(-140, 140, int32, LANES)
    try_kernels(function, elementwise("libdevice.ldexp(x, n)", x=dtype, n=exponents))


@parametrize(function=about("libdevice.clz libdevice.popc", COMPILED), dtype=[int32, int64])
def test_counts_of_bits(function, dtype):
    try_kernels(function, applied(function, dtype))


if __name__ == "__main__":
    run_tests()
