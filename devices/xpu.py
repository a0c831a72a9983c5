"""Intel GPUs.

Check that `xpu-smi discovery` lists a card, that ZE_AFFINITY_MASK does not hide it, and that torch
is an XPU build (https://docs.pytorch.org/docs/stable/notes/get_start_xpu.html).
"""

from typing import Any

import torch

from torch_conform import Adapter, Setting


class Xpu(Adapter):
    device_type = "xpu"
    # Without it, only a process's first fallback is announced, and that without its operator.
    environment = {"PYTORCH_DEBUG_XPU_FALLBACK": "1"}
    recorded_variables = (
        "PYTORCH_ENABLE_XPU_FALLBACK",
        "PYTORCH_XPU_FALLBACK_OP",
        "ZE_FLAT_DEVICE_HIERARCHY",
    )
    visibility_variables = ("ZE_AFFINITY_MASK",)
    declares = ("int64", "inf_nan", "streams", "events")
    collective_backend = "xccl"
    compile_backend = "inductor"
    fallback_warning = r"fallback from XPU to CPU|is falling back to run on the CPU"

    def start(self) -> None:
        # Such a card can store float64, and its driver may even emulate some of the arithmetic.
        if not self.module.get_device_properties(0).has_fp64:
            self.lacks = dict.fromkeys(("float64", "complex128"), "the card has no fp64 units")

    def identity(self, device: torch.device) -> dict[str, Any]:
        properties = self.properties(device)
        return {"chip": properties.name, "driver": properties.driver_version}

    def compute_units(self, device: torch.device) -> int | None:
        return int(self.properties(device).gpu_subslice_count)

    def precision_flags(self) -> list[Setting]:
        return [Setting.attribute("torch.backends.mkldnn.allow_tf32")]

    def determinism_flags(self) -> list[Setting]:
        return [Setting.attribute("torch.backends.mkldnn.deterministic")]
