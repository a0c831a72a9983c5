"""Values, made on the CPU, for tests that move data and compute nothing."""

import math

import torch
from torch import Tensor

from torch_conform.device.capabilities import DTYPES
from torch_conform.testing.marks import level
from torch_conform.testing.parameters import case

#: For `parametrize`. Only float32 runs at the smoke level.
EACH_DTYPE = [case(d, level("smoke" if d is torch.float32 else "standard")) for d in DTYPES]


def counting(*shape: int) -> Tensor:
    """1, 2, 3 and so on in float32, so that a wrong value says where it came from."""
    return torch.arange(1.0, math.prod(shape) + 1, device="cpu").view(shape).clone()


def any_bits(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Random bits, which no detour through another dtype leaves as they are. None is a NaN."""
    if dtype is torch.bool:
        return torch.randint(2, shape, device="cpu").bool()
    if dtype.is_complex:
        return torch.complex(*(any_bits(*shape, dtype=dtype.to_real()) for _ in range(2)))
    bits = torch.randint(256, (math.prod(shape), dtype.itemsize), dtype=torch.uint8, device="cpu")
    bits[bits.view(dtype).double().isnan().flatten()] = 1
    return bits.view(dtype).view(shape)
