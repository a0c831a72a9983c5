"""A reproducer before it is written down."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

import torch
from torch import Tensor

from torch_conform.calls import Call

# Values of any size in a few characters, the plainest first. Every dtype holds them exactly.
ONES = "torch.ones({n})"
COUNTING = "(torch.arange({n}) % 100 + 1)"
SCATTERED = "((torch.arange({n}) * 37 % 101 - 50) / 16)"


class Aspect(Enum):
    """What a script checks."""

    VALUES = "values"
    ALIASING = "aliasing"
    STRIDES = "strides"


@dataclass(frozen=True)
class Draft:
    """A call, and the choices of how a script makes it."""

    call: Call
    aspect: Aspect = Aspect.VALUES
    #: For some operands, by number, the expression that their values come from.
    formulas: Mapping[int, str] = field(default_factory=dict)
    gradient: str = SCATTERED
    #: Calls to make first, with tensors of their own.
    before: tuple[Call, ...] = ()
    #: Python for the back end, and its options, with which the calls are compiled, if they are.
    backend: str = ""
    #: Whether the compiler starts with an empty cache, which earlier processes cannot have filled.
    empties_cache: bool = False
    #: Whether to make the call first on the same tensors, with their signs turned.
    warms_up: bool = False
    #: Whether to fill the memory that the allocator will hand out next.
    poisons: bool = True


def evaluated(formula: str, like: Tensor) -> Tensor:
    values: Tensor = eval(formula.format(n=math.prod(like.shape)), {"torch": torch})
    return values.view(like.shape).to(like.dtype)
