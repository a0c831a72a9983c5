"""The CPU, on which Triton runs under its interpreter.

Install any build of torch 2.7 or later.
"""

import platform
from typing import Any

import torch

from torch_conform import Adapter


class Cpu(Adapter):
    device_type = "cpu"
    environment = {"TRITON_INTERPRET": "1"}
    declares = (
        *("float16", "bfloat16", "float64", "int64", "complex64", "complex128", "inf_nan"),
        *("aliasing", "storage", "storage_resize", "serialization"),
        *("generator", "rng_state", "autocast", "autocast_float16", "autocast_bfloat16", "sparse"),
    )
    lacks = dict.fromkeys(
        ("streams", "events", "memory_stats", "pinned_memory", "accelerator"), "the CPU has none"
    )
    collective_backend = "gloo"
    compile_backend = "inductor"
    can_be_poisoned = False
    can_fall_back = False
    computes_on_host = True

    @property
    def random_module(self) -> Any:
        return torch.random

    def is_started(self) -> bool:
        return False

    def device(self, card: int) -> torch.device:
        return torch.device("cpu")

    def identity(self, device: torch.device) -> dict[str, Any]:
        chip = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
        return {"chip": chip, "driver": None}
