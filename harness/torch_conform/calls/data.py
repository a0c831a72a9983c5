"""One call of an operator, as plain data."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from typing_extensions import Self

from torch_conform.calls.layouts import Placement, TensorSpec
from torch_conform.calls.tensors import leaves, map_leaves


class UncheckableError(Exception):
    """Nothing can be said about a call. Whoever catches this counts it, under its message."""


class Form(Enum):
    """How an operator is called."""

    FUNCTION = ""
    IN_PLACE = "in place"
    OUT = "out="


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
        return self in (Gradient.EXPANDED, Gradient.EXPANDED_FIRST, Gradient.EXPANDED_LAST)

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
    """All that it takes to call an operator on any device.

    Its tensors, the operands, are counted from 0. They are on the CPU and are never written to.
    The device "cpu" among the arguments stands for the device under test.
    """

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    op: str = ""
    backward: bool = False
    gradient: Gradient = Gradient.ORDINARY
    free: tuple[int, ...] = ()  # the operands that may hold any values, as an index may not
    on_host: tuple[int, ...] = ()  # the operands that stay on the CPU
    strains_precision: bool = False
    is_guess: bool = False  # so if the CPU refuses it, nothing is left unchecked
    note: str = ""  # what is unusual about it, for people
    traits: tuple[str, ...] = ()  # the same for triage, where the operands do not show it
    # The rest cannot change the right answer, so calls that differ only here share a reference.
    form: Form = Form.FUNCTION
    placements: Mapping[int, Placement] = field(default_factory=dict)
    outer: Placement = Placement.AS_GIVEN  # of the `out=` tensors or the incoming gradients
    dynamic: bool | None = False  # as `torch.compile` takes it, if the call is compiled

    @cached_property
    def tensors(self) -> list[Tensor]:
        return [leaf for leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, Tensor)]

    def placement(self, operand: int) -> Placement:
        return self.placements.get(operand, Placement.AS_GIVEN)

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)

    def bound(self, operands: Iterable[Any], device: Any = "cpu") -> tuple[Any, dict[str, Any]]:
        """The arguments, with these in the places of the operands and of the device."""
        supply = iter(operands)

        def bind(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                return next(supply)
            return device if isinstance(leaf, str | torch.device) and str(leaf) == "cpu" else leaf

        return map_leaves(bind, self.args), map_leaves(bind, self.kwargs)

    def mapped(self, function: Callable[[Any], Any]) -> Self:
        args, kwargs = map_leaves(function, (self.args, self.kwargs))
        return replace(self, args=args, kwargs=kwargs)

    def with_tensors(self, tensors: Iterable[Tensor]) -> Self:
        supply = iter(tensors)
        return self.mapped(lambda leaf: next(supply) if isinstance(leaf, Tensor) else leaf)

    def with_tensor(self, index: int, values: Tensor) -> Self:
        values = values.detach().requires_grad_(self.tensors[index].requires_grad)
        return self.with_tensors([*self.tensors[:index], values, *self.tensors[index + 1 :]])

    def with_keywords(self, **keywords: Any) -> Self:
        return replace(self, kwargs=self.kwargs | keywords)

    def noted(self, note: str, *traits: str) -> Self:
        note = ", ".join(filter(None, (self.note, note)))
        return replace(self, note=note, traits=self.traits + traits)

    @property
    def name(self) -> str:
        """What tells the call from a test's others, such as 'n=33, operand 0 transposed'."""
        parts = [self.note, self.form.value]
        parts += [f"operand {i} {placement.value}" for i, placement in self.placements.items()]
        if self.outer is not Placement.AS_GIVEN:
            parts += [f"{'out' if self.form is Form.OUT else 'the gradient'} {self.outer.value}"]
        return ", ".join(filter(None, parts))

    def __str__(self) -> str:
        specs = (TensorSpec.of(tensor, self.placement(i)) for i, tensor in enumerate(self.tensors))
        args, kwargs = self.bound(map(Verbatim, specs))
        words = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
        return f"{self.op}({', '.join(words)})"


class Verbatim(str):
    """Text that is shown without quotes among a call's arguments."""

    def __repr__(self) -> str:
        return str(self)


def call(*args: Any, **kwargs: Any) -> Call:
    return Call(args, kwargs)
