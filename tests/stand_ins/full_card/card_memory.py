"""An allocator that counts, runs out and reuses freed blocks; and pinned memory."""

import math
import weakref

import torch
from card_defects import broken
from card_streams import current_stream

from torch_conform.sim import backend, memory

TOTAL = 2**30
_LARGE = 2**23  # such blocks are never touched, so cost the host nothing


class Allocator:
    def __init__(self):
        self.allocated = self.peak = self.reserved = self.lost = 0
        self.last_freed = {}  # by stream and size
        self.last_made = None

    def admit(self, size):
        lost = self.lost if broken("the cache is never given up") else 0
        if self.allocated + lost + size > TOTAL:
            plain = broken("running out is a plain error")
            raise (RuntimeError if plain else torch.OutOfMemoryError)("out of memory")

    def place(self, host):
        """The tensor, moved into a freed block if there is one of its size."""
        storage = host.untyped_storage()
        block = self.last_freed.pop((current_stream(), storage.nbytes()), None)
        if broken("new tensors overlap") and self.last_made is not None:
            self.last_made.fill_(0)
        self.last_made = storage if broken("new tensors overlap") else None
        if block is None or host.is_conj() or host.is_neg():
            return host
        current_stream().synchronize()
        block.copy_(storage)
        return host.new_empty(0).set_(block, host.storage_offset(), host.shape, host.stride())

    def track(self, storage):
        self.allocated += storage.nbytes()
        self.peak, self.reserved = (max(n, self.allocated) for n in (self.peak, self.reserved))
        users = vars(storage)["users"] = []
        weakref.finalize(
            storage, self._free, storage.host, storage.nbytes(), current_stream(), users
        )

    def _free(self, block, size, stream, other_users):
        self.allocated -= 0 if broken("frees are not counted") else size
        self.lost += size if broken("the cache is never given up") else 0
        if not other_users and size == block.nbytes() == 2**18:
            self.last_freed[stream, size] = block

    def reset_peak(self):
        self.peak = 2 * TOTAL if broken("the peak is never reset") else self.allocated

    def empty_cache(self):
        if not broken("empty_cache does nothing"):
            self.reserved = self.allocated


ALLOCATOR = Allocator()
_allocate, _on_device, _spoil = backend._allocate, memory.on_device, memory.spoil
_last_pinned = []


def allocate(how, size, *args, **options):
    ALLOCATOR.admit(math.prod(size) * (options.get("dtype") or torch.float32).itemsize)
    return _allocate(how, size, *args, **options)


def on_device(host):
    tensor = _on_device(ALLOCATOR.place(host))
    ALLOCATOR.track(tensor.untyped_storage())
    return tensor


def record_stream(tensor, stream):
    if not broken("record_stream does nothing"):
        tensor.untyped_storage().users.append(stream)


def is_pinned(tensor):
    return "pinned" in vars(tensor.untyped_storage())


def pin_memory(tensor):
    pinned = tensor.clone()
    if broken("pinned memory is reused at once"):
        if _last_pinned and _last_pinned[0]() is None:
            pinned = _last_pinned[1].copy_(tensor).detach()
        _last_pinned[:] = weakref.ref(pinned), pinned.detach()
    vars(pinned.untyped_storage())["pinned"] = True
    return pinned


def install():
    backend._allocate, memory.on_device = allocate, on_device
    memory.spoil = lambda host: host if host.nbytes >= _LARGE else _spoil(host)
    for method in (record_stream, is_pinned, pin_memory):
        setattr(torch.Tensor, method.__name__, method)
