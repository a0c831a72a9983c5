"""Python source for the launch of a Triton kernel."""

from collections.abc import Iterable

from torch import Tensor

from torch_conform.calls import Call
from torch_conform.ops.triton_kernels import TritonKernel
from torch_conform.repro.source import literal


def definition(call: Call) -> list[str]:
    """Lines that define the function `kernel`."""
    kernel = TritonKernel(*call.args)
    return [*kernel.imports(), f"\n{kernel.definition(call.kwargs)}"]


def launch(call: Call, tensors: Iterable[str]) -> list[str]:
    """Lines that launch `kernel`, with these expressions for the call's tensors."""
    supply = iter(tensors)
    words = (next(supply) if isinstance(x, Tensor) else literal(x) for x in call.kwargs.values())
    return TritonKernel(*call.args).launch_lines(words)
