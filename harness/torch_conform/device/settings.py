"""Process-wide settings that a test can leave changed, and how to put them back."""

import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import _pop_mode
from typing_extensions import Self

# Importing PyTorch's own test base forbids plain assignment to the back ends' flags.
unfrozen = torch.backends.__allow_nonbracketed_mutation


@dataclass(frozen=True)
class Setting:
    """One piece of global state, such as a vendor's reduced-precision flag."""

    name: str
    read: Callable[[], Any]
    write: Callable[[Any], object]

    @classmethod
    def attribute(cls, path: str) -> Self:
        """The setting that is assigned as `torch.some.path = value`."""
        *parents, attribute = path.split(".")[1:]
        owner: Any = torch
        for parent in parents:
            owner = getattr(owner, parent)

        def write(value: Any) -> None:
            with unfrozen():
                setattr(owner, attribute, value)

        return cls(path, partial(getattr, owner, attribute), write)


SavedSettings = list[tuple[Setting, Any]]


def snapshot(settings: Sequence[Setting]) -> SavedSettings:
    return [(setting, setting.read()) for setting in settings]


def restore(saved: SavedSettings) -> None:
    # In order, reading each afresh: writing one precision flag can change the later ones.
    for setting, value in saved:
        if setting.read() != value:
            setting.write(value)


@contextmanager
def preserved(settings: Sequence[Setting]) -> Iterator[None]:
    saved = snapshot(settings)
    try:
        yield
    finally:
        restore(saved)


def _fp32_precision(backend: str, op: str) -> Setting:
    def read() -> str:
        return torch._C._get_fp32_precision_getter(backend, op)

    def write(value: str) -> None:
        # 'none' inherits from the parent, and reading does not tell an inherited value apart.
        torch._C._set_fp32_precision_setter(backend, op, "none")
        if read() != value:
            torch._C._set_fp32_precision_setter(backend, op, value)

    return Setting(f"fp32_precision of {backend}.{op}", read, write)


# Parents come before the settings that inherit from them.
_FP32_PRECISIONS = [_fp32_precision("generic", "all")] + [
    _fp32_precision(backend, op)
    for backend in ("cuda", "mkldnn")
    for op in ("all", "matmul", "conv", "rnn")
]
if not hasattr(torch._C, "_get_fp32_precision_getter"):  # before torch 2.9
    _FP32_PRECISIONS = []


def _legacy_precision(name: str, read: Callable[[], Any], write: Callable[[Any], None]) -> Setting:
    """Returns the setting for an old-style precision flag, such as `allow_tf32`.

    torch refuses to read an old-style flag while the `fp32_precision`s contradict it.
    """

    def read_despite_conflict() -> Any:
        try:
            return read()
        except RuntimeError:
            with preserved(_FP32_PRECISIONS):
                for agreeing in ("ieee", "tf32"):
                    for setting in _FP32_PRECISIONS:
                        setting.write(agreeing)
                    try:
                        return read()
                    except RuntimeError:
                        continue
            raise

    return Setting(name, read_despite_conflict, write)


def _default_device() -> torch.device | None:
    context = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    return context and context.device


def _write_determinism(mode: tuple[bool, bool]) -> None:
    enabled, warn_only = mode
    torch.use_deterministic_algorithms(enabled, warn_only=warn_only)


def _saved_tensor_hooks() -> object:
    top = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)  # from torch 2.8
    return top and top(True)


def _unwind_saved_tensor_hooks(wanted: object) -> None:
    # In torch 2.11 a checkpoint that raised pops its hooks when it is collected, which must not
    # be in the middle of the next test.
    for name in ("last_exc", "last_type", "last_value", "last_traceback"):
        vars(sys).pop(name, None)  # pytest keeps a failure's frames there
    gc.collect()
    while _saved_tensor_hooks() not in (wanted, None):
        torch._C._autograd._pop_saved_tensors_default_hooks()


def _unwind_dispatch_modes(depth: int) -> None:
    while torch._C._len_torch_dispatch_stack() > depth:
        _pop_mode()


DEFAULT_DTYPE = Setting("the default dtype", torch.get_default_dtype, torch.set_default_dtype)
DETERMINISTIC_ALGORITHMS = Setting(
    "deterministic algorithms (on, warn_only)",
    lambda: (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    ),
    _write_determinism,
)
CUDNN_ENABLED = Setting.attribute("torch.backends.cudnn.enabled")
CUDNN_DETERMINISTIC = Setting.attribute("torch.backends.cudnn.deterministic")
CUDNN_BENCHMARK = Setting.attribute("torch.backends.cudnn.benchmark")
ONEDNN_ENABLED = Setting.attribute("torch.backends.mkldnn.enabled")

# What every build of torch has, whatever the device.
REDUCED_PRECISION = [
    Setting.attribute("torch.backends.cuda.matmul.allow_tf32"),
    Setting.attribute("torch.backends.cudnn.allow_tf32"),
    Setting.attribute("torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction"),
    Setting.attribute("torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction"),
]
PRECISION = [
    _legacy_precision(
        "the float32 matmul precision (torch.backends.cuda.matmul.allow_tf32)",
        torch.get_float32_matmul_precision,
        torch.set_float32_matmul_precision,
    ),
    _legacy_precision(
        "torch.backends.cudnn.allow_tf32",
        torch._C._get_cudnn_allow_tf32,
        torch._C._set_cudnn_allow_tf32,
    ),
    *_FP32_PRECISIONS,
    *REDUCED_PRECISION[2:],
    Setting.attribute("torch.backends.cuda.matmul.allow_fp16_accumulation"),
]
GENERAL = [
    DEFAULT_DTYPE,
    DETERMINISTIC_ALGORITHMS,
    CUDNN_ENABLED,
    CUDNN_DETERMINISTIC,
    CUDNN_BENCHMARK,
    ONEDNN_ENABLED,
    Setting.attribute("torch.backends.mkldnn.deterministic"),
    Setting("the default device", _default_device, torch.set_default_device),
    Setting("grad mode", torch.is_grad_enabled, torch.set_grad_enabled),
    Setting("anomaly detection", torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    Setting("the saved-tensor hooks", _saved_tensor_hooks, _unwind_saved_tensor_hooks),
    Setting(
        "the number of dispatch modes", torch._C._len_torch_dispatch_stack, _unwind_dispatch_modes
    ),
]
