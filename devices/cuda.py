"""NVIDIA GPUs.

Check that `nvidia-smi` lists a card, that CUDA_VISIBLE_DEVICES does not hide it, and that torch is
a CUDA build (https://pytorch.org/get-started/locally/).
"""

import re
from pathlib import Path
from typing import Any

import torch

from torch_conform import Adapter, NarrowAccumulator
from torch_conform.device.capabilities import RUNTIME


class Cuda(Adapter):
    device_type = "cuda"
    # Without it, cuBLAS refuses to run in deterministic mode on older toolkits.
    environment = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    recorded_variables = ("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE")
    volatile_variables = ("CUDA_MODULE_LOADING",)
    visibility_variables = ("CUDA_VISIBLE_DEVICES",)
    declares = ("float16", "bfloat16", "float64", "int64", "inf_nan", "sparse", *RUNTIME)
    collective_backend = "nccl"
    compile_backend = "inductor"
    can_queue_uploads = True
    can_fall_back = False

    def unavailable(self) -> str | None:
        if torch.version.hip:
            return f"torch {torch.__version__} is a ROCm build: use --device rocm"
        if not torch.version.cuda:
            return f"torch {torch.__version__} was built without CUDA"
        return super().unavailable()

    def identity(self, device: torch.device) -> dict[str, Any]:
        properties = self.properties(device)
        kernel_module = Path("/proc/driver/nvidia/version")
        driver = kernel_module.exists() and re.search(r"\d+\.\d+[.\d]*", kernel_module.read_text())
        return {
            "chip": properties.name,
            "driver": driver[0] if driver else None,
            "architecture": f"sm_{properties.major}{properties.minor}",
            "cuda": torch.version.cuda,
            "cudnn": torch.backends.cudnn.version(),
        }

    def float8_accumulator(self) -> NarrowAccumulator | None:
        if torch.cuda.get_device_capability() not in ((8, 9), (9, 0)):
            return None
        return NarrowAccumulator(
            13, 128, "the tensor cores of Ada and Hopper cut float8 sums short"
        )

    def shared_card_environment(self, rank: int) -> dict[str, str]:
        # NCCL refuses two ranks on one card of one host, so each poses as a host of its own.
        return {"NCCL_HOSTID": f"rank-{rank}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
