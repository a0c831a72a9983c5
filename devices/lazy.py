"""torch's own lazy tensors, which record a graph and run it through TorchScript on the CPU.

It comes with every build of torch, and needs no hardware.
"""

from functools import cache
from typing import Any

import torch
import torch._lazy.ts_backend

from torch_conform import Adapter

# A second call in one process raises.
_register = cache(torch._lazy.ts_backend.init)


class Lazy(Adapter):
    device_type = "lazy"
    script_lines = ("import torch._lazy.ts_backend", "torch._lazy.ts_backend.init()")
    recorded_variables = ("LTC_TS_CUDA", "LTC_FORCE_FALLBACK")
    declares = ("float16", "bfloat16", "float64", "int64", "inf_nan", "aliasing")
    lacks = {
        **dict.fromkeys(("streams", "events", "memory_stats"), "there is no torch.lazy"),
        **dict.fromkeys(("triton", "triton_compiler"), "Triton has no back end for this device"),
    }
    computes_on_host = True

    def start(self) -> None:
        _register()

    def synchronize(self) -> None:
        torch._lazy.mark_step()
        torch._lazy.wait_device_ops()

    def identity(self, device: torch.device) -> dict[str, Any]:
        return {"chip": "TorchScript on the CPU", "driver": None}
