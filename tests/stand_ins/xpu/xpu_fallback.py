"""XPU's fallback, after torch-xpu-ops' XPUFallback.cpp, for use with `in_tree_build.py`."""

import warnings

import sitecustomize
import torch

from torch_conform.sim.kernel import REPLACEMENTS

has_warned = False


def fall_back(kernel, arguments, _):
    global has_warned
    if sitecustomize.WHEN_TORCH_LOADED.get("PYTORCH_DEBUG_XPU_FALLBACK", "0") != "0":
        name = kernel.qualified_name
        warnings.warn(
            f"The operator '{name} on the XPU backend is falling back to run on the CPU.",
            stacklevel=1,
        )
    elif torch.is_warn_always_enabled() or not has_warned:
        has_warned = True
        warnings.warn("Aten Op fallback from XPU to CPU happends.", stacklevel=1)
    return kernel.run(arguments)


REPLACEMENTS["atan"] = fall_back
