"""Helpers for the expressions of faults: questions about a CPU tensor, and ways to misread one."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torch_conform.sim import memory
from torch_conform.sim.card import CARD

nan, inf = math.nan, math.inf


def is_half(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.float16, torch.bfloat16)


def is_integer(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype is torch.bool)


def is_strided(tensor: Tensor) -> bool:
    return not tensor.is_contiguous()


def is_channels_last(tensor: Tensor) -> bool:
    return is_strided(tensor) and tensor.is_contiguous(memory_format=torch.channels_last)


def is_expanded(tensor: Tensor) -> bool:
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return any(size > 1 and stride == 0 for size, stride in steps)


def has_gaps(tensor: Tensor) -> bool:
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 0 < tensor.numel() <= sum((size - 1) * stride for size, stride in steps)


def memory_from(tensor: Tensor) -> Tensor:
    """Returns the tensor's storage, from the tensor's first element to the end."""
    count = tensor.untyped_storage().nbytes() // tensor.itemsize - int(tensor.storage_offset())
    return tensor.as_strided([max(count, 0)], [1])


def dense(tensor: Tensor) -> Tensor:
    """What a kernel that ignores strides reads. Past the storage's end there are zeros."""
    found = memory_from(tensor)[: tensor.numel()]
    return torch.cat([found, found.new_zeros(tensor.numel() - len(found))]).view(tensor.shape)


def no_offset(tensor: Tensor) -> Tensor:
    return tensor.as_strided(tensor.shape, tensor.stride(), 0)


def detached(tensor: Tensor) -> Tensor:
    """The same view of a copy of its storage."""
    storage = tensor.untyped_storage().clone()
    return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def junk(like: Tensor) -> Tensor:
    return memory.spoil(torch.empty_like(like))


def fill_from(tensor: Tensor, dim: int | None, start: int, value: float = 0) -> Tensor:
    """Returns a copy that holds `value` from `start` on, along `dim` or else when flattened."""
    result = tensor.clone(memory_format=torch.contiguous_format)
    (result.view(-1) if dim is None else result.movedim(dim, 0))[start:] = value
    return result


def drop_tail(tensor: Tensor, dim: int | None, width: int, value: float = 0) -> Tensor:
    """Returns a copy that holds `value` in its last block of `width`, if that is not whole."""
    length = tensor.numel() if dim is None else tensor.shape[dim]
    return fill_from(tensor, dim, length - length % width, value)


def wrapped(tensor: Tensor, dim: int, period: int) -> Tensor:
    """Returns the tensor as it is read with an index that wraps round after `period`."""
    return tensor.index_select(dim, torch.arange(tensor.shape[dim], device=memory.CPU) % period)


def through(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.to(dtype).to(tensor.dtype)


def rounded(number: float, dtype: torch.dtype) -> float:
    return torch.tensor(number, dtype=dtype, device=memory.CPU).item()


def shortened(tensor: Tensor, bits: int, *, truncate: bool = False) -> Tensor:
    """Rounds to float32 with this many bits of fraction, with ties away from zero."""
    unit = 1 << (23 - bits)
    short = (tensor.float().view(torch.int32) + (0 if truncate else unit // 2)) & -unit
    return short.view(torch.float32).where(tensor.isfinite(), tensor.float())


def one_pass_variance(tensor: Tensor, dims: Sequence[int] | None) -> Tensor:
    wide = tensor.to(torch.promote_types(tensor.dtype, torch.float32))
    mean, mean_square = (t.mean([*(dims or ())], keepdim=True) for t in (wide, wide.square()))
    return (mean_square - mean.square()).clamp(min=0)


def narrow_cumsum(tensor: Tensor, dim: int, block: int = 1) -> Tensor:
    """A running sum that is rounded to the tensor's own dtype after each block."""
    # Longer blocks on long rows, so that the loop stays short.
    blocks = tensor.split(max(block, tensor.shape[dim] // 1024), dim)
    sums = [blocks[0].cumsum(dim)]
    for values in blocks[1:]:
        sums.append(sums[-1].narrow(dim, -1, 1) + values.cumsum(dim))
    return torch.cat(sums, dim)


def first_seen(tensor: Tensor) -> Tensor:
    """The values that this same memory held when it was first passed here."""
    seen: dict[object, Tensor] = vars(tensor.untyped_storage()).setdefault("first_seen", {})
    return seen.setdefault((tensor.storage_offset(), tensor.shape, tensor.stride()), tensor.clone())


def seen_before(tensor: Tensor) -> bool:
    known = "first_seen" in vars(tensor.untyped_storage())
    first_seen(tensor)
    return known


def copy_of_generator() -> torch.Generator:
    return CARD.generator.clone_state()


def hidden_after(query: Tensor, key: Tensor, last_seen: Callable[[Tensor], Tensor]) -> Tensor:
    """An additive mask for attention. `last_seen` gives the last key for each query."""
    rows, columns = (torch.arange(x.shape[2], device=memory.CPU) for x in (query, key))
    return torch.where(columns <= last_seen(rows).view(-1, 1), 0, -inf)


def is_replaying() -> bool:
    return CARD.is_replaying
