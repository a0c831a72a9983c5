"""The host CPU's instruction sets, on which the defects of torch's CPU kernels depend."""

import os
import platform

import torch


def instruction_sets() -> str:
    """Those that oneDNN may use, which `ONEDNN_MAX_CPU_ISA` can limit. ATen's are in `chip`."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "ALL"
    limit = limit.upper().replace("DEFAULT", "ALL")
    has_onednn = torch.backends.mkldnn.is_available()
    found = {
        "avx2": torch.cpu._is_avx2_supported() and limit not in ("SSE41", "AVX"),
        "avx512": torch.cpu._is_avx512_supported() and limit.startswith(("ALL", "AVX512", "AVX10")),
        "amx": torch.cpu._is_amx_tile_supported() and (limit == "ALL" or "AMX" in limit),
        "neon": platform.machine() in ("aarch64", "arm64"),
        "sve": torch.backends.cpu.get_cpu_capability().startswith("SVE"),
        "bf16": has_onednn and torch.ops.mkldnn._is_mkldnn_bf16_supported(),
        "fp16": has_onednn and torch.ops.mkldnn._is_mkldnn_fp16_supported(),
    }
    return " ".join(name for name, is_there in found.items() if is_there)
