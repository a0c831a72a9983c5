"""Each kind of hostile input, as a rule that makes calls for any operator that it applies to."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torch_conform.device.capabilities import dtype_name
from torch_conform.device.target import current_target
from torch_conform.operators import catalog, judges, values
from torch_conform.operators.calls import Call, call, leaves, names
from torch_conform.operators.catalog import Operator
from torch_conform.operators.families import elementwise, family_of, recipes_of
from torch_conform.operators.families.family import Recipe, sizes_of
from torch_conform.operators.values import Draw, Style, is_inexact

LONG = 2**16 + 67
LONG_SUM = 4099
# Just under, at and over the widths of vectors, warps and blocks.
TAILS = (1, 7, 16, 17, 31, 32, 33, 63, 64, 65, 127, 129, 256, 257, 513, 1023, 2049)
# For each of those widths, still one size a little under, at and over a multiple of it.
FEWER_TAILS = (33, 255, 256, 1025)

# How many of torch's samples a dtype gets at the standard level, forward and backward.
_SAMPLES = {(torch.float32, False): 32, (torch.float32, True): 12, (torch.int64, False): 6}

Calls = Iterator[Call]


@dataclass(frozen=True)
class Subject:
    """What one test is about."""

    op: Operator
    dtype: torch.dtype
    backward: bool
    device: torch.device
    seed: int = 0
    thorough: bool = False

    @property
    def recipes(self) -> list[Recipe]:
        return recipes_of(self.op, self.dtype)

    def samples(self, limit: int) -> list[Call]:
        limit *= 8 if self.thorough else 1
        return catalog.samples(self.op, self.dtype, self.backward, self.seed, limit)

    def made(self, recipe: Recipe, style: Style = values.ordinary, **sizes: int) -> Calls:
        """The recipe's call, unless it has none at these sizes."""
        landmark = max(sizes.values(), default=0) if style is values.ordinary else 0
        draw = Draw(self.dtype, self.backward, style, landmark if landmark > 16 else None)
        try:
            made: Call = recipe(draw, **sizes)
        except IndexError:
            return
        free = [i for i, t in enumerate(made.tensors) if any(t is drawn for drawn in draw.free)]
        notes = [f"{name}={size}" for name, size in sizes.items()]
        notes += [] if style is values.ordinary else [f"values: {style.__name__.replace('_', ' ')}"]
        yield replace(made, free=tuple(free), note=", ".join(notes))


def ordinary(subject: Subject) -> Calls:
    """The recipes as they stand or, without any, the richest of torch's samples."""
    for recipe in subject.recipes:
        yield from subject.made(recipe)
    if not subject.recipes:
        yield from sorted(subject.samples(32), key=_richness, reverse=True)[:2]


def _richness(sample: Call) -> tuple[int, int]:
    return sum(size > 1 for tensor in sample.tensors for size in tensor.shape), len(sample.args)


def samples(subject: Subject) -> Calls:
    yield from subject.samples(_SAMPLES.get((subject.dtype, subject.backward), 3))
    for recipe in subject.recipes:
        yield from subject.made(recipe)


def _each_dimension(subject: Subject, size: int, style: Style = values.ordinary) -> Calls:
    for recipe in subject.recipes:
        dimensions = sizes_of(recipe)
        for name in dimensions:
            is_cheap = len(dimensions) < 3 and not (subject.op.domains and name == "n")
            others = dict.fromkeys(dimensions, 2 if is_cheap or size < LONG else 1)
            yield from subject.made(recipe, style, **{**others, name: size})


def long_dimensions(subject: Subject) -> Calls:
    return _each_dimension(subject, LONG)


def tails(subject: Subject) -> Calls:
    # A kernel that works on rows often has a variant for each power of two.
    by_rows = not subject.op.domains and subject.dtype is torch.float32 and not subject.backward
    for recipe in subject.recipes:
        dimensions = sizes_of(recipe)
        for name, usual in dimensions.items():
            others = dict.fromkeys(dimensions, 1) if subject.op.domains and name == "n" else {}
            sizes: tuple[int, ...] = FEWER_TAILS if by_rows else (65,)
            if usual == max(dimensions.values()) or subject.thorough:
                sizes = TAILS if by_rows or subject.thorough else FEWER_TAILS
            for size in sizes:
                yield from subject.made(recipe, **{**others, name: size})


def empties(subject: Subject) -> Calls:
    for recipe in subject.recipes:
        for name in sizes_of(recipe):
            yield from subject.made(recipe, **{name: 0})


_NOT_EXPANDED = judges.READ_STORAGE | names("linalg.tensorinv linalg.tensorsolve")


def expanded(subject: Subject) -> Calls:
    """Each free operand with a stride of 0, along its first dimension and along its last."""
    for plain in ordinary(subject):
        if subject.backward:
            yield replace(plain, expanded_gradient=True).noted("the gradient expanded")
        for index in plain.free[:4] if subject.op.name not in _NOT_EXPANDED else ():
            tensor = plain.tensors[index].detach()
            wide = [dim for dim, size in enumerate(tensor.shape) if size > 1]
            if not subject.recipes:
                # A sample's matrix may have to be invertible, or its vector to ascend.
                wide = [dim for dim in wide if dim < tensor.dim() - 2]
            for dim in {*wide[:1], *wide[-1:]}:
                repeated = tensor.narrow(dim, 0, 1).clone().expand(tensor.shape)
                yield plain.with_tensor(index, repeated).noted(f"operand {index} expanded")


def special_values(subject: Subject) -> Calls:
    op, family = subject.op, family_of(subject.op)
    if op.domains and len(subject.recipes) > 1 and elementwise.is_total(op):
        yield from _every_special_pairing(subject)
        return
    specials = family.specials if family and not op.domains else ()
    for plain in list(ordinary(subject)) if specials else ():
        small = [index for index in plain.free[:3] if plain.tensors[index].numel() < 1000]
        for index, (turn, special) in itertools.product(small, enumerate(specials)):
            count = plain.tensors[index].numel()
            places = [("first", 0), ("middle", count // 2), ("last", count - 1)]
            everywhere = subject.thorough or (turn == 0 and subject.dtype is torch.float32)
            for where, place in places if everywhere else [places[2 - turn]]:
                changed = plain.tensors[index].detach().clone()
                changed.view(-1)[place] = special
                note = f"{special} at the {where} place of operand {index}"
                yield plain.with_tensor(index, changed).noted(note)
        for index, special in itertools.product(small[:1], specials[::2]):
            filled = torch.full_like(plain.tensors[index], special)
            yield plain.with_tensor(index, filled).noted(f"all {special}")


def _every_special_pairing(subject: Subject) -> Calls:
    """Long enough for a vector loop, and turned so that each value also meets the scalar tail."""
    specials = torch.tensor(values.special_values(subject.dtype), dtype=subject.dtype)
    arity = len(subject.op.domains)
    pairings = torch.cartesian_prod(*[specials] * arity).view(-1, arity)
    for plain in {str(call(*c.args[arity:], **c.kwargs)): c for c in ordinary(subject)}.values():
        for rows in (pairings.repeat(7 if arity == 1 else 1, 1), pairings.flip(0), pairings[:1]):
            operands = [column.clone() for column in rows.T]
            yield plain.with_tensors(operands).noted("special values")


def hard_values(subject: Subject) -> Calls:
    return (replace(made, strains_precision=True) for made in _in_each_style(subject))


def _in_each_style(subject: Subject) -> Calls:
    family = family_of(subject.op)
    assert family
    recipes = subject.recipes[::2] if subject.op.domains else subject.recipes
    for recipe, style in itertools.product(recipes, family.styles):
        yield from subject.made(recipe, style)
    for style in family.long_styles:
        yield from _each_dimension(subject, LONG_SUM, style)


def rounding_ties(subject: Subject) -> Calls:
    for style in (values.halfway, values.ordinary):
        yield from subject.made(subject.recipes[0], style, rows=8, n=513)


def wide_integers(subject: Subject) -> Calls:
    """Past the digits of float32, int32 and float64, and at the edge of the dtype."""
    width = torch.iinfo(subject.dtype).max.bit_length()
    for bits in sorted({width - 1, *(bits for bits in (11, 24, 32, 53) if bits < width)}):
        style = values.past(bits)
        for recipe in subject.recipes:
            yield from subject.made(recipe, style)
    for plain in ordinary(subject) if width > 24 else ():
        for position, value in enumerate(leaves((plain.args, plain.kwargs))):
            if isinstance(value, values.Number):
                yield _with_leaf(plain, position, 2 ** (width - 8) + 2**24 + 1).noted(
                    "a wide scalar"
                )


def _with_leaf(plain: Call, position: int, value: Any) -> Call:
    counter = itertools.count()
    return plain.mapped(lambda leaf: value if next(counter) == position else leaf)


# Their second operand may be a 0-dim tensor on the CPU, whatever the device of the first.
_TAKE_HOST_SCALARS = names(
    """
    add div.floor_rounding div.no_rounding_mode div.trunc_rounding eq floor_divide fmod ge gt le lt
    maximum minimum mul ne pow remainder sub true_divide bitwise_and bitwise_or bitwise_xor copy_
    """
)
_OTHER_DTYPES = (torch.float32, torch.float16, torch.int64, torch.int32, torch.uint8, torch.bool)


def scalars_and_mixed_dtypes(subject: Subject) -> Calls:
    """The second operand as a Python number, a 0-dim tensor and a tensor of another dtype."""
    op, dtype = subject.op, subject.dtype
    plain = next(ordinary(subject))
    if len(op.domains) != 2:
        # A float where the recipe has an integer, such as a bound of `clamp`.
        for plain in ordinary(subject):
            for position, value in enumerate(leaves((plain.args, plain.kwargs))):
                if isinstance(value, values.Number):
                    yield _with_leaf(plain, position, value + 0.5).noted("a float scalar")
        return
    left, right = elementwise.domains(op, dtype)
    first, _, *rest = plain.args

    def with_operands(note: str, *operands: Any, on_host: tuple[int, ...] = ()) -> Call:
        return Call((*operands, *rest), plain.kwargs, note, on_host=on_host)

    for number in (2, -3, 0.5, -2.5, 2.0, 1, 0, True, 2**24 + 1, 2**33 + 1):
        is_wide = number > 2**24
        if (is_wide and dtype is not torch.int64) or (number < 0 and not dtype.is_signed):
            continue
        if right.holds(number):
            yield with_operands("a Python scalar", first, number)
        if left.holds(number):
            yield with_operands("a Python scalar first", number, plain.args[1])
    for other in dict.fromkeys((dtype, torch.float32, torch.int32)):
        # A device may or may not round it to the other operand's dtype, so that must not matter.
        scalar = (
            Draw(other)(4, domain=right).to(dtype if is_inexact(dtype) else other).real.to(other)[2]
        )
        yield with_operands("a 0-dim operand", first, scalar.clone())
        if op.name in _TAKE_HOST_SCALARS:
            yield with_operands("a 0-dim CPU operand at an offset", first, scalar, on_host=(1,))
    yield with_operands("a 0-dim first operand", Draw(dtype)(domain=left), plain.args[1])
    for other in _OTHER_DTYPES:
        if other is not dtype and not current_target().why_not(dtype_name(other)):
            mixed = Draw(other)(*first.shape, domain=right)
            yield with_operands("mixed dtypes", first, mixed)


def nearby(subject: Subject) -> Calls:
    """Calls that a cache with too coarse a key would take for the one before."""
    for plain in ordinary(subject):
        yield plain
        for position, value in enumerate(leaves((plain.args, plain.kwargs))):
            if type(value) is float and math.isfinite(value) and subject.recipes:
                yield from _nearby_scalars(subject, plain, position, value)
        if subject.recipes and len(subject.op.domains) == 2:
            yield from _nearby_scalars(
                subject, replace(plain, args=(plain.args[0], 2.5, *plain.args[2:])), 1, 2.5
            )
    for recipe in subject.recipes:
        sizes = sizes_of(recipe)
        yield from (again.noted("new values") for again in subject.made(recipe))
        if len(sizes) > 1:
            # As many elements, in another shape.
            yield from subject.made(
                recipe, **dict(zip(sizes, reversed(sizes.values()), strict=True))
            )
    if not subject.recipes:
        again = replace(subject, seed=subject.seed + 1)
        yield from (sample.noted("new values") for sample in ordinary(again))


def _nearby_scalars(subject: Subject, plain: Call, position: int, value: float) -> Calls:
    for near in (value, value * (1 + 2**-8), value * (1 + 2**-16)):
        yield _with_leaf(plain, position, near).noted(f"{near!r} after a nearby scalar")
    if subject.op.name in _ZERO_IS_ORDINARY or family_of(subject.op) is elementwise.ELEMENTWISE:
        # Beside ordinary values, a tiny scalar would be lost in rounding.
        small: list[Tensor] = [
            tensor * 2.0**-23 if index in plain.free else tensor
            for index, tensor in enumerate(plain.tensors)
        ]
        for near in (0.0, 2.0**-23, 2.0**-22):
            note = f"{near!r} after a nearby scalar"
            yield _with_leaf(plain.with_tensors(small), position, near).noted(note)


_ZERO_IS_ORDINARY = names(
    "addmm addmv baddbmm constant_pad_nd full full_like index_add index_fill scalar_tensor scatter"
)


def has_special_values(op: Operator) -> bool:
    family = family_of(op)
    return (
        elementwise.is_total(op)
        if op.domains
        else bool(family and family.specials and family.styles)
    )


def has_hard_values(op: Operator) -> bool:
    family = family_of(op)
    return bool(family and family.styles)


def takes_scalars(op: Operator) -> bool:
    return len(op.domains) == 2 or op.name in names("clamp fill full full_like masked_fill")
