"""Puts operands on a device, in a layout, so that every write to or round them can be seen."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

import torch
from torch import Tensor

from torch_conform.device.target import current_adapter, current_target
from torch_conform.oracle.compare import identical
from torch_conform.results import facts

CPU = torch.device("cpu")
# Wider than any vector store, and it keeps what follows aligned.
_GUARD = 64


class Placement(Enum):
    """All but the first are views between two guard bands, and their gaps are guarded too."""

    AS_GIVEN = "as given"
    GUARDED = "between guard bands"
    OFFSET = "at an odd offset"
    TRANSPOSED = "transposed"
    CHANNELS_LAST = "channels-last"
    STEPPED = "stepped"
    PADDED = "with padded rows"
    CONJUGATED = "lazily conjugated"

    def changes(self, tensor: Tensor) -> bool:
        if self is Placement.CONJUGATED:
            return tensor.is_complex()
        if self in (Placement.GUARDED, Placement.OFFSET):
            return True
        if self is Placement.CHANNELS_LAST and tensor.dim() < 3:
            return False
        pairs = zip(self.strides(tensor.shape), _dense(tensor.shape), tensor.shape, strict=True)
        return tensor.numel() > 0 and any(ours != usual and size > 1 for ours, usual, size in pairs)

    def strides(self, shape: torch.Size) -> list[int]:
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

    @property
    def offset(self) -> int:
        """Only the layouts that are about offsets have one, so that a failure has one cause."""
        return {Placement.GUARDED: _GUARD, Placement.OFFSET: _GUARD + 1}.get(self, 0)


def _dense(shape: tuple[int, ...]) -> list[int]:
    return [math.prod(max(size, 1) for size in shape[index + 1 :]) for index in range(len(shape))]


def poison(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Values that spoil whatever reads them, and that no result is likely to hold."""
    is_float = dtype.is_floating_point or dtype.is_complex
    return torch.full(shape, math.nan if is_float else 0x5B, dtype=dtype)


def fetch(tensor: Tensor) -> Tensor:
    return tensor.detach().cpu().resolve_conj().resolve_neg()


def _uploaded(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor.to(device, non_blocking=current_adapter().can_queue_uploads, copy=True)


def _storage(tensor: Tensor) -> Tensor:
    count = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.as_strided((count,), (1,), 0)


def with_storage(tensor: Tensor, convert: Callable[[Tensor], Tensor]) -> Tensor:
    """The same view of a converted copy of the tensor's whole storage."""
    converted = convert(_storage(tensor.detach()))
    return converted.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


@dataclass
class Placed:
    tensor: Tensor  # on the device
    _base: Tensor  # all of its memory, on the device
    _sent: Tensor  # what that held at first, on the CPU
    _view: Callable[[Tensor], Tensor]

    def is_untouched(self) -> bool:
        return identical(fetch(self._base), self._sent)

    def read(self) -> Tensor:
        """Its values, read through the base: a write that missed the base does not count."""
        return fetch(self._view(fetch(self._base)))

    def stray_writes(self) -> int:
        """How many elements round the tensor, or in its gaps, have changed."""
        if self._base is self.tensor:
            return 0
        now, sent = fetch(self._base), self._sent
        changed = (now != sent) & ~(now.isnan() & sent.isnan())
        self._view(changed).fill_(False)
        return int(changed.sum())


def place(values: Tensor, placement: Placement, device: torch.device) -> Placed:
    """`.to()` would make a view dense, so a buffer moves and the view is taken on the device."""
    values = values.detach()
    shape, strides, offset = values.shape, list(values.stride()), int(values.storage_offset())
    if placement is not Placement.AS_GIVEN:
        strides, offset = placement.strides(shape), placement.offset
    elif values.is_contiguous() and values.nbytes == values.untyped_storage().nbytes():
        moved = _uploaded(values, device)
        return Placed(moved, moved, values, lambda base: base)

    def view(base: Tensor) -> Tensor:
        strided = base.as_strided(shape, strides, offset)
        return strided.conj() if placement is Placement.CONJUGATED else strided

    if placement is Placement.AS_GIVEN:
        sent = _storage(values)
    else:
        extent = sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
        sent = poison((offset + extent + 1 + _GUARD,), values.dtype)
        view(sent).copy_(values)
    base = _uploaded(sent, device)
    if _views_alias(device):
        return Placed(view(base), base, sent, view)
    # Or every operator would fail for that one defect, which the runtime suite reports.
    facts.label("the device's views are copies, so writes round an operand cannot be seen")
    tensor = view(base)
    return Placed(tensor, tensor, values, lambda base: base)


def _views_alias(device: torch.device) -> bool:
    if device.type == "cpu" or "aliasing" in current_target().declared:
        return True
    return current_target().why_not("aliasing") is None


def poison_free_memory(like: list[Tensor], device: torch.device) -> None:
    """An allocator hands out what was freed last, so results like these will start poisoned."""
    held = [_uploaded(poison(tensor.shape, tensor.dtype), device) for tensor in like]
    held.clear()
