"""The smallest Triton program. It has a file of its own because importing Triton can fail."""

import torch
import triton
import triton.language as tl


@triton.jit
def _double(source: tl.tensor, result: tl.tensor, SIZE: tl.constexpr) -> None:
    offsets = tl.arange(0, SIZE)
    tl.store(result + offsets, tl.load(source + offsets) * 2)


def doubled(x: torch.Tensor) -> torch.Tensor:
    result = torch.zeros(x.shape).to(x.device)
    _double[(1,)](x, result, x.numel())
    return result
