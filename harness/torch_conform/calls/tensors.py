"""Small helpers for tensors, and for the lists, tuples and dicts that hold them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls.float8 import decoded

CPU = torch.device("cpu")
FLOATS = (torch.float32, torch.bfloat16, torch.float16)


def leaves(tree: Any) -> list[Any]:
    """The items of nested containers, as pytree gives them but several times as fast."""
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, list | tuple):
        return [leaf for branch in tree for leaf in leaves(branch)]
    return [tree]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: map_leaves(function, branch) for key, branch in tree.items()}
    if isinstance(tree, list | tuple):
        mapped = [map_leaves(function, branch) for branch in tree]
        return mapped if isinstance(tree, list) else tuple(mapped)
    return function(tree)


def map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    return map_leaves(lambda leaf: function(leaf) if isinstance(leaf, Tensor) else leaf, tree)


def is_inexact(value: object) -> bool:
    """Whether this is a floating-point or complex dtype, or a tensor of one."""
    dtype = value.dtype if isinstance(value, Tensor) else value
    return isinstance(dtype, torch.dtype) and (dtype.is_floating_point or dtype.is_complex)


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype that stands for this one in the reference."""
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


def widened(tensor: Tensor) -> Tensor:
    return decoded(tensor.cpu()).to(wide_dtype(tensor.dtype))


def fetch(tensor: Tensor) -> Tensor:
    """The tensor's values on the CPU."""
    return tensor.detach().cpu().resolve_conj().resolve_neg()


def agree(first: Tensor, second: Tensor) -> Tensor:
    """Where the two are equal, or both NaN."""
    return (first == second) | ((first != first) & (second != second))


def identical(first: Tensor, second: Tensor) -> bool:
    """Whether shape, dtype and values are equal, but for a zero's sign and a NaN's payload."""
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    return torch.equal(first, second) or bool(agree(first, second).all())


def randn(
    *shape: int, dtype: torch.dtype = torch.float32, mean: float = 0.0, std: float = 1.0
) -> Tensor:
    """Normal values on the CPU, fixed by the test's seed and rounded to `dtype`."""
    drawn_as = torch.promote_types(dtype, torch.float32)
    return torch.empty(shape, dtype=drawn_as, device="cpu").normal_(mean, std).to(dtype)


def poison(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Values that spoil whatever reads them, and that no result is likely to hold."""
    return torch.full(shape, math.nan if is_inexact(dtype) else 0x5B, dtype=dtype, device="cpu")


def describe_tensor(tensor: Tensor, with_strides: bool = False) -> str:
    """The dtype and layout in words, such as 'float32[3, 4] strides (1, 3) offset 1'."""
    text = f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
    if tensor.layout is not torch.strided:
        return f"{text} {str(tensor.layout).removeprefix('torch.')}"
    text += f" strides {tensor.stride()}" if with_strides or not tensor.is_contiguous() else ""
    return f"{text} offset {tensor.storage_offset()}" if tensor.storage_offset() else text
