"""What an error rule is: how far an ATen kernel may be from its exact result.

Both ways to find a bound read these: `oracle/tracker.py` and `oracle/noise.py`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from torch import Tensor

from torch_conform.calls.schema import Arguments
from torch_conform.ops.rounding import Arithmetic

Args = Sequence[Any]


class Kind(Enum):
    """How a kernel passes on its operands' errors. Those before FUNCTION add none of their own."""

    VIEW = auto()  # returns a view, though its schema does not say so
    CREATES = auto()  # its values do not depend on those of an operand
    MOVES = auto()  # copies elements
    SELECTS = auto()  # chooses elements by rank, so no result falls when an element rises
    PIECEWISE = auto()  # is elementwise, and extreme at the ends of an interval
    EXACT = auto()  # is exact in any other way
    FUNCTION = auto()  # takes real operands as exact, so its error is relative also near a zero
    SUM = auto()  # adds up elements, or products of elements
    PRODUCT = auto()  # multiplies elements together
    STABLE = auto()  # gives nearly the right result, for nearly the given operands


@dataclass(frozen=True)
class Rule:
    """The error that a kernel may have. ULPs are those of the accumulator's dtype."""

    kind: Kind = Kind.STABLE
    #: Another rule, for the calls whose arguments change the kernel's nature.
    variant: Callable[[Args, Arguments], "Rule | None"] | None = None
    calls_aten: bool = False  # it is written in Python, and has the errors of what it calls
    pointwise: bool = False  # though torch may not tag it so
    holds_constants: bool = False  # its result holds given numbers, which the device rounds
    stores_scalar: bool = False  # it puts a Python number into its result, rounded

    ulps: int | None = None  # None gives OTHER_ULPS, and has the tracker take the kernel apart
    #: Its result jumps where its first operand passes a multiple of something, as a quotient does.
    steps: bool = False
    of_quotient: bool = False  # it makes a whole number of its two operands' quotient
    is_addition: bool = False  # it adds or subtracts its two operands
    roundings: int = 1  # of a FUNCTION's result
    absolute_ulps: int = 0  # of 1: it is a difference of terms that large
    short_polynomial: bool = False  # a fast form is 1 minus a polynomial, as with `erf`
    operand_ulps: int = 0
    operand_roundings: Callable[[Args], float] | None = None
    exact_operands: tuple[str, ...] = ()  # it only compares these, or they are flags
    exact_integers: bool = False  # whole numbers in its first operand fall on an edge exactly
    widens_operands: bool = False  # so it rounds neither them nor its Python numbers to 16 bits
    shifted_operand: int | None = None  # it adds 1 to this one, which so loses its small digits
    updates_in_steps: bool = False  # it rounds what it updates, of which little may be left
    rounded_results: int | None = None  # the rest are flags, though they are floats
    componentwise: bool = False  # each element is accurate, however small beside the others
    #: A further absolute error, from the arguments, a result and that result's relative error.
    extra: Callable[[Args, Tensor, float, Arithmetic], Any] | None = None
    extra_per_row: bool = False  # that error has one sign along the last dimension

    #: How many terms its longest sum has, from the arguments and by how much it shrinks them.
    terms: Callable[[Args, float], float] | None = None
    of_products: bool = False
    normwise: bool = False  # a fast algorithm may spread a sum's error over its neighbours
    atomic: bool = False  # it adds in the result itself, and so rounds each addition to its dtype
    sweeps: int = 0  # a factorisation passes over its matrix this often for each row
    wide_inside: bool = False  # in float16, no step may overflow unless the result does

    # The rest is for the tracker alone.
    formula: Callable[..., Any] | None = None  # its steps, or NotImplemented to use its kind
    domain: tuple[float, float | None] | None = None  # of the first operand
    #: The error that it inherits, from the operands and their errors, quicker than by their ends.
    inherits: Callable[[Args, Args], Any] | None = None
    #: Widens the error at the ends of the operands' intervals, for a pole or a peak between them.
    between_ends: Callable[[Args, Args, Tensor], Tensor] | None = None
    #: Its whole error, from the operands, their errors and the result.
    error: Callable[[Args, Args, Tensor, Arithmetic], Tensor] | None = None

    @property
    def is_exact(self) -> bool:
        return self.kind.value < Kind.FUNCTION.value

    def for_call(self, args: Args, kwargs: Arguments) -> "Rule":
        return (self.variant and self.variant(args, kwargs)) or self


OTHER_ULPS = 8
CANCELLING_ULPS = 64
# A short polynomial errs by this much in the last place of 1, or inside GELU by this much more.
POLYNOMIAL_ULPS, FUSED_POLYNOMIAL_ULPS = 6, 8

EXACT, MOVES, SELECTS = Rule(Kind.EXACT), Rule(Kind.MOVES), Rule(Kind.SELECTS)
POINTWISE, WIDE_INSIDE = Rule(pointwise=True), Rule(wide_inside=True)


def exact_for(position: int, *values: Any) -> Callable[[Args, Arguments], Rule | None]:
    """The `variant` of a reduction that only selects if this argument has one of these values."""
    return lambda args, _: (
        EXACT
        if any(x in values for x in args[position : position + 1]) and not args[0].is_complex()
        else None
    )
