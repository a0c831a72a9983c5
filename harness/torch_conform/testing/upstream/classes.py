"""Recognises the test classes of PyTorch's test base, and reads their tests' parameters."""

import sys
from typing import Any

import pytest

PACKAGE = "torch.testing._internal"
TEST_BASE = f"{PACKAGE}.common_utils"
DEVICE_TEST_BASE = f"{PACKAGE}.common_device_type"
OP_INFO = f"{PACKAGE}.opinfo.core"


def is_upstream_class(cls: object) -> bool:
    base = sys.modules.get(TEST_BASE)
    return base is not None and isinstance(cls, type) and issubclass(cls, base.TestCase)


def is_upstream(item: pytest.Item) -> bool:
    return is_upstream_class(getattr(item, "cls", None))


def was_generated(item: pytest.Item) -> bool:
    """Whether `instantiate_device_type_tests` made its class."""
    base, cls = sys.modules.get(DEVICE_TEST_BASE), getattr(item, "cls", None)
    return base is not None and cls is not None and issubclass(cls, base.DeviceTypeTestBase)


def function_of(item: pytest.Item) -> Any:
    return getattr(getattr(item, "cls", None), item.name, None)


def parameters_of(item: pytest.Item) -> dict[str, Any]:
    """What `@ops`, `@dtypes` and `@parametrize` give the test. PyTorch keeps it as a default."""
    match getattr(function_of(item), "__defaults__", None):
        case (dict(parameters),):
            return parameters
    return {}


def operator_names(parameters: dict[str, Any]) -> list[str]:
    """The names by which `--op` selects a test of `@ops`, the fullest first."""
    op: Any = parameters.get("op")
    if not hasattr(op, "variant_test_name"):
        return []
    full_name = ".".join(filter(None, (op.name, op.variant_test_name)))
    return list(dict.fromkeys((full_name, op.name, f"aten::{op.aten_name or op.name}")))
