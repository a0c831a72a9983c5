"""torchax, which runs torch's operators as JAX's.

Install it beside a torch that it supports: pip install torch==2.11.0 torchax==0.0.13 jax==0.10.2
It does not import on torch 2.13.
"""

from functools import cache
from importlib import import_module
from importlib.metadata import version
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from torch_conform import Adapter


@cache
def _enable() -> None:
    torchax = import_module("torchax")
    torchax.enable_accuracy_mode()  # or 64-bit values are cut to 32, and products to 16
    environment = torchax.default_env()
    dispatch = environment.dispatch

    # torchax also takes over some of the CPU's calls, and so would spoil inputs and references.
    def leave_the_cpu_alone(function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if any(map(_is_of_jax, tree_leaves((args, kwargs, torch.get_default_device())))):
            return dispatch(function, types, args, kwargs)
        return function(*args, **kwargs or {})

    environment.dispatch = leave_the_cpu_alone
    torchax.enable_globally()


def _is_of_jax(value: Any) -> bool:
    """Below Python, torchax's tensors say that they are on the meta device."""
    place = value.device if isinstance(value, torch.Tensor) else value
    return isinstance(place, torch.device | str) and str(place).startswith(("jax", "meta"))


class Jax(Adapter):
    device_type = "jax"
    imports = ("torchax",)
    script_lines = ("torchax.enable_accuracy_mode()", "torchax.enable_globally()")
    recorded_variables = ("JAX_PLATFORMS", "XLA_FLAGS")
    declares = ("float16", "bfloat16", "float64", "int64", "inf_nan")
    lacks = {
        **dict.fromkeys(("streams", "events", "memory_stats"), "torch.jax has none"),
        **dict.fromkeys(("triton", "triton_compiler"), "Triton has no back end for this device"),
    }
    unsupported_error = r"has no lowering"
    can_fall_back = False

    def start(self) -> None:
        _enable()

    def seed(self, seed: int) -> None:
        # torch.jax.manual_seed_all does nothing.
        import_module("torchax").default_env().manual_seed(seed)

    def identity(self, device: torch.device) -> dict[str, Any]:
        chip = import_module("jax").devices()[0].device_kind
        return {"chip": chip, "driver": version("torchax"), "jax": version("jax")}
