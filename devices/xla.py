"""torch-xla, here on its CPU plug-in unless PJRT_DEVICE names another.

Each release needs its own torch: pip install torch==2.9.0 torch_xla==2.9.0
"""

from importlib import import_module
from importlib.metadata import version
from typing import Any

import torch

from torch_conform import Adapter


class Xla(Adapter):
    device_type = "xla"
    imports = ("torch_xla",)
    environment = {"PJRT_DEVICE": "CPU"}
    recorded_variables = ("PJRT_DEVICE", "XLA_FLAGS", "XLA_USE_BF16")
    declares = ("float16", "bfloat16", "int64", "inf_nan")
    lacks = {
        **dict.fromkeys(("streams", "events", "memory_stats"), "there is no torch.xla"),
        **dict.fromkeys(("triton", "triton_compiler"), "Triton has no back end for this device"),
    }

    def synchronize(self) -> None:
        import_module("torch_xla").sync(wait=True)

    def seed(self, seed: int) -> None:
        import_module("torch_xla").manual_seed(seed)

    def identity(self, device: torch.device) -> dict[str, Any]:
        chip = import_module("torch_xla.runtime").device_type()
        return {"chip": f"XLA on {chip}", "driver": version("torch_xla")}
