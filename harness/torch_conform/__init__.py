"""A cross-device conformance harness for PyTorch.

The names in `__all__` are the public surface. They load on first use, because the controller
imports this package and must never import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from torch_conform._version import __version__ as __version__

__all__ = [
    "FLOATS",
    "LAYOUTS",
    "Adapter",
    "Layout",
    "MultiRankTestCase",
    "NarrowAccumulator",
    "Setting",
    "TestCase",
    "assert_equal",
    "assert_matches_reference",
    "case",
    "check_operators",
    "custom_operator",
    "default_dtype",
    "deterministic_algorithms",
    "deterministic_cudnn",
    "environment",
    "level",
    "parametrize",
    "randn",
    "reduced_precision",
    "reference",
    "requires",
    "run_tests",
    "triton_cache",
    "triton_globals",
]

if TYPE_CHECKING:
    from torch_conform._api import *


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("torch_conform._api"), name)
