"""The distributions of the random kernels that models call, to start weights and to drop values."""

from collections.abc import Callable

import torch
from torch import Tensor

from torch_conform.calls import UncheckableError
from torch_conform.calls.schema import Arguments

#: The chance of a draw at or below each of some float64 values.
Cdf = Callable[[Tensor], Tensor]


def bernoulli(chance: float) -> Cdf:
    return lambda x: (x >= 1).double() * chance + (x >= 0).double() * (1 - chance)


def _number(a: Arguments, name: str, default: float | None = None) -> float:
    if not isinstance(value := a.get(name, default), int | float):
        raise UncheckableError("it is random, with a distribution for each element")
    return value


def _uniform(a: Arguments) -> Cdf:
    low, high = _number(a, "from", 0), _number(a, "to", 1)
    return lambda x: ((x - low) / (high - low)).clamp(0, 1)


def _normal(a: Arguments) -> Cdf:
    mean, deviation = _number(a, "mean", 0), _number(a, "std", 1)
    return lambda x: torch.special.ndtr((x - mean) / deviation)


#: By a kernel's name, that of its result for its arguments.
DISTRIBUTIONS: dict[str, Callable[[Arguments], Cdf]] = {
    "bernoulli": lambda a: bernoulli(_number(a, "p")),
    **dict.fromkeys(("uniform", "rand", "rand_like"), _uniform),
    **dict.fromkeys(("normal", "randn", "randn_like"), _normal),
}
