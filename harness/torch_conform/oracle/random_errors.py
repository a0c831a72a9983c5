"""Rounding errors with random signs, for one probe."""

import functools
import math
import random
from typing import Any

import torch
from torch import Tensor

from torch_conform.ops.rounding import Arithmetic, accumulator, underflow

#: Only tensors of these dtypes stand for a device's floats, and get errors.
WIDE = (torch.float64, torch.complex128)


def size_of(tensor: Tensor) -> Tensor:
    return tensor.abs().nan_to_num_(0.0, 0.0)


def finite(value: Any) -> Any:
    return value.nan_to_num(0.0, 0.0, 0.0) if isinstance(value, Tensor) else value


def change_without_jumps(here: Tensor, near: Tensor, far: Tensor) -> Tensor:
    """How much a result changes as its operands take one step, from its values after 0, 1 and 2.

    A slope shows in both steps; a jump, a pole, a branch cut or the end of the domain in only one.
    """
    return torch.fmin((near - here).abs(), (far - near).abs() * 4).nan_to_num_(0.0, 0.0)


@functools.cache
def _sign_table() -> Tensor:
    bits = torch.randint(2, (2**20,), generator=torch.Generator().manual_seed(0), device="cpu")
    return bits.double() * 2 - 1


@functools.lru_cache(maxsize=1)
def _long_sign_table(copies: int) -> Tensor:
    return _sign_table().repeat(copies)


class RandomErrors:
    """Adds errors of a given size to float64 values. The seed chooses their signs."""

    def __init__(self, seed: int | None, arithmetic: Arithmetic) -> None:
        self._random, self._unit = random.Random(seed), arithmetic.unit
        # Errors of one size could all miss the peak of a function that oscillates.
        self._strength = self._random.uniform(0.5, 1) if seed and seed % 3 == 0 else 1.0
        self._may_overflow = self._random.random() < 0.5
        self.has_overflowed = False

    def shift(self, tensor: Tensor, error: Tensor | float, per_row: bool = False) -> None:
        """Adds an absolute error, in place."""
        tensor.add_(self._signs(tensor[..., :1] if per_row and tensor.dim() else tensor) * error)

    def moved(self, value: Any, amount: float = 0.0, unit: float = 0.0) -> Any:
        """A tensor with a relative error of `amount`, or a Python number that is rounded."""
        if isinstance(value, Tensor) and value.dtype in WIDE and amount:
            signs = self._signs(value)
            return value.clone().addcmul_(finite(value), signs, value=amount * self._strength)
        if type(value) is float and math.frexp(value)[0] / (unit := unit or self._unit) % 1:
            return value * (1 + self._random.choice((-1, 1)) * unit)
        return value

    def round(self, result: Tensor, amount: float, dtype: torch.dtype) -> Tensor:
        """Adds a relative error in place, and any underflow or overflow that `dtype` may have."""
        if result.dtype not in WIDE or not result.numel():
            return result
        size = size_of(result)
        error = size.clamp(max=underflow(dtype)).add_(size, alpha=amount)
        result.addcmul_(self._signs(result), error)
        # A function such as sinh or i0 may overflow in its last step but one.
        largest = min(torch.finfo(dtype).max, torch.finfo(accumulator(dtype)).max / 32)
        if self._may_overflow and size.max().item() > largest / (1 + amount):
            result[size > largest / (1 + amount)] *= math.inf
            self.has_overflowed = True
        return result

    def _signs(self, like: Tensor) -> Tensor:
        if like.is_complex():
            return torch.complex(self._signs(like.real), self._signs(like.real))
        table, count = _sign_table(), like.numel()
        if 2 * count > len(table):
            table = _long_sign_table(count // len(table) + 2)
        start = self._random.randrange(len(table) - count)
        return table[start : start + count].view(like.shape)
