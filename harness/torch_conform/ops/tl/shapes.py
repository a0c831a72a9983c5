"""The functions that make a tile, or move its elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from torch_conform.ops.tl.element_types import INT32, ElementType
from torch_conform.ops.tl.launches import UndefinedError, meaning, undefined_where
from torch_conform.ops.tl.tiles import Tile, alike, as_tile


def _sizes(sizes: Sequence[Any]) -> tuple[int, ...]:
    """Triton takes `f(x, 2, 4)` and `f(x, (2, 4))` alike."""
    return tuple(sizes[0] if len(sizes) == 1 and not isinstance(sizes[0], int) else sizes)


def _checked(shape: Sequence[int]) -> tuple[int, ...]:
    if any(size < 1 or size & (size - 1) for size in shape) or math.prod(shape) > 2**20:
        raise UndefinedError(f"a tile of shape {shape}")
    return tuple(shape)


@meaning("tl.arange")
def arange(start: int, end: int) -> Tile:
    _checked([end - start])
    return Tile(np.arange(start, end), INT32)


@meaning("tl.to_tensor")
def to_tensor(x: Any) -> Tile:
    return as_tile(x)


@meaning("tl.full")
def full(shape: Sequence[int], value: Any, dtype: ElementType) -> Tile:
    return as_tile(value, dtype).moved(lambda x: np.broadcast_to(x, _checked(shape)))


@meaning("tl.zeros")
def zeros(shape: Sequence[int], dtype: ElementType) -> Tile:
    return full(shape, 0, dtype)


@meaning("tl.zeros_like")
def zeros_like(input: Tile) -> Tile:
    return zeros(input.shape, input.dtype)


@meaning("tl.broadcast_to")
def broadcast_to(input: Tile, *shape: Any) -> Tile:
    return input.moved(lambda x: np.broadcast_to(x, _checked(_sizes(shape))))


@meaning("tl.broadcast")
def broadcast(input: Tile, other: Tile) -> tuple[Tile, Tile]:
    shape = np.broadcast_shapes(input.shape, other.shape)
    return broadcast_to(input, shape), broadcast_to(other, shape)


@meaning("tl.expand_dims")
def expand_dims(input: Tile, axis: Any) -> Tile:
    return input.moved(lambda x: np.expand_dims(x, axis))


@meaning("tl.unsqueeze")
def unsqueeze(x: Tile, dim: int) -> Tile:
    return expand_dims(x, dim)


@meaning("tl.squeeze")
def squeeze(x: Tile, dim: int) -> Tile:
    return x.moved(lambda values: values.squeeze(dim))


@meaning("tl.reshape")
def reshape(input: Tile, *shape: Any, can_reorder: bool = False) -> Tile:
    """Where a function may reorder, the kernel must not depend on the order."""
    return input.moved(lambda x: x.reshape(_checked(_sizes(shape))))


@meaning("tl.view")
def view(input: Tile, *shape: Any) -> Tile:
    return reshape(input, *shape, can_reorder=True)


@meaning("tl.ravel")
def ravel(x: Tile, can_reorder: bool = False) -> Tile:
    return x.moved(np.ravel)


@meaning("tl.permute")
def permute(input: Tile, *dims: Any) -> Tile:
    return input.moved(lambda x: x.transpose(_sizes(dims)))


@meaning("tl.trans")
def trans(input: Tile, *dims: Any) -> Tile:
    return permute(input, *dims) if dims else input.moved(lambda x: x.swapaxes(-1, -2))


@meaning("tl.flip")
def flip(x: Tile, dim: int | None = None) -> Tile:
    return x.moved(lambda values: np.flip(values, -1 if dim is None else dim))


@meaning("tl.cat")
def cat(input: Tile, other: Tile, can_reorder: bool = False, dim: int = 0) -> Tile:
    return input.moved(lambda x: np.concatenate([x, other.values], dim))


@meaning("tl.join")
def join(a: Tile, b: Tile) -> Tile:
    if a.dtype != b.dtype:
        raise UndefinedError("a join of two dtypes")
    return Tile(np.stack([x.values for x in alike(a, b)], -1), a.dtype)


@meaning("tl.split")
def split(a: Tile) -> tuple[Tile, Tile]:
    if a.shape[-1:] != (2,):
        raise UndefinedError("a split of anything but pairs")
    return a[..., 0], a[..., 1]


@meaning("tl.interleave")
def interleave(a: Tile, b: Tile) -> Tile:
    return join(a, b).moved(lambda x: x.reshape(*x.shape[:-2], -1))


@meaning("tl.gather")
def gather(src: Tile, index: Tile, axis: int) -> Tile:
    places = index.values.astype(int)
    undefined_where((places < 0) | (places >= src.shape[axis]), "an index outside the tile")
    if list(np.delete(src.shape, axis)) != list(np.delete(index.shape, axis)):
        raise UndefinedError("indices that differ from the tile along another axis")
    return src.moved(lambda x: np.take_along_axis(x, places, axis))
