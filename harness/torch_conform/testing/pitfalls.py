"""Detects the ways in which a test would pass without having tested the device."""

import pytest
import torch


def skip_if_given_another_device(item: pytest.Item, device: torch.device) -> None:
    """Skips a test whose own `device` fixture or parameter, which overrides ours, is another."""
    given = getattr(item, "funcargs", {}).get("device")
    if isinstance(given, str | torch.device) and str(given).partition(":")[0] != device.type:
        pytest.skip(f"its own `device` is {given}, so it says nothing of {device.type}")
