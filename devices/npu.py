"""Huawei Ascend NPUs, through torch_npu.

To set one up:
  1. Install the Ascend driver and the CANN toolkit; `npu-smi info` should list a card.
  2. Load CANN into this shell: source /usr/local/Ascend/ascend-toolkit/set_env.sh
  3. Install the torch_npu release that matches torch's minor version.
To try the harness without an NPU, use --device cpu.
"""

from typing import Any

import torch

from torch_conform import Adapter, Setting


class Npu(Adapter):
    device_type = "npu"
    imports = ("torch_npu",)
    recorded_variables = (
        "ASCEND_LAUNCH_BLOCKING",
        "HCCL_DETERMINISTIC",
        "INF_NAN_MODE_ENABLE",
        "TORCH_NPU_FALLBACK_CPU_DISABLE",
    )
    visibility_variables = ("ASCEND_RT_VISIBLE_DEVICES",)
    # bfloat16 and inf_nan depend on the chip, and float64 comes back as float32: all are probed.
    declares = ("float16", "int64", "streams", "events")
    collective_backend = "hccl"
    compile_backend = "inductor"
    fallback_warning = r"fall ?back to run on the CPU"
    unsupported_error = r"not implemented for DT_|ERR0\d007"

    def start(self) -> None:
        # Use the prebuilt kernels; compiling each new shape takes seconds.
        self.module.set_compile_mode(jit_compile=False)

    def identity(self, device: torch.device) -> dict[str, Any]:
        version = self.module.utils.get_cann_version
        return {
            "chip": self.properties(device).name,
            "driver": version("DRIVER"),
            "cann": version("CANN"),
        }

    def compute_units(self, device: torch.device) -> int | None:
        return int(self.properties(device).vector_core_num)

    def precision_flags(self) -> list[Setting]:
        return [Setting.attribute(f"torch.npu.{op}.allow_hf32") for op in ("matmul", "conv")]
