"""Huawei Ascend NPUs, through torch_npu.

To set one up:
  1. Install the Ascend driver and the CANN toolkit; `npu-smi info` should list a card.
  2. Load CANN into this shell: source /usr/local/Ascend/ascend-toolkit/set_env.sh
  3. Install the torch_npu release that matches torch's minor version.
To try the harness without an NPU, use --device cpu.
"""

import os
import re
from importlib import import_module
from typing import Any

import torch

from torch_conform import Adapter, Setting

# A line of CANN's own, such as "EZ1001: [PID: 775] 2025-02-16-12:18:25.258.321 The cause".
_CANN_LINE = re.compile(
    r"\b(E[A-Z\d]\d{4})(?:\[PID: ?\d+\])?:? +(?:\[PID: ?\d+\]:? *)?"
    r"(?:\d{4}-\d\d-\d\d-[\d:.]+:? *)?(.+)"
)
_KERNEL = re.compile(r"(?:working operator name is|\bcall) (\w+)(?:\.| failed)")


class Npu(Adapter):
    device_type = "npu"
    imports = ("torch_npu",)
    recorded_variables = (
        *("ASCEND_LAUNCH_BLOCKING", "TASK_QUEUE_ENABLE", "PER_STREAM_QUEUE", "COMBINED_ENABLE"),
        *("INF_NAN_MODE_ENABLE", "INF_NAN_MODE_FORCE_DISABLE", "HCCL_DETERMINISTIC"),
        *("MULTI_STREAM_MEMORY_REUSE", "PYTORCH_NO_NPU_MEMORY_CACHING", "PYTORCH_NPU_ALLOC_CONF"),
        *("TORCH_NPU_USE_COMPATIBLE_IMPL", "TORCH_NPU_FALLBACK_CPU_DISABLE"),
        "TORCHINDUCTOR_NPU_BACKEND",
    )
    volatile_variables = ("TORCHINDUCTOR_COMPILE_THREADS", "TRITON_BENCH_METHOD")
    refused_variables = {
        "TORCH_TRANSFER_TO_NPU": "it makes `cuda` mean the NPU, and replaces parts of torch "
        "that the tests and their references rely on"
    }
    visibility_variables = ("ASCEND_RT_VISIBLE_DEVICES",)
    # bfloat16 and inf_nan depend on the chip, and a cast to float64 gives float32: all are probed.
    declares = ("float16", "int64", "streams", "events")
    collective_backend = "hccl"
    compile_backend = "inductor"
    # The dispatcher's fallback, and the kernels that call the CPU themselves.
    fallback_warning: str | None = (
        r"fall ?back to run on the CPU"
        r"|\b(?P<operator>\w+)(\.\w+)?\]? is not supported by NPU currently\. ?Now this kernel"
    )
    unsupported_error = r"not implemented for DT_|ERR0\d007|but CPU fallback is disabled"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        # Under each of these torch_npu prints nothing, and only the profiler sees a fallback.
        silencers = map(os.environ.get, ("TORCH_NPU_WARNING_DISABLE", "TORCH_NPU_DISABLED_WARNING"))
        if "1" in silencers or os.environ.get("RANK", "0") not in ("0", "-1"):
            self.fallback_warning = None

    def start(self) -> None:
        # Use the prebuilt kernels; compiling each new shape takes seconds.
        self.module.set_compile_mode(jit_compile=False)

    def count(self) -> int:
        # `device_count` only parses the variable. The runtime read it once, perhaps before a fork.
        native = getattr(import_module("torch_npu"), "_C", None)
        return int(getattr(native, "_npu_getDeviceCount", super().count)())

    def identity(self, device: torch.device) -> dict[str, Any]:
        version = self.module.utils.get_cann_version
        return {
            "chip": self.properties(device).name,
            "driver": version("DRIVER"),
            "cann": version("CANN"),
        }

    def compute_units(self, device: torch.device) -> int | None:
        return int(self.properties(device).vector_core_num)

    def summarize_error(self, message: str) -> str:
        """The first line is the same for most errors. CANN's first specific one says why."""
        lines = [line for line in _CANN_LINE.findall(message) if "Inner Error" not in line[1]]
        if not lines:
            return message
        kernel = _KERNEL.search(message)
        return f"{f'{kernel[1]} failed: ' if kernel else ''}{': '.join(lines[0])}\n{message}"

    def precision_flags(self) -> list[Setting]:
        return [Setting.attribute(f"torch.npu.{op}.allow_hf32") for op in ("matmul", "conv")]
