"""Ways in which a test would pass without having tested the device."""

import unittest

import pytest
import torch

from torch_conform.testing import upstream
from torch_conform.testing.case import TestCase


def skip_if_given_another_device(item: pytest.Item, device: torch.device) -> None:
    """A file's own `device` fixture or parameter comes before ours."""
    given = getattr(item, "funcargs", {}).get("device")
    if isinstance(given, str | torch.device) and str(given).partition(":")[0] != device.type:
        pytest.skip(f"its own `device` is {given}, so it says nothing of {device.type}")


def may_ignore_the_device(item: pytest.Item, device: torch.device) -> bool:
    """True for a unittest that neither we nor PyTorch's test base hands the device to."""
    cls = getattr(item, "cls", None) or object
    return (
        device.type != "cpu"
        and issubclass(cls, unittest.TestCase)
        and not issubclass(cls, TestCase)
        and not upstream.was_generated(item)
    )
