"""Prints, for each fault of the interpreter, whether it changes what its witness computes."""

import json

import numpy as np
import torch

from torch_conform.ops.tl.element_types import TYPES
from torch_conform.ops.tl.tiles import Tile
from torch_conform.ops.triton_kernels import launch
from torch_conform.sim import interpreter
from torch_conform.sim.catalogue import all_faults
from torch_conform.triton_suite.calls import kernel_call

POINTERS = {"X": torch.int32, "F": torch.float32, "B": torch.int8}


def memory_after(witness):
    operands = {name: Tile(np.arange(128), TYPES[dtype]) for name, dtype in POINTERS.items()}
    call = kernel_call(f"i = tl.arange(0, 8)\n{witness}", is_exact=False, **operands)
    launch(*call.args, **call.kwargs)
    return repr([tensor.tolist() for tensor in call.kwargs.values()])


def changes_its_witness(fault):
    interpreter.plant([])
    healthy = memory_after(fault.witness)
    interpreter.plant([fault])
    return memory_after(fault.witness) != healthy


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        faults = [fault for fault in all_faults().values() if fault.methods]
        print(json.dumps({fault.name: changes_its_witness(fault) for fault in faults}))
