"""A reproducer before it is written down."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

import torch
from torch import Tensor

from torch_conform.operators.arrangement import Case

# Values of any size in a few characters, the plainest first. Every dtype holds them exactly.
ONES = "torch.ones({n})"
COUNTING = "(torch.arange({n}) % 100 + 1)"
SCATTERED = "((torch.arange({n}) * 37 % 101 - 50) / 16)"


class Watch(Enum):
    VALUES = "values"
    ALIASING = "aliasing"
    STRIDES = "strides"


@dataclass(frozen=True)
class Sketch:
    case: Case
    watch: Watch = Watch.VALUES
    #: For some operands, by number, the expression that their values come from.
    formulas: Mapping[int, str] = field(default_factory=dict)
    gradient: str = SCATTERED
    #: A call to make first, with tensors of its own.
    before: Case | None = None
    #: Whether to make the call first on the same tensors, with their signs turned.
    warms_up: bool = False
    #: Whether to fill the memory that the allocator will hand out next.
    poisons: bool = True


def evaluated(formula: str, like: Tensor) -> Tensor:
    values: Tensor = eval(formula.format(n=math.prod(like.shape)), {"torch": torch})
    return values.view(like.shape).to(like.dtype)
