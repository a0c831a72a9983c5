"""Fused reductions whose programs meet at a barrier within one launch. Read `plan` first."""

from torch_conform.kernels import lazy_submodules

__getattr__ = lazy_submodules(__name__)
