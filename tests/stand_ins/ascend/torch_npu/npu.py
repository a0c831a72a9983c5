"""`torch.npu`, after npu/__init__.py, npu/utils.py and npu/npu_config.py."""

import os
from types import SimpleNamespace

from torch_conform.sim.backend import SimModule

from . import _C


class Options:
    """It ignores a misspelt name."""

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


class Module(SimModule):
    conv, matmul = Options(True), Options(False)
    utils = SimpleNamespace(get_cann_version={"CANN": "8.5.0", "DRIVER": "25.3.0"}.__getitem__)
    Stream = Event = current_stream = Stream
    jit_compile = True

    def visible_cards(self):
        return _C.cards()

    def is_available(self):
        return _C._npu_getDeviceCount() > 0

    def device_count(self):
        """It parses the variable itself, and does not ask the runtime."""
        return len(_C.cards_in_the_variable())

    def stream(self, stream):
        return self.device(None)

    def set_compile_mode(self, jit_compile):
        self.jit_compile = jit_compile

    def get_device_capability(self, device=None):
        return None

    def get_device_properties(self, device=None):
        card = _C.cards()[device if isinstance(device, int) else self.current_device()]
        return SimpleNamespace(
            name="Ascend910B3",
            total_memory=64 * 2**30,
            vector_core_num=40,
            major=None,
            # An older driver leaves it as zeros.
            uuid=f"{0 if os.environ.get('STAND_IN_OLD_DRIVER') else card + 1:032x}",
        )
