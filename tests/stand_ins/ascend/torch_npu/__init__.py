"""Stands in for torch_npu: the simulated device, with the names and quirks of `torch.npu`."""

import warnings
from types import SimpleNamespace

import torch

from torch_conform.sim.backend import SimModule, register

__version__ = "2.13.0"


class Options:
    """Like the real ones, it ignores a misspelt name."""

    def __init__(self, allow_hf32):
        self.__dict__["allow_hf32"] = allow_hf32

    def __setattr__(self, name, value):
        if name == "allow_hf32":
            self.__dict__[name] = value

    def __getattr__(self, name):
        return None


class Stream(SimpleNamespace):
    def synchronize(self):
        pass

    record = synchronize

    def query(self):
        return True


class NpuModule(SimModule):
    visibility_variable = "ASCEND_RT_VISIBLE_DEVICES"
    conv, matmul = Options(True), Options(False)
    utils = SimpleNamespace(get_cann_version={"CANN": "8.5.0", "DRIVER": "25.3.0"}.__getitem__)
    Stream = Event = current_stream = Stream
    jit_compile = True

    def stream(self, stream):
        return self.device(None)

    def set_compile_mode(self, jit_compile):
        self.jit_compile = jit_compile

    def get_device_properties(self, device=None):
        return SimpleNamespace(
            name="Ascend910B3", total_memory=64 * 2**30, vector_core_num=40, major=None
        )


register("npu", NpuModule("npu"))
_to = torch.Tensor.to


def _to_without_float64(tensor, *args, **kwargs):
    moved = _to(tensor, *args, **kwargs)
    if moved.device.type == "npu" and moved.dtype is torch.float64:
        warnings.warn("Device do not support double dtype now", stacklevel=2)
        return _to(moved, torch.float32)
    return moved


torch.Tensor.to = _to_without_float64
