"""Cases and inputs that the tests of Triton kernels share. Nothing here imports Triton."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest
import torch

from torch_conform.device.target import current_target
from torch_conform.results.text import describe
from torch_conform.testing.marks import level, requires
from torch_conform.testing.parameters import case

#: For what the interpreter cannot do, ignores (warps and stages), or would take too long over.
COMPILED = requires("triton_compiler")
STANDARD, FULL = level("standard"), level("full")

#: The interpreter does bfloat16 arithmetic on the raw bits, and rounds to bfloat16 wrongly.
BFLOAT16 = case(torch.bfloat16, COMPILED, STANDARD)
TRITON_FLOATS = (torch.float32, case(torch.float16, STANDARD), BFLOAT16)
WARPS = (4, case(1, COMPILED, FULL), case(8, COMPILED, FULL))
STAGES = (3, case(1, COMPILED, STANDARD), case(2, COMPILED, FULL), case(5, COMPILED, FULL))

_INTERPRETER_LACKS = "Unsupported data type"
_LANGUAGE_LACKS = "does not support bf16"


def standard(*values: Any) -> list[Any]:
    """Cases that run from the standard level up."""
    return [case(value, STANDARD) for value in values]


@contextmanager
def skipped_if_triton_lacks(feature: str) -> Iterator[None]:
    """Skips the test if this Triton is too old for a dtype. A back end's refusal still fails."""
    try:
        yield
    except Exception as error:
        interpreted = current_target().interprets_triton
        if (_INTERPRETER_LACKS if interpreted else _LANGUAGE_LACKS) in describe(error):
            pytest.skip(f"this Triton{' interpreter' * interpreted} has no {feature}")
        raise


def whole_numbers(*shape: int, dtype: torch.dtype = torch.float32, limit: int = 9) -> torch.Tensor:
    """Returns whole numbers from -limit to limit, on the CPU. Their sums are exact in any order."""
    return torch.randint(-limit, limit + 1, shape, device="cpu").to(dtype)


def unwritten_value(dtype: torch.dtype) -> float:
    return math.nan if dtype.is_floating_point else torch.iinfo(dtype).max - 6


def unwritten(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """An output on the device, in which an element that the kernel leaves out will show."""
    filled = torch.full(shape, unwritten_value(dtype), dtype=dtype, device="cpu")
    return filled.to(current_target().device)
