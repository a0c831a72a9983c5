"""The 8-bit float formats, from their definitions. No cast of torch's is trusted with them."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True)
class Format:
    """A sign, an exponent and a fraction in one byte."""

    fraction_bits: int
    bias: int
    nans: tuple[int, ...]  # their codes
    infinities: tuple[int, ...] = ()

    def value_of(self, code: int) -> float:
        sign = -1.0 if code & 0x80 else 1.0
        exponent, fraction = divmod(code & 0x7F, 2**self.fraction_bits)
        if code in self.nans or code in self.infinities:
            return math.nan if code in self.nans else sign * math.inf
        significand = fraction / 2**self.fraction_bits + (exponent > 0)
        return sign * math.ldexp(significand, max(exponent, 1) - self.bias)

    @cached_property
    def values(self) -> Tensor:
        """In float64, by code."""
        every = list(map(self.value_of, range(256)))
        return torch.tensor(every, dtype=torch.float64, device="cpu")

    @cached_property
    def magnitudes(self) -> Tensor:
        """From 0 to the largest, and then the next that there would be with no limit."""
        finite = self.values[:128][self.values[:128].isfinite()]
        step = 2.0 ** (math.frexp(finite[-1])[1] - 1 - self.fraction_bits)
        return torch.cat([finite, finite[-1:] + step])

    def nearest(self, numbers: Tensor) -> Tensor:
        """In float64, rounded with ties to the even code. What overflows becomes infinite."""
        steps, size = self.magnitudes, numbers.double().abs()
        halfway = (steps[:-1] + steps[1:]) / 2
        below, above = (torch.searchsorted(halfway, size, right=right) for right in (False, True))
        code = below.where(below % 2 == 0, above)
        rounded = steps[code].where(code < len(steps) - 1, math.inf)
        return rounded.copysign(numbers).where(~numbers.isnan(), math.nan)


FORMATS = {
    torch.float8_e4m3fn: Format(3, 7, nans=(0x7F, 0xFF)),
    torch.float8_e5m2: Format(2, 15, (0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF), (0x7C, 0xFC)),
    torch.float8_e4m3fnuz: Format(3, 8, nans=(0x80,)),
    torch.float8_e5m2fnuz: Format(2, 16, nans=(0x80,)),
}


def decoded(tensor: Tensor) -> Tensor:
    """A float8 tensor on the CPU, in float64. Any other as it is."""
    if tensor.dtype not in FORMATS:
        return tensor
    return FORMATS[tensor.dtype].values[tensor.view(torch.uint8).long()]
