"""How much error one rounding may have, in the arithmetic of a right device."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

#: The usual leniency. It is for lost digits, and never excuses a zero.
LENIENT = 0.5


def unit_roundoff(dtype: torch.dtype) -> float:
    """The largest relative error of rounding to nearest: half of a unit in the last place."""
    return torch.finfo(dtype).eps / 2


def underflow(dtype: torch.dtype) -> float:
    """The absolute error of rounding near zero. Only float16 and narrower must keep subnormals."""
    info = torch.finfo(dtype)
    keeps_subnormals = info.smallest_normal > torch.finfo(torch.float32).smallest_normal
    return info.smallest_normal * (unit_roundoff(dtype) if keeps_subnormals else 1)


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which sums and library functions of this one work."""
    return torch.float64 if dtype is torch.float64 else torch.float32


def narrowest(tensors: list[Tensor]) -> torch.dtype | None:
    """The real dtype with the fewest digits among the floating-point and complex tensors."""
    dtypes = [t.dtype.to_real() for t in tensors if t.is_floating_point() or t.is_complex()]
    return max(dtypes, key=unit_roundoff, default=None)


@dataclass(frozen=True)
class Arithmetic:
    """What a right device may do: round each result to `precision`, and what the fields allow."""

    precision: torch.dtype
    #: In 16 bits, sums may accumulate in 16 bits and `erf` err absolutely, by at most this share of
    #: a value or of a typical one.
    leniency: float = 0
    fused: bool = False  # no step may overflow that would not in the accumulator
    equal_terms: bool = False  # an operand is expanded, so a sum's roundings need not cancel
    repeats: float = 0  # so many of a sum's terms are equal, though it may have larger ones
    unseen_steps: bool = False  # torch takes other steps when no probe is watching
    contracts: bool = False  # a compiler may fuse a product into one sum that uses it
    rounded_operands: tuple[int, ...] = ()  # these may be rounded to `precision` first
    magnification: float = 2.0  # float64 cannot resolve its own errors, so they are made larger

    @cached_property
    def scale(self) -> float:
        return self.magnification if self.precision is torch.float64 else 1.0

    @cached_property
    def unit(self) -> float:
        return self._unit(self.precision)

    @cached_property
    def accumulator_unit(self) -> float:
        return self._unit(accumulator(self.precision))

    @cached_property
    def sum_unit(self) -> float:
        return self.unit if self.leniency else self.accumulator_unit

    def _unit(self, dtype: torch.dtype) -> float:
        # In float64 the reference errs as much as the device does.
        return unit_roundoff(dtype) * self.scale * (2 if dtype is torch.float64 else 1)

    def rounding(self, magnitude: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """The error of rounding a number of at most this magnitude. Zero is rounded exactly."""
        dtype = dtype or self.precision
        near_zero = magnitude.clamp(max=underflow(dtype)).mul_(self.scale)
        return near_zero.add_(magnitude, alpha=self._unit(dtype))

    def scalar_error(self, number: float) -> float:
        """The error of a Python number, which the device may round but never flushes to zero."""
        is_held = (math.frexp(number)[0] / unit_roundoff(self.precision)).is_integer()
        return 0.0 if is_held or not math.isfinite(number) else abs(number) * self.unit
