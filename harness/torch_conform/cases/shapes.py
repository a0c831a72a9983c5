"""Calls whose shapes, strides or indices are unusual."""

from dataclasses import replace

import torch
from torch import Tensor

from torch_conform.calls import Gradient, values
from torch_conform.calls.values import Style
from torch_conform.cases.source import Calls, CallSource, ordinary
from torch_conform.ops.spec import sizes_of

LONG = 2**16 + 67
_MANY_BLOCKS = 2**19 + 67
# Just under, at and over the widths of vectors, warps and blocks.
TAILS = (1, 7, 16, 17, 31, 32, 33, 63, 64, 65, 127, 129, 256, 257, 513, 1023, 2049)
# For each of those widths, still one size a little under, at and over a multiple of it.
FEWER_TAILS = (33, 255, 1024, 1025)
_IN_EVERY_TAIL = (torch.float32, torch.float16, torch.bfloat16, torch.int32)


def each_dimension(source: CallSource, size: int, style: Style = values.ordinary) -> Calls:
    for recipe in source.recipes:
        dimensions = sizes_of(recipe)
        for name in dimensions:
            is_cheap = len(dimensions) < 3 and not (source.op.domains and name == "n")
            others = dict.fromkeys(dimensions, 2 if is_cheap or size < LONG else 1)
            yield from source.made(recipe, style, **{**others, name: size})


def long_dimensions(source: CallSource) -> Calls:
    yield from each_dimension(source, LONG)
    if source.op.family and source.op.family.two_passes and not source.backward:
        for recipe in source.recipes:
            if list(sizes_of(recipe)) == ["n"]:
                yield from source.made(recipe, n=_MANY_BLOCKS)


def tails(source: CallSource) -> Calls:
    usual_dtypes = _IN_EVERY_TAIL[:1] if source.backward else _IN_EVERY_TAIL
    if source.dtype in usual_dtypes or source.thorough:
        yield from _every_tail(source)
    else:
        for recipe in filter(sizes_of, source.recipes):
            usual = sizes_of(recipe)
            yield from source.made(recipe, **{max(usual, key=usual.__getitem__): 1025})


def _every_tail(source: CallSource) -> Calls:
    # A kernel that works on rows often has a variant for each power of two.
    by_rows = not source.op.domains and source.dtype is torch.float32 and not source.backward
    for recipe in source.recipes:
        dimensions = sizes_of(recipe)
        for name, usual in dimensions.items():
            others = dict.fromkeys(dimensions, 1) if source.op.domains and name == "n" else {}
            sizes: tuple[int, ...] = FEWER_TAILS if by_rows or source.thorough else (65,)
            if usual == max(dimensions.values()) or (by_rows and source.thorough):
                sizes = TAILS if by_rows or source.thorough else FEWER_TAILS
            for size in sizes:
                yield from source.made(recipe, **{**others, name: size})


def empties(source: CallSource) -> Calls:
    for recipe in source.recipes:
        for name in sizes_of(recipe):
            yield from source.made(recipe, **{name: 0})
    for plain in ordinary(source):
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


def degenerate(source: CallSource) -> Calls:
    """Dimensions of size 1, for which a kernel may take a short cut, such as doing nothing."""
    for recipe in source.recipes:
        dimensions = list(sizes_of(recipe))
        for ones in dict.fromkeys([*zip(dimensions), tuple(dimensions)]) if dimensions else ():
            yield from source.made(recipe, **dict.fromkeys(ones, 1))


def indices(source: CallSource) -> Calls:
    yield from ordinary(replace(source, indices="negative"))
    yield from each_dimension(replace(source, indices="crowded"), 129)


def expanded(source: CallSource) -> Calls:
    """Each free operand with a stride of 0, along its first dimension and along its last."""
    for plain in ordinary(source):
        for gradient in Gradient if source.backward else ():
            if gradient.is_expanded:
                yield replace(plain, gradient=gradient).noted(f"the gradient {gradient.value}")
        for index in plain.free[:4] if source.op.expandable and not source.op.reads_storage else ():
            tensor = plain.tensors[index].detach()
            wide = [dim for dim, size in enumerate(tensor.shape) if size > 1]
            if not source.recipes:
                # A sample's matrix may have to be invertible, or its vector to ascend.
                wide = [dim for dim in wide if dim < tensor.dim() - 2]
            for dim in {*wide[:1], *wide[-1:]}:
                repeated = tensor.narrow(dim, 0, 1).clone().expand(tensor.shape)
                yield plain.with_tensor(index, repeated).noted(f"operand {index} expanded")
