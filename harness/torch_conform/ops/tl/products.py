"""Matrix products of tiles."""

from typing import Any

import numpy as np
import torch

from torch_conform.calls.float8 import FORMATS
from torch_conform.ops.tl.element_types import FLOAT16, FLOAT32, FLOAT64, INT32, Array, ElementType
from torch_conform.ops.tl.launches import UndefinedError, current_launch, meaning
from torch_conform.ops.tl.reductions import finite_sizes, least_digit, require_exact
from torch_conform.ops.tl.tiles import Tile, in_float64

#: The digits of a float32 operand that each `input_precision` must keep. The default may be TF32.
DIGITS_KEPT = {None: 11, "tf32": 11, "bf16x3": 16, "tf32x3": 21, "bf16x6": 24, "ieee": 24}
_SMALLEST = 16  # of each dimension, in the oldest Triton
_FEWEST_BITS = 256  # along the inner axis
_E2M1 = np.array([sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)])
_FLOAT8 = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}


@meaning("tl.dot")
def dot(
    input: Tile,
    other: Tile,
    acc: Tile | None = None,
    input_precision: str | None = None,
    allow_tf32: bool | None = None,
    max_num_imprecise_acc: int | None = None,
    out_dtype: ElementType | None = None,
) -> Tile:
    """It adds in int32, float32 or float64, or in float16 if it is told to."""
    a, b, given = input.values, other.values, input.dtype
    are_alike = given == other.dtype or (given.is_float8 and other.dtype.is_float8)
    is_large = min(*a.shape[-2:], b.shape[-1]) >= _SMALLEST
    is_deep = a.shape[-1] * given.primitive_bitwidth >= _FEWEST_BITS
    if not (are_alike and 2 <= a.ndim == b.ndim <= 3 and is_large and is_deep):
        raise UndefinedError("a product of such tiles")
    dtype = INT32 if not given.is_floating() else FLOAT64 if given == FLOAT64 else FLOAT32
    dtype = FLOAT16 if out_dtype == FLOAT16 else dtype
    if acc is not None and (acc.dtype, acc.shape) != (dtype, (*a.shape[:-1], b.shape[-1])):
        raise UndefinedError("an accumulator that does not fit")
    if not given.is_floating():
        if given.name != "int8":
            raise UndefinedError(f"a product of {given}")
        return Tile(a.astype(int) @ b.astype(int) + (0 if acc is None else acc.values), dtype)
    digits = DIGITS_KEPT["ieee" if allow_tf32 is False else input_precision]
    if given == FLOAT32 and current_launch().is_exact and not _fit(digits, a, b):
        raise UndefinedError("operands with more digits than the product need keep")
    return _product(a, b, acc, dtype)


def _fit(digits: int, *operands: Array) -> bool:
    return not any((np.ldexp(np.frexp(finite_sizes(x))[0], digits) % 1).any() for x in operands)


def _product(a: Array, b: Array, acc: Tile | None, dtype: ElementType) -> Tile:
    start = np.zeros(()) if acc is None else acc.values
    unit = min(least_digit(a) * least_digit(b), least_digit(start))
    require_exact(finite_sizes(a) @ finite_sizes(b) + finite_sizes(start), unit, dtype)
    left, right = (torch.from_numpy(np.ascontiguousarray(x)) for x in (a, b))
    return in_float64(lambda given: left @ right + given, Tile(start, dtype))


@meaning("tl.dot_scaled")
def dot_scaled(
    lhs: Tile,
    lhs_scale: Tile | None,
    lhs_format: str,
    rhs: Tile,
    rhs_scale: Tile | None,
    rhs_format: str,
    acc: Tile | None = None,
    fast_math: bool = False,
    lhs_k_pack: bool = True,
    rhs_k_pack: bool = True,
    out_dtype: Any = FLOAT32,
) -> Tile:
    """In the microscaling formats, each 32 elements along the inner axis share a power of two."""
    a = _decoded(lhs, lhs_scale, lhs_format, lhs_k_pack)
    b = _decoded(rhs.T, rhs_scale, rhs_format, rhs_k_pack).T
    return _product(a, b, acc, out_dtype)


def _decoded(x: Tile, scale: Tile | None, format: str, is_packed_along_rows: bool) -> Array:
    values = x.values
    if format == "e2m1":
        axis, codes = int(is_packed_along_rows), values.astype(int)
        pairs = _E2M1[np.stack([codes % 16, codes // 16], axis + 1)]  # the low half comes first
        values = pairs.reshape(len(codes), -1) if axis else pairs.reshape(-1, codes.shape[1])
    elif format in _FLOAT8 and not x.dtype.is_floating():
        values = FORMATS[_FLOAT8[format]].values.numpy()[values.astype(int)]
    if scale is None:
        return values
    exponents = scale.values.astype(int).repeat(32, 1)
    return np.where(exponents == 255, np.nan, np.ldexp(values, exponents - 127))
