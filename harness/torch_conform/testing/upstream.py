"""Support for existing tests that are written on `torch.testing._internal`.

This module does not import that package: it is slow, freezes flags and initialises drivers.
"""

import os
import sys
from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

_TEST_BASE = "torch.testing._internal.common_utils"
_DEVICE_TEST_BASE = "torch.testing._internal.common_device_type"
GENERATOR = "instantiate_device_type_tests"


def restrict_to(device_type: str) -> None:
    """Makes `instantiate_device_type_tests` generate classes for this device alone."""
    os.environ["PYTORCH_TESTING_DEVICE_ONLY_FOR"] = device_type


def finish_set_up() -> None:
    """Does what PyTorch's `run_tests` would have done before the first test."""
    base = sys.modules.get(_TEST_BASE)
    if base and getattr(base, "GRAPH_EXECUTOR", True) is None:
        base.__dict__["GRAPH_EXECUTOR"] = base.cppProfilingFlagsToProfilingMode()


def is_upstream_class(cls: object) -> bool:
    base = sys.modules.get(_TEST_BASE)
    return base is not None and isinstance(cls, type) and issubclass(cls, base.TestCase)


def was_generated(item: pytest.Item) -> bool:
    """Whether `instantiate_device_type_tests` made its class."""
    base, cls = sys.modules.get(_DEVICE_TEST_BASE), getattr(item, "cls", None)
    return base is not None and cls is not None and issubclass(cls, base.DeviceTypeTestBase)


class DeviceWatch(TorchFunctionMode):
    """Notices whether any torch call takes or returns a tensor on the device."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device_type = device.type
        self.used = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if not torch.compiler.is_compiling() and not self.used:
            self.used = any(
                isinstance(value, torch.Tensor) and value.device.type == self._device_type
                for value in tree_leaves((args, result))
            )
        return result
