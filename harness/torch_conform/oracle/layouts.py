"""Ways in which the same values can lie in memory."""

import math
from enum import Enum

import torch


class Layout(Enum):
    CONTIGUOUS = "contiguous"
    TRANSPOSED = "transposed"  # the first dimension is the fastest
    STEPPED = "stepped"  # every second element of the last dimension
    OFFSET = "offset"  # dense, but starts one element into its storage, so is not aligned
    CHANNELS_LAST = "channels_last"  # the second dimension is the fastest

    def place(self, values: torch.Tensor, device: torch.device) -> torch.Tensor:
        """A new tensor on `device` with these values, in this layout."""
        # `.to()` would make a view dense, so the buffer moves and the view is taken on the device.
        gap = math.nan if values.is_floating_point() or values.is_complex() else 1
        buffer = torch.full(self._buffer_shape(values.shape), gap, dtype=values.dtype, device="cpu")
        self._view(buffer, values.shape).copy_(values.detach())
        view = self._view(buffer.to(device), values.shape)
        return view.detach().requires_grad_() if values.requires_grad else view

    def _order(self, dimensions: int) -> list[int]:
        """The dimensions from the slowest in memory to the fastest."""
        order = list(range(dimensions))
        if self is Layout.TRANSPOSED:
            return order[::-1]
        return order[:1] + order[2:] + order[1:2] if self is Layout.CHANNELS_LAST else order

    def _buffer_shape(self, shape: torch.Size) -> list[int]:
        if self is Layout.OFFSET:
            return [shape.numel() + 2]
        if self is Layout.STEPPED and shape:
            return [*shape[:-1], 2 * shape[-1]]
        return [shape[dimension] for dimension in self._order(len(shape))]

    def _view(self, buffer: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        if self is Layout.OFFSET:
            return buffer[1:-1].view(shape)
        if self is Layout.STEPPED and shape:
            return buffer[..., ::2]
        order = self._order(len(shape))
        return (
            buffer if order == sorted(order) else buffer.permute(*map(order.index, sorted(order)))
        )


LAYOUTS = tuple(Layout)
