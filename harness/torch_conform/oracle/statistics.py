"""Judges of random draws. Each rejects a right generator with a chance of at most FALSE_ALARMS."""

import math

import torch
from torch import Tensor

from torch_conform.ops.distributions import Cdf

FALSE_ALARMS = 1e-9


def assert_distributed_as(draws: Tensor, cdf: Cdf) -> None:
    """By the Dvoretzky-Kiefer-Wolfowitz inequality, which holds for any distribution and size."""
    __tracebackhide__ = True
    values = draws.cpu().flatten().double().sort().values
    if values.isnan().any():
        raise AssertionError(f"{int(values.isnan().sum()):,} draws are NaN")
    if draws.is_floating_point():
        # An infinity stands for any draw that the dtype cannot hold.
        values = values.clamp(-torch.finfo(draws.dtype).max / 2, torch.finfo(draws.dtype).max / 2)
    # A draw is rounded, and may come from a uniform number with as few digits.
    digits = torch.finfo(draws.dtype).eps if draws.is_floating_point() else 0.0
    rounding = values.abs().clamp(min=1) * (digits + 1e-12)
    at_most, below = cdf(values + rounding), cdf(values - rounding)
    if at_most[0] <= 0 or below[-1] >= 1:
        raise AssertionError(f"the draws, from {values[0]} to {values[-1]}, leave their range")
    count = len(values)
    ranks = torch.arange(count, dtype=torch.float64)
    gaps = torch.maximum((ranks + 1) / count - at_most, below - ranks / count)
    bound = math.sqrt(math.log(2 / FALSE_ALARMS) / (2 * count)) + digits
    if gaps.max() > bound:
        place = int(gaps.argmax())
        raise AssertionError(
            f"{(values <= values[place]).double().mean():.4f} of {count:,} draws are at most "
            f"{values[place]:.4g}, expected {at_most[place]:.4f} within {bound:.4f}"
        )


def assert_independent(draws: Tensor) -> None:
    """No draw says on which side of the median a later one falls, at any distance (Azuma)."""
    __tracebackhide__ = True
    values = draws.cpu().flatten().double()
    median, count = values.median(), len(values)
    sides = (values <= median if median < values.max() else values < median).double()
    sides -= sides.mean()
    spectrum = torch.fft.rfft(sides, 2 ** (2 * count - 1).bit_length())
    products = torch.fft.irfft(spectrum.abs().square())[1:count].abs()
    largest_term = float(sides.abs().max()) ** 2
    # Half of the chance is left for the error of the mean, which adds the second term.
    reach = math.log(4 * count / FALSE_ALARMS)
    if products.max() > largest_term * math.sqrt(2 * count * reach) + 2 * reach:
        raise AssertionError(f"draws that are {int(products.argmax()) + 1:,} apart are correlated")
