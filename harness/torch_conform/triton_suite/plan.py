"""The parameters that the Triton suite's tests share."""

from collections.abc import Iterable, Mapping
from typing import Any

import pytest
import torch

from torch_conform.calls.float8 import FORMATS
from torch_conform.ops.tl import element_types
from torch_conform.ops.tl.element_types import SIGNED, UNSIGNED
from torch_conform.testing.marks import level, requires
from torch_conform.testing.parameters import case, id_of

#: For what the interpreter cannot do, or ignores.
COMPILED = requires("triton_compiler")
FULL = level("full")
# The interpreter's NumPy warns of each overflow, and what is deprecated must still be right.
MARKS = [
    level("standard"),
    requires("triton"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:.*is deprecated"),
]

INTEGERS = (*SIGNED, *UNSIGNED)
FLOATS = element_types.FLOATS
FLOAT8 = tuple(FORMATS)
NUMBERS = (*INTEGERS, *FLOATS)
EVERY_DTYPE = (torch.bool, *NUMBERS, *FLOAT8)
#: One of each width, which decides how many elements a vector holds.
WIDTHS = (torch.int8, torch.float16, torch.float32, torch.int64)


def about(names: str | Iterable[str], *marks: pytest.MarkDecorator) -> list[Any]:
    """The first parameter of each test: the function that it is about, by which --op selects it."""
    names = names.split() if isinstance(names, str) else names
    return [case(name, pytest.mark.conform_op(name), *marks) for name in names]


def computed_in(dtypes: Iterable[Any]) -> list[Any]:
    """Dtypes, or tuples of them. Triton's manual says that its interpreter has no bfloat16."""
    return [
        case(each, *[COMPILED] * (torch.bfloat16 in (each if isinstance(each, tuple) else [each])))
        for each in dtypes
    ]


def launch_options(**axes: Iterable[int]) -> list[Any]:
    """Each value of each option, with the others at their defaults, which come first."""
    options: list[Mapping[str, int]] = [{key: x} for key, values in axes.items() for x in values]
    others = (case(x, COMPILED, id=id_of(*next(iter(x.items())))) for x in options)
    return [case({}, id="default"), *others]
