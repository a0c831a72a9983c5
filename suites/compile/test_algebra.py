"""Rewrites that hold for real numbers, and not for floats or for integers."""

import itertools
from math import inf, nan

import torch
from torch import bfloat16, float16, float32, float64, int8, int16, int32, int64, uint8

from torch_conform import case, level, parametrize, requires, run_tests
from torch_conform.calls import values
from torch_conform.calls.values import Draw
from torch_conform.compiler.snippet_calls import every_pair, try_snippets
from torch_conform.ops.snippets import EXACT, ROUNDED, WITH_SIGNED_ZEROS

pytestmark = [level("standard"), requires("compile")]

SPECIALS = (nan, inf, -inf, 0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -4.0, 8.0)
FLOATS = [float32, *(case(dtype, level("full")) for dtype in (bfloat16, float16))]
INTEGERS = [int64, int32, uint8, *(case(dtype, level("full")) for dtype in (int16, int8))]
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


def with_constants(operators, constants):
    """Each constant on each side of each operator, as a Python number and as a tensor."""
    for operator, constant in itertools.product(operators, constants):
        for each in (f"({constant})", f"torch.full_like(x, {constant})"):
            yield from (f"x {operator} {each}", f"{each} {operator} x")


def compositions(*groups):
    """Each function of each other of its group, and of itself."""
    return [f.format(g.format("x")) for group in groups for f in group for g in group]


def integers(dtype):
    """Both signs, exact multiples, and more digits than a float has. No sum overflows."""
    info = torch.iinfo(dtype)
    numbers = (-64, -9, -8, -7, -2, -1, 0, 1, 2, 3, 7, 8, 63, info.max // 4, info.min // 4 + 1)
    return every_pair([number for number in numbers if number >= info.min], dtype)


OF_FLOATS = {
    "sums": [*with_constants("+-", (0, 0.0, -0.0, 1)), "x - x", "x + (-x)", "-(x - y)", "-(x + y)"],
    "products": [*with_constants("*/", (0, -0.0, 1, -1, 2)), "x / x", "-x * -y", "x / -y"],
    "cancellations": [
        *("x + y - y", "x - (x - y)", "x * y / y", "x / y * y", "1 / (1 / x)", "x * 0 + y"),
        *("x * y - y * x", "(x + x) - x", "x * (y - y)", "x * y + x * -y", "(x - y) + (y - x)"),
    ],
}
# Here IEEE 754 leaves the sign of a zero open.
BRANCHES = {
    "comparisons": [
        *(f"x {how} {other}" for how in COMPARISONS for other in ("x", "inf", "-inf", "nan")),
        *(f"~(x {how} y)" for how in COMPARISONS),
        *(f"x - y {how} 0" for how in COMPARISONS),
        *("x.abs() >= 0", "x * x >= 0", "(x < y) | (x >= y)", "x.bool()", "(x * 0).isnan()"),
    ],
    "selections": [
        *(f"torch.where(x {how} y, x, y)" for how in COMPARISONS),
        *(f"torch.where(x {how} 0, x, 0)" for how in COMPARISONS),
        *(
            f"torch.{end}(x, torch.full_like(x, {c}))"
            for end in ("maximum", "minimum")
            for c in (0, "inf", "-inf", "nan")
        ),
        *("x.clamp(-inf, inf)", "x.clamp(2, 1)", "x.clamp(min=2).clamp(max=1)", "x * (x > 0)"),
        *("x.clamp(max=1).clamp(min=2)", "x.masked_fill(y > 0, 0)", "x * (y > 0)", "x.sign() * x"),
        *("torch.where(x > 0, x, -x)", "torch.maximum(x, -x)", "torch.where(y > 0, x, x)"),
    ],
    "idempotent": compositions(
        ("{}.abs()", "(-{})", "{}.relu()", "{}.square()"),
        ("{}.floor()", "({} / 4).ceil()", "({} / 4).trunc()", "(-{})"),
    ),
}
FUNCTIONS = {
    "inverses": compositions(
        ("{}.exp()", "{}.log()"),
        ("{}.sqrt()", "({} ** 2)", "{}.rsqrt()", "{}.reciprocal()"),
        ("{}.sin()", "{}.asin()"),
        ("{}.tanh()", "{}.atanh()"),
        ("{}.expm1()", "{}.log1p()"),
    ),
    "powers": [
        *(f"x ** {power}" for power in (0, 1, 2, 3, 4, -1, -2, 1.5, 2.5)),
        # At -inf and -0, eager mode has the values of a root, and IEEE 754's pow has others.
        *("x.abs() ** 0.5", "x.abs() ** -0.5", "(x.clamp(min=-9) ** 0.5) ** 2"),
        *(f"{base} ** x" for base in (0, 1, 2, 0.5, 10)),
        *("(x**2) ** 0.5", "x.sqrt() * y.sqrt()", "(x * y).sqrt()"),
        *("(x * y).log()", "x.log() + y.log()", "(x**2).log()", "x.exp() * y.exp()"),
    ],
    "sums": [
        *("(x.view(11, 11) * 0).sum(0)", "x.view(11, 11) @ x.new_zeros(11, 3)"),
        *("x.view(11, 11) @ torch.eye(11, dtype=x.dtype, device=x.device)", "(x * y).mean() * 0"),
    ],
}
# The plain formula of each overflows, or cancels, where the program as written does not.
STABLE = (
    *("x.softmax(-1)", "x.log_softmax(-1)", "x.logsumexp(-1)", "(x * 3).softmax(-1)", "x.var(-1)"),
    *("(x / 3).softmax(-1)", "(x * -3).softmax(-1)", "x.sigmoid()", "x.tanh()", "F.softplus(x)"),
    *("F.logsigmoid(x)", "x.expm1()", "x.abs().log1p()", "F.layer_norm(x, x.shape[-1:])"),
    *("(x - x.mean(-1, keepdim=True)).square().mean(-1)", "(x - x.amax(-1, keepdim=True)).exp()"),
)
# No product here feeds a sum, since a compiler may fuse the two and round once.
ORDERED = (
    *("x + 2.0**24 - 2.0**24", "x + 1e8 + -1e8", "(x + y) - x", "(x + y) - y", "x + (y - x)"),
    *(
        "x + 2.0**23 + 0.5 + 0.5",
        "x * 2.0**100 * 2.0**100 * 2.0**-100",
        "x * 0.1 * 10",
        "x + 1 > x",
    ),
    *("x * 2.0**-100 * 2.0**-100 * 2.0**100", "(x + y) + (x - y)", "x + y + 1 - (x + (y + 1))"),
    *("x * y * 3", "x * (y * 3)", "(x + 1) - 1", "x - (x - 1e-3)"),
)
OF_INTEGERS = {
    "identities": [*with_constants("+-*&|^", (0, 1)), "x - x", "x ^ x", "x & ~x", "~x + 1", "-x"],
    "quotients": [
        form.format(divisor)
        for divisor in (1, 2, 3, 8, -1, -2, -3, "(y.abs() + 1)")
        for form in ("x // {}", "x % {}", "x.div({}, rounding_mode='trunc')", "x.fmod({})")
    ],
    "cancellations": [
        *("x // 2 * 2", "x * 2 // 2", "x // 3 * 3", "x // 2 // 4", "x // -2 // -3", "x // 3 // -2"),
        *(
            "(x + 8) // 8",
            "(x + 3) // 2",
            "-x // 2",
            "-(x // 2)",
            "x % 8 % 3",
            "x % 8 % 4",
            "x >> 1",
        ),
        *("(x + y) // 2", "(x - y) % 8", "x >> 2 << 2", "x // 4 * 4 + x % 4", "x % 8 // 2"),
        *("x * 2 > y * 2", "x - y > 0", "(x - y).abs()", "x < 0", "x.abs() >= 0", "x % 8 < 0"),
        *(
            "x > 0.5",
            "x == 2.5",
            "x // 2 > 1",
            "(x + 1) == x",
            "x.clamp(min=0) // 2",
            "(x % 8) ** 3",
        ),
    ],
}
FACTORIES = (
    "torch.arange(9, dtype=x.dtype, device=x.device)",
    "torch.arange(4, -5, -1, dtype=x.dtype, device=x.device)",
    "torch.full((9,), 5, dtype=x.dtype, device=x.device)",
    "torch.tensor([3], dtype=x.dtype, device=x.device)",
)


@requires("inf_nan")
@parametrize(table=OF_FLOATS, dtype=FLOATS)
def test_special_values(table, dtype):
    """NaN, the infinities and the signs of zeros survive."""
    try_snippets(WITH_SIGNED_ZEROS, table, every_pair(SPECIALS, dtype))


@requires("inf_nan")
@parametrize(table=BRANCHES, dtype=FLOATS)
def test_branches(table, dtype):
    """With NaN, the opposite of less is not greater or equal."""
    try_snippets(EXACT, table, every_pair(SPECIALS, dtype))


@requires("inf_nan")
@parametrize(table=FUNCTIONS, dtype=FLOATS)
def test_functions(table, dtype):
    """A function undoes its inverse only inside the domains of both."""
    try_snippets(ROUNDED, table, every_pair(SPECIALS, dtype))


@parametrize(dtype=FLOATS)
def test_stable_formulas(dtype):
    """A formula that keeps its digits is not replaced by one that loses them."""
    styles = values.wide_spread, values.large_mean, values.tiny, values.negative
    try_snippets(ROUNDED, STABLE, *({"x": Draw(dtype, style=each)(5, 67)} for each in styles))


@parametrize(dtype=[float32])
def test_order_of_rounding(dtype):
    """Sums and products are not regrouped."""
    draw = Draw(dtype, style=values.every_magnitude)
    try_snippets(EXACT, ORDERED, {"x": draw(259), "y": draw(259)})


@parametrize(table=OF_INTEGERS, dtype=INTEGERS)
def test_integers(table, dtype):
    """A quotient rounds, a negative one in either of two ways, and an unsigned difference wraps."""
    signed = [
        each
        for each in table
        if dtype.is_signed or not (" -" in each or "(-" in each) or " - " in each
    ]
    try_snippets(EXACT, signed, integers(dtype))


@parametrize(dtype=[int64, int32])
def test_indices_made_in_the_graph(dtype):
    """A compiler may do such arithmetic as it does that of its own indices, never negative."""
    table = [*OF_INTEGERS["quotients"], *OF_INTEGERS["cancellations"]]
    made = "i = torch.arange(131, dtype=x.dtype, device=x.device) - 64"
    programs = [f"{made}\n{each.replace('x', 'i')}" for each in table]
    try_snippets(EXACT, programs, dict.fromkeys("xy", Draw(dtype)(131)))


@parametrize(dtype=[int64, int32, float32, float64])
def test_folded_constants(dtype):
    """What is known at compile time is worked out in the dtype that the program says."""
    large = {int64: (2**24 + 1, 2**31 - 9, 2**53 + 1), int32: (2**24 + 1,)}.get(dtype, (2**24, 0.1))
    forms = (
        "{0} + {1} - {1}",
        "{0} * {1}",
        "{0} + {1}",
        "({0} - {1}) // 2",
        "{0} + {1} == {1} + 1",
    )
    table = [
        form.format(factory, constant)
        for factory in FACTORIES
        for number in large
        for form in forms
        for constant in [number, f"x.new_tensor([{number}])"][: 1 + ("*" in form)]
    ]
    try_snippets(EXACT, table, {"x": torch.ones(9, dtype=dtype)})


@parametrize(dtype=[float32, float64, int64, int32, uint8, torch.bool])
def test_python_numbers(dtype):
    """A number keeps its digits, and changes the result's dtype only as promotion says."""
    numbers = (True, 1, 1.0, 2**-30 + 1, 1e-30, 2**24 + 1, 2**40 + 1)
    fitting = [n for n in numbers if not isinstance(n, int) or n < 2 ** (8 * dtype.itemsize - 1)]
    forms = ("x * {}", "x + {}", "x < {}", "torch.where(x > 0, x, {})", "torch.full_like(x, {})")
    table = [form.format(number) for form in forms for number in fitting]
    try_snippets(EXACT, table, {"x": Draw(dtype)(67)})


CASTS = (float64, float32, float16, bfloat16, int64, int32, int8, uint8, torch.bool)


@parametrize(
    dtype=[float32, int64, case(float64, level("full")), case(int32, level("full"))], through=CASTS
)
def test_cast_chains(dtype, through):
    """A cast rounds, cuts or wraps, though another follows."""
    if dtype.is_floating_point:
        # A float that an integer cannot hold has no defined cast.
        low, high = (0, 255) if through is uint8 else (-127, 127)
        x = torch.empty(259, dtype=dtype).uniform_(low, high).masked_fill_(Draw.mask(259), 0.25)
    else:
        x = Draw(dtype, style=values.past(15 if through is float16 else 8 * dtype.itemsize - 6))(
            259
        )
    cast = f"x.to({through})"
    table = [f"{cast}.to(x.dtype)", f"x - {cast}.to(x.dtype)", f"{cast}.to(x.dtype) == x"]
    table += [f"{cast}.float()", f"(x * 1).to({through}).to(x.dtype) * 2"]
    try_snippets(EXACT, table, {"x": x})


if __name__ == "__main__":
    run_tests()
