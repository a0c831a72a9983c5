"""How much error one rounding, and one sum, may legitimately have. See docs/accuracy.md."""

import math

import torch

# float64 cannot resolve its own rounding errors, so those are tracked this much larger.
_FLOAT64_MAGNIFICATION = 2.0**20


def unit_roundoff(dtype: torch.dtype) -> float:
    """The largest relative error of rounding to nearest: half of a unit in the last place."""
    return torch.finfo(dtype).eps / 2


def underflow(dtype: torch.dtype) -> float:
    """The absolute error of rounding near zero. Only float16 and narrower must keep subnormals."""
    info = torch.finfo(dtype)
    keeps_subnormals = info.smallest_normal > torch.finfo(torch.float32).smallest_normal
    return info.smallest_normal * (unit_roundoff(dtype) if keeps_subnormals else 1)


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """Sums and library functions of 16-bit floats work in float32."""
    return torch.float64 if dtype is torch.float64 else torch.float32


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    """That of the reference."""
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


def widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.cpu().to(wide_dtype(tensor.dtype))


class Arithmetic:
    """A device that rounds each result to `precision`. All its errors are `scale` times too big."""

    def __init__(self, precision: torch.dtype) -> None:
        self.precision = precision
        self.scale = _FLOAT64_MAGNIFICATION if precision is torch.float64 else 1.0
        self.unit = self._unit(precision)
        self.accumulator_unit = self._unit(accumulator(precision))

    def _unit(self, dtype: torch.dtype) -> float:
        # In float64 the reference errs as much as the device does.
        return unit_roundoff(dtype) * self.scale * (2 if dtype is torch.float64 else 1)

    def rounding(self, magnitude: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
        """The error of rounding a number of at most this magnitude. Zero is rounded exactly."""
        dtype = dtype or self.precision
        near_zero = magnitude.clamp(max=underflow(dtype))
        if self.scale != 1:
            near_zero *= self.scale
        return near_zero.add_(magnitude, alpha=self._unit(dtype))

    def constant_error(self, values: torch.Tensor) -> torch.Tensor:
        """The error of numbers that the device is given, and may have to round."""
        held_exactly = values.to(self.precision) == values
        return self.rounding(values.abs()).masked_fill_(held_exactly, 0.0)

    def scalar_error(self, number: float) -> float:
        """The same for a Python number, which is never flushed to zero."""
        fraction, _ = math.frexp(number)
        held_exactly = (fraction / unit_roundoff(self.precision)).is_integer()
        return 0.0 if held_exactly or not math.isfinite(number) else abs(number) * self.unit


def summation_error(
    total: torch.Tensor,
    magnitude: torch.Tensor,
    squares: torch.Tensor,
    terms: torch.Tensor,
    chain: int | None,
) -> torch.Tensor:
    """A bound on a sum's error, in unit roundoffs, from Σx, Σ|x|, Σx² and the number of terms.

    With `chain=None` it holds for every order of addition. Otherwise the program is known to add at
    most `chain` terms one after another and to combine such runs pairwise, on unordered data.
    """
    additions = (terms - 1).clamp(min=0)
    if chain is not None:
        additions = torch.minimum(additions, chain + terms.clamp(min=1).log2())
    largest_partial = (magnitude + total.abs()) / 2
    worst_case = additions * largest_partial
    # Independent rounding errors grow as a square root. These are eight standard deviations.
    if chain is None:
        likely = (2 * additions.sqrt() + 2) * largest_partial
    else:
        likely = 3.4 * (additions * (squares / 2 + total.square() / 3)).sqrt()
    # Terms that differ by little more than the sum's last place all round the same way.
    spread = (terms * squares - total.square()).clamp(min=0).sqrt()
    all_equal = spread <= (additions * 2.0**-22).clamp(2.0**-10, 2.0**-4) * total.abs()
    return torch.where(all_equal, worst_case, torch.minimum(likely, worst_case))
