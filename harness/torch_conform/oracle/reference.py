"""The float64 answer to a computation, with a bound on how far a right device may be from it."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves, tree_map

from torch_conform.calls import describe_tensor
from torch_conform.ops.rounding import narrowest
from torch_conform.oracle.compare import Reference
from torch_conform.oracle.isolation import BrokenReferenceError, reference_work
from torch_conform.oracle.tracker import ErrorTracker


def reference(
    function: Callable[..., Any],
    *inputs: Any,
    precision: torch.dtype | None = None,
    chain: int | None = None,
) -> Any:
    """Runs `function` on float64 CPU copies of the inputs, which may be tensors and modules.

    Each floating-point tensor in the result becomes a `Reference`, for `assert_equal`. Its bound
    follows from the operations that `function` performs, forward and backward.

    precision: what the device rounds each intermediate result to. The default is the narrowest
        input dtype. A fused kernel passes the dtype that it computes in, and `function` ends with
        the kernel's cast, such as `.to(torch.float16)`.
    chain: for a program that adds at most this many terms one after another, and combines such
        runs pairwise. The default accepts every order of summation, and is looser.
    """
    tensors = tensors_in(inputs)
    tracker = ErrorTracker(precision or narrowest(tensors) or torch.float32, chain)
    described = ", ".join(map(describe_tensor, tensors[:6]))

    def widen(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_complex():
            raise BrokenReferenceError("reference() takes real inputs only")
        wide = tensor.detach().cpu()
        if wide.is_floating_point():
            wide = tracker.stands_for(wide.to(torch.float64, copy=True), tensor.dtype)
        else:
            wide = wide.clone()
        return wide.requires_grad_(tensor.requires_grad)

    def prepare(value: Any) -> Any:
        if isinstance(value, torch.nn.Module):
            return copy.deepcopy(value)._apply(widen)
        return widen(value) if isinstance(value, torch.Tensor) else value

    def finish(value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or value.dtype is not torch.float64:
            return value
        return Reference(value.detach(), tracker.error(value), tracker.dtype(value), described)

    wide_inputs = tree_map(prepare, inputs)
    try:
        # The fused forms of attention cannot be taken apart.
        with sdpa_kernel(SDPBackend.MATH), tracker:
            outputs = reference_work(function)(*wide_inputs)
    except Exception as error:
        raise BrokenReferenceError(f"the float64 reference raised: {error}") from error
    return tree_map(finish, outputs)


def tensors_in(values: Any) -> list[torch.Tensor]:
    """The tensors in nested containers, with the parameters and buffers of modules."""
    found: list[torch.Tensor] = []
    for value in tree_leaves(values):
        if isinstance(value, torch.nn.Module):
            found += [*value.parameters(), *value.buffers()]
        elif isinstance(value, torch.Tensor):
            found.append(value)
    return found
