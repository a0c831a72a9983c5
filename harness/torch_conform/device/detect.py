"""Chooses the device when the command names none."""

import importlib.util
import os
from dataclasses import replace
from unittest import mock

from torch_conform.device import registry
from torch_conform.errors import InconclusiveError, UsageError
from torch_conform.options import DeviceChoice

_BUILT_IN = ("cuda", "rocm", "xpu", "mps")


def detect(choice: DeviceChoice) -> str:
    """The one accelerator that is here, else 'cpu'. This may initialise a driver."""
    try:
        import torch
    except Exception as error:
        raise InconclusiveError(registry.torch_import_failure(error)) from None
    registry.import_back_ends(choice)
    found = [name for name in _BUILT_IN if _is_available(replace(choice, name=name))]
    # A registered back end counts even if it is unavailable: that must not end in testing the CPU.
    plugged_in = torch._C._get_privateuse1_backend_name()
    if hasattr(torch, plugged_in):
        found.append(plugged_in)
    elif importlib.util.find_spec("torch_npu"):
        found.append("npu")
    if len(found) > 1:
        raise UsageError(
            f"several accelerators are here ({', '.join(found)}): name one with --device"
        )
    if not found and choice.imports:
        raise UsageError("no accelerator was found after --import: name it with --device")
    return found[0] if found else "cpu"


def _is_available(choice: DeviceChoice) -> bool:
    with mock.patch.dict(os.environ):
        return registry.load(choice)[0].unavailable() is None
