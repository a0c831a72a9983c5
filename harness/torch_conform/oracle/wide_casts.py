"""Keeps a user's formula in float64, though it casts to float32 as a fused kernel would."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torch_conform.calls import map_leaves, wide_dtype


class WideCasts(TorchDispatchMode):
    """While active, each kernel that is given a float's dtype gets float64 instead."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = map_leaves(_widened, (args, kwargs or {}))
        return func(*args, **kwargs)


def _widened(argument: Any) -> Any:
    return wide_dtype(argument) if isinstance(argument, torch.dtype) else argument
