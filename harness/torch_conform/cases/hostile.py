"""Calls whose values are special, or strain an operator's precision."""

import itertools
import math
from dataclasses import replace

import torch

from torch_conform.calls import Call, Gradient, call, values
from torch_conform.cases.shapes import each_dimension
from torch_conform.cases.source import Calls, CallSource, ordinary
from torch_conform.ops.spec import OpSpec

LONG_SUM = 4099
_OFF_THE_POLES = (-4, -2, -1.5, -0.5, -0.25, 0.25, 0.5, 1.5, 2, 4)


def special_values(source: CallSource) -> Calls:
    if source.op.domains and not source.op.has_parameter:
        return _every_special_pairing(source)
    plains = list(ordinary(source)) if source.op.family and source.op.family.specials else []
    return (each for plain in plains for each in _with_one_special(source, plain))


def with_special_values(source: CallSource, plain: Call) -> Calls:
    """Calls that differ from this one only in their values."""
    if not source.op.domains or source.op.has_parameter:
        yield from _with_one_special(source, plain)
    elif len({x.shape for x in plain.tensors}) == 1:
        pairings, like = _special_pairings(source), plain.tensors[0]
        rows = pairings[torch.arange(like.numel()) % len(pairings)].flip(0)
        operands = (column.reshape(like.shape).clone() for column in rows.T)
        yield plain.with_tensors(operands).noted("special values")


def _with_one_special(source: CallSource, plain: Call) -> Calls:
    specials = source.op.family.specials if source.op.family else ()
    free = [index for index in plain.free if specials and plain.tensors[index].numel()][:3]
    small = [index for index in free if plain.tensors[index].numel() < 1000]
    for index in (index for index in free if index not in small):
        changed = plain.tensors[index].detach().clone()
        changed.view(-1)[-1] = specials[0]
        yield plain.with_tensor(index, changed).noted(f"NaN at the end of operand {index}")
    for index, (turn, special) in itertools.product(small, enumerate(specials)):
        count = plain.tensors[index].numel()
        places = [("first", 0), ("middle", count // 2), ("last", count - 1)]
        everywhere = source.thorough or (turn == 0 and source.dtype is torch.float32)
        for where, place in places if everywhere else [places[2 - turn]]:
            changed = plain.tensors[index].detach().clone()
            changed.view(-1)[place] = special
            sign = "-" * (math.isnan(special) and math.copysign(1, special) < 0)
            note = f"{sign}{special} at the {where} place of operand {index}"
            yield plain.with_tensor(index, changed).noted(note)
    for index, special in itertools.product(small[:1], specials[:3]):
        filled = torch.full_like(plain.tensors[index], special)
        yield plain.with_tensor(index, filled).noted(f"all {special}")


def special_gradients(source: CallSource) -> Calls:
    for plain in ordinary(source):
        yield replace(plain, gradient=Gradient.NOT_FINITE).noted("the gradient not finite")


def _special_pairings(source: CallSource) -> torch.Tensor:
    specials = torch.tensor(values.special_values(source.dtype), dtype=source.dtype)
    return torch.cartesian_prod(*[specials] * len(source.op.domains)).view(
        -1, len(source.op.domains)
    )


def _every_special_pairing(source: CallSource) -> Calls:
    """Long enough for a vector loop, and turned so that each value also meets the scalar tail."""
    arity, pairings = len(source.op.domains), _special_pairings(source)
    for plain in {str(call(*c.args[arity:], **c.kwargs)): c for c in ordinary(source)}.values():
        for rows in (pairings.repeat(7 if arity == 1 else 1, 1), pairings.flip(0), pairings[:1]):
            operands = [column.clone() for column in rows.T]
            yield replace(plain.with_tensors(operands), note="special values")


def branch_cuts(source: CallSource) -> Calls:
    """Complex operands on the real axis and on the imaginary one, where the cuts lie."""
    is_wanted = source.dtype.is_complex and source.op.domains and not source.backward
    for plain in source.made(source.recipes[0]) if is_wanted else ():
        like = plain.tensors[0].real
        x = like.new_tensor(_OFF_THE_POLES).repeat(like.numel())[: like.numel()].view(like.shape)
        for axis, parts in (("real", (x, x.new_zeros(()))), ("imaginary", (x.new_zeros(()), x))):
            on_axis = plain.with_tensor(0, torch.complex(*parts))
            yield on_axis.noted(f"on the {axis} axis", "an operand lies on an axis")


def hard_values(source: CallSource) -> Calls:
    if source.dtype.itemsize == 2:
        # Many 16-bit kernels are slightly wrong. To be a known failure, that must not come and go.
        torch.default_generator.manual_seed(0)
    return (replace(made, strains_precision=True) for made in _in_each_style(source))


def _in_each_style(source: CallSource) -> Calls:
    family = source.op.family
    assert family
    recipes = source.recipes[::2] if source.op.domains else source.recipes
    for recipe, style in itertools.product(recipes, family.styles):
        yield from source.made(recipe, style)
    if source.op.whole_range and not source.backward:
        yield from extreme_magnitudes(source)
    for style in family.long_styles:
        # So that a 16-bit sum in the backward pass stalls too.
        positive = style is values.one_sign and source.dtype.itemsize == 2
        for made in each_dimension(source, LONG_SUM, style):
            yield replace(made, gradient=Gradient.POSITIVE) if positive else made


def extreme_magnitudes(source: CallSource) -> Calls:
    yield from source.made(source.recipes[0], values.extreme)


def rounding_ties(source: CallSource) -> Calls:
    for style in (values.halfway, values.ordinary):
        yield from source.made(source.recipes[0], style, rows=8, n=513)


def has_special_values(op: OpSpec) -> bool:
    family = op.family
    return op.is_total if op.domains else bool(family and family.specials and family.styles)


def has_hard_values(op: OpSpec) -> bool:
    return bool(op.family and op.family.styles)
