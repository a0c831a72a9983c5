"""Stands in for torch_npu 2.14: the simulated device, behaving as the maker's source says.

Each module names the part of that source which it follows. None follows our adapter.
"""

import os

import torch

from torch_conform.sim.backend import register

from . import _C, kernels, npu
from .utils import _dynamo

__version__ = "2.14.0"

register("npu", npu.Module("npu"))
kernels.install()
_dynamo.install()
if os.environ.get("TORCH_TRANSFER_TO_NPU") == "1":  # contrib/transfer_to_npu.py
    torch.cuda.is_available = torch.npu.is_available
if os.environ.get("STAND_IN_ASKS_ON_IMPORT"):  # as a model library does, before any fork
    _C._npu_getDeviceCount()


def _autoload():
    pass
