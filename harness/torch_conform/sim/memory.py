"""The device's memory. Each storage points at a host storage, so the CPU's kernels can work on it.

A Python back end has no allocator, and torch follows the null pointer wherever it wants one.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, UntypedStorage

CPU = torch.device("cpu")
CPU_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
# NaN in float16, about 3e38 in float32 and bfloat16, and large in every integer type.
JUNK = 0x7F

_set_storage = torch.ops.aten.set_.source_Storage_storage_offset
_storage_at: Any = torch._C._construct_storage_from_data_pointer


@cache
def device() -> torch.device:
    return torch.device(torch._C._get_privateuse1_backend_name(), 0)


def _device_storage(host: UntypedStorage) -> UntypedStorage:
    storage: UntypedStorage = _storage_at(host.data_ptr(), device(), host.nbytes())
    # torch keeps a storage's Python object, and so this attribute, for as long as the storage.
    vars(storage)["host"] = host
    return storage


def _host_storage(storage: UntypedStorage) -> UntypedStorage:
    host: UntypedStorage | None = getattr(storage, "host", None)
    # A slice of a storage is made in C++, and has only the pointer.
    return _storage_at(storage.data_ptr(), CPU, storage.nbytes()) if host is None else host


def _copy_lazy_bits(source: Tensor, target: Tensor) -> None:
    if source.is_conj() != target.is_conj():
        torch._C._set_conj(target, source.is_conj())
    if source.is_neg() != target.is_neg():
        torch._C._set_neg(target, source.is_neg())


def on_host(tensor: Tensor) -> Tensor:
    """A CPU tensor over the same memory."""
    alias = torch.empty(0, dtype=tensor.dtype, device=CPU).set_(
        _host_storage(tensor.untyped_storage()),
        tensor.storage_offset(),
        tensor.shape,
        tensor.stride(),
    )
    _copy_lazy_bits(tensor, alias)
    return alias


def on_device(host: Tensor) -> Tensor:
    """A device tensor over the same memory."""
    if host.layout is not torch.strided or host.is_quantized:
        raise NotImplementedError(f"the {device().type} device has only dense, unquantized tensors")
    if host._is_zerotensor():
        host = torch.zeros(host.shape, dtype=host.dtype, device=CPU)
    tensor = torch._C._acc.create_empty_tensor((0,), host.dtype)
    _point(tensor, _device_storage(host.untyped_storage()), host)
    return tensor


def follow(tensor: Tensor, alias: Tensor) -> None:
    """Gives a tensor whatever shape and memory a kernel has given its alias."""
    storage, host = tensor.untyped_storage(), alias.untyped_storage()
    if storage.data_ptr() != host.data_ptr() or storage.nbytes() != host.nbytes():
        _point(tensor, _device_storage(host), alias)
    elif _geometry(tensor) != _geometry(alias):
        _point(tensor, storage, alias)
    else:
        _copy_lazy_bits(alias, tensor)


def _geometry(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.storage_offset(), tensor.shape, tensor.stride()


def _point(tensor: Tensor, storage: UntypedStorage, like: Tensor) -> None:
    _set_storage.redispatch(CPU_KEYS, tensor, storage, *_geometry(like))
    _copy_lazy_bits(like, tensor)


def set_storage(
    tensor: Tensor, storage: UntypedStorage, offset: int, size: Sequence[int], stride: Any = ()
) -> Tensor:
    """`Tensor.set_`, which grows the storage if it has to."""
    if storage.device.type != tensor.device.type:
        raise RuntimeError(f"a tensor on {tensor.device} cannot use storage on {storage.device}")
    host = _host_storage(storage)
    alias = torch.empty(0, dtype=tensor.dtype, device=CPU).set_(host, offset, size, stride)
    _copy_lazy_bits(tensor, alias)
    _point(tensor, storage if storage.nbytes() == host.nbytes() else _device_storage(host), alias)
    return tensor


def spoil(host: Tensor) -> Tensor:
    """Fills new memory with junk: zeros would hide an output that is never written."""
    if host.numel():
        storage: Any = host.untyped_storage()
        storage.fill_(1 if host.dtype is torch.bool else JUNK)
    return host


def stand_in_for_the_allocator() -> None:
    """Lets Python make storages on the device, which deepcopy and torch.load do."""
    construct, new = UntypedStorage.__new__, UntypedStorage.new

    def construct_anywhere(cls: type[UntypedStorage], *args: Any, **kwargs: Any) -> UntypedStorage:
        wanted = kwargs.get("device")
        if wanted is None or torch.device(wanted).type != device().type:
            return construct(cls, *args, **kwargs)
        return _device_storage(construct(cls, *args))

    def new_anywhere(self: UntypedStorage) -> Any:
        return UntypedStorage(device=self.device) if self.device == device() else new(self)

    UntypedStorage.__new__ = staticmethod(construct_anywhere)  # type: ignore[assignment]
    UntypedStorage.new = new_anywhere  # type: ignore[assignment]
