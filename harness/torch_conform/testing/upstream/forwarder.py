"""What rewritten tests get for `torch.cuda`, `x.cuda()` and `x.is_cuda`."""

import inspect
import os
from collections.abc import Iterator
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

import pytest
import torch
from torch.nn.utils.rnn import PackedSequence

from torch_conform.device.adapter import Adapter

#: The first with bfloat16. A test that asks for a later one wants a feature of NVIDIA's chips.
COMPUTE_CAPABILITY = (8, 0)
_STORAGES = (torch.UntypedStorage, torch.TypedStorage)
# Their functions are also those of `torch.cuda`.
_SUBMODULES = ("memory", "random", "streams", "graphs")


class CudaForwarder:
    ATTRIBUTE = "cuda"

    def __init__(self, adapter: Adapter) -> None:
        self._device_type = adapter.device_type
        self._torch = SimpleNamespace(cuda=_CudaModule(adapter))

    def of(self, owner: Any) -> Any:
        """Returns what has the `cuda` and `is_cuda` that the test means by the owner's."""
        if owner is torch:
            return self._torch
        if isinstance(owner, (torch.Tensor, torch.nn.Module, PackedSequence, *_STORAGES)):
            return _Movable(owner, self._device_type)
        return owner


class _Movable:
    def __init__(self, value: Any, device_type: str) -> None:
        self._value, self._device_type = value, device_type

    @property
    def is_cuda(self) -> bool:
        value = self._value
        if isinstance(value, torch.nn.Module):
            return value.is_cuda  # type: ignore[return-value]
        device = value.data.device if isinstance(value, PackedSequence) else value.device
        return bool(device.type == self._device_type)

    def cuda(self, device: Any = None, non_blocking: bool = False, **options: Any) -> Any:
        if device is None or isinstance(device, int):
            device = self._device_type + ("" if device is None else f":{device}")
        return self._value.to(device=device, non_blocking=non_blocking, **options)


class _TensorType(str):
    """Such as `torch.cuda.FloatTensor`. It is its own name, which `Tensor.type` takes."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._on_the_cpu(*args, **kwargs).to(self.split(".")[1])

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, torch.Tensor) and value.type() == self

    @property
    def dtype(self) -> Any:
        return self._on_the_cpu.dtype

    @property
    def _on_the_cpu(self) -> Any:
        return getattr(torch, self.rpartition(".")[2])


class _CudaModule(ModuleType):
    """`torch.cuda`: the device module's names, then the adapter's, and else a skip."""

    def __init__(self, adapter: Adapter) -> None:
        super().__init__("torch.cuda")
        self._adapter = adapter
        kind = adapter.device_type
        self._defaults: dict[str, Any] = {
            "is_available": lambda: True,
            "is_initialized": adapter.is_started,
            "device_count": adapter.count,
            "current_device": lambda: 0,
            "synchronize": lambda device=None: adapter.synchronize(),
            "is_current_stream_capturing": lambda: False,
            "is_bf16_supported": lambda *args, **kwargs: "bfloat16" not in adapter.lacks,
            "is_tf32_supported": lambda: False,
            "has_magma": False,
            "get_device_name": lambda device=None: adapter.name,
            **dict.fromkeys(("init", "_lazy_init", "empty_cache"), lambda: None),
            **dict.fromkeys(("manual_seed", "manual_seed_all"), adapter.seed),
            "amp": SimpleNamespace(
                autocast=lambda enabled=True, dtype=torch.float16, cache_enabled=True: (
                    torch.autocast(kind, dtype, enabled, cache_enabled)
                ),
                GradScaler=partial(torch.amp.GradScaler, kind),
                custom_fwd=partial(torch.amp.custom_fwd, device_type=kind),
                custom_bwd=partial(torch.amp.custom_bwd, device_type=kind),
            ),
            "OutOfMemoryError": torch.OutOfMemoryError,
        }

    def get_device_capability(self, device: Any = None) -> tuple[int, int]:
        return COMPUTE_CAPABILITY

    def get_device_properties(self, device: Any = None) -> Any:
        own = self._adapter.properties(self._adapter.device(0))
        fields = {name: getattr(own, name) for name in dir(own) if not name.startswith("_")}
        major, minor = COMPUTE_CAPABILITY
        return _Properties(**{"gcnArchName": "", **fields, "major": major, "minor": minor})

    def __getattr__(self, name: str) -> Any:
        real, kind = getattr(torch.cuda, name), self._adapter.device_type
        own_name = name.replace("CUDA", kind.upper())
        if name in _SUBMODULES:
            return self
        if name.startswith("__"):
            return real
        if hasattr(self._adapter.module, own_name):
            return getattr(self._adapter.module, own_name)
        if name in self._defaults:
            return self._defaults[name]
        if name.endswith("Tensor"):
            return _TensorType(f"torch.{kind}.{name}")
        return _in_place_of(real, _Lacking(f"torch.cuda.{name}", f"torch.{kind}"))


class _Properties(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _Lacking(f"a CUDA card's `{name}`", "the device")()


class _Lacking:
    """Skips the test that uses it. A file may use it while it is imported, as `op_db` does."""

    def __init__(self, name: str, owner: str) -> None:
        self._name, self._owner = name, owner

    def __call__(self, *args: Any, **kwargs: Any) -> "_Lacking":
        if "PYTEST_CURRENT_TEST" in os.environ:
            pytest.skip(f"needs {self._name}, which {self._owner} lacks")
        return self

    __getitem__ = __call__

    def __iter__(self) -> Iterator[Any]:
        self()
        return iter(())

    def __getattr__(self, name: str) -> "_Lacking":
        if name.startswith("__"):
            raise AttributeError(name)
        return _Lacking(f"{self._name}.{name}", self._owner)


def _in_place_of(real: Any, lacking: _Lacking) -> Any:
    if inspect.isclass(real) and not issubclass(real, BaseException):
        return type(real.__name__, (), {"__new__": lacking})
    is_a_constant = inspect.isclass(real) or isinstance(real, bool | int | str)
    return real if is_a_constant else lacking
