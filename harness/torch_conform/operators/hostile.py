"""Each kind of hostile input, as a rule that makes calls for any operator that it applies to."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torch_conform.operators import catalog, judges, values
from torch_conform.operators.calls import Call, Gradient, call, names
from torch_conform.operators.catalog import Operator
from torch_conform.operators.families import elementwise, family_of, recipes_of, reductions
from torch_conform.operators.families.family import Recipe, sizes_of
from torch_conform.operators.values import Draw, Style

LONG = 2**16 + 67
LONG_SUM = 4099
# These combine the results of blocks, and there may be more than a block of those.
_IN_TWO_PASSES = (reductions.REDUCTION, reductions.SPREAD, reductions.SCAN)
_MANY_BLOCKS = 2**19 + 67
# Just under, at and over the widths of vectors, warps and blocks.
TAILS = (1, 7, 16, 17, 31, 32, 33, 63, 64, 65, 127, 129, 256, 257, 513, 1023, 2049)
# For each of those widths, still one size a little under, at and over a multiple of it.
FEWER_TAILS = (33, 255, 1024, 1025)
_IN_EVERY_TAIL = (torch.float32, torch.float16, torch.bfloat16, torch.int32)
# Large and round enough for a kernel's vector or tiled path: one dimension, or two.
_BULKS = ((), (72 * 64,), (72, 64))

# How many of torch's samples a dtype gets at the standard level, forward and backward.
_SAMPLES = {(torch.float32, False): 32, (torch.float32, True): 12, (torch.int64, False): 6}
# In elements. The few larger ones take a gigabyte to judge, and wait for float32 at the full level.
_LARGEST_SAMPLE = 2**19

# On ordinary values their result is the same everywhere, and would not show a wrong address.
_TELLING_STYLES = {
    **dict.fromkeys(names("bool count_nonzero eq isclose isreal ne"), values.few),
    **dict.fromkeys(names("logical_and logical_not logical_or logical_xor"), values.few),
    **dict.fromkeys(names("isfinite isinf isnan isneginf isposinf"), values.partly_finite),
}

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
    indices: str = "ordinary"  # as `Draw` has them

    @property
    def recipes(self) -> list[Recipe]:
        return recipes_of(self.op, self.dtype)

    def samples(self, limit: int) -> list[Call]:
        limit *= 8 if self.thorough else 1
        largest = math.inf if self.thorough and self.dtype is torch.float32 else _LARGEST_SAMPLE
        return catalog.samples(self.op, self.dtype, self.backward, self.seed, limit, largest)

    def made(self, recipe: Recipe, style: Style = values.ordinary, /, **sizes: int) -> Calls:
        """The recipe's call, unless it has none at these sizes."""
        landmark = max(sizes.values(), default=0) if style is values.ordinary else 0
        drawn_as = _TELLING_STYLES.get(self.op.name, style) if style is values.ordinary else style
        draw = Draw(
            self.dtype, self.backward, drawn_as, landmark if landmark > 16 else None, self.indices
        )
        try:
            made: Call = recipe(draw, **sizes)
        except IndexError:
            return
        free = [i for i, t in enumerate(made.tensors) if any(t is drawn for drawn in draw.free)]
        notes = [f"{name}={size}" for name, size in sizes.items()]
        notes += [] if style is values.ordinary else [f"values: {style.__name__.replace('_', ' ')}"]
        notes += [] if self.indices == "ordinary" else [f"indices: {self.indices}"]
        yield replace(made, free=tuple(free), note=", ".join(notes))


def ordinary(subject: Subject) -> Calls:
    """The recipes as they stand or, without any, the richest of torch's samples."""
    for recipe in subject.recipes:
        yield from subject.made(recipe)
    if subject.dtype is torch.float32 or subject.thorough:
        yield from in_bulk(subject)
    if not subject.recipes:
        yield from sorted(subject.samples(32), key=_richness, reverse=True)[:2]


def in_bulk(subject: Subject, turned: bool = False) -> Calls:
    """The first recipe that has sizes, with its largest ones past any threshold for a fast path."""
    for recipe in itertools.islice(filter(sizes_of, subject.recipes), 1):
        usual = sizes_of(recipe)
        largest = sorted(usual, key=lambda name: -usual[name])[:2]
        sizes = _BULKS[len(largest)][:: -1 if turned else 1]
        yield from subject.made(recipe, **dict(zip(largest, sizes, strict=True)))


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
    yield from _each_dimension(subject, LONG)
    if family_of(subject.op) in _IN_TWO_PASSES and not subject.backward:
        for recipe in subject.recipes:
            if list(sizes_of(recipe)) == ["n"]:
                yield from subject.made(recipe, n=_MANY_BLOCKS)


def tails(subject: Subject) -> Calls:
    usual_dtypes = _IN_EVERY_TAIL[:1] if subject.backward else _IN_EVERY_TAIL
    if subject.dtype in usual_dtypes or subject.thorough:
        yield from _every_tail(subject)
    else:
        for recipe in filter(sizes_of, subject.recipes):
            usual = sizes_of(recipe)
            yield from subject.made(recipe, **{max(usual, key=usual.__getitem__): 1025})


def _every_tail(subject: Subject) -> Calls:
    # A kernel that works on rows often has a variant for each power of two.
    by_rows = not subject.op.domains and subject.dtype is torch.float32 and not subject.backward
    for recipe in subject.recipes:
        dimensions = sizes_of(recipe)
        for name, usual in dimensions.items():
            others = dict.fromkeys(dimensions, 1) if subject.op.domains and name == "n" else {}
            sizes: tuple[int, ...] = FEWER_TAILS if by_rows or subject.thorough else (65,)
            if usual == max(dimensions.values()) or (by_rows and subject.thorough):
                sizes = TAILS if by_rows or subject.thorough else FEWER_TAILS
            for size in sizes:
                yield from subject.made(recipe, **{**others, name: size})


def empties(subject: Subject) -> Calls:
    for recipe in subject.recipes:
        for name in sizes_of(recipe):
            yield from subject.made(recipe, **{name: 0})
    for plain in ordinary(subject):
        for index, tensor in enumerate(plain.tensors):
            if index not in plain.free and tensor.dtype is torch.int64 and tensor.dim():
                yield plain.with_tensor(index, tensor[:0].clone()).noted("no indices")
                if sources := plain.tensors[index + 1 :]:
                    none = [_emptied(each) for each in (tensor, *sources)]
                    emptied = plain.with_tensors([*plain.tensors[:index], *none])
                    yield emptied.noted("no indices, and nothing to put at them")


def _emptied(tensor: Tensor) -> Tensor:
    if not tensor.dim():
        return tensor
    return tensor.detach()[:0].clone().requires_grad_(tensor.requires_grad)


def degenerate(subject: Subject) -> Calls:
    """Dimensions of size 1, for which a kernel may take a short cut, such as doing nothing."""
    for recipe in subject.recipes:
        dimensions = list(sizes_of(recipe))
        for ones in dict.fromkeys([*zip(dimensions), tuple(dimensions)]) if dimensions else ():
            yield from subject.made(recipe, **dict.fromkeys(ones, 1))


def indices(subject: Subject) -> Calls:
    yield from ordinary(replace(subject, indices="negative"))
    yield from _each_dimension(replace(subject, indices="crowded"), 129)


_NOT_EXPANDED = judges.READ_STORAGE | names("linalg.tensorinv linalg.tensorsolve")


def expanded(subject: Subject) -> Calls:
    """Each free operand with a stride of 0, along its first dimension and along its last."""
    for plain in ordinary(subject):
        for gradient in Gradient if subject.backward else ():
            if gradient.is_expanded:
                yield replace(plain, gradient=gradient).noted(f"the gradient {gradient.value}")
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
    if op.domains and op.name not in names("fill F.prelu"):
        yield from _every_special_pairing(subject)
        return
    specials = family.specials if family else ()
    for plain in list(ordinary(subject)) if specials else ():
        small = [index for index in plain.free[:3] if plain.tensors[index].numel() < 1000]
        for index in (index for index in plain.free[:3] if index not in small):
            changed = plain.tensors[index].detach().clone()
            changed.view(-1)[-1] = specials[0]
            yield plain.with_tensor(index, changed).noted(f"NaN at the end of operand {index}")
        for index, (turn, special) in itertools.product(small, enumerate(specials)):
            count = plain.tensors[index].numel()
            places = [("first", 0), ("middle", count // 2), ("last", count - 1)]
            everywhere = subject.thorough or (turn == 0 and subject.dtype is torch.float32)
            for where, place in places if everywhere else [places[2 - turn]]:
                changed = plain.tensors[index].detach().clone()
                changed.view(-1)[place] = special
                sign = "-" * (math.isnan(special) and math.copysign(1, special) < 0)
                note = f"{sign}{special} at the {where} place of operand {index}"
                yield plain.with_tensor(index, changed).noted(note)
        for index, special in itertools.product(small[:1], specials[:3]):
            filled = torch.full_like(plain.tensors[index], special)
            yield plain.with_tensor(index, filled).noted(f"all {special}")


def special_gradients(subject: Subject) -> Calls:
    for plain in ordinary(subject):
        yield replace(plain, gradient=Gradient.NOT_FINITE).noted("the gradient not finite")


def _every_special_pairing(subject: Subject) -> Calls:
    """Long enough for a vector loop, and turned so that each value also meets the scalar tail."""
    specials = torch.tensor(values.special_values(subject.dtype), dtype=subject.dtype)
    arity = len(subject.op.domains)
    pairings = torch.cartesian_prod(*[specials] * arity).view(-1, arity)
    for plain in {str(call(*c.args[arity:], **c.kwargs)): c for c in ordinary(subject)}.values():
        for rows in (pairings.repeat(7 if arity == 1 else 1, 1), pairings.flip(0), pairings[:1]):
            operands = [column.clone() for column in rows.T]
            yield replace(plain.with_tensors(operands), note="special values")


def hard_values(subject: Subject) -> Calls:
    if subject.dtype.itemsize == 2:
        # Many 16-bit kernels are slightly wrong. To be a known failure, that must not come and go.
        torch.default_generator.manual_seed(0)
    return (replace(made, strains_precision=True) for made in _in_each_style(subject))


def _in_each_style(subject: Subject) -> Calls:
    family = family_of(subject.op)
    assert family
    recipes = subject.recipes[::2] if subject.op.domains else subject.recipes
    for recipe, style in itertools.product(recipes, family.styles):
        yield from subject.made(recipe, style)
    if subject.op.name in elementwise.WHOLE_RANGE and not subject.backward:
        yield from extreme_magnitudes(subject)
    for style in family.long_styles:
        # So that a 16-bit sum in the backward pass stalls too.
        positive = style is values.one_sign and subject.dtype.itemsize == 2
        for made in _each_dimension(subject, LONG_SUM, style):
            yield replace(made, gradient=Gradient.POSITIVE) if positive else made


def extreme_magnitudes(subject: Subject) -> Calls:
    yield from subject.made(subject.recipes[0], values.extreme)


def rounding_ties(subject: Subject) -> Calls:
    for style in (values.halfway, values.ordinary):
        yield from subject.made(subject.recipes[0], style, rows=8, n=513)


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
