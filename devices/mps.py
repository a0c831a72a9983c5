"""Apple GPUs, through Metal.

This needs a Mac with Apple silicon, macOS 14 or later, and an arm64 build of Python and torch.
"""

import platform
from typing import Any

import torch

from torch_conform import Adapter


class Mps(Adapter):
    device_type = "mps"
    recorded_variables = ("PYTORCH_ENABLE_MPS_FALLBACK", "PYTORCH_MPS_FAST_MATH")
    declares = ("float16", "int64", "inf_nan")
    lacks = dict.fromkeys(("float64", "complex128"), "Metal has no 64-bit floats")
    compile_backend = "inductor"
    fork_safe = False  # the Objective-C runtime aborts in a forked child
    fallback_warning = r"fall back to run on the CPU"
    unsupported_error = r"MPS framework doesn't support|(not supported|unsupported) (on|for) MPS"

    def seed(self, seed: int) -> None:
        self.module.manual_seed(seed)

    def identity(self, device: torch.device) -> dict[str, Any]:
        return {"chip": torch.backends.mps.get_name(), "driver": f"macOS {platform.mac_ver()[0]}"}

    def memory(self, device: torch.device) -> int:
        return int(self.module.recommended_max_memory())
