"""Small kernels that each use one feature of the Triton language."""

from torch_conform.kernels import lazy_submodules

__getattr__ = lazy_submodules(__name__)
