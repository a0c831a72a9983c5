"""Changes that keep an operand where the call has one right answer, for an `OpSpec`'s `adjust`."""

from collections.abc import Callable

import torch
from torch import Tensor

from torch_conform.calls import Call

#: The exponential of this, and of its negative, is a normal float64.
LARGEST_EXPONENT = 700


def changed(index: int, change: Callable[[Tensor], Tensor]) -> Callable[[Call], Call]:
    """An operand that is a Python number is left as it is."""
    return lambda call: (
        call.with_tensor(index, change(call.tensors[index])) if call.tensors[index:] else call
    )


def few_turns(exponent: Tensor) -> Tensor:
    """A large complex exponent makes an angle whose rounding leaves the result any phase."""
    if not exponent.is_complex() or (exponent.abs() < 16).all():
        return exponent
    return torch.complex(exponent.real.clamp(-9, 9), exponent.imag.clamp(-9, 9))


def real_part_within(limit: float) -> Callable[[Call], Call]:
    """For a complex reference that is NaN where `exp` leaves the range of float64."""

    def clamped(x: Tensor) -> Tensor:
        if not x.is_complex() or not (x.real.abs() > limit).any():
            return x
        return torch.complex(x.real.clamp(-limit, limit).where(x.real.isfinite(), x.real), x.imag)

    return changed(0, clamped)
