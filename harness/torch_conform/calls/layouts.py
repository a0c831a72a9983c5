"""How a tensor lies in memory, and the one place that builds a tensor in a layout."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

import torch
from torch import Tensor

from torch_conform.calls.tensors import describe_tensor, poison

#: The elements in a guard band. It is wider than any vector store, and keeps what follows aligned.
GUARD = 64


class Placement(Enum):
    """The layout of an operand. All but the first are views into a larger, poisoned buffer."""

    AS_GIVEN = "as given"
    GUARDED = "between guard bands"
    OFFSET = "at an odd offset"
    TRANSPOSED = "transposed"
    CHANNELS_LAST = "channels-last"
    STEPPED = "stepped"
    PADDED = "with padded rows"
    CONJUGATED = "lazily conjugated"

    def changes(self, tensor: Tensor) -> bool:
        """Whether a tensor of this shape and dtype would lie otherwise than a dense one."""
        if self is Placement.CONJUGATED:
            return tensor.is_complex()
        if self in (Placement.GUARDED, Placement.OFFSET):
            return True
        pairs = zip(self.strides(tensor.shape), _dense(tensor.shape), tensor.shape, strict=True)
        return tensor.numel() > 0 and any(ours != usual and size > 1 for ours, usual, size in pairs)

    def strides(self, shape: Sequence[int]) -> list[int]:
        if self is Placement.TRANSPOSED:
            return _dense(shape[::-1])[::-1]
        if self is Placement.CHANNELS_LAST and len(shape) > 2:
            batch, *space, channel = _dense((shape[0], *shape[2:], shape[1]))
            return [batch, channel, *space]
        if self is Placement.STEPPED:
            return [2 * stride for stride in _dense(shape)]
        if self is Placement.PADDED and shape:
            return _dense((*shape[:-1], shape[-1] + 3))
        return _dense(shape)


def _dense(shape: Sequence[int]) -> list[int]:
    return [math.prod(max(size, 1) for size in shape[index + 1 :]) for index in range(len(shape))]


@dataclass(frozen=True)
class TensorSpec:
    """A tensor without its values: a view of a flat buffer."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    conjugated: bool = False

    @staticmethod
    def of(tensor: Tensor, placement: Placement = Placement.AS_GIVEN) -> "TensorSpec":
        shape = tuple(tensor.shape)
        if placement is Placement.AS_GIVEN:
            return TensorSpec(tensor.dtype, shape, tensor.stride(), int(tensor.storage_offset()))
        # Only the layouts that are about offsets have one, so that a failure has one cause.
        offset = {Placement.GUARDED: GUARD, Placement.OFFSET: GUARD + 1}.get(placement, 0)
        strides = tuple(placement.strides(shape))
        return TensorSpec(tensor.dtype, shape, strides, offset, placement is Placement.CONJUGATED)

    @property
    def end(self) -> int:
        """The index in the buffer that follows the last element."""
        steps = zip(self.shape, self.strides, strict=True)
        return self.offset + sum(max(size - 1, 0) * stride for size, stride in steps) + 1

    def view(self, buffer: Tensor) -> Tensor:
        strided = buffer.as_strided(self.shape, self.strides, self.offset)
        return strided.conj() if self.conjugated else strided

    def buffer(self, values: Tensor, spare: int = GUARD) -> Tensor:
        """A buffer on the CPU whose view has these values. All the rest of it is poison."""
        buffer = poison((self.end + spare,), self.dtype)
        self.view(buffer).copy_(values.detach())
        return buffer

    def __str__(self) -> str:
        return describe_tensor(self.view(torch.empty(self.end, dtype=self.dtype, device="meta")))


def storage_of(tensor: Tensor) -> Tensor:
    """The whole buffer that a tensor is a view of."""
    count = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.detach().as_strided((count,), (1,), 0)


class Layout(Enum):
    """The layouts in which a test that its user writes can ask for an input."""

    CONTIGUOUS = "contiguous"
    TRANSPOSED = "transposed"  # the first dimension is the fastest
    STEPPED = "stepped"  # every second element of the last dimension
    OFFSET = "offset"  # dense, but starts one element into its storage, so is not aligned
    CHANNELS_LAST = "channels_last"  # the second dimension is the fastest

    def place(self, values: Tensor, device: torch.device) -> Tensor:
        """A new tensor on `device` with these values, in this layout."""
        spec = TensorSpec.of(values, Placement.__members__.get(self.name, Placement.GUARDED))
        spec = replace(spec, offset=int(self is Layout.OFFSET))
        buffer = spec.buffer(values, spare=int(self in (Layout.OFFSET, Layout.STEPPED)))
        # `.to()` would make a view dense, so the buffer moves and the view is taken on the device.
        is_dense = not spec.offset and list(spec.strides) == _dense(spec.shape)
        placed = spec.view(buffer).to(device) if is_dense else spec.view(buffer.to(device))
        return placed.detach().requires_grad_() if values.requires_grad else placed


LAYOUTS = tuple(Layout)
