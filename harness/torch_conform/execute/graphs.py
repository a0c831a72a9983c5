"""Makes a call by replaying a graph that was captured for other values."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import Form, leaves
from torch_conform.device.target import current_target
from torch_conform.execute.eager import Eager
from torch_conform.ops.spec import OpSpec


def captured(step: Callable[[], Any], **options: Any) -> tuple[Any, Any]:
    """The graph, and what `step` returned in it. It runs first, as libraries load on first use."""
    target = current_target()
    module = target.adapter.module
    target.synchronize()
    with nullcontext() if target.why_not("streams") else module.stream(module.Stream()):
        for _ in range(2):
            step()
    target.synchronize()
    graph = target.adapter.new_graph()
    with target.adapter.capturing(graph, **options):
        returned = step()
    return graph, returned


@dataclass(frozen=True)
class Replayed(Eager):
    """Captures the call while its operands hold zeros, which are valid as indices too."""

    def operator(self, op: OpSpec, form: Form) -> Callable[..., Any]:
        def replayed(*args: Any, **kwargs: Any) -> Any:
            operands = [x for x in leaves((args, kwargs)) if isinstance(x, Tensor)]
            memory = [_without_repeats(operand) for operand in operands]
            values = [each.clone() for each in memory]
            for each in memory:
                each.copy_(torch.zeros(each.shape, dtype=each.dtype))
            graph, returned = captured(lambda: op.function(*args, **kwargs))
            for each, value in zip(memory, values, strict=True):
                each.copy_(value)
            graph.replay()
            current_target().synchronize()
            return returned

        return replayed


def _without_repeats(tensor: Tensor) -> Tensor:
    return tensor[tuple(slice(1 if stride == 0 else None) for stride in tensor.stride())]
