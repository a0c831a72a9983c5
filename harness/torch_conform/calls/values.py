"""How the values of an operand are drawn."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls.tensors import is_inexact

EVERY_FLOAT = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
COMPLEX = (torch.complex64, torch.complex128)
INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
EVERY_DTYPE = (*EVERY_FLOAT, *COMPLEX, *INTEGERS, torch.bool)

#: Makes float64 or int64 values of a shape, to be stored in a dtype.
Style = Callable[[tuple[int, ...], torch.dtype], Tensor]


class NoSuchCallError(Exception):
    """A recipe has no call at the sizes that it was given."""


@dataclass(frozen=True)
class Domain:
    """The values that an operand may hold."""

    low: float | None = None
    high: float | None = None
    nonzero: bool = False

    def holds(self, value: float) -> bool:
        above, below = self.low is None or value > self.low, self.high is None or value < self.high
        return above and below and not (self.nonzero and value == 0)

    def confine(self, values: Tensor) -> Tensor:
        """Replaces what is outside by ordinary values from inside."""
        if self.low is not None or self.high is not None:
            low = -math.inf if self.low is None else self.low
            high = math.inf if self.high is None else self.high
            start = min(-4, high - 8) if self.low is None else low
            inside = start + (min(high, start + 8) - start) * _uniform(values.shape, 0.05, 0.95)
            if values.is_floating_point():
                values = torch.where((values > low) & (values < high), values, inside)
            else:
                values = torch.where((values >= low) & (values < high), values, inside.long())
        return values.masked_fill(values == 0, 1) if self.nonzero else values


ANY = Domain()


class Number(int):
    """An integer argument that is a value, not a size or a dimension, so a rule may change it."""


def _normal(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    # float32 is drawn several times as fast, but would leave float64's last digits empty.
    drawn_as = torch.float64 if dtype in (torch.float64, torch.complex128) else torch.float32
    return torch.randn(shape, dtype=drawn_as).double()


def _uniform(shape: tuple[int, ...], low: float, high: float) -> Tensor:
    return torch.empty(shape, dtype=torch.float64).uniform_(low, high)


def _signs(shape: tuple[int, ...]) -> Tensor:
    return torch.randint(2, shape) * 2 - 1


def ordinary(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    if is_inexact(dtype):
        return _normal(shape, dtype)
    return torch.randint(2, shape) if dtype is torch.bool else torch.randint(-50, 51, shape)


def few(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    values = torch.tensor([0, 0, 0, 2, -3])[torch.randint(5, shape)]
    return values.double() if is_inexact(dtype) else values


def partly_finite(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    if not is_inexact(dtype):
        return ordinary(shape, dtype)
    return torch.tensor([math.nan, math.inf, -math.inf, 0.5, -2]).double()[torch.randint(5, shape)]


def one_sign(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return _uniform(shape, 0.5, 1.5)


def negative(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return _uniform(shape, -300, -200)


def large_mean(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """The square of the mean hides the variance, in the dtype's digits."""
    return _normal(shape, dtype) + 1 / math.sqrt(torch.finfo(dtype).eps)


def small_spread(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return _normal(shape, dtype) * math.sqrt(torch.finfo(dtype).eps) + 1


def wide_spread(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Its exponential overflows, and in float16 so does its square."""
    return _normal(shape, dtype) * 200


def tiny(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return _normal(shape, dtype) * (2e-4 if dtype is torch.float16 else 1e-9)


def huge(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """In float16, two of them overflow a sum. Elsewhere, one overflows a float16."""
    return _uniform(shape, 0.55, 1) * (6e4 if dtype is torch.float16 else 1e9)


def halves(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Few values, so they tie with each other, with thresholds, and between two integers."""
    return torch.randint(-13, 14, shape).double() / 2


def every_magnitude(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    reach = 15.9 if dtype is torch.float16 else 40
    return _signs(shape) * _uniform(shape, -reach, reach).exp2()


def extreme(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Their squares overflow or underflow."""
    reach = math.log2(torch.finfo(dtype).max)
    return _signs(shape) * (_signs(shape) * _uniform(shape, 0.55 * reach, 0.9 * reach)).exp2()


def up_to_a_hundred(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return _signs(shape) * _uniform(shape, 0, 10).square()


def near_one(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    digits = math.log2(torch.finfo(dtype).eps)
    return _signs(shape) * (1 + _signs(shape) * _uniform(shape, digits, -2).exp2())


def halfway(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Their sums, products and casts to 16 bits lie on, or just beside, a rounding tie."""
    digits = torch.tensor([8, 9, 11, 12, 24, 25])[torch.randint(6, shape)]
    whole = (_uniform(shape, 0.5, 1) * 2.0**digits).floor() + torch.randint(-1, 2, shape) / 1024
    return _signs(shape) * whole / 2.0 ** (digits - torch.randint(3, shape))


def past(bits: int) -> Style:
    """Integers that a narrower type cannot tell apart, of both signs, among some small ones."""

    def style(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        wide = _signs(shape) * (2**bits + torch.randint(min(2**bits, 40), shape))
        return torch.where(torch.rand(shape) < 0.7, wide, torch.randint(-9, 10, shape))

    style.__name__ = f"past 2^{bits}"
    return style


def far_integer(dtype: torch.dtype) -> int:
    """One that the dtype holds, and that a float of the same width would round."""
    return {torch.int64: 2**55 + 1, torch.int32: 2**25 + 1}.get(dtype, 11)


def special_values(dtype: torch.dtype) -> list[float]:
    info = torch.finfo(dtype)
    # Only float16 must keep its subnormals.
    smallest = info.smallest_normal * (info.eps if dtype is torch.float16 else 4)
    return [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -3.0, smallest]


@dataclass
class Draw:
    """Makes a recipe's tensors. Calling it gives an operand that may hold any values."""

    dtype: torch.dtype
    backward: bool = False
    style: Style = ordinary
    landmark: int | None = None  # a dimension of this size ends in values that cannot be missed
    indices: str = "ordinary"  # or 'negative', or 'crowded': where they may repeat, nearly all do
    free: list[Tensor] = field(default_factory=list)

    def __call__(self, *shape: int, domain: Domain = ANY) -> Tensor:
        values = self.style(shape, self.dtype)
        if self.landmark in shape and values.numel() and self.dtype is not torch.bool:
            last = values.select(shape.index(self.landmark), -1)
            signs = 1 - 2 * (torch.arange(last.numel()).view(last.shape) % 2)
            last.copy_(signs * (last.abs() + (8 if values.is_floating_point() else 60)))
        if not self.dtype.is_signed:
            values = values.abs()
        values = domain.confine(values)
        if self.dtype.is_complex:
            values = torch.complex(values, self.style(shape, self.dtype))
        self.free.append(values.to(self.dtype).requires_grad_(self.backward))
        return self.free[-1]

    @property
    def options(self) -> dict[str, Any]:
        """For a factory. The device under test takes the CPU's place."""
        return {"dtype": self.dtype, "device": "cpu"}

    def number(self, value: float) -> float:
        """A Python scalar that suits the dtype."""
        if is_inexact(self.dtype):
            return value
        whole = Number(value if self.dtype.is_signed else abs(value))
        return True if self.dtype is torch.bool else whole

    def sparse(self, *shape: int) -> Tensor:
        """An operand that is half zeros."""
        return self(*shape).masked_fill_(self.mask(*shape), 0)

    def between(self, low: float, high: float, *shape: int, constant: bool = False) -> Tensor:
        """An operand that keeps to its range, whatever the style."""
        values = _uniform(shape, low, high).to(self.dtype)
        return values.requires_grad_(self.backward and not constant)

    def dominant(self, *shape: int) -> Tensor:
        """Well-conditioned symmetric positive definite matrices."""
        size = shape[-1]
        values = _uniform((*shape, size), -0.5, 0.5)
        values = values + values.mT + (size + 1) * torch.eye(size)
        return (values / (size + 1)).to(self.dtype).requires_grad_(self.backward)

    def ascending(self, *shape: int) -> Tensor:
        return self.style(shape, self.dtype).to(self.dtype).sort().values

    def index(self, size: int, *shape: int) -> Tensor:
        """Indices into `size` elements, which include the last."""
        if size == 0 and all(shape):
            raise NoSuchCallError("nothing can index an empty dimension")
        indices = torch.randint(max(size, 1), shape)
        indices.view(-1)[-1:] = size - 1
        return self._varied(indices, size)

    def thrice(self, size: int) -> Tensor:
        """Indices that each come three times, so that additions collide."""
        return self._varied(torch.randperm(size).repeat(3), size)

    def shuffled(self, size: int) -> Tensor:
        return torch.randperm(size) - size * (self.indices == "negative")

    def _varied(self, indices: Tensor, size: int) -> Tensor:
        if self.indices == "crowded":
            return indices.masked_fill(torch.rand(indices.shape) < 0.9, size - 1)
        return indices - size * (self.indices == "negative")

    @staticmethod
    def positions(size: int) -> Tensor:
        return torch.arange(size)

    @staticmethod
    def mask(*shape: int) -> Tensor:
        return torch.rand(shape) < 0.5
