"""What a device can do, each found by trying it and looking at the value."""

import io
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from torch_conform.device.target import Target

Probe = Callable[["Target"], object]


class MissingCapabilityError(Exception):
    """Raised by a probe, with the reason in plain words."""


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def expect(what: str, actual: object, wanted: object) -> None:
    if actual != wanted:
        raise MissingCapabilityError(f"{what} is {actual}, not {wanted}")


def _holds_dtype(dtype: torch.dtype, target: "Target") -> None:
    # Only storage is probed. Wrong arithmetic must fail tests, not skip them.
    if dtype.is_floating_point or dtype.is_complex:
        values: list[float] = [1 + torch.finfo(dtype).eps, -2.0]
    else:
        values = [True, False] if dtype is torch.bool else [torch.iinfo(dtype).max, 1]
    sent = torch.tensor(values, dtype=dtype)
    moved = sent.to(target.device)
    expect(f"the dtype of a {dtype_name(dtype)} tensor on the device", moved.dtype, dtype)
    expect("what comes back", moved.cpu().tolist(), sent.tolist())


def _inf_nan(target: "Target") -> None:
    large = torch.tensor([3e38]).to(target.device)
    expect("3e38 + 3e38", (large + large).cpu().item(), float("inf"))


def _events(target: "Target") -> None:
    event = target.adapter.module.Event()
    event.record()
    event.synchronize()
    expect("query() of a finished event", event.query(), True)


def _memory_stats(target: "Target") -> None:
    before = target.adapter.module.memory_allocated()
    held = torch.empty(2**20, device=target.device)
    grown = target.adapter.module.memory_allocated() - before
    expect("whether memory_allocated() counts a new tensor", grown >= held.nbytes, True)


def _aliasing(target: "Target") -> None:
    # Either write will do: one wrong operator must fail tests, not weaken them.
    base = torch.zeros(4).to(target.device)
    base.as_strided([2], [1], 0).add_(1)
    base.as_strided([2], [1], 2).copy_(torch.ones(2).to(target.device))
    if not base.cpu().any():
        raise MissingCapabilityError("a write through as_strided does not reach its base")


# These ask only whether a feature is there. Whether it is right is for the suites to say.


def _streams(target: "Target") -> None:
    module = target.adapter.module
    with module.stream(module.Stream()):
        module.current_stream().synchronize()


def _generator(target: "Target") -> None:
    torch.Generator(target.device).manual_seed(1)


def _module_has(*functions: str, module: str = "module") -> Probe:
    def probe(target: "Target") -> None:
        found, name = getattr(target.adapter, module), f"torch.{target.adapter.device_type}"
        if found is None:
            raise MissingCapabilityError(f"there is no {name}")
        if missing := [function for function in functions if not hasattr(found, function)]:
            raise MissingCapabilityError(f"{name} has no {', '.join(missing)}")

    return probe


def _own_memory(target: "Target") -> None:
    if target.device.type == "cpu":
        raise MissingCapabilityError("the device is the host")


def _storage(target: "Target") -> None:
    storage = torch.ones(4).to(target.device).untyped_storage()
    expect("the device of a tensor's storage", storage.device.type, target.device.type)
    expect("whether a tensor's storage has an address", storage.data_ptr() != 0, True)


def _storage_resize(target: "Target") -> None:
    _storage(target)
    torch.ones(4).to(target.device).untyped_storage().resize_(0)


def _accelerator(target: "Target") -> None:
    named = torch.accelerator.current_accelerator()
    expect("torch.accelerator's device", named and named.type, target.device.type)


def _pinned_memory(target: "Target") -> None:
    _accelerator(target)  # which is the device that torch pins for
    torch.ones(4).pin_memory()


def _staging(target: "Target") -> None:
    """DDP sends its list of used parameters through pinned memory, to any device but the host."""
    if target.device.type != "cpu":
        _pinned_memory(target)


def _sparse(target: "Target") -> None:
    torch.ones(4).to_sparse().to(target.device)


def _serialization(target: "Target") -> None:
    torch.save(torch.ones(4).to(target.device), io.BytesIO())


def _autocast(target: "Target") -> None:
    if not torch.amp.is_autocast_available(target.device.type):
        raise MissingCapabilityError(f"torch has no autocast for {target.device.type}")
    # Any cast will do: one missing rule must fail tests, not skip them.
    x = torch.ones(1, 1, 1).to(target.device)
    with torch.autocast(target.device.type):
        products = [x[0].mm(x[0]), x.bmm(x), torch.nn.functional.linear(x, x[0])]
    if all(product.dtype is torch.float32 for product in products):
        raise MissingCapabilityError("autocast leaves every product in float32")


def _collectives(target: "Target") -> None:
    backend = target.adapter.collective_backend
    if backend is None:
        raise MissingCapabilityError("the adapter names no collective_backend")
    if not torch.distributed.is_available() or not torch.distributed.is_backend_available(backend):
        raise MissingCapabilityError(f"this torch was built without {backend}")


def _compile(target: "Target") -> None:
    compiled = torch.compile(lambda x: x * 2 + 1, backend=target.adapter.compile_backend)
    compiled(torch.ones(4).to(target.device)).cpu()


def _triton(target: "Target") -> None:
    try:
        from torch_conform.device.triton_probe import doubled
    except ModuleNotFoundError as error:
        raise MissingCapabilityError(f"{error.name} is not installed") from None
    doubled(torch.ones(4).to(target.device)).cpu()


def _triton_compiler(target: "Target") -> None:
    _triton(target)
    if target.interprets_triton:
        raise MissingCapabilityError("Triton runs under its interpreter")


DTYPES = (
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.float8_e4m3fn, torch.float8_e5m2, torch.complex64, torch.complex128),
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
)

#: What the runtime suite asks for. A complete port has all of them.
RUNTIME: dict[str, Probe] = {
    "streams": _streams,
    "events": _events,
    "memory_stats": _memory_stats,
    "generator": _generator,
    "aliasing": _aliasing,
    "own_memory": _own_memory,
    "storage": _storage,
    "storage_resize": _storage_resize,
    "pinned_memory": _pinned_memory,
    "memory_limit": _module_has("mem_get_info", "empty_cache"),
    "device_module": _module_has(),
    "device_properties": _module_has("get_device_properties", "get_device_name"),
    "current_device": _module_has("current_device", "set_device", "device"),
    "accelerator": _accelerator,
    "rng_state": _module_has("get_rng_state", "set_rng_state", module="random_module"),
    "serialization": _serialization,
    "autocast": _autocast,
}

PROBES: dict[str, Probe] = {
    **{dtype_name(dtype): partial(_holds_dtype, dtype) for dtype in DTYPES},
    "inf_nan": _inf_nan,
    **RUNTIME,
    "sparse": _sparse,
    "staging": _staging,
    "collectives": _collectives,
    "compile": _compile,
    "triton": _triton,
    "triton_compiler": _triton_compiler,
}
