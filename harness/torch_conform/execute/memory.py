"""Puts operands on a device, in a layout, so that every write to or round them can be seen."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from torch_conform.calls import Placement, TensorSpec, agree, fetch, identical, poison, storage_of
from torch_conform.calls.layouts import GUARD
from torch_conform.device.target import current_adapter, current_target
from torch_conform.results import facts


@dataclass
class Placed:
    """A tensor on the device, and what is needed to tell what has been written to its buffer."""

    tensor: Tensor
    _buffer: Tensor  # on the device
    _sent: Tensor  # what that held at first, on the CPU
    _spec: TensorSpec | None = None  # None if the tensor is the whole buffer

    def is_untouched(self) -> bool:
        return identical(fetch(self._buffer), self._sent)

    def read(self) -> Tensor:
        """Its values, read through the buffer: a write that missed the buffer does not count."""
        buffer = fetch(self._buffer)
        return fetch(self._spec.view(buffer)) if self._spec else buffer

    def stray_writes(self) -> int:
        """How many elements round the tensor, or in its gaps, have changed."""
        if not self._spec:
            return 0
        changed = ~agree(fetch(self._buffer), self._sent)
        self._spec.view(changed).fill_(False)
        return int(changed.sum())


def place(values: Tensor, placement: Placement, device: torch.device) -> Placed:
    """`.to()` would make a view dense, so a buffer moves and the view is taken on the device."""
    values, is_as_given = values.detach(), placement is Placement.AS_GIVEN
    if (
        is_as_given
        and values.is_contiguous()
        and values.nbytes == values.untyped_storage().nbytes()
    ):
        return Placed(moved := _uploaded(values, device), moved, values)
    spec = TensorSpec.of(values, placement)
    sent = storage_of(values) if is_as_given else spec.buffer(values, _room(spec))
    tensor = spec.view(buffer := _uploaded(sent, device))
    if _views_alias(device):
        return Placed(tensor, buffer, sent, spec)
    # Or every operator would fail for that one defect, which the runtime suite reports.
    facts.label("the device's views are copies, so writes round an operand cannot be seen")
    return Placed(tensor, tensor, values)


def _room(spec: TensorSpec) -> int:
    """A kernel that takes several batch dimensions for one must not write past the buffer."""
    batches = math.prod(spec.shape[:-2]) if len(spec.shape) > 3 else 0
    reach = batches * spec.strides[-3] if batches else 0
    return GUARD + min(reach, 2**16) * (reach > spec.end)


def poison_free_memory(like: Iterable[Tensor], device: torch.device) -> None:
    """An allocator hands out what was freed last, so results like these will start poisoned."""
    held = [_uploaded(poison(tensor.shape, tensor.dtype), device) for tensor in like]
    held.clear()


def _uploaded(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor.to(device, non_blocking=current_adapter().can_queue_uploads, copy=True)


def _views_alias(device: torch.device) -> bool:
    if device.type == "cpu" or "aliasing" in current_target().declared:
        return True
    return current_target().why_not("aliasing") is None
