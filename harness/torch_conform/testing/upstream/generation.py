"""Steers `instantiate_device_type_tests`: one device, lasting names, and no class unaccounted."""

import functools
import inspect
import os
import unittest
from collections.abc import Callable
from typing import Any

import pytest
import torch


class LeftOut(unittest.TestCase):
    """Stands in for a generic class that is not made for the device. Its tests are skipped."""


def is_left_out(item: pytest.Item) -> bool:
    return issubclass(getattr(item, "cls", None) or object, LeftOut)


def restrict_to(device_type: str) -> None:
    """Makes classes be generated for this device alone, also in the processes that tests start."""
    os.environ["PYTORCH_TESTING_DEVICE_ONLY_FOR"] = device_type


def steer(module: Any, device_type: str) -> None:
    """Adjusts `common_device_type`, which is given."""
    choose_bases = module.get_desired_device_type_test_bases
    instantiate = module.instantiate_device_type_tests
    chosen: list[Any] = []

    def choose_named_bases(*args: Any, **kwargs: Any) -> list[Any]:
        # torch renames this base when it first sets it up. So only a process's first class would be
        # called ...PRIVATEUSE1, and in older torches the later ones would not pass its filter.
        module.PrivateUse1TestBase.device_type = "privateuse1"
        chosen[:] = choose_bases(*args, **kwargs)
        module.PrivateUse1TestBase.device_type = torch._C._get_privateuse1_backend_name()
        return list(chosen)

    @functools.wraps(instantiate)
    def instantiate_or_skip(
        generic_test_class: type, scope: dict[str, Any], *args: Any, **kwargs: Any
    ) -> None:
        names = unittest.defaultTestLoader.getTestCaseNames(generic_test_class)
        instantiate(generic_test_class, scope, *args, **kwargs)
        if not chosen:
            given = inspect.signature(instantiate).bind(None, None, *args, **kwargs).arguments
            tests = dict.fromkeys(names, _skipping(_why_left_out(given, device_type)))
            name, home = generic_test_class.__name__, {"__module__": scope.get("__name__")}
            scope[name] = type(name, (LeftOut,), {**tests, **home})

    module.get_desired_device_type_test_bases = choose_named_bases
    module.instantiate_device_type_tests = instantiate_or_skip


def _why_left_out(given: dict[str, Any], device_type: str) -> str:
    only_for = given.get("only_for") or ()
    devices = [only_for] if isinstance(only_for, str) else sorted(only_for)
    if not devices or device_type in devices:
        return f"its file does not make its class for {device_type}"
    hint = "; --as-cuda runs it" if "cuda" in devices and device_type != "cpu" else ""
    return f"its class is only for {', '.join(devices)}{hint}"


def _skipping(reason: str) -> Callable[[unittest.TestCase], None]:
    return lambda self: self.skipTest(reason)
