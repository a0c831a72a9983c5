"""Generated calls: a recipe or a sample, with its sizes, values, arguments and layouts drawn."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace

import torch
from torch import Tensor

from torch_conform.calls import Call, Form, Placement, is_inexact, leaves, values
from torch_conform.calls.seeds import seeded
from torch_conform.calls.values import Draw, NoSuchCallError, Style
from torch_conform.cases.dry_run import fits
from torch_conform.cases.options import Slot, option_for, with_option
from torch_conform.cases.parameters import parameters_of
from torch_conform.cases.source import CallSource
from torch_conform.ops.spec import Recipe, sizes_of

_MOST_ELEMENTS = 2**12  # as the product of a recipe's sizes
_SUMMED_IN_OWN_DTYPE = (torch.float32, torch.float64, torch.complex64, torch.complex128)
_LARGEST_RESULT = 2**15
_LAYOUTS = (
    *(Placement.OFFSET, Placement.TRANSPOSED, Placement.CHANNELS_LAST),
    *(Placement.STEPPED, Placement.PADDED),
)
_SAMPLES = 32


@dataclass(frozen=True)
class Variation:
    """How one generated call differs from its base. Each difference can be undone by itself."""

    base: Recipe | Call
    seed: int
    sizes: Mapping[str, int] = field(default_factory=dict)
    shape: tuple[int, ...] | None = None  # for all operands, where they have one shape
    broadcasts: bool = False
    style: Style = values.ordinary
    options: tuple[str, ...] = ()
    narrow_indices: bool = False
    constant: int | None = None  # an operand whose gradient is not asked for
    layouts: Mapping[int, Placement] = field(default_factory=dict)  # by operand
    form: Form = Form.FUNCTION
    outer: Placement = Placement.AS_GIVEN

    def plainer(self) -> Iterator["Variation"]:
        """Those with fewer differences."""
        plain = Variation(self.base, self.seed)
        for name in (each.name for each in fields(self)[::-1]):
            if getattr(self, name) != getattr(plain, name):
                yield replace(self, **{name: getattr(plain, name)})
        for index in self.layouts:
            yield replace(self, layouts={i: x for i, x in self.layouts.items() if i != index})
        for name in self.options:
            yield replace(self, options=tuple(each for each in self.options if each != name))
        for name in self.sizes:
            yield replace(self, sizes={k: size for k, size in self.sizes.items() if k != name})


def call_of(source: CallSource, variation: Variation) -> Call:
    """The same call for the same variation. Raises `NoSuchCallError` if it describes none."""
    with seeded(variation.seed):
        call = _base_call(source, variation.base, variation.style, variation.sizes)
        if variation.shape is not None:
            call = _reshaped(call, variation.shape, variation.broadcasts)
        for name in variation.options:
            call = _with_other(source, call, name, variation)
    # Only where the result may be far larger than the operands is the dry run worth its time.
    is_long = any(size > 256 for tensor in call.tensors for size in tensor.shape)
    multiplies = source.op.family and source.op.family.multiplies_matrices
    may_grow = is_long or multiplies or _is_a_far_range(call)
    largest = max((_LARGEST_RESULT, *map(Tensor.numel, call.tensors)))
    if may_grow and not fits(source.op, lambda: call, largest):
        raise NoSuchCallError
    if variation.narrow_indices:
        call = _with_narrow_indices(call)
    if variation.constant is not None:
        call = _without_gradient(call, variation.constant)
    has_outer = source.backward or variation.form is Form.OUT
    outer = variation.outer if has_outer else Placement.AS_GIVEN
    layouts = {
        index: layout
        for index, layout in variation.layouts.items()
        if index < len(call.tensors) and layout.changes(call.tensors[index])
    }
    return replace(call, placements=layouts, form=variation.form, outer=outer)


def _is_a_far_range(call: Call) -> bool:
    """Whether it has no operands, and a number that would be too large for a result's length."""
    if call.tensors:
        return False
    numbers = (x for x in leaves((call.args, call.kwargs)) if type(x) in (int, float))
    return any(abs(x) > _LARGEST_RESULT for x in numbers)


def _base_call(
    source: CallSource, base: Recipe | Call, style: Style, sizes: Mapping[str, int]
) -> Call:
    for call in [base] if isinstance(base, Call) else source.made(base, style, **sizes):
        return call
    raise NoSuchCallError


def _has_one_shape(call: Call) -> bool:
    """Whether its operands are alike, and hold neither indices nor values in a special order."""
    masks = {i for i, tensor in enumerate(call.tensors) if tensor.dtype is torch.bool}
    are_free = len({*call.free, *masks}) == len(call.tensors)
    return are_free and len({tensor.shape for tensor in call.tensors}) == 1


def _reshaped(call: Call, shape: tuple[int, ...], broadcasts: bool) -> Call:
    """The values are picked from each operand's own, which keeps them in its domain."""

    def resampled(tensor: Tensor) -> Tensor:
        sizes = [1 if broadcasts and torch.rand(()) < 0.3 else size for size in shape]
        sizes = sizes[int(torch.randint(2, ())) * broadcasts :]
        picked = tensor.detach().flatten()[torch.randint(tensor.numel(), sizes)]
        if picked.numel() > tensor.numel() and picked.dtype in _SUMMED_IN_OWN_DTYPE:
            _move_apart(torch.view_as_real(picked) if picked.is_complex() else picked)
        return picked.requires_grad_(tensor.requires_grad)

    call = call.with_tensors(map(resampled, call.tensors))
    call = call.noted(f"shape={list(shape)}".replace(" ", ""))
    return call.noted("broadcast", "its operands broadcast") if broadcasts else call


def _move_apart(x: Tensor) -> None:
    """Moves each value a little towards its neighbour, unless it is a round one, such as 0 or 2.5.

    In a sum, equal terms all round the same way, which a bound for unlike terms does not allow.
    """
    step = (x.flatten().roll(1).view_as(x) - x).nan_to_num().clamp(-x.abs(), x.abs())
    x.copy_(x.where(x == x.bfloat16(), x + step * (torch.rand_like(x) / 64)))


def _with_other(source: CallSource, call: Call, name: str, variation: Variation) -> Call:
    parameters = parameters_of(source.op, call)
    if name not in parameters or not (option := option_for(source.op, parameters[name], call)):
        raise NoSuchCallError
    draw = Draw(source.dtype, source.backward, variation.style)
    choices = random.Random(f"{variation.seed} {name}")
    try:
        return with_option(Slot(source.op, call, parameters, name, draw, choices), option)
    except (IndexError, ValueError):  # the operands have too few dimensions for it
        raise NoSuchCallError from None


def _indices(call: Call) -> list[int]:
    return [i for i, x in enumerate(call.tensors) if i not in call.free and x.dtype is torch.int64]


def _with_narrow_indices(call: Call) -> Call:
    for index in _indices(call):
        call = call.with_tensor(index, call.tensors[index].int())
    return call.noted("int32 indices", "its indices are int32")


def _without_gradient(call: Call, index: int) -> Call:
    wanted = [i for i, tensor in enumerate(call.tensors) if tensor.requires_grad]
    if index not in wanted or len(wanted) < 2:
        return call
    call = call.with_tensors(x.detach() if i == index else x for i, x in enumerate(call.tensors))
    return call.noted(f"no gradient for operand {index}", "one gradient is not asked for")


class Generator:
    """Draws variations of a source's calls: each argument away from its default, then each pair."""

    def __init__(self, source: CallSource) -> None:
        self._source, self._random = source, random.Random(int(torch.randint(2**62, ())))
        self._bases: list[tuple[Recipe | Call, Call, list[str]]] = []
        for base in source.recipes or replace(source, thorough=False).samples(_SAMPLES):
            with suppress(NoSuchCallError):
                call = _base_call(source, base, values.ordinary, {})
                parameters = parameters_of(source.op, call).values()
                names = [p.name for p in parameters if option_for(source.op, p, call)]
                # One whose sizes can vary is worth more.
                count = 3 if callable(base) and sizes_of(base) else 1
                self._bases += [(base, call, names)] * count
        self.has_operands = any(call.tensors for _, call, _ in self._bases)
        alone = {(name,) for *_, names in self._bases for name in names}
        pairs = {pair for *_, names in self._bases for pair in itertools.combinations(names, 2)}
        #: What the calls are to have, in turn. With none, only sizes, values and layouts vary.
        self.goals: list[tuple[str, ...]] = [
            *sorted(alone),
            *[()] * bool(self._bases),
            *self._random.sample(sorted(pairs), len(pairs)),
        ]

    def each_option(self, values: int) -> Iterator[Variation]:
        """Each argument alone, at so many values. These variations do not depend on the seed."""
        for name in sorted({name for *_, names in self._bases for name in names}):
            base = next(base for base, _, names in self._bases if name in names)
            yield from (Variation(base, seed, options=(name,)) for seed in range(values))

    def variation(self, goal: tuple[str, ...]) -> Variation:
        op, chance = self._source.op, self._chance
        base, call, names = self._random.choice([b for b in self._bases if {*goal} <= {*b[2]}])
        options = tuple(name for name in names if name in goal or chance(0.25))
        made = Variation(base, self._random.getrandbits(48), options=options)
        if callable(base):
            made = replace(made, sizes=self._sizes(sizes_of(base)))
            if _has_one_shape(call) and call.tensors and chance(0.4):
                broadcasts = len(call.tensors) > 1 and chance(0.5)
                made = replace(made, sizes={}, shape=self._shape(), broadcasts=broadcasts)
            if op.family and op.family.styles and is_inexact(self._source.dtype) and chance(0.2):
                made = replace(made, style=self._random.choice(op.family.styles))
        made = replace(made, narrow_indices=bool(_indices(call)) and chance(0.3))
        if self._source.backward and call.tensors and chance(0.3):
            made = replace(made, constant=self._random.randrange(len(call.tensors)))
        return (
            made if op.reads_storage or op.needs_dense else self._laid_out(made, len(call.tensors))
        )

    def _laid_out(self, made: Variation, operands: int) -> Variation:
        pick, chance = self._random.choice, self._chance
        together = pick(_LAYOUTS) if chance(0.3) else None
        # An option may add an operand.
        layouts = {
            i: together or pick(_LAYOUTS) for i in range(operands + 1) if together or chance(0.25)
        }
        form = Form.FUNCTION if self._source.backward else pick([Form.FUNCTION, *Form])
        has_outer = form is Form.OUT or (self._source.backward and chance(0.3))
        outer = together or pick([Placement.GUARDED, *_LAYOUTS])
        return replace(made, layouts=layouts, form=form, outer=outer if has_outer else made.outer)

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def _size(self) -> int:
        if self._chance(0.7):
            return self._random.randint(1, 12)
        # Round a multiple of a vector, a warp or a block.
        return (1 << self._random.randint(3, 8)) * self._random.randint(
            1, 3
        ) + self._random.randint(-1, 1)

    def _sizes(self, usual: Mapping[str, int]) -> dict[str, int]:
        while True:
            sizes = {name: self._size() for name in usual if self._chance(0.8)}
            if math.prod({**usual, **sizes}.values()) <= max(
                _MOST_ELEMENTS, math.prod(usual.values())
            ):
                return sizes

    def _shape(self) -> tuple[int, ...]:
        rank = self._random.randint(1, 6)
        while math.prod(shape := [self._size() for _ in range(rank)]) > _MOST_ELEMENTS:
            pass
        return tuple(shape)
