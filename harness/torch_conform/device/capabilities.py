"""Finds a device's capabilities, by trying each feature and looking at the result."""

import io
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

import torch

from torch_conform.device import attention_kernels
from torch_conform.device.adapter import Adapter
from torch_conform.device.fallback_watch import FallbackWatch
from torch_conform.results import fallbacks
from torch_conform.results.text import describe


class ProbeTarget(Protocol):
    """The part of `Target` that a probe may use."""

    adapter: Adapter
    fallbacks: FallbackWatch | None

    @property
    def device(self) -> torch.device: ...

    @property
    def interprets_triton(self) -> bool: ...


CapabilityProbe = Callable[[ProbeTarget], object]
Operation = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

_ARITHMETIC: list[Operation] = [torch.add, torch.mul]


class MissingCapabilityError(Exception):
    """Raised by a probe, with the reason in plain words."""


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def expect(what: str, actual: object, wanted: object) -> None:
    if actual != wanted:
        raise MissingCapabilityError(f"{what} is {actual}, not {wanted}")


def _has_dtype(dtype: torch.dtype, target: ProbeTarget) -> None:
    """Checks that the device can store the dtype, cast to it and compute in it.

    Storing is not enough, since a copy keeps the bits of any dtype.
    """
    if dtype.is_floating_point or dtype.is_complex:
        values: list[float] = [1 + torch.finfo(dtype).eps, -2.0]
    else:
        values = [True, False] if dtype is torch.bool else [torch.iinfo(dtype).max, 1]
    sent, name = torch.tensor(values, dtype=dtype), dtype_name(dtype)
    moved = sent.to(target.device)
    expect(f"the dtype of a {name} tensor on the device", moved.dtype, dtype)
    expect("what comes back", moved.cpu().tolist(), sent.tolist())
    ordinary = torch.ones(2).to(target.device)
    with suppress(RuntimeError, TypeError):  # a missing cast is for its own tests to report
        expect(f"the dtype of a cast to {name} on the device", ordinary.to(dtype).dtype, dtype)
    # torch has no arithmetic in float8. What a new port lacks in float32 too says nothing.
    operations = [] if name.startswith("float8") else _ARITHMETIC
    usable = [each for each in operations if not _why_not_computed(each, ordinary)]
    obstacles = [_why_not_computed(each, moved) for each in usable]
    if obstacles and all(obstacles):
        cause = target.adapter.summarize_error(str(obstacles[0]))
        raise MissingCapabilityError(f"it stores {name}, but does not compute in it: {cause}")


def _why_not_computed(operation: Operation, x: torch.Tensor) -> str | None:
    """Returns why the device cannot run the operation in `x`'s dtype, or None if it can.

    A wrong value is no obstacle: it must fail tests, not skip them.
    """
    try:
        result = operation(x, x).cpu()
    except (RuntimeError, TypeError) as error:
        return describe(error)
    if result.dtype is not x.dtype:
        return f"{operation.__name__} gives {dtype_name(result.dtype)}"
    if x.dtype.to_real() is torch.float64:
        narrow = x.cpu().to(torch.complex64 if x.is_complex() else torch.float32)
        if result.tolist() == operation(narrow, narrow).tolist():
            return f"{operation.__name__} has only float32's digits"
    return None


def _inf_nan(target: ProbeTarget) -> None:
    large = torch.tensor([3e38]).to(target.device)
    expect("3e38 + 3e38", (large + large).cpu().item(), float("inf"))


def _needs_in_module(name: str, target: ProbeTarget, use_torchs_own: Callable[[], object]) -> None:
    """Raises if the device's module lacks `name`, and says whether `torch.<name>` works."""
    if hasattr(target.adapter.module, name):
        return
    missing = f"there is no torch.{target.adapter.device_type}.{name}"
    try:
        use_torchs_own()
    except Exception as error:
        raise MissingCapabilityError(f"{missing}, and torch.{name} says: {error}") from None
    raise MissingCapabilityError(f"{missing}, which the tests use, though torch.{name} works")


def _events(target: ProbeTarget) -> None:
    _needs_in_module("Event", target, lambda: torch.Event(target.device).record())
    event = target.adapter.module.Event()
    event.record()
    event.synchronize()
    expect("query() of a finished event", event.query(), True)


def _memory_stats(target: ProbeTarget) -> None:
    before = target.adapter.module.memory_allocated()
    held = torch.empty(2**20, device=target.device)
    grown = target.adapter.module.memory_allocated() - before
    expect("whether memory_allocated() counts a new tensor", grown >= held.nbytes, True)


def _aliasing(target: ProbeTarget) -> None:
    # Either write will do: one wrong operator must fail tests, not weaken them.
    base = torch.zeros(4).to(target.device)
    base.as_strided([2], [1], 0).add_(1)
    base.as_strided([2], [1], 2).copy_(torch.ones(2).to(target.device))
    if not base.cpu().any():
        raise MissingCapabilityError("a write through as_strided does not reach its base")


# These use a feature once. Whether it is right is for the suites to say.


def _streams(target: ProbeTarget) -> None:
    _needs_in_module("Stream", target, lambda: torch.Stream(target.device))
    module = target.adapter.module
    with module.stream(module.Stream()):
        torch.ones(4).to(target.device).clone()
        module.current_stream().synchronize()


def _generator(target: ProbeTarget) -> None:
    generator = torch.Generator(target.device).manual_seed(1)
    torch.empty(4, device=target.device).uniform_(generator=generator).cpu()


def _module_has(*functions: str, module: str = "module") -> CapabilityProbe:
    def probe(target: ProbeTarget) -> None:
        found, name = getattr(target.adapter, module), f"torch.{target.adapter.device_type}"
        if found is None:
            raise MissingCapabilityError(f"there is no {name}")
        if missing := [function for function in functions if not hasattr(found, function)]:
            raise MissingCapabilityError(f"{name} has no {', '.join(missing)}")

    return probe


def _own_memory(target: ProbeTarget) -> None:
    if target.device.type == "cpu":
        raise MissingCapabilityError("the device is the host")


def _storage(target: ProbeTarget) -> None:
    storage = torch.ones(4).to(target.device).untyped_storage()
    expect("the device of a tensor's storage", storage.device.type, target.device.type)
    expect("whether a tensor's storage has an address", storage.data_ptr() != 0, True)


def _storage_resize(target: ProbeTarget) -> None:
    _storage(target)
    torch.ones(4).to(target.device).untyped_storage().resize_(0)


def _accelerator(target: ProbeTarget) -> None:
    named = torch.accelerator.current_accelerator()
    expect("torch.accelerator's device", named and named.type, target.device.type)


def _pinned_memory(target: ProbeTarget) -> None:
    _accelerator(target)  # which is the device that torch pins for
    torch.ones(4).pin_memory()


def _staging(target: ProbeTarget) -> None:
    """Checks that the host can stage data for the device.

    DDP sends its list of used parameters through pinned memory, to any device but the host.
    """
    if target.device.type != "cpu":
        _pinned_memory(target)


def _sparse(target: ProbeTarget) -> None:
    torch.ones(4).to_sparse().to(target.device).to_dense().cpu()


def _serialization(target: ProbeTarget) -> None:
    torch.save(torch.ones(4).to(target.device), io.BytesIO())


def _autocast(target: ProbeTarget) -> None:
    if not torch.amp.is_autocast_available(target.device.type):
        raise MissingCapabilityError(f"torch has no autocast for {target.device.type}")
    # Any cast will do: one missing rule must fail tests, not skip them.
    x = torch.ones(1, 1, 1).to(target.device)
    with torch.autocast(target.device.type):
        products = [x[0].mm(x[0]), x.bmm(x), torch.nn.functional.linear(x, x[0])]
    if all(product.dtype is torch.float32 for product in products):
        raise MissingCapabilityError("autocast leaves every product in float32")


def _autocast_in(dtype: torch.dtype, target: ProbeTarget) -> None:
    """Checks that autocast works in this dtype.

    torch turns autocast off for a dtype that the back end does not list.
    """
    with torch.autocast(target.device.type, dtype):
        if not torch.is_autocast_enabled(target.device.type):
            raise MissingCapabilityError(f"its get_amp_supported_dtype() leaves out {dtype}")


def _collectives(target: ProbeTarget) -> None:
    backend = target.adapter.collective_backend
    if backend is None:
        raise MissingCapabilityError("the adapter names no collective_backend")
    if not torch.distributed.is_available() or not torch.distributed.is_backend_available(backend):
        raise MissingCapabilityError(f"this torch was built without {backend}")


def _device_mesh(target: ProbeTarget) -> None:
    _collectives(target)
    _module_has("device_count", "set_device")(target)


def _fsdp(target: ProbeTarget) -> None:
    _device_mesh(target)
    _module_has("Stream", "Event", "stream", "current_stream")(target)


def _attention_kernel(name: str, target: ProbeTarget) -> None:
    if not attention_kernels.is_used(name, target.device):
        raise MissingCapabilityError("the device runs something else when it is asked for")


def _graphs(target: ProbeTarget) -> None:
    try:
        target.adapter.new_graph()
    except AttributeError:
        kind = target.adapter.device_type
        raise MissingCapabilityError(f"there is no torch.{kind}.{kind.upper()}Graph") from None


def _compile(target: ProbeTarget) -> None:
    compiled = torch.compile(lambda x: x * 2 + 1, backend=target.adapter.compile_backend)
    compiled(torch.ones(4).to(target.device)).cpu()


def _triton(target: ProbeTarget) -> None:
    try:
        from torch_conform.device.triton_probes.basic import doubled
    except ModuleNotFoundError as error:
        raise MissingCapabilityError(f"{error.name} is not installed") from None
    doubled(torch.ones(4).to(target.device)).cpu()


def _triton_compiler(target: ProbeTarget) -> None:
    _triton(target)
    if target.interprets_triton:
        raise MissingCapabilityError("Triton runs under its interpreter")


def _triton_tuples(target: ProbeTarget) -> None:
    _triton(target)
    import triton

    try:
        from torch_conform.device.triton_probes.tuples import subtracted

        subtracted(*(torch.ones(4).to(target.device) for _ in range(2))).cpu()
    except Exception as error:
        raise MissingCapabilityError(
            f"Triton {triton.__version__} cannot pass tuples of tensors and functions to a "
            f"kernel: {describe(error).splitlines()[-1].strip()}"
        ) from None


def _visible_fallbacks(target: ProbeTarget) -> None:
    if target.fallbacks is None:
        raise MissingCapabilityError("its adapter says that it never falls back")
    if why := target.fallbacks.why_blind(target.device):
        raise MissingCapabilityError(why)


DTYPES = (
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz),
    *(torch.complex64, torch.complex128),
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
)

#: What the runtime suite asks for. A complete port has all of them.
RUNTIME: dict[str, CapabilityProbe] = {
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

PROBES: dict[str, CapabilityProbe] = {
    **{dtype_name(dtype): partial(_has_dtype, dtype) for dtype in DTYPES},
    "inf_nan": _inf_nan,
    **RUNTIME,
    "autocast_float16": partial(_autocast_in, torch.float16),
    "autocast_bfloat16": partial(_autocast_in, torch.bfloat16),
    "sparse": _sparse,
    "staging": _staging,
    "collectives": _collectives,
    "device_mesh": _device_mesh,
    "fsdp": _fsdp,
    **{name: partial(_attention_kernel, name) for name in attention_kernels.KERNELS},
    "graphs": _graphs,
    "compile": _compile,
    "triton": _triton,
    "triton_compiler": _triton_compiler,
    "triton_tuples": _triton_tuples,
    fallbacks.VISIBLE: _visible_fallbacks,
}
