"""The calls with which an operator goes through a compiler.

New shapes and arguments cost a compilation, and new values do not. So the first are few and the
same for every seed, which lets a compiler's cache serve the next run, and the second are many.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import torch

from torch_conform.calls import Call, Form, Gradient, Placement, is_inexact, values
from torch_conform.calls.values import NoSuchCallError, Style
from torch_conform.cases import hostile, shapes
from torch_conform.cases.generated import Generator, call_of
from torch_conform.cases.source import Calls, CallSource
from torch_conform.ops.movement import INDEXING
from torch_conform.ops.spec import OpSpec, Recipe, sizes_of

MAIN_DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.uint8, torch.bool)
_TAIL = 131  # a little over a multiple of every vector's and warp's width
_UNROLLED = 5  # the time to compile such a gradient grows with the square of a size
_SAMPLES, _VALUES_OF_AN_OPTION = 8, 2
# As a dynamic function meets them: a compiler may assume that a size is neither 0 nor 1.
_CHANGING_SIZES = (6, 9, 67, 2, 1, 0, 6)


def main_dtypes(op: OpSpec, backward: bool) -> list[torch.dtype]:
    """Those of them that it has or, if it has none, its first."""
    usual = op.usual_backward_dtypes & op.backward_dtypes if backward else op.dtypes
    wanted = MAIN_DTYPES[:2] if backward else MAIN_DTYPES
    found = [d for d in wanted if d in usual and (is_inexact(d) or d in op.usual_dtypes)]
    # A device may refuse a dtype that CUDA lacks, but only the test's own, which is the first.
    return [*found[:1], *filter(op.usual_dtypes.__contains__, found[1:])] or [
        d for d in values.EVERY_DTYPE if d in usual and not backward
    ][:1]


def in_dtypes(source: CallSource, dtypes: Collection[torch.dtype]) -> Calls:
    """Every recipe, layout and option in the source's dtype, and a recipe or two in the others."""
    if source.backward and source.op.unrolls_gradient:
        for recipe in source.recipes:
            yield from _every_value(source, recipe, dict.fromkeys(sizes_of(recipe), _UNROLLED))
        return
    yield from _in_first_dtype(source)
    for other in (replace(source, dtype=dtype) for dtype in dtypes if dtype is not source.dtype):
        count = 1 if other.op.domains else 2
        calls = (c for recipe in other.recipes[:count] for c in _with_tail(other, recipe))
        for call in calls if other.recipes else other.samples(count):
            name = str(other.dtype).removeprefix("torch.")
            yield replace(call, note=name).noted(call.note, f"its dtype is {name}")


def _in_first_dtype(source: CallSource) -> Calls:
    op = source.op
    for recipe in source.recipes:
        yield from _every_value(source, recipe, {})
    yield from source.samples(0 if source.recipes else _SAMPLES)
    if op.family is INDEXING:
        other = replace(source, indices="negative")
        yield from (call for recipe in source.recipes for call in other.made(recipe))
    plain = (next(_with_tail(source, recipe), None) for recipe in source.recipes)
    for call in itertools.islice(filter(None, plain), 1):
        if not (op.reads_storage or op.needs_dense):
            yield _placed(call, Placement.TRANSPOSED, Placement.OFFSET)
            yield _placed(call, Placement.OFFSET, Placement.STEPPED)
        if not source.backward:
            yield replace(call, form=Form.IN_PLACE, placements={0: Placement.GUARDED})
    for variation in Generator(source).each_option(_VALUES_OF_AN_OPTION):
        with suppress(NoSuchCallError):
            yield replace(call_of(source, variation), is_guess=True)


def _placed(call: Call, first: Placement, others: Placement) -> Call:
    layouts = zip(call.tensors, itertools.chain([first], itertools.repeat(others)), strict=False)
    placements = {i: layout for i, (x, layout) in enumerate(layouts) if layout.changes(x)}
    return replace(call, placements=placements, outer=first if call.backward else call.outer)


def _with_tail(source: CallSource, recipe: Recipe) -> Calls:
    usual = sizes_of(recipe)
    return _every_value(source, recipe, {max(usual, key=usual.__getitem__): _TAIL} if usual else {})


def _every_value(source: CallSource, recipe: Recipe, sizes: Mapping[str, int]) -> Calls:
    """One call with ordinary values, and then with each kind that strains the operator."""
    op = source.op
    for plain in source.made(recipe, **sizes):
        yield plain
        if source.backward and op.masks_gradient:
            yield replace(plain, gradient=Gradient.NOT_FINITE).noted("the gradient not finite")
        if not source.backward and is_inexact(source.dtype) and hostile.has_special_values(op):
            yield from hostile.with_special_values(source, plain)
    for style in _styles(source):
        yield from source.made(recipe, style, **sizes)


def _styles(source: CallSource) -> Iterator[Style]:
    if is_inexact(source.dtype):
        yield from source.op.family.styles if source.op.family else ()
    elif source.dtype is torch.bool:
        yield values.few
    else:
        width = torch.iinfo(source.dtype).max.bit_length()
        yield from (values.past(bits) for bits in (24, 32, 53) if bits < width)
        yield from (values.few, values.past(width - 1))


def unusual_shapes(source: CallSource) -> Calls:
    """Sizes of 0 and 1, sizes that split a reduction, and expanded operands."""
    yield from shapes.empties(source)
    yield from shapes.degenerate(source)
    yield from shapes.long_dimensions(source)
    yield from shapes.expanded(source)


def changing_sizes(source: CallSource) -> Calls:
    """The first recipe that has sizes, as a dynamic function that is called again and again."""
    for recipe in itertools.islice(filter(sizes_of, source.recipes), 1):
        usual = sizes_of(recipe)
        for size in _CHANGING_SIZES:
            for call in source.made(recipe, **{max(usual, key=usual.__getitem__): size}):
                yield replace(call, dynamic=True)
