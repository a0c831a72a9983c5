"""Questions about one operator call, as the dispatcher presents it."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from torch_conform.oracle import rules

Operator = torch._ops.OpOverload
Arguments = Sequence[Any]
Keywords = dict[str, Any]

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def is_tracked(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype is torch.float64


def flat(values: Iterable[Any]) -> list[Any]:
    """An operator's arguments and results are nested one deep at most."""
    return [item for v in values for item in (v if isinstance(v, list | tuple) else [v])]


def map_floats(function: Callable[[Tensor], Tensor], values: Iterable[Any]) -> list[Any]:
    def mapped(value: Any) -> Any:
        if isinstance(value, Tensor):
            return function(value) if value.is_floating_point() else value
        return map_floats(function, value) if isinstance(value, list | tuple) else value

    return list(map(mapped, values))


@cache
def is_composite(func: Operator) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), COMPOSITE)


@cache
def is_view(func: Operator) -> bool:
    name = func.overloadpacket.__name__
    return func.is_view or torch.Tag.inplace_view in func.tags or name in rules.VIEWS


def accumulates(name: str, args: Arguments, kwargs: Keywords) -> bool:
    return "reduce" in kwargs or (name == "index_put" and any(args[3:]))


def holds(wide: torch.dtype, narrow: torch.dtype) -> bool:
    outer, inner = torch.finfo(wide), torch.finfo(narrow)
    return outer.eps <= inner.eps and outer.max >= inner.max


def fills_its_storage(tensor: Tensor) -> bool:
    return tensor.untyped_storage().nbytes() == tensor.nbytes


def lie_alike(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and first.stride() == second.stride()
