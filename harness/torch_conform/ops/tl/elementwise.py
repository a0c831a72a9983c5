"""The elementwise functions of `triton.language` and its `math`."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_conform.ops.tl.element_types import BFLOAT16, FLOAT32, INT1, INT32
from torch_conform.ops.tl.launches import MEANINGS, meaning, undefined_where
from torch_conform.ops.tl.tiles import Tile, alike, approximately, as_tile, in_float64

#: The members of `tl.PropagateNan`.
PROPAGATES, IGNORES = "ALL", "NONE"


def fast_exp(x: Tensor) -> Tensor:
    """Back ends lower `tl.exp` so, and the product's rounding then grows with `x`."""
    return torch.exp2(x * math.log2(math.e))


def _sigmoid(x: Tensor) -> Tensor:
    return torch.reciprocal(1 + fast_exp(-x))


for _name in ("cos", "erf", "exp2", "log", "log2", "rsqrt", "sin", "sqrt"):
    meaning(f"tl.{_name}")(partial(approximately, getattr(torch, _name)))
meaning("tl.exp")(partial(approximately, fast_exp))
meaning("tl.sigmoid")(partial(approximately, _sigmoid))
for _name, _function in {"ceil": torch.ceil, "floor": torch.floor, "sqrt_rn": torch.sqrt}.items():
    meaning(f"tl.{_name}")(partial(in_float64, _function))


def _operator(name: str, x: Any, y: Any, sanitize_overflow: bool = True) -> Any:
    return MEANINGS[f"tensor.{name}"](x, y)


for _name in ("add", "sub", "mul"):
    meaning(f"tl.{_name}")(partial(_operator, _name))


@meaning("tl.abs")
def absolute(x: Tile) -> Tile:
    return x.moved(abs)


@meaning("tl.div_rn")
def div_rn(x: Any, y: Any) -> Tile:
    return in_float64(torch.div, *alike(x, y))


@meaning("tl.fdiv")
def fdiv(x: Any, y: Any, ieee_rounding: bool = False, approx: bool = False) -> Tile:
    x, y = alike(x, y)
    if approx:
        undefined_where(abs(y.values) > 2.0**126, "so large a divisor in a fast division")
    return (in_float64 if ieee_rounding else approximately)(torch.div, x, y)


@meaning("tl.fma")
def fma(x: Any, y: Any, z: Any) -> Tile:
    """It rounds once."""

    def fused(a: float, b: float, c: float) -> float:
        if not all(map(math.isfinite, (a, b, c))):
            return c if math.isfinite(a) and math.isfinite(b) else a * b + c
        exact = Fraction(a) * Fraction(b) + Fraction(c)
        return float(exact) if abs(exact) < 2**1024 - 2**970 else a * b + c

    return in_float64(
        lambda *each: torch.tensor(np.vectorize(fused)(*(t.numpy() for t in each))), *alike(x, y, z)
    )


def _extreme(pick: Callable[[Any, Any], Any], x: Any, y: Any, propagate_nan: str = IGNORES) -> Tile:
    """Unless NaN propagates, it gives way to the other operand."""
    x, y = alike(x, y)
    a, b = x.values, y.values
    if x.dtype.is_floating() and propagate_nan == IGNORES:
        a, b = np.where(np.isnan(a), b, a), np.where(np.isnan(b), a, b)
    return Tile(pick(a, b), FLOAT32 if x.dtype == BFLOAT16 else x.dtype)


minimum = meaning("tl.minimum")(partial(_extreme, np.minimum))
maximum = meaning("tl.maximum")(partial(_extreme, np.maximum))


@meaning("tl.clamp")
def clamp(x: Any, min: Any, max: Any, propagate_nan: str = IGNORES) -> Tile:
    x, low, high = alike(x, min, max)
    undefined_where(~(low.values <= high.values), "limits that are not in order")
    if propagate_nan == IGNORES:
        undefined_where(np.isnan(x.values), "a NaN, for which either limit may stand")
    return minimum(maximum(x, low, PROPAGATES), high, PROPAGATES)


@meaning("tl.where")
def where(condition: Any, x: Any, y: Any) -> Tile:
    x, y = alike(x, y)
    return Tile(np.where(as_tile(condition, INT1).values.astype(bool), x.values, y.values), x.dtype)


@meaning("tl.umulhi")
def umulhi(x: Any, y: Any) -> Tile:
    """The upper half of the product of the operands' bits, read as unsigned."""
    x, y = alike(x, y)
    count = 2**x.dtype.primitive_bitwidth
    a, b = (each.values.astype(object) % count for each in (x, y))
    return Tile(a * b // count, x.dtype)


@meaning("tl.cdiv")
def cdiv(x: Any, div: Any) -> Tile:
    x, y = alike(x, div)
    is_outside = (x.values < 0) | (y.values < 1) | (x.values + y.values > x.dtype.highest)
    undefined_where(is_outside, "a count that is negative, or overflows")
    return Tile(-(-x.values // y.values), x.dtype)


@meaning("tl.swizzle2d")
def swizzle2d(i: Tile, j: Tile, size_i: Any, size_j: Any, size_g: Any) -> tuple[Tile, Tile]:
    """The cell that has this one's rank if each group of rows is walked column by column."""
    height, width, group = int(size_i), int(size_j), int(size_g)
    cells = sorted(np.ndindex(height, width), key=lambda at: (at[0] // group, at[1], at[0]))
    found = np.array(cells)[np.array(i.values * width + j.values, dtype=int)]
    return Tile(found[..., 0], INT32), Tile(found[..., 1], INT32)


@meaning("tl.map_elementwise")
def map_elementwise(scalar_fn: Callable[..., Any], *args: Tile, pack: int = 1) -> Any:
    """The function takes `pack` elements of each operand in turn, and returns its results so."""
    arrays = np.broadcast_arrays(*(x.values for x in args))
    packs = [array.reshape(-1, pack) for array in arrays]
    rows = []
    for index in range(len(packs[0])):
        given = (Tile(v, x.dtype) for x, each in zip(args, packs, strict=True) for v in each[index])
        returned = scalar_fn(*given)
        rows.append(returned if isinstance(returned, tuple) else (returned,))
    results = []
    for start in range(0, len(rows[0]), pack):
        values = [x.values.item() for row in rows for x in row[start : start + pack]]
        results.append(
            Tile(np.reshape(np.array(values, object), arrays[0].shape), rows[0][start].dtype)
        )
    return results[0] if len(results) == 1 else tuple(results)
