"""The functions that combine the elements along an axis: reductions, scans, sorts and counts."""

import functools
import itertools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from torch_conform.ops.tl.element_types import (
    BFLOAT16,
    FLOAT32,
    INT32,
    UINT32,
    Array,
    ElementType,
)
from torch_conform.ops.tl.elementwise import fast_exp
from torch_conform.ops.tl.launches import UndefinedError, current_launch, meaning, undefined_where
from torch_conform.ops.tl.tiles import Tile, approximately, in_float64

Tiles = tuple[Tile, ...]


def least_digit(values: Array) -> float:
    """The largest power of two of which every finite value is a multiple."""
    fraction, exponent = np.frexp(values[np.isfinite(values) & (values != 0)])
    digits = np.ldexp(fraction, 53).astype(np.int64)
    return float(np.ldexp((digits & -digits).astype(float), exponent - 53).min(initial=2.0**64))


def require_exact(largest: Array, unit: float, dtype: ElementType) -> None:
    """Raises unless the dtype holds every multiple of `unit` up to the largest partial result."""
    limit = min(unit * 2**dtype.digits, dtype.highest)
    if current_launch().is_exact and np.max(largest) > limit:
        raise UndefinedError("a sum or product whose rounding depends on its order")


def finite_sizes(values: Array) -> Array:
    return np.where(np.isfinite(values), abs(values), 0)


def _widened(x: Tile, dtype: ElementType | None = None) -> Tile:
    """Narrow integers are added in 32 bits."""
    if not dtype and not x.dtype.is_floating() and x.dtype.primitive_bitwidth < 32:
        dtype = INT32 if x.dtype.is_int_signed() else UINT32
    return x.to(dtype or x.dtype)


@meaning("tl.sum")
def total(input: Tile, axis: int | None = None, keep_dims: bool = False, dtype: Any = None) -> Tile:
    if not (x := _widened(input, dtype)).dtype.is_floating():
        return x.moved(lambda values: values.sum(axis, keepdims=keep_dims))
    require_exact(finite_sizes(x.values).sum(axis), least_digit(x.values), x.dtype)
    axes = tuple(range(len(x.shape))) if axis is None else axis
    return in_float64(lambda values: values.sum(axes, keep_dims), x)


def _bits_combined(
    combine: np.ufunc, input: Tile, axis: int | None = None, keep_dims: bool = False
) -> Tile:
    if input.dtype.is_floating():
        raise UndefinedError("a bitwise reduction of floats")
    return input.moved(lambda x: _reduced(combine, x, axis, keep_dims))


def _reduced(combine: np.ufunc, x: Array, axis: int | None, keep_dims: bool) -> Any:
    flat = x.reshape([1] * (x.ndim - 1) + [-1]) if axis is None else x
    found = combine.reduce(flat, -1 if axis is None else axis, keepdims=True)
    return found if keep_dims else found.squeeze(axis)


meaning("tl.xor_sum")(partial(_bits_combined, np.bitwise_xor))
meaning("tl.reduce_or")(partial(_bits_combined, np.bitwise_or))


def _extreme(
    pick: np.ufunc,
    input: Tile,
    axis: int | None = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
) -> Any:
    """NaN is passed over. Of equal values the first counts, unless the kernel lets any."""
    x, dtype = input.values, input.dtype
    found = _reduced(pick, x, axis, keep_dims)
    if not return_indices:
        wide = FLOAT32 if dtype.is_floating() else INT32
        return Tile(found, wide if dtype.primitive_bitwidth < 32 else dtype)
    undefined_where(x != x, "the place of an extreme among NaN")
    is_extreme = x == _reduced(pick, x, axis, True)
    if axis is None or (not return_indices_tie_break_left and is_extreme.sum(axis).max() > 1):
        raise UndefinedError("an index that is not unique")
    places = np.argmax(is_extreme, axis, keepdims=keep_dims)
    return Tile(found, FLOAT32 if dtype == BFLOAT16 else dtype), Tile(places, INT32)


def _place(
    pick: np.ufunc, input: Tile, axis: int, tie_break_left: bool = True, keep_dims: bool = False
) -> Any:
    return _extreme(pick, input, axis, True, tie_break_left, keep_dims)[1]


for _name, _pick in {"max": np.fmax, "min": np.fmin}.items():
    meaning(f"tl.{_name}")(partial(_extreme, _pick))
    meaning(f"tl.arg{_name}")(partial(_place, _pick))


def _scanned(
    name: str, input: Tile, axis: int = 0, reverse: bool = False, dtype: Any = None
) -> Tile:
    x = _widened(input.to(FLOAT32) if input.dtype == BFLOAT16 else input, dtype)
    x = x.flip(axis) if reverse else x
    if not x.dtype.is_floating():
        result = x.moved(lambda values: getattr(values, name)(axis))
    else:
        sizes = finite_sizes(x.values)
        if name == "cumsum":
            require_exact(sizes.sum(axis), least_digit(sizes), x.dtype)
        else:
            require_exact(np.maximum(sizes / least_digit(sizes), 1).prod(axis), 1, x.dtype)
        result = in_float64(lambda values: getattr(values, name)(axis), x)
    return result.flip(axis) if reverse else result


for _name in ("cumsum", "cumprod"):
    meaning(f"tl.{_name}")(partial(_scanned, _name))


def _slices(input: Any, axis: int) -> list[Tiles]:
    tiles = input if isinstance(input, tuple) else (input,)
    count = tiles[0].shape[axis]
    return [tuple(Tile(x.values.take([i], axis), x.dtype) for x in tiles) for i in range(count)]


def _combined(combine_fn: Callable[..., Any], earlier: Tiles, later: Tiles) -> Tiles:
    returned = combine_fn(*earlier, *later)
    return returned if isinstance(returned, tuple) else (returned,)


@meaning("tl.reduce")
def reduce(input: Any, axis: int | None, combine_fn: Any, keep_dims: bool = False) -> Any:
    tiles = input if isinstance(input, tuple) else (input,)
    if axis is None:
        tiles = tuple(x.reshape([1] * (len(x.shape) - 1) + [x.values.size]) for x in tiles)
    slices = _slices(tiles, -1 if axis is None else axis)
    found = functools.reduce(partial(_combined, combine_fn), slices)
    found = found if keep_dims else tuple(x.moved(lambda v: v.squeeze(axis)) for x in found)
    return found if isinstance(input, tuple) else found[0]


@meaning("tl.associative_scan")
def associative_scan(input: Any, axis: int, combine_fn: Any, reverse: bool = False) -> Any:
    """In reverse, the combiner's first operands are still those that were passed first."""
    order = operator.itemgetter(slice(None, None, -1 if reverse else 1))
    steps = itertools.accumulate(order(_slices(input, axis)), partial(_combined, combine_fn))
    found = tuple(
        Tile(np.concatenate([x.values for x in parts], axis), parts[0].dtype)
        for parts in zip(*order(list(steps)), strict=True)
    )
    return found if isinstance(input, tuple) else found[0]


@meaning("tl.softmax")
def softmax(x: Tile, dim: int | None = None, ieee_rounding: bool = False) -> Tile:
    """Its axis is the first unless one is given."""

    def formula(values: torch.Tensor) -> torch.Tensor:
        powers = fast_exp(values - values.amax(dim or 0, keepdim=True))
        return powers / powers.sum(dim or 0, keepdim=True)

    return approximately(formula, x)


@meaning("tl.sort")
def sort(x: Tile, dim: int | None = None, descending: bool = False) -> Tile:
    undefined_where(x.values != x.values, "the order of NaN")
    axis = -1 if dim is None else dim
    rising = x.moved(lambda values: np.sort(values, axis))
    return rising.flip(axis) if descending else rising


#: Its operand must rise and then fall.
meaning("tl.bitonic_merge")(sort)


@meaning("tl.topk")
def topk(x: Tile, k: int, dim: int | None = None, descending: bool = True) -> Tile:
    axis = -1 if dim is None else dim
    return sort(x, dim, descending).moved(lambda values: values.take(range(k), axis))


@meaning("tl.histogram")
def histogram(input: Tile, num_bins: int, mask: Tile | None = None) -> Tile:
    counted = input.values if mask is None else input.values[mask.values.astype(bool)]
    if len(input.shape) != 1 or any(not 0 <= value < num_bins for value in counted):
        raise UndefinedError("a value outside the bins")
    return Tile(np.bincount(counted.astype(int), minlength=num_bins), INT32)
