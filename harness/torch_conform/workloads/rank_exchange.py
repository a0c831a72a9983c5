"""The buffers of a test of collectives, each with what it must hold afterwards.

All ranks have the same seed, so each can make every rank's input, and knows what to expect.
"""

import math
import unittest
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from torch_conform.device.target import current_target
from torch_conform.oracle.compare import assert_equal

_GUARD_ELEMENTS = 64


@dataclass
class Exchange:
    size: int  # of what one rank gives to or gets from another
    dtype: torch.dtype = torch.float32
    asynchronous: bool = False
    aligned: bool = True
    group: Any = None

    handles: list[Any] = field(default_factory=list, init=False)
    _buffers: list[tuple[Tensor, Tensor, int]] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self.rank: int = dist.get_rank(self.group)
        self.ranks = range(dist.get_world_size(self.group))

    def inputs(self, pieces: int = 1, reduction: str = "") -> list[Tensor]:
        """Returns every rank's input on the CPU: the largest that reduce exactly in any order."""
        bits = _digits(self.dtype)
        if reduction == "sum":
            bits -= math.ceil(math.log2(len(self.ranks)))
        elif reduction == "product":
            bits //= len(self.ranks)
        values = (torch.default_generator, pieces * self.size, self.dtype, bits)
        return [_whole_numbers(*values) for _ in self.ranks]

    def piece(self, tensor: Tensor, rank: int) -> Tensor:
        return tensor[rank * self.size : (rank + 1) * self.size]

    def place(self, contents: Tensor, becomes: Tensor | None = None) -> Tensor:
        """The contents on the device, between guard bands. Without `becomes`, they must stay."""
        before, after = (
            self._junk(_GUARD_ELEMENTS + (not self.aligned)),
            self._junk(_GUARD_ELEMENTS),
        )
        buffer = torch.cat([before, contents, after]).to(current_target().device)
        expected = torch.cat([before, contents if becomes is None else becomes, after])
        self._buffers.append((buffer, expected, len(before)))
        return buffer[len(before) : -len(after)]

    def output(self, becomes: Tensor) -> Tensor:
        return self.place(self._junk(len(becomes)), becomes)

    def call(self, collective: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        try:
            handle = collective(*arguments, **options, group=self.group, async_op=self.asynchronous)
        except RuntimeError as error:
            if "ProcessGroupGloo does not support" in str(error):  # torch's own gap
                raise unittest.SkipTest(f"in torch {torch.__version__}, {error}") from None
            raise
        if self.asynchronous:
            self.handles.append(handle)

    def check(self) -> None:
        __tracebackhide__ = True
        while self.handles:
            self.handles.pop().wait()
        for number, (buffer, expected, start) in enumerate(self._buffers):
            got, name = buffer.cpu(), f"tensor {number + 1} of {len(self._buffers)}"
            for part, what in (
                (slice(start, -_GUARD_ELEMENTS), name),
                (slice(start), f"the memory before {name}"),
                (slice(-_GUARD_ELEMENTS, None), f"the memory after {name}"),
            ):
                assert_equal(got[part], expected[part], what, exact=True)

    def _junk(self, size: int) -> Tensor:
        # From a generator of its own: ranks need different amounts, and must stay in step.
        generator = torch.Generator().manual_seed(len(self.ranks) * size + self.rank)
        return _whole_numbers(generator, size, self.dtype, _digits(self.dtype))


def _digits(dtype: torch.dtype) -> int:
    """Returns n such that the dtype holds every whole number below 2 to the power n."""
    if dtype is torch.bool:
        return 1
    if dtype.is_floating_point or dtype.is_complex:
        return 1 - round(math.log2(torch.finfo(dtype).eps))
    return min(62, torch.iinfo(dtype).max.bit_length())


def _whole_numbers(generator: torch.Generator, size: int, dtype: torch.dtype, bits: int) -> Tensor:
    if dtype.is_complex:
        parts = _whole_numbers(generator, 2 * size, dtype.to_real(), bits)
        return torch.view_as_complex(parts.view(size, 2))
    lowest = 1 - 2**bits if dtype.is_signed else 0
    return torch.randint(lowest, 2**bits, (size,), generator=generator).to(dtype)
