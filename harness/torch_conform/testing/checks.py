"""The usual test in one call: run on the device, run in float64, compare."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.utils._pytree import tree_map, tree_map_only

from torch_conform.calls.layouts import Layout
from torch_conform.calls.tensors import describe_tensor
from torch_conform.device.target import current_target
from torch_conform.oracle.compare import Reference, assert_equal
from torch_conform.oracle.reference import reference, tensors_in


def to_device(values: Any, layout: Layout = Layout.CONTIGUOUS) -> Any:
    """Copies of the tensors and modules in nested containers, on the device under test."""
    device = current_target().device

    def move(value: Any) -> Any:
        if isinstance(value, torch.nn.Module):
            return copy.deepcopy(value).to(device)
        return layout.place(value, device) if isinstance(value, torch.Tensor) else value

    return tree_map(move, values)


def assert_matches_reference(
    function: Callable[..., Any],
    *inputs: Any,
    formula: Callable[..., Any] | None = None,
    layout: Layout = Layout.CONTIGUOUS,
    precision: torch.dtype | None = None,
    chain: int | None = None,
) -> None:
    """Checks `function(*inputs)` on the device against `reference(formula or function, *inputs)`.

    The inputs are on the CPU, and are placed on the device in `layout`. The results must be there.
    """
    __tracebackhide__ = True
    placed = to_device(inputs, layout)
    described = ", ".join(map(describe_tensor, tensors_in(placed)[:6]))
    actual = function(*placed)
    device = current_target().device
    for result in tensors_in(actual):
        if result.device.type != device.type:
            raise AssertionError(f"a result is on {result.device}, not on {device}")
    expected = reference(formula or function, *inputs, precision=precision, chain=chain)
    assert_equal(actual, tree_map_only(Reference, lambda r: replace(r, inputs=described), expected))
