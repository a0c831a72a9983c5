"""LayerNorm over many short rows. `function` is the entry point."""

from torch_conform.kernels import lazy_submodules

__getattr__ = lazy_submodules(__name__)
