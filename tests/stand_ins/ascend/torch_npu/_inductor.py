"""After _inductor/__init__.py, which sets variables for itself when the first graph is compiled."""

import os

import torch

_autoload = os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1")
os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = _autoload
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
os.environ["ENABLE_PRINT_UB_BITS"] = "1"


def compile_fx(graph, inputs):
    return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)
