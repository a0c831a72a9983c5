"""Triton's dtypes: the values that each holds, and which one an operation computes in."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torch_conform.calls.float8 import FORMATS

#: Of float64 for floats, of Python's integers for 64-bit ones, and of int64 for narrower ones.
Array = NDArray[Any]

_SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass(frozen=True)
class ElementType:
    """A dtype, under Triton's name. Its members that a kernel may use have Triton's names too."""

    name: str
    dtype: torch.dtype

    def __repr__(self) -> str:
        return f"tl.{self.name}"

    @property
    def primitive_bitwidth(self) -> int:
        return 1 if self.dtype is torch.bool else 8 * self.dtype.itemsize

    def is_floating(self) -> bool:
        return self.dtype.is_floating_point

    def is_int_signed(self) -> bool:
        return self.dtype.is_signed and not self.is_floating()

    @property
    def is_float8(self) -> bool:
        return self.dtype in FORMATS

    @property
    def kind(self) -> int:
        """Booleans rank below integers, and those below floats."""
        return 2 if self.is_floating() else int(self.dtype is not torch.bool)

    @property
    def storage(self) -> "ElementType":
        """That of a tensor which holds it. Few ports have unsigned tensors past 8 bits."""
        is_rare = not self.dtype.is_signed and self.dtype.itemsize > 1
        return TYPES[_SIGNED[self.dtype.itemsize]] if is_rare else self

    @cached_property
    def lowest(self) -> Any:
        if self.is_floating():
            return -self.highest
        return -self.highest - 1 if self.is_int_signed() else 0

    @cached_property
    def highest(self) -> Any:
        if self.is_floating():
            return torch.finfo(self.dtype).max
        return 2 ** (self.primitive_bitwidth - self.is_int_signed()) - 1

    @cached_property
    def digits(self) -> int:
        """Of a float, with the implicit one."""
        if self.is_float8:
            return FORMATS[self.dtype].fraction_bits + 1
        return 1 - int(math.log2(torch.finfo(self.dtype).eps))

    @cached_property
    def smallest_normal(self) -> float:
        return torch.finfo(self.dtype).smallest_normal

    def holding(self, values: Any, towards_zero: bool = False) -> Array:
        """The values as it holds them: integers wrap, and floats round to nearest even."""
        if not self.is_floating():
            kind = object if self.primitive_bitwidth == 64 else np.int64
            is_plain = isinstance(values, np.ndarray) and values.dtype != object
            integers = np.array(values, dtype=kind if is_plain else object)
            mask = self.highest - self.lowest
            return np.array(((integers - self.lowest) & mask) + self.lowest, dtype=kind)
        floats = np.array(values, dtype=np.float64)
        if self.dtype is torch.float64:
            return floats
        with np.errstate(all="ignore"):
            exponent = np.maximum(np.frexp(floats)[1], math.frexp(self.smallest_normal)[1])
            step = np.ldexp(1.0, exponent - self.digits)
            rounded = (np.trunc if towards_zero else np.rint)(floats / step) * step
        overflow = np.copysign(self.highest if towards_zero else math.inf, floats)
        return np.where(np.isfinite(floats) & (abs(rounded) > self.highest), overflow, rounded)


_TRITONS_NAMES = {
    torch.bool: "int1",
    torch.float8_e4m3fn: "float8e4nv",
    torch.float8_e5m2: "float8e5",
    torch.float8_e4m3fnuz: "float8e4b8",
    torch.float8_e5m2fnuz: "float8e5b16",
}
SIGNED = tuple(_SIGNED.values())
UNSIGNED = (torch.uint8, torch.uint16, torch.uint32, torch.uint64)
FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
TYPES = {
    dtype: ElementType(_TRITONS_NAMES.get(dtype, str(dtype).removeprefix("torch.")), dtype)
    for dtype in (torch.bool, *SIGNED, *UNSIGNED, *FLOATS, *FORMATS)
}
INT1, INT32, INT64 = TYPES[torch.bool], TYPES[torch.int32], TYPES[torch.int64]
UINT32, UINT64 = TYPES[torch.uint32], TYPES[torch.uint64]
FLOAT16, BFLOAT16 = TYPES[torch.float16], TYPES[torch.bfloat16]
FLOAT32, FLOAT64 = TYPES[torch.float32], TYPES[torch.float64]


def type_of_literal(number: float) -> ElementType:
    """The narrowest of 32 bits or more whose range has the number."""
    if isinstance(number, bool):
        return INT1
    if isinstance(number, int):
        return next(t for t in (INT32, UINT32, INT64, UINT64) if t.lowest <= number <= t.highest)
    is_special = number == 0 or not math.isfinite(number)
    fits = is_special or FLOAT32.smallest_normal <= abs(number) <= FLOAT32.highest
    return FLOAT32 if fits else FLOAT64


def type_of_argument(number: float) -> ElementType:
    """Unlike a literal, an argument of a launch is never uint32 or float64."""
    literal = type_of_literal(number)
    return {UINT32: INT64, FLOAT64: FLOAT32}.get(literal, literal)


def promoted(a: ElementType, b: ElementType) -> ElementType:
    """The higher kind, then the wider type, then float16 or the unsigned one."""
    if a.kind == b.kind == 2 and a != b and a.primitive_bitwidth == b.primitive_bitwidth:
        return FLOAT16
    if a.kind != b.kind and BFLOAT16 in (a, b):
        return FLOAT32  # as every release has it, though the manual says bfloat16
    return max(a, b, key=lambda t: (t.kind, t.primitive_bitwidth, not t.is_int_signed()))
