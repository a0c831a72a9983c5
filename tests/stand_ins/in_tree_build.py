"""Makes a CPU build of torch answer as the build that STAND_IN names: cuda, rocm, xpu or mps.

The device's module gets the functions that the real one has, and no others. Tensors of those types
cannot exist in a CPU build, so they live on the simulated device.
"""

import os
from contextlib import nullcontext
from types import SimpleNamespace

import torch

from torch_conform import Adapter
from torch_conform.device.capabilities import PROBES
from torch_conform.sim.backend import register

BUILD = os.environ["STAND_IN"]
VARIABLES = {
    "cuda": ["CUDA_VISIBLE_DEVICES"],
    "rocm": ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"],
    "xpu": ["ZE_AFFINITY_MASK"],
    "mps": [],
}[BUILD]
PROPERTIES = {
    "cuda": {"name": "NVIDIA A100", "major": 8, "minor": 0},
    "rocm": {
        "name": "AMD Instinct MI300X",
        "gcnArchName": "gfx942:sramecc+:xnack-",
        "warp_size": 64,
    },
    "xpu": {"name": "Intel Arc A770", "driver_version": "1.6.3", "has_fp64": False},
    "mps": {},
}[BUILD]


def count():
    visible = next(filter(None, map(os.environ.get, VARIABLES)), None)
    return len(visible.split(",")) if visible else 2 if VARIABLES else 1


def stream_or_event():
    return SimpleNamespace(record=lambda: None, synchronize=lambda: None, query=lambda: True)


register()
# These need an allocator or a generator in C++.
for name in ("memory_stats", "generator", "storage_resize", "pinned_memory", "sparse"):
    PROBES[name] = lambda target: None
Adapter.device = lambda self, card: torch.device("sim", 0)
module = getattr(torch, {"rocm": "cuda"}.get(BUILD, BUILD))
answers = {
    "is_available": lambda: True,
    "device_count": count,
    "set_device": lambda index: None,
    "synchronize": torch.sim.synchronize,
    "manual_seed": torch.sim.manual_seed,
    "manual_seed_all": torch.sim.manual_seed,
    "get_device_properties": lambda index: SimpleNamespace(total_memory=2**34, **PROPERTIES),
    "recommended_max_memory": lambda: 2**34,
    "stream": lambda stream: nullcontext(),
    **dict.fromkeys(("Stream", "Event", "current_stream"), stream_or_event),
}
for name, answer in answers.items():
    if hasattr(module, name):
        setattr(module, name, answer)
torch.version.hip = "7.2.0" if BUILD == "rocm" else None
torch.version.cuda = "13.0" if BUILD == "cuda" else None
assert callable(torch.backends.mps.get_name)
torch.backends.mps.get_name = lambda: "Apple M4"
