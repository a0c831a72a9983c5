"""The parameters of an operator, from its Python signature or its schemas, and a call's values."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from operator import attrgetter
from typing import Any

import torch

from torch_conform.calls import Call, leaves
from torch_conform.ops.spec import OpSpec


@dataclass(frozen=True)
class Parameter:
    """One that a call may be given, by position or by name."""

    name: str
    position: int | None  # None if only by name
    is_optional: bool
    default: Any = None
    type: str = ""  # as a schema spells it; a Python function's is not known
    length: int | None = None  # of a list that has one number for each spatial dimension

    def is_positional_in(self, call: Call) -> bool:
        return self.position is not None and self.position < len(call.args)

    def value_in(self, call: Call) -> Any:
        if self.position is not None:
            return call.argument(self.position, self.name, self.default)
        return call.kwargs.get(self.name, self.default)

    def set_in(self, call: Call, value: Any) -> Call:
        if not self.is_positional_in(call):
            return call.with_keywords(**{self.name: value})
        args = [value if i == self.position else arg for i, arg in enumerate(call.args)]
        return replace(call, args=tuple(args))


def parameters_of(op: OpSpec, call: Call) -> dict[str, Parameter]:
    """Those of the fullest signature that fits the call. None, if no signature does."""
    fitting = (each for each in _signatures(op) if _fits(each, call))
    return {parameter.name: parameter for parameter in max(fitting, key=len, default=[])}


def _fits(signature: list[Parameter], call: Call) -> bool:
    given = [p for p in signature if p.is_positional_in(call) or p.name in call.kwargs]
    if len(given) != len(call.args) + len(call.kwargs):
        return False
    has_the_rest = all(p.is_optional or p in given for p in signature)
    return has_the_rest and all(_has_type(p.value_in(call), p.type) for p in given)


def _has_type(value: Any, name: str) -> bool:
    if value is None or not name or "Device" in name:
        return True
    if any(map(torch.is_tensor, leaves(value))):
        return "Tensor" in name
    is_list_alike = "List" in name or not isinstance(value, list | tuple)
    return "Tensor" not in name and is_list_alike and isinstance(value, str) == ("str" in name)


@cache
def _signatures(op: OpSpec) -> list[list[Parameter]]:
    public, name = op.reference, op.base_name.removeprefix("torch.")
    if not op.is_custom:
        public = None
        with suppress(AttributeError):
            public = attrgetter(name)(torch)
    if inspect.isfunction(public) and "args" not in inspect.signature(public).parameters:
        return [list(_of_function(public))]
    name = name.removeprefix("nn.functional.").removeprefix("ops.aten.").replace(".", "_")
    schemas = torch._C._jit_get_schemas_for_operator(name if "::" in name else f"aten::{name}")
    # The others are for TorchScript's own numbers and lists.
    kernels = [s for s in schemas if torch._C._dispatch_has_kernel(_qualified(s))]
    return [list(_of_schema(s)) for s in kernels if not any(a.is_out for a in s.arguments)]


def _qualified(schema: Any) -> str:
    return ".".join(filter(None, (schema.name, schema.overload_name)))


def _of_function(function: Any) -> Iterator[Parameter]:
    for index, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            position = None if each.kind is each.KEYWORD_ONLY else index
            is_optional = each.default is not each.empty
            yield Parameter(each.name, position, is_optional, each.default if is_optional else None)


def _of_schema(schema: Any) -> Iterator[Parameter]:
    for index, each in enumerate(schema.arguments):
        position, is_optional = None if each.kwarg_only else index, each.has_default_value()
        yield Parameter(
            each.name, position, is_optional, each.default_value, str(each.type), each.N
        )
