"""Registers the device with torch. That computes nothing, so the process can still be forked."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.utils import backend_registration

from torch_conform.device import kernel_trace
from torch_conform.sim import autocast, compiler, fused, memory, recurrent
from torch_conform.sim.catalogue import chosen_faults
from torch_conform.sim.kernel import Kernel, MetadataKernel, PythonKernel
from torch_conform.sim.module import SimModule
from torch_conform.sim.planting import plant

__all__ = ["SimModule", "register"]

KEY = "PrivateUse1"

_METADATA_ONLY = (
    *("as_strided", "view", "_reshape_alias", "unfold"),
    *("view_as_real", "view_as_complex", "is_set_to"),
)
# torch would build these from other operators, slowly or from ones that only a vendor has.
_WHOLE = (
    *("copy_", "_to_copy", "clone", "_convolution", "convolution_backward"),
    *("conj_physical_", "mode.values", "_grouped_mm"),
)

# Registrations last as long as their library.
_libraries: list[torch.library.Library] = []


def register(name: str = "sim", module: SimModule | None = None) -> None:
    """Makes `torch.device(name)` this device, and `torch.<name>` its module."""
    if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        raise RuntimeError(f"torch {torch.__version__} cannot have a back end written in Python")
    taken = torch._C._get_privateuse1_backend_name()
    if _libraries and taken == name:
        return
    if taken != "privateuseone":
        raise RuntimeError(
            f"a process can have one out-of-tree device, and this one has '{taken}' already "
            "(TORCH_DEVICE_BACKEND_AUTOLOAD=0 stops torch from loading an installed one)"
        )
    plant(chosen_faults())
    compiler.plant(chosen_faults())
    backend_registration._setup_privateuseone_for_python_backend(name, module or SimModule(name))
    memory.stand_in_for_the_allocator()
    aten, everything = _library("aten"), _library("_")
    for operator, kernel in _kernels().items():
        aten.impl(operator, kernel, KEY)
    for key in (KEY, f"Autograd{KEY}"):
        aten.impl("_thnn_fused_lstm_cell", recurrent.lstm_cell, key)
        aten.impl("_thnn_fused_gru_cell", recurrent.gru_cell, key)
        aten.impl("_has_compatible_shallow_copy_type", _can_swap_data, key)
    aten.impl("scaled_dot_product_attention", fused.choose_attention, f"Autograd{KEY}")
    autocast.register(aten, everything)
    if torch.distributed.is_available():
        _register_gloo(name)


def _library(namespace: str) -> torch.library.Library:
    _libraries.append(torch.library.Library(namespace, "IMPL"))
    return _libraries[-1]


def _cpu_operators(namespace: str) -> list[str]:
    names = torch._C._dispatch_get_registrations_for_dispatch_key("CPU")
    return [name for name in names if name.startswith(f"{namespace}::")]


def _kernels() -> dict[str, Callable[..., Any]]:
    # Composite operators are left to torch, which differentiates them through their parts.
    is_composite = torch._C._dispatch_has_kernel_for_dispatch_key
    names = [n for n in _cpu_operators("aten") if not is_composite(n, "CompositeImplicitAutograd")]
    kernels: dict[str, Callable[..., Any]] = {
        name: Kernel(name) for name in (*names, *(f"aten::{name}" for name in _WHOLE))
    }
    kernels |= {f"aten::{name}": MetadataKernel(f"aten::{name}") for name in _METADATA_ONLY}
    kernels |= {f"aten::{n}": PythonKernel(f"aten::{n}", f) for n, f in fused.KERNELS.items()}
    return kernels | {
        "aten::empty.memory_format": partial(_allocate, torch.empty),
        "aten::empty_strided": partial(_allocate, torch.empty_strided),
        "aten::set_.source_Storage_storage_offset": memory.set_storage,
        "aten::set_.source_Storage": _set_to_storage,
        "aten::set_.source_Tensor": _set_to_tensor,
    }


@kernel_trace.recording(False)
def _allocate(allocate: Callable[..., Tensor], *args: Any, **options: Any) -> Tensor:
    if options.get("pin_memory"):
        raise RuntimeError("Only dense CPU tensors can be pinned")
    host = allocate(*args, **options | {"device": memory.CPU})
    is_filled = torch.are_deterministic_algorithms_enabled()  # by torch, with NaN
    return memory.on_device(host if is_filled else memory.spoil(host))


def _can_swap_data(tensor: Tensor, source: Tensor) -> bool:
    """Whether `source` can be the tensor's data, so that `Module.to` works in place as on CUDA."""
    return all(t.layout is torch.strided and not t.is_meta for t in (tensor, source))


def _set_to_storage(tensor: Tensor, storage: UntypedStorage) -> Tensor:
    return memory.set_storage(tensor, storage, 0, [storage.nbytes() // tensor.itemsize])


def _set_to_tensor(tensor: Tensor, source: Tensor) -> Tensor:
    offset = int(source.storage_offset())
    return memory.set_storage(
        tensor, source.untyped_storage(), offset, source.shape, source.stride()
    )


def _register_gloo(name: str) -> None:
    """Registers Gloo for the device. It knows only the CPU and CUDA, so it gets CPU aliases."""
    torch.distributed.Backend.backend_capability["gloo"].append(name)
    torch.distributed.Backend.default_device_backend_map[name] = "gloo"
    c10d = _library("c10d")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that these replace torch's own
        for operator in _cpu_operators("c10d"):
            c10d.impl(operator, Kernel(operator), KEY)
