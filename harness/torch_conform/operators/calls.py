"""The arguments of one call of an operator."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Any

from torch import Tensor
from typing_extensions import Self

from torch_conform.oracle.inputs import describe_tensor


def names(text: str) -> frozenset[str]:
    """The operators in a text, in which `F.` is short for `nn.functional.`."""
    return frozenset(text.replace("F.", "nn.functional.").split())


def leaves(tree: Any) -> list[Any]:
    """As pytree's, but several times as fast, which the whole suite feels."""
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


class Gradient(Enum):
    """What the backward pass is sent. A `sum` of the result sends an expanded one."""

    ORDINARY = "ordinary"
    POSITIVE = "positive"
    NOT_FINITE = "not finite"
    EXPANDED = "expanded"
    EXPANDED_FIRST = "expanded along its first dimension"
    EXPANDED_LAST = "expanded along its last dimension"

    @property
    def is_expanded(self) -> bool:
        return self.value.startswith("expanded")

    def made_from(self, values: Tensor) -> Tensor:
        if self is Gradient.NOT_FINITE:
            values.view(-1)[::3], values.view(-1)[1::3] = math.inf, math.nan
        if not self.is_expanded or not values.numel():
            return values
        dims = list(range(values.dim()))
        chosen = {Gradient.EXPANDED_FIRST: dims[:1], Gradient.EXPANDED_LAST: dims[-1:]}
        kept = tuple(slice(1 if dim in chosen.get(self, dims) else None) for dim in dims)
        return values[kept].clone().expand(values.shape)


@dataclass(frozen=True)
class Call:
    """Its tensors are on the CPU and are never written to. Each run gets copies."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    note: str = ""  # what is hostile about it
    free: tuple[int, ...] = ()  # the tensors that may hold any values, as an index may not
    on_host: tuple[int, ...] = ()  # the tensors that stay on the CPU
    gradient: Gradient = Gradient.ORDINARY
    strains_precision: bool = False

    @cached_property
    def tensors(self) -> list[Tensor]:
        return [leaf for leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, Tensor)]

    def mapped(self, function: Callable[[Any], Any]) -> Self:
        args, kwargs = map_leaves(function, (self.args, self.kwargs))
        return replace(self, args=args, kwargs=kwargs)

    def with_tensors(self, tensors: Iterable[Tensor]) -> Self:
        supply = iter(tensors)
        return self.mapped(lambda leaf: next(supply) if isinstance(leaf, Tensor) else leaf)

    def with_tensor(self, index: int, values: Tensor) -> Self:
        values = values.detach().requires_grad_(self.tensors[index].requires_grad)
        return self.with_tensors([*self.tensors[:index], values, *self.tensors[index + 1 :]])

    def noted(self, note: str) -> Self:
        return replace(self, note=", ".join(filter(None, (self.note, note))))

    def __str__(self) -> str:
        shown = self.mapped(lambda x: _Text(describe_tensor(x)) if isinstance(x, Tensor) else x)
        keywords = [f"{key}={value!r}" for key, value in shown.kwargs.items()]
        return ", ".join([*map(repr, shown.args), *keywords])


class _Text(str):
    def __repr__(self) -> str:
        return str(self)


def call(*args: Any, **kwargs: Any) -> Call:
    return Call(args, kwargs)
