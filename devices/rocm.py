"""AMD GPUs. Their device type is `cuda`, `cudnn` drives MIOpen, and `nccl` is RCCL.

Check that `rocm-smi` lists a card, that you may open /dev/kfd (the `render` group), and that torch
is a ROCm build (https://pytorch.org/get-started/locally/). For an NVIDIA card use --device cuda.
"""

from typing import Any

import torch

from torch_conform import Adapter
from torch_conform.device.capabilities import RUNTIME


class Rocm(Adapter):
    device_type = "cuda"
    recorded_variables = ("HSA_OVERRIDE_GFX_VERSION", "HIPBLASLT_ALLOW_TF32")
    # Both index into what ROCR_VISIBLE_DEVICES leaves, so that one stays as it is.
    visibility_variables = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
    declares = ("float16", "bfloat16", "float64", "int64", "inf_nan", "sparse", *RUNTIME)
    collective_backend = "nccl"
    compile_backend = "inductor"
    can_fall_back = False

    def unavailable(self) -> str | None:
        if not torch.version.hip:
            build = "an NVIDIA build" if torch.version.cuda else "built without ROCm"
            return f"torch {torch.__version__} is {build}"
        return super().unavailable()

    def identity(self, device: torch.device) -> dict[str, Any]:
        properties = self.properties(device)
        return {
            "chip": properties.name,
            "driver": torch.version.hip,
            "architecture": properties.gcnArchName.partition(":")[0],
            "warp_size": properties.warp_size,
        }
