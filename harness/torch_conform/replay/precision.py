"""Where the user's own flags let the device trade digits for speed, as TF32 does by default."""

import torch

from torch_conform.device import registry
from torch_conform.device.settings import Setting
from torch_conform.device.target import current_adapter
from torch_conform.ops.rounding import LENIENT, Arithmetic
from torch_conform.options import DeviceChoice

# TF32 and HF32 have float16's digits and float32's range.
_TF32 = Arithmetic(torch.float16, fused=True)
_FLOAT32_AS = {"tf32": _TF32, "bf16": Arithmetic(torch.bfloat16)}
# The libraries whose flags are torch's own, and not an adapter's.
_LIBRARIES = {"cuda": "cuda", "cpu": "mkldnn"}


#: An arithmetic, and the flag that allows it.
Allowance = tuple[Arithmetic, str]


class PrecisionFlags:
    """A device's flags for reduced precision. They are read at each call, as they may change."""

    def __init__(self, device_type: str) -> None:
        self._library = _LIBRARIES.get(device_type)
        self._own: list[Setting] = []
        if self._library is None:
            adapter = current_adapter()
            if adapter.device_type != device_type:
                adapter, _ = registry.load(DeviceChoice(device_type))
            self._own = adapter.precision_flags()

    def allowance(self, group: str, dtype: torch.dtype) -> Allowance | None:
        """What a 'matmul', 'conv' or 'rnn' in this dtype may do. None if it must be precise."""
        if not group:
            return None
        if dtype is torch.float32:
            return self._for_float32(group)
        if self._library == "cuda" and group == "matmul":
            return _for_cublas(dtype)
        return None

    def _for_float32(self, group: str) -> Allowance | None:
        if self._library:
            setting = torch._C._get_fp32_precision_getter(self._library, group)
            if setting in _FLOAT32_AS:
                return _FLOAT32_AS[setting], f"{group}.fp32_precision is '{setting}'"
        for flag in self._own:
            groups = [name for name in ("matmul", "conv", "rnn") if name in flag.name]
            if (group in groups or not groups) and flag.read():
                return _TF32, f"{flag.name} is on"
        return None


def _for_cublas(dtype: torch.dtype) -> Allowance | None:
    matmul = torch.backends.cuda.matmul
    if dtype is torch.float16 and matmul.allow_fp16_accumulation:
        return Arithmetic(dtype, leniency=LENIENT), "allow_fp16_accumulation is on"
    short = {torch.float16: "fp16", torch.bfloat16: "bf16"}.get(dtype)
    if short and getattr(matmul, flag := f"allow_{short}_reduced_precision_reduction"):
        return Arithmetic(dtype), f"{flag} is on"
    return None
