"""What is known about one operator, and the registry that holds it."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import Call
from torch_conform.calls.schema import Overload, name_of
from torch_conform.calls.values import Domain, Style, ordinary
from torch_conform.device.adapter import NarrowAccumulator
from torch_conform.ops.rules import Rule

#: Makes a call from a `Draw`. Each keyword with a default is a size that may be varied.
Recipe = Callable[..., Call]
#: Gives the call to make in place of one that has no single right answer, or raises
#: `UncheckableError`.
Adjustment = Callable[[Call], Call]
#: From a call and its results to named values that are unique, or None if the results are.
Properties = Callable[[Call, list[Tensor]], dict[str, Tensor] | None]

NAN = (math.nan,)


def sizes_of(recipe: Recipe) -> dict[str, int]:
    parameters = list(inspect.signature(recipe).parameters.values())[1:]
    return {parameter.name: parameter.default for parameter in parameters}


@dataclass(frozen=True, eq=False)
class Family:
    """Operators that the same kinds of input strain."""

    styles: Sequence[Style] = ()  # the values that strain them at a recipe's own sizes
    long_styles: Sequence[Style] = ()  # those that do when a dimension is long
    #: The special values whose effect every right implementation agrees on.
    specials: Sequence[float] = (math.nan, math.inf, -math.inf, -math.nan)
    two_passes: bool = False  # they combine the results of blocks, of which there may be many
    tiny_scalars: bool = False  # a scalar argument may be zero or tiny
    multiplies_matrices: bool = False

    def __call__(self, names: str, *recipes: Recipe, **facts: Any) -> None:
        """Defines operators of this family, with the recipes that make their calls."""
        define(names, family=self, recipes=recipes, **facts)


@dataclass(frozen=True)
class Choices:
    """A recipe, and by keyword the values that it may be given. The first is the usual one."""

    recipe: Recipe
    paired: Mapping[str, Sequence[Any]]  # each meets each of every other keyword
    alone: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # paired at the full level
    crossed: tuple[str, ...] = ()  # the keywords of which every combination is tried
    any_gradient: bool = True  # else the incoming one must be dense
    #: Those of `alone` that are never paired: with another large size, a reference takes minutes.
    largest: Mapping[str, Sequence[Any]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class OpSpec:
    """All that is known about one operator. Most need only a few of these fields."""

    name: str  # `op_db`'s with its variant, such as div.floor_rounding, or ATen's

    # How to call it. `op_db.py` fills these in for the operators that torch lists.
    function: Callable[..., Any] = NotImplemented
    base_name: str = ""
    spelling: str = ""  # how a script names it, where that does not follow from `op_db`'s name
    imports: tuple[str, ...] = ()  # the modules or files that a script must import for it
    is_custom: bool = False  # it is a vendor's, and its reference is their plain torch
    is_program: bool = False  # it is one of ours in `llm/`, whose reference is plain torch too
    is_snippet: bool = False  # its first arguments are lines of torch, which it runs
    is_triton: bool = False  # its first arguments are a `TritonKernel`, which it launches
    needs: tuple[str, ...] = ()  # capabilities
    declines: str | None = None  # matches the errors with which a device may refuse a valid call
    in_place: Callable[..., Any] | None = None
    has_out: bool = False
    out_names: tuple[str, ...] = ()  # a kernel's own names for the tensors of `out=`
    samples: Callable[[torch.dtype, bool], Iterable[Call]] = lambda dtype, backward: ()
    invalid_calls: Callable[[], Iterable[Call]] | None = None
    has_second_derivative: bool = False
    has_forward_derivative: bool = False
    dtypes: frozenset[torch.dtype] = frozenset()
    backward_dtypes: frozenset[torch.dtype] = frozenset()
    usual_dtypes: frozenset[torch.dtype] = frozenset()  # CUDA has them; a port may refuse the rest
    usual_backward_dtypes: frozenset[torch.dtype] = frozenset()
    domains: tuple[Domain, ...] = ()  # one for each operand, if it is an elementwise function

    # How to make valid calls of it.
    family: Family | None = None
    recipes: Sequence[Recipe] = ()
    choices: Choices | None = None
    style: Style = ordinary  # another, where ordinary values give one result everywhere
    limits: Callable[[torch.dtype], tuple[Domain, ...] | None] | None = None  # narrower domains
    adjust: Adjustment | None = None
    adjust_backward: Adjustment | None = None
    is_total: bool = True  # any floats, NaN and the infinities too, have one right answer
    has_parameter: bool = False  # its operands are not all of one shape, though it is elementwise
    whole_range: bool = False  # its simplest formula overflows on the way to its result
    whole_complex_range: bool = False  # that formula squares the real and imaginary parts
    takes_device: bool = True  # if it has no operands
    takes_dtype: bool = False  # which widens the operand first
    takes_value: bool = False  # a number to fill with, or to clamp to
    takes_host_scalars: bool = False  # an operand may be a 0-dim tensor on the CPU
    takes_host_indices: bool = False  # its indices may be on the CPU
    takes_loss_scale: bool = False  # a number that float16 cannot hold
    tiny_scalars: bool = False  # as in `Family`
    fixed_scalars: bool = False  # back ends differ on what other values of them mean
    fixed_arguments: str = ""  # the names of those that a generated call must leave as they are
    expandable: bool = True  # an operand may have a stride of 0
    needs_dense: bool = False  # torch's own kernels demand operands without gaps, in one order
    is_rare: bool = False  # its hostile inputs come in one dtype at the standard level
    is_inner: bool = False  # hostile inputs reach it through the operator that calls it
    unrolls_gradient: bool = False  # traced, its backward pass has nodes for each element
    reads_storage: bool = False  # so its operands keep the layout that they were given

    # What the right answer is.
    unchecked: str = ""  # why there is none
    not_replayed: str = ""  # why there is none for the operands of a real model
    rule: Rule = Rule()  # noqa: RUF009
    reference: Callable[..., Any] | None = None  # in place of the CPU's kernel
    properties: Properties | None = None
    #: From a call and its first result: where that is right though it differs from the reference.
    also_right: Callable[[Call, Tensor], Tensor | None] | None = None
    has_values: bool = True  # else only its result's shape, dtype and device are defined
    public_results: int | None = None  # the rest are scratch, in a form that each back end chooses
    saves_statistics: bool = False  # that scratch has known values, in any shape and dtype
    saves_inputs: bool = False  # its last result is a workspace, which stands for its inputs
    needs_inputs: bool = False  # it is given only that workspace, and its reference those inputs
    #: From a kernel's arguments and results on the device: more arguments for its reference.
    completes: Callable[[Any, list[Any]], dict[str, Any]] | None = None
    opaque_indices: bool = False  # a back end may return a mask of its own in their place
    in_own_dtype: bool = False  # the answer depends on the dtype, and is the CPU's exactly
    widens: bool = False  # it computes in its result's dtype, whichever its operands have
    promotes: int = 0  # so many operands are cast to its result's dtype if they are integers
    leniency: float = 0  # as in `Arithmetic`, where torch's own 16-bit kernel loses digits
    fused: bool = False  # the CPU composes it of kernels, but in float32 whatever the dtype
    calls_others: bool = False  # its CPU kernel only calls other operators, each of which rounds
    divides_gradient: bool = False  # see `oracle/products.py`
    unseen_complex_gradient: bool = False  # a disturbed maximum equals none of its elements
    #: For each operand: an absolute error of its gradient, from steps that the reference lacks.
    gradient_errors: Callable[[Call], Sequence[float]] | None = None
    #: What it may lose if the adapter declares that the chip adds up its terms in fewer bits.
    narrow_sum_error: Callable[[Call, NarrowAccumulator], Tensor] | None = None
    precision_flag: str = ""  # 'matmul', 'conv' or 'rnn': which flag lets it use TF32
    has_lists: bool = False  # it does the same to the first of each list, the second, and so on
    #: From a kernel's arguments: the elements of a step of its reference that outgrows its tensors.
    inner_elements: Callable[[Any], int] = lambda arguments: 0
    #: From a kernel's arguments and its result's rank: the dimensions, counted from the end,
    #: along which the call is many independent ones, each with the arguments that have it.
    batch_axes: Callable[[Any, int], list[tuple[int, tuple[str, ...] | None]]] | None = None

    # What else it promises, or need not.
    correctly_rounded: bool = False
    signs_zeros: bool = False  # IEEE 754 fixes the sign of each zero that it gives
    masks_gradient: bool = False  # it selects and does not multiply, so a dropped NaN leaves 0
    picks_elements: bool = False  # each element of its result is one of its first operand's
    is_view: bool = False
    keeps_layout: bool = False
    out_is_optional: bool = False  # CUDA has no kernel for it
    out_is_broken: Callable[[Call], bool] | None = None  # in code that every device shares

    def __repr__(self) -> str:
        return self.name

    @property
    def is_direct(self) -> bool:
        """Whether it is one of ATen's kernels, called without torch's own function round it."""
        return self.base_name.startswith("aten::")

    @property
    def has_formula(self) -> bool:
        """Whether its reference is plain torch, which may cast, and stands for the CPU's kernel."""
        return self.is_custom or self.is_program

    def operand_domains(self, dtype: torch.dtype) -> tuple[Domain, ...]:
        return (self.limits and self.limits(dtype)) or self.domains


DEFINED: dict[str, OpSpec] = {}
CUSTOM: dict[str, OpSpec] = {}
_PATTERNS: dict[str, OpSpec] = {}


def define(names: str, **facts: Any) -> None:
    """Gives each of these operators its one spec. `F.` is short for `nn.functional.`.

    A name with wildcards serves those that it is the first to match, unless they have their own.
    """
    for name in names.replace("F.", "nn.functional.").split():
        table = DEFINED if {"*", "?"}.isdisjoint(name) else _PATTERNS
        if name in table:
            raise ValueError(f"the operator {name} is defined twice")
        table[name] = OpSpec(name, **facts)


def spec_of(name: str) -> OpSpec:
    matching = (spec for key, spec in _PATTERNS.items() if fnmatchcase(name, key))
    return replace(DEFINED.get(name) or next(matching, OpSpec(name)), name=name)


@cache
def kernel_spec(overload: Overload) -> OpSpec:
    spec = spec_of(name_of(overload) if overload.namespace == "aten" else overload.name())
    is_pointwise = spec.rule.pointwise or torch.Tag.pointwise in overload.tags
    return replace(spec, rule=replace(spec.rule, pointwise=is_pointwise))
