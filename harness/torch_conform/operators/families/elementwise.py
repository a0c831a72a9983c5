"""Elementwise operators. Those of one or two operands get their recipes from `op_db`'s entry."""

import torch

from torch_conform.operators import values
from torch_conform.operators.calls import Call, call, names
from torch_conform.operators.catalog import Operator, samples
from torch_conform.operators.families.family import Family, Recipe
from torch_conform.operators.values import ANY, Domain, Draw

_NONZERO = Domain(nonzero=True)

ELEMENTWISE = Family(
    styles=(
        *(values.every_magnitude, values.up_to_a_hundred, values.near_one),
        *(values.tiny, values.halves),
    ),
    recipes={
        "addcdiv": [
            lambda t, rows=5, n=37: call(t(rows, n), t(rows, n), t(rows, n, domain=_NONZERO)),
            lambda t: call(t(2, 3, 4, 5), t(2, 3, 4, 5), t(4, 5, domain=_NONZERO), value=-0.5),
        ],
        "addcmul": [
            lambda t, rows=5, n=37: call(t(rows, n), t(rows, n), t(rows, n)),
            lambda t: call(t(2, 3, 4, 5), t(2, 3, 4, 5), t(4, 5), value=t.number(2.5)),
        ],
        "clamp": [
            lambda t, rows=5, n=37: call(t(rows, n), min=t.number(-1.5), max=t.number(2.25)),
            lambda t: call(t(5, 37), min=t.number(0.5)),
            lambda t: call(t(5, 37), max=t.number(0.5)),
            lambda t: call(t(2, 3, 4, 5), t(2, 3, 4, 5), t(4, 5)),
        ],
        "fill": [
            lambda t, rows=5, n=37: call(t(rows, n), t.number(2.5)),
            lambda t: call(t(2, 3, 4, 5), t()),
        ],
        "lerp": [
            lambda t, rows=5, n=37: call(t(rows, n), t(rows, n), 0.25),
            lambda t: call(t(2, 3, 4, 5), t(2, 3, 4, 5), t(4, 5)),
        ],
        "logaddexp2": [lambda t, rows=5, n=37: call(t(rows, n), t(rows, n))],
        "masked_fill": [
            lambda t, rows=5, n=37: call(t(rows, n), t.mask(rows, n), t.number(-2.5)),
            lambda t: call(t(2, 3, 4, 5), t.mask(4, 5), t()),
        ],
        "where": [
            lambda t, rows=5, n=37: call(t(rows, n), t.mask(rows, n), t(rows, n)),
            lambda t: call(t(2, 3, 4, 5), t.mask(3, 1, 5), t(4, 5)),
            lambda t: call(t(5, 37), t.mask(5, 37), t()),
        ],
        "F.gelu": [
            lambda t, rows=5, n=37: call(t(rows, n)),
            lambda t: call(t(2, 3, 4, 5), approximate="tanh"),
        ],
        "F.glu": [lambda t, rows=5, n=37: call(t(rows, 2 * n))],
        "F.hardswish": [lambda t, rows=5, n=37: call(t(rows, n)), lambda t: call(t(2, 3, 4, 5))],
        "F.leaky_relu": [
            lambda t, rows=5, n=37: call(t(rows, n), 0.125),
            lambda t: call(t(2, 3, 4, 5)),
        ],
        "F.prelu": [lambda t, rows=5, c=7, n=9: call(t(rows, c, n), t(c))],
        "F.softplus": [
            lambda t, rows=5, n=37: call(t(rows, n)),
            lambda t: call(t(2, 3, 4, 5), beta=2.0, threshold=3.0),
        ],
        "native_dropout_backward": [
            lambda t, rows=5, n=37: call(t(rows, n), t.mask(rows, n), 1.25)
        ],
    },
)

# Their simplest formulas overflow or underflow on the way to a result that does neither.
WHOLE_RANGE = names(
    """
    acosh asinh atan atan2 cos div.no_rounding_mode F.softplus hypot log log10 log1p log2 logaddexp
    reciprocal rsqrt sigmoid sin sqrt tanh
    """
)

# And of complex numbers, these square the real and imaginary parts.
WHOLE_COMPLEX_RANGE = names("abs log reciprocal sgn sqrt")

# The result is defined, or the kernel's loop ends, only for such operands.
_DEGREE = Domain(0, 9)
_NARROWER_DOMAINS = {
    **dict.fromkeys(names("char int long short"), (Domain(-127, 127),)),
    **dict.fromkeys(names("igamma igammac"), (Domain(0, 100), Domain(0, 100))),
    "byte": (Domain(0, 255),),
    "ldexp": (ANY, Domain(-9, 9)),
    "special.zeta": (Domain(1, 9), Domain(0, 100)),
}


def domains(op: Operator, dtype: torch.dtype) -> tuple[Domain, ...]:
    if "_polynomial_" in op.name:
        return Domain(-2, 2), _DEGREE
    if op.name.endswith("_shift") and dtype in values.INTEGERS:
        return ANY, Domain(0, torch.iinfo(dtype).bits - 1)
    if "polygamma" in op.name:
        return (Domain(-20),)  # its kernel counts up from the operand to zero
    if op.name in ("pow", "__rpow__") and not (dtype.is_floating_point or dtype.is_complex):
        return (ANY, _DEGREE) if op.name == "pow" else (_DEGREE, ANY)
    return _NARROWER_DOMAINS.get(op.name, op.domains)


def is_total(op: Operator) -> bool:
    """Whether any floats at all, NaN and the infinities too, have one right answer."""
    return op.name not in _NARROWER_DOMAINS and "_polynomial_" not in op.name


def function_recipes(op: Operator, dtype: torch.dtype) -> list[Recipe]:
    """Our own operands, with each set of further arguments that torch's samples have."""
    limits = domains(op, dtype)
    templates: dict[str, Call] = {}
    for sample in samples(op, dtype, backward=False, seed=0, limit=24):
        rest = call(*sample.args[len(limits) :], **sample.kwargs)
        if "alpha" in rest.kwargs and dtype.is_floating_point:
            rest.kwargs["alpha"] = 0.75
        if not rest.tensors and "memory_format" not in rest.kwargs:
            templates.setdefault(str(rest), rest)
    first, *others = list(templates.values())[:2] or [call()]

    def made(t: Draw, rest: Call, *shapes: tuple[int, ...]) -> Call:
        operands = [t(*shape, domain=limit) for shape, limit in zip(shapes, limits, strict=False)]
        return call(*operands, *rest.args, **rest.kwargs)

    def fixed(rest: Call) -> Recipe:
        return lambda t: made(t, rest, (2, 3, 4, 5), (2, 3, 4, 5))

    recipes: list[Recipe] = [lambda t, rows=5, n=37: made(t, first, (rows, n), (rows, n))]
    recipes += map(fixed, [first, *others])
    if len(limits) == 2:
        recipes += [lambda t: made(t, first, (3, 4, 37), (4, 1))]
    if dtype is torch.float32:
        # Many chips handle four dimensions, and fold any more into those.
        recipes += [lambda t: made(t, first, (2, 3, 2, 3, 4), (2, 1, 2, 1, 4))]
    return recipes
