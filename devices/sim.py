"""A simulated device, on which to try a vendor's path with no hardware.

It needs only torch, 2.10 or later. Check that TORCH_CONFORM_SIM_CARDS is not 0, and that
SIM_VISIBLE_DEVICES does not hide every card.
"""

from torch_conform import Adapter
from torch_conform.sim.catalogue import FAULTS_VARIABLE, chosen_faults
from torch_conform.sim.compiler import sim_compiler


class Sim(Adapter):
    device_type = "sim"
    imports = ("torch_conform.sim.install",)
    recorded_variables = (FAULTS_VARIABLE,)
    visibility_variables = ("SIM_VISIBLE_DEVICES",)
    declares = (
        *("float16", "bfloat16", "float64", "int64", "complex64", "complex128", "inf_nan"),
        *("aliasing", "own_memory", "storage", "serialization"),
        *("current_device", "rng_state", "autocast", "autocast_float16", "autocast_bfloat16"),
    )
    lacks = {
        **dict.fromkeys(
            (
                *("streams", "events", "accelerator", "generator"),
                *("memory_stats", "memory_limit", "pinned_memory", "storage_resize"),
            ),
            "a back end written in Python cannot have this",
        ),
        # The interpreter would run kernels on host copies, which --device cpu covers.
        **dict.fromkeys(("triton", "triton_compiler"), "Triton has no back end for this device"),
    }
    collective_backend = "gloo"
    compile_backend = staticmethod(sim_compiler)
    fallback_warning = r"will fall back to run on the CPU"
    computes_on_host = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        chosen_faults()  # A misspelt one is the user's mistake, not a missing device.
