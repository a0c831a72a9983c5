"""What one test of an operator is about, and the ordinary calls that the others are made from."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from torch_conform.calls import Call, leaves, values
from torch_conform.calls.values import Draw, NoSuchCallError, Style
from torch_conform.ops import op_db
from torch_conform.ops.spec import OpSpec, Recipe, sizes_of

Calls = Iterator[Call]

# Large and round enough for a kernel's vector or tiled path: one dimension, or two.
_BULKS = ((), (72 * 64,), (72, 64))
# How many of torch's samples a dtype gets at the standard level, forward and backward.
_SAMPLES = {(torch.float32, False): 32, (torch.float32, True): 12, (torch.int64, False): 6}
# In elements. The few larger ones take a gigabyte to judge, and wait for float32 at the full level.
_LARGEST_SAMPLE = 2**19


@dataclass(frozen=True)
class CallSource:
    """Makes calls of one operator, in one dtype and direction."""

    op: OpSpec
    dtype: torch.dtype
    backward: bool = False
    seed: int = 0
    thorough: bool = False
    indices: str = "ordinary"  # as `Draw` has them

    @property
    def recipes(self) -> Sequence[Recipe]:
        return op_db.recipes_of(self.op, self.dtype)

    def samples(self, limit: int) -> list[Call]:
        limit *= 8 if self.thorough else 1
        largest = math.inf if self.thorough and self.dtype is torch.float32 else _LARGEST_SAMPLE
        return op_db.samples(self.op, self.dtype, self.backward, self.seed, limit, largest)

    def made(self, recipe: Recipe, style: Style = values.ordinary, /, **sizes: int) -> Calls:
        """The recipe's call, unless it has none at these sizes."""
        is_ordinary, longest = style is values.ordinary, max(sizes.values(), default=0)
        landmark = longest if is_ordinary and longest > 16 else None
        draw = Draw(
            self.dtype,
            self.backward,
            self.op.style if is_ordinary else style,
            landmark,
            self.indices,
        )
        try:
            made: Call = recipe(draw, **sizes)
        except NoSuchCallError:
            return
        free = [i for i, t in enumerate(made.tensors) if any(t is drawn for drawn in draw.free)]
        made = replace(made, free=tuple(free), note=", ".join(f"{k}={n}" for k, n in sizes.items()))
        if not is_ordinary:
            kind = style.__name__.replace("_", " ")
            made = made.noted(f"values: {kind}", f"the values are of the kind '{kind}'")
        if self.indices != "ordinary":
            made = made.noted(f"indices: {self.indices}", f"the indices are {self.indices}")
        yield made

    def completed(self, call: Call) -> Call:
        """The call as it is to be made, with one right answer. May raise `UncheckableError`."""
        op, call = self.op, replace(call, op=self.op.name, backward=self.backward)
        if not call.tensors and "device" not in call.kwargs and op.takes_device:
            call = call.with_keywords(device="cpu")
        for adjust in filter(None, (op.adjust, op.adjust_backward if self.backward else None)):
            call = adjust(call)
        return call


def ordinary(source: CallSource) -> Calls:
    """The recipes as they stand or, without any, the richest of torch's samples."""
    for recipe in source.recipes:
        yield from source.made(recipe)
    if source.dtype is torch.float32 or source.thorough:
        yield from in_bulk(source)
    if not source.recipes:
        yield from sorted(source.samples(32), key=_richness, reverse=True)[:2]


def each_recipe(source: CallSource) -> Calls:
    """The small ones of the ordinary calls."""
    return (call for call in ordinary(source) if all(x.numel() < 2048 for x in call.tensors))


def in_bulk(source: CallSource, turned: bool = False) -> Calls:
    """The first recipe that has sizes, with its largest ones past any threshold for a fast path."""
    for recipe in itertools.islice(filter(sizes_of, source.recipes), 1):
        usual = sizes_of(recipe)
        largest = sorted(usual, key=lambda name: -usual[name])[:2]
        sizes = _BULKS[len(largest)][:: -1 if turned else 1]
        yield from source.made(recipe, **dict(zip(largest, sizes, strict=True)))


def _richness(sample: Call) -> tuple[int, ...]:
    """An empty operand, or a factory's size of 0, would leave no value to be wrong."""
    sizes = [size for tensor in sample.tensors for size in tensor.shape]
    numbers = [] if sample.tensors else [x for x in leaves(sample.args) if type(x) is int]
    return 0 not in sizes, sum(size > 1 for size in sizes), len(sample.args), sum(numbers)


def samples(source: CallSource) -> Calls:
    yield from source.samples(_SAMPLES.get((source.dtype, source.backward), 3))
    for recipe in source.recipes:
        yield from source.made(recipe)
