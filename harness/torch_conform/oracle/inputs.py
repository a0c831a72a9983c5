"""Inputs are made on the CPU, because the device's own `randn` may be the broken part."""

import torch

FLOATS = (torch.float32, torch.bfloat16, torch.float16)


def randn(
    *shape: int, dtype: torch.dtype = torch.float32, mean: float = 0.0, std: float = 1.0
) -> torch.Tensor:
    """Normal values on the CPU, fixed by the test's seed and rounded to `dtype`."""
    drawn_as = torch.promote_types(dtype, torch.float32)
    return torch.empty(shape, dtype=drawn_as, device="cpu").normal_(mean, std).to(dtype)


def describe_tensor(tensor: torch.Tensor) -> str:
    """Such as 'float32[3, 4] strides (1, 3) offset 1'."""
    text = f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
    if tensor.layout is torch.strided and not tensor.is_contiguous():
        text += f" strides {tensor.stride()}"
    if tensor.layout is torch.strided and tensor.storage_offset():
        text += f" offset {tensor.storage_offset()}"
    return text
