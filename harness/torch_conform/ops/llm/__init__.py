"""What language models run, each as a short program of torch with a spec like any operator's."""

from torch_conform.ops.llm import attention, decoding, layers, products
from torch_conform.ops.llm.define import PROGRAMS

__all__ = ["PROGRAMS", "attention", "decoding", "layers", "products"]
