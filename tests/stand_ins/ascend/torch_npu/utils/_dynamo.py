"""After utils/_dynamo.py: Ascend's Inductor is set up by the wrapper that `torch.compile` makes."""

from importlib import import_module

import torch


def install():
    def compile_for_the_npu(wrapper, graph, inputs, **_):
        return import_module("torch_npu._inductor").compile_fx(graph, inputs)

    torch._TorchCompileInductorWrapper.__call__ = compile_for_the_npu
