"""Elementwise operators. Those of one or two operands get their recipes from `op_db`'s entry."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import Call, call, is_inexact, values, widened
from torch_conform.calls.values import ANY, Domain
from torch_conform.ops.operands import LARGEST_EXPONENT, changed, few_turns, real_part_within
from torch_conform.ops.rounding import LENIENT, Arithmetic
from torch_conform.ops.rules import CANCELLING_ULPS, EXACT, MOVES, POINTWISE, Args, Kind, Rule
from torch_conform.ops.spec import Family, Recipe, define

ELEMENTWISE = Family(
    (values.every_magnitude, values.up_to_a_hundred, values.near_one, values.tiny, values.halves),
    tiny_scalars=True,
)
_NONZERO, _DEGREE = Domain(nonzero=True), Domain(0, 9)


def _within(*domains: Domain) -> dict[str, Any]:
    """The facts of an operator that is defined, or whose loop ends, only for such operands."""
    return {"limits": lambda dtype: domains, "is_total": False}


def _unary(*args: Any, **kwargs: Any) -> Recipe:
    return lambda t, rows=5, n=37: call(t(rows, n), *args, **kwargs)


def _unary_in_4d(**kwargs: Any) -> Recipe:
    return lambda t: call(t(2, 3, 4, 5), **kwargs)


# Arithmetic


def total(*errors: Any) -> Any:
    """The sum of some errors, of which those that are None are absent."""
    present = [error for error in errors if error is not None]
    return sum(present[1:], present[0]) if present else None


def _product_error(operands: Args, errors: Args) -> Any:
    a, b = (x.double().abs() if isinstance(x, Tensor) else abs(x) for x in operands)
    return total(
        None if errors[0] is None else errors[0] * total(b, errors[1]),
        None if errors[1] is None else errors[1] * a,
    )


def _pole(index: int, distance: Callable[[Tensor], Any], height: float = math.inf) -> Any:
    """The `between_ends` of a function with a pole, or a peak, so far from this operand."""

    def between_ends(operands: Args, errors: Args, error: Tensor) -> Tensor:
        if not isinstance(errors[index], Tensor):
            return error
        return error.masked_fill_(errors[index] > distance(operands[index]), height)

    return between_ends


def _power_between_ends(operands: Args, errors: Args, error: Tensor) -> Tensor:
    (base, exponent), slack = operands, errors[0]
    if not isinstance(slack, Tensor):
        return error
    # A negative base has a power only at the whole exponent, and an interval may hold zero.
    for end in (base - slack, base + slack, base.where(slack <= base.abs(), 0.0)):
        error = torch.fmax(error, (end**exponent - base**exponent).abs_())
    return error


def _lerp_error(operands: Args, errors: Args, result: Tensor, arithmetic: Arithmetic) -> Tensor:
    """Decomposed, `start` would appear twice and its error would grow where it shrinks."""
    start, end, weight = operands
    start_error, end_error, weight_error = (0.0 if error is None else error for error in errors)
    distance = (end - start).abs() + (start_error + end_error) / arithmetic.scale
    inherited = weight_error * distance + abs(1 - weight) * start_error + abs(weight) * end_error
    # The difference is rounded, and so is its product with the weight.
    own = arithmetic.rounding(distance) * abs(weight) + arithmetic.rounding(distance * abs(weight))
    return arithmetic.rounding(result.abs() + inherited / arithmetic.scale).add(own + inherited)


def scaling_last(operator: Callable[..., Tensor]) -> Callable[..., Any]:
    """The formula of an operator that first multiplies its last operand by `alpha`."""

    def formula(*operands: Any, alpha: float = 1) -> Any:
        return NotImplemented if alpha == 1 else operator(*operands[:-1], operands[-1] * alpha)

    return formula


def _multiples_that_fit(call: Call) -> Call:
    """Avoids a multiple that overflows, whose sign depends on when `abs` is taken."""
    if len(call.tensors) < 2 or any(is_inexact(t) or t.dtype is torch.bool for t in call.tensors):
        return call
    a, b = call.tensors
    multiple = (a.double() * b.double()).abs() / torch.gcd(a, b)
    overflows = (multiple > torch.iinfo(torch.result_type(a, b)).max).sum_to_size(b.shape) > 0
    return call.with_tensor(1, b.masked_fill(overflows, 1)) if overflows.any() else call


def _positive_base(call: Call) -> Call:
    """For a negative base, rounding `exponent - 1` decides the gradient's sign, or NaN."""
    is_real = call.tensors[1:] and not call.tensors[1].is_complex()
    return call.with_tensor(1, call.tensors[1].abs()) if is_real else call


def _function(ulps: int = 4, **facts: Any) -> Rule:
    return Rule(Kind.FUNCTION, pointwise=True, ulps=ulps, **facts)


def _adds(operator: Callable[..., Tensor]) -> Rule:
    formula = scaling_last(operator)
    return _function(0, formula=formula, inherits=lambda _, each: total(*each), is_addition=True)


_PLAIN = {"correctly_rounded": True, "takes_host_scalars": True, "keeps_layout": True}
_SCALES = {"takes_host_scalars": True, "takes_loss_scale": True}
define("add", rule=_adds(torch.add), **_PLAIN)
define("sub", rule=_adds(torch.sub), **_PLAIN)
define("mul", rule=_function(0, inherits=_product_error), **_PLAIN | _SCALES)
define("rsub __radd__ __rmul__ __rsub__", rule=_function(0), correctly_rounded=True)
# Accelerators divide approximately.
_DIVIDES = _function(2, between_ends=_pole(1, torch.abs))
_STEPS = replace(_DIVIDES, kind=Kind.STABLE, steps=True, of_quotient=True)
define(
    "div", rule=replace(_DIVIDES, variant=lambda _, a: _STEPS if a.get("rounding_mode") else None)
)
define("div.no_rounding_mode", rule=_DIVIDES, keeps_layout=True, whole_range=True, **_SCALES)
define("true_divide", rule=_DIVIDES, **_SCALES)
define("div.*_rounding floor_divide", rule=_STEPS, takes_host_scalars=True)
define("remainder", rule=_function(0, steps=True), takes_host_scalars=True)
define("bitwise_and bitwise_or bitwise_xor", takes_host_scalars=True)
define(
    "bitwise_*_shift",
    limits=lambda d: (ANY, Domain(0, torch.iinfo(d).bits - 1)) if d in values.INTEGERS else None,
)
define("float_power", widens=True, adjust=changed(1, few_turns))
define("lcm", adjust=_multiples_that_fit)
define("ldexp", adjust=changed(1, few_turns), **_within(ANY, Domain(-9, 9)))
define(
    "pow",
    rule=_function(roundings=2, between_ends=_power_between_ends),  # a cube is two products
    limits=lambda dtype: None if is_inexact(dtype) else (ANY, _DEGREE),
    adjust=changed(1, few_turns),
    takes_host_scalars=True,
)
define(
    "__rpow__",
    limits=lambda dtype: None if is_inexact(dtype) else (_DEGREE, ANY),
    adjust=changed(0, few_turns),
    adjust_backward=_positive_base,
)
ELEMENTWISE(
    "addcdiv",
    lambda t, rows=5, n=37: call(t(rows, n), t(rows, n), t(rows, n, domain=_NONZERO)),
    lambda t: call(t(2, 3, 4, 5), t(2, 3, 4, 5), t(4, 5, domain=_NONZERO), value=-0.5),
    rule=Rule(formula=lambda x, a, b, value=1: x + a * value / b),
)
ELEMENTWISE(
    "addcmul",
    lambda t, rows=5, n=37: call(t(rows, n), t(rows, n), t(rows, n)),
    lambda t: call(t(2, 3, 4, 5), t(2, 3, 4, 5), t(4, 5), value=t.number(2.5)),
    rule=Rule(formula=lambda x, a, b, value=1: x + a * value * b),
)
ELEMENTWISE(
    "lerp",
    lambda t, rows=5, n=37: call(t(rows, n), t(rows, n), 0.25),
    lambda t: call(t(2, 3, 4, 5), t(2, 3, 4, 5), t(4, 5)),
    rule=Rule(error=_lerp_error),
)

# Library functions

_WHOLE_RANGES = {"whole_range": True, "whole_complex_range": True}
define("reciprocal", rule=_function(2, between_ends=_pole(0, torch.abs)), **_WHOLE_RANGES)
define("sqrt", rule=_function(2, domain=(0.0, None)), **_WHOLE_RANGES)
define("rsqrt", rule=_function(2, domain=(0.0, None)), whole_range=True)
define("log", rule=_function(domain=(0.0, None)), **_WHOLE_RANGES)
define("log10 log2", rule=_function(domain=(0.0, None)), whole_range=True)
define("log1p", rule=_function(domain=(-1.0, None)), whole_range=True)
define("acos asin", rule=_function(domain=(-1.0, 1.0)))
define("atanh cosh expm1 sinh", rule=_function())
define("exp2", rule=_function(), adjust=changed(0, few_turns))
define("acosh asinh atan atan2 hypot", rule=_function(), whole_range=True)
define("exp", rule=_function(), keeps_layout=True)
define("tanh", rule=_function(), whole_range=True, keeps_layout=True)
define("cos sin", rule=_function(between_ends=_pole(0, lambda x: 1, 2.0)), whole_range=True)
define("tan", rule=_function(between_ends=_pole(0, lambda x: (x % math.pi - math.pi / 2).abs())))
define("erf", rule=_function(short_polynomial=True), leniency=LENIENT)
define("erfc", rule=Rule(ulps=4))
_EXP_IN_RANGE = real_part_within(LARGEST_EXPONENT)
define("sigmoid", rule=Rule(ulps=4), adjust=_EXP_IN_RANGE, whole_range=True, keeps_layout=True)
define("logaddexp", whole_range=True)
ELEMENTWISE("logaddexp2", lambda t, rows=5, n=37: call(t(rows, n), t(rows, n)))
define("polar", rule=POINTWISE)

# Special functions


def _exponent_error(args: Args, result: Tensor, _: float, arithmetic: Arithmetic) -> Tensor:
    """The error of exp(a log x - x - lgamma a), where each term is rounded twice."""
    a, x = args
    terms: Tensor = (a.xlogy(x).abs() + x.abs() + a.lgamma().abs()).nan_to_num_(0.0, 0.0)
    return result * terms * (2 * arithmetic.accumulator_unit)


def _not_just_above_zero(call: Call) -> Call:
    """Leaves those operands to `test_precision`: torch's own kernels lose 11 bits there."""
    if call.strains_precision or not isinstance(x := call.args[0], Tensor):
        return call
    is_near = (x > 0) & (x < 2**-12)
    return call.with_tensor(0, x.masked_fill(is_near, 0)) if is_near.any() else call


def _at_trigammas_poles(call: Call, actual: Tensor) -> Tensor:
    """There torch divides by a sine that is nearly 0, so any huge value stands for infinity."""
    x, is_trigamma = call.tensors[0].double(), call.argument(1, "n") == 1
    is_huge = (actual * (x * 2**-21).square()).ge(1)
    return is_huge & x.lt(0) & x.eq(x.round()) & bool(is_trigamma)


def _at_its_limit(call: Call, actual: Tensor) -> Tensor:
    """For an infinity torch's own kernels give NaN, and a maths library the function's limit."""
    x = widened(call.tensors[0]) * 1.0
    limits = {"i0": x.abs(), "i1": x, "j0": 0, "j1": 0, "y0": 0, "y1": 0}
    has_limit = x.isposinf() if call.op[-2] == "y" else x.isinf()
    return has_limit & (actual == limits[call.op[-2:]])


def _off_the_poles(x: Tensor) -> Tensor:
    """Far below zero they are so few roundings apart that any operand may be beside one."""
    return x.where((x > 0) | ((x != x.round()) & (x > _LOWEST_GAMMA_OPERAND)), 1 - x)


_LOWEST_GAMMA_OPERAND = -20
_OFF_THE_POLES = changed(0, _off_the_poles)
_CANCELS = Rule(absolute_ulps=CANCELLING_ULPS)
_GAMMA_SERIES = Rule(ulps=64, extra=_exponent_error)
_RECURS = replace(_CANCELS, operand_ulps=32)  # it rounds once for each degree of its polynomial
_POLYNOMIAL = _within(Domain(-2, 2), _DEGREE)
_UP_TO_100 = _within(Domain(0, 100), Domain(0, 100))
define("digamma", rule=_CANCELS, adjust_backward=_OFF_THE_POLES)
define("lgamma mvlgamma special_airy* special_bessel* special_spherical*", rule=_CANCELS)
define("igamma", rule=_GAMMA_SERIES, **_UP_TO_100)
define("igammac", rule=replace(_GAMMA_SERIES, absolute_ulps=CANCELLING_ULPS), **_UP_TO_100)
define("special_chebyshev* special_laguerre* special_legendre*", rule=_RECURS)
define("special_shifted*", rule=replace(_RECURS, shifted_operand=0))
define("special_hermite*", rule=replace(_RECURS, absolute_ulps=0))
define("special.shifted_chebyshev_polynomial_[uv]*", adjust=_not_just_above_zero, **_POLYNOMIAL)
define("special.*_polynomial_*", **_POLYNOMIAL)
define("special.zeta", **_within(Domain(1, 9), Domain(0, 100)))
define("i0 special.i1 special.modified_bessel_i? special.bessel_[jy]?", also_right=_at_its_limit)
define("special.i0e special_i0e", leniency=LENIENT)
define(
    "polygamma *polygamma.*",
    limits=lambda dtype: (Domain(_LOWEST_GAMMA_OPERAND),),  # it counts up from the operand to 0
    also_right=_at_trigammas_poles,
    adjust_backward=_OFF_THE_POLES,
)
# Further out, the gradient that every device shares cancels x²/2, or loses its cosine's phase.
define("special.log_ndtr", adjust_backward=changed(0, lambda x: x.clamp(min=-(2**10))))
define(
    "sinc",
    adjust=changed(0, few_turns),
    adjust_backward=changed(0, lambda x: x.clamp(-(2**15), 2**15) if x.is_floating_point() else x),
)

# Exact operators


def _where_an_exponent_is_defined(call: Call, results: list[Tensor]) -> dict[str, Tensor] | None:
    """C leaves that of NaN and the infinities open."""
    is_finite, (mantissa, exponent) = call.tensors[0].isfinite(), results
    if is_finite.all():
        return None
    return {"the mantissa": mantissa, "the exponent": exponent.where(is_finite, 0)}


_PIECEWISE = Rule(Kind.PIECEWISE, pointwise=True)
_CLAMPS = replace(_PIECEWISE, stores_scalar=True)
_IF_REAL = replace(_PIECEWISE, variant=lambda args, _: POINTWISE if args[0].is_complex() else None)
_ROUNDS = Rule(
    pointwise=True,
    steps=True,
    operand_roundings=lambda args: 1,  # 10^decimals is rounded too
    formula=lambda x, decimals: (x * 10.0**decimals).round() / 10.0**decimals,
)
define("abs", rule=_IF_REAL, signs_zeros=True, keeps_layout=True, whole_complex_range=True)
define("sgn", rule=_IF_REAL, whole_complex_range=True)
define(
    "neg",
    rule=replace(_PIECEWISE, inherits=lambda _, errors: errors[0]),
    signs_zeros=True,
    keeps_layout=True,
)
define("ceil floor trunc", rule=_PIECEWISE, signs_zeros=True)
define(
    "round", rule=replace(_PIECEWISE, variant=lambda _, a: _ROUNDS if a.get("decimals") else None)
)
define("fake_quantize_per_tensor_affine_cachemask", rule=Rule(pointwise=True, steps=True))
define("copysign", rule=EXACT, signs_zeros=True)
define("hardtanh hardtanh_backward relu sign threshold_backward", rule=_PIECEWISE)
define("maximum minimum", rule=_PIECEWISE, takes_host_scalars=True)
define("clamp_max clamp_min", rule=_CLAMPS, masks_gradient=True)
define("fmod ge gt le lt", rule=EXACT, takes_host_scalars=True)
define("eq", rule=EXACT, takes_host_scalars=True, style=values.few, keeps_layout=True)
define("ne", rule=EXACT, takes_host_scalars=True, style=values.few)
define("logical_and logical_not logical_or logical_xor", rule=EXACT, style=values.few)
define("isclose isreal", style=values.few)
define("isfinite isinf isnan isneginf isposinf", rule=EXACT, style=values.partly_finite)
define("_conj_physical complex conj_physical fmax fmin frac heaviside signbit", rule=EXACT)
define("frexp", rule=EXACT, properties=_where_an_exponent_is_defined)
define("hardshrink hardshrink_backward softshrink_backward threshold", rule=EXACT)
define("nan_to_num", rule=EXACT, in_own_dtype=True)
define("nextafter", in_own_dtype=True)
ELEMENTWISE(
    "clamp",
    lambda t, rows=5, n=37: call(t(rows, n), min=t.number(-1.5), max=t.number(2.25)),
    lambda t: call(t(5, 37), min=t.number(0.5)),
    lambda t: call(t(5, 37), max=t.number(0.5)),
    lambda t: call(t(2, 3, 4, 5), t(2, 3, 4, 5), t(4, 5)),
    rule=_CLAMPS,
    masks_gradient=True,
    takes_value=True,
)
_FILLS = {"takes_value": True, "takes_host_scalars": True}
ELEMENTWISE(
    "fill",
    lambda t, rows=5, n=37: call(t(rows, n), t.number(2.5)),
    lambda t: call(t(2, 3, 4, 5), t()),
    rule=Rule(Kind.MOVES, stores_scalar=True),
    has_parameter=True,
    **_FILLS,
)
ELEMENTWISE(
    "masked_fill",
    lambda t, rows=5, n=37: call(t(rows, n), t.mask(rows, n), t.number(-2.5)),
    lambda t: call(t(2, 3, 4, 5), t.mask(4, 5), t()),
    rule=Rule(Kind.MOVES, stores_scalar=True),
    masks_gradient=True,
    **_FILLS,
)
ELEMENTWISE(
    "where",
    lambda t, rows=5, n=37: call(t(rows, n), t.mask(rows, n), t(rows, n)),
    lambda t: call(t(2, 3, 4, 5), t.mask(3, 1, 5), t(4, 5)),
    lambda t: call(t(5, 37), t.mask(5, 37), t()),
    rule=MOVES,
    masks_gradient=True,
    **_FILLS,
)

# Casts

define("bfloat16 cdouble cfloat double float", in_own_dtype=True)
define("half to", in_own_dtype=True, keeps_layout=True)
define("bool", in_own_dtype=True, style=values.few)
define("char int long short", in_own_dtype=True, **_within(Domain(-127, 127)))
# C++ leaves the cast of a negative float to an unsigned type undefined.
_NOT_NEGATIVE = changed(0, lambda x: x.abs().to(x.dtype) if x.dtype.is_signed else x)
define("byte", in_own_dtype=True, adjust=_NOT_NEGATIVE, **_within(Domain(0, 255)))
define("chalf", unchecked="it returns complex32, which torch calls experimental")
define("jiterator_*", unchecked="it compiles CUDA source, and so is no operator of a port")

# Activations

ELEMENTWISE("F.gelu", _unary(), _unary_in_4d(approximate="tanh"))
ELEMENTWISE("F.glu", lambda t, rows=5, n=37: call(t(rows, 2 * n)))
ELEMENTWISE("F.hardswish", _unary(), _unary_in_4d())
ELEMENTWISE("F.leaky_relu", _unary(0.125), _unary_in_4d())
ELEMENTWISE("F.prelu", lambda t, rows=5, c=7, n=9: call(t(rows, c, n), t(c)), has_parameter=True)
ELEMENTWISE("F.softplus", _unary(), _unary_in_4d(beta=2.0, threshold=3.0), whole_range=True)
define("F.silu.complex", adjust=_EXP_IN_RANGE)
define("F.hardshrink F.hardtanh F.relu6 F.softshrink F.threshold", masks_gradient=True)
define("F.relu", masks_gradient=True, keeps_layout=True)
define("_prelu_kernel* celu elu elu_backward gelu hardsigmoid* hardswish*", rule=POINTWISE)
define("leaky_relu* mish* rrelu_with_noise softplus* softshrink", rule=POINTWISE)
define("log_sigmoid_forward", rule=POINTWISE, public_results=1)
define(
    "log_sigmoid_backward",
    rule=POINTWISE,
    reference=lambda **a: [a["grad_output"] * (-a["self"]).sigmoid()],
)


def _dropout(**a: Any) -> list[Tensor]:
    """The result for the mask that the device drew."""
    scale = 1 / (1 - a["p"]) if a["p"] < 1 else 0.0
    return [a["input"] if a["train"] is False else a["input"] * a["mask"] * scale]


define("native_dropout", reference=_dropout, completes=lambda a, results: {"mask": results[1]})
ELEMENTWISE(
    "native_dropout_backward", lambda t, rows=5, n=37: call(t(rows, n), t.mask(rows, n), 1.25)
)

# Lists of operands, as optimizers have them

define("_foreach_copy _foreach_zero", has_lists=True, calls_others=True, in_own_dtype=True)
define("_foreach_max _foreach_mm _foreach_norm _foreach_powsum", has_lists=True, calls_others=True)
_EVERY_AXIS = {
    "has_lists": True,
    "batch_axes": lambda a, dims: [(d, None) for d in range(-dims, 0)],
}
define("_foreach_*", calls_others=True, **_EVERY_AXIS)
define(
    "_fused_ada* _fused_sgd*", rule=Rule(widens_operands=True, updates_in_steps=True), **_EVERY_AXIS
)
define("_amp_foreach_non_finite_check_and_unscale _amp_update_scale", in_own_dtype=True)
