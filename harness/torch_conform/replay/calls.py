"""One operator call as the device made it, kept on the CPU."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from torch_conform.oracle.calls import Operator, flat
from torch_conform.oracle.inputs import describe_tensor

#: By their names in the operator's schema, with its defaults.
Arguments = dict[str, Any]


class UncheckableError(Exception):
    """Nothing can be said about this call. The message says why, and is counted."""


@dataclass(frozen=True)
class Call:
    operator: Operator
    arguments: Arguments  # as they were before the call
    outputs: list[Any]  # what it returned, then whatever else it wrote to
    labels: list[str]  # one for each output

    @property
    def name(self) -> str:
        return name_of(self.operator)


@cache
def name_of(operator: Operator) -> str:
    """The same for the functional, in-place and `out=` forms."""
    name: str = operator.overloadpacket.__name__
    return name if name.endswith("__") else name.removesuffix("_")


def by_name(operator: Operator, args: Any, kwargs: Arguments) -> Arguments:
    names, defaults = _signature(operator)
    given = defaults | dict(zip(names, args, strict=False)) | kwargs
    return {name: given[name] for name in names}


@cache
def _signature(operator: Operator) -> tuple[list[str], Arguments]:
    declared = operator._schema.arguments
    defaults = {a.name: a.default_value for a in declared if a.has_default_value()}
    return [a.name for a in declared], defaults


@cache
def written_names(operator: Operator) -> list[str]:
    # Batch norm updates its statistics without saying so in its schema.
    secret = () if "backward" in operator.name() else ("running_mean", "running_var")
    return [
        a.name
        for a in operator._schema.arguments
        if (a.alias_info and a.alias_info.is_write) or a.name in secret
    ]


def tensors_of(arguments: Arguments, names: list[str] | None = None) -> dict[str, Tensor]:
    """The tensors among these arguments, or all, under labels such as 'self' and 'tensors[2]'."""
    found: dict[str, Tensor] = {}
    for name in arguments if names is None else names:
        value = arguments[name]
        if isinstance(value, list | tuple):
            found |= {f"{name}[{i}]": x for i, x in enumerate(value) if isinstance(x, Tensor)}
        elif isinstance(value, Tensor):
            found[name] = value
    return found


def outputs_of(operator: Operator, arguments: Arguments, returned: Any) -> dict[str, Any]:
    """By label. A tensor that is both written and returned appears once."""
    written = tensors_of(arguments, written_names(operator))
    results = [] if returned is None else flat(flat([returned]))
    if any(result.alias_info and result.alias_info.is_write for result in operator._schema.returns):
        results = []
    labels = ["the result"] if len(results) == 1 else [f"result {i}" for i in range(len(results))]
    return dict(zip(labels, results, strict=True)) | {
        f"`{label}` after the call": tensor for label, tensor in written.items()
    }


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [map_tensors(function, item) for item in value]
    return function(value) if isinstance(value, Tensor) else value


def fetch(tensor: Tensor) -> Tensor:
    """A dense copy on the CPU."""
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        raise UncheckableError("sparse, nested and quantized tensors are not replayed")
    if tensor.device.type == "meta":  # not is_meta, which a wrapper such as torchax's also is
        raise UncheckableError("a meta tensor has no values")
    if not (moved := tensor.to("cpu", copy=True)).is_cpu:
        raise UncheckableError("its tensors can be copied to the CPU only above the dispatcher")
    return moved.resolve_conj().resolve_neg().contiguous().detach()


def is_inexact(value: object) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def describe_arguments(arguments: Arguments, device_type: str) -> list[str]:
    """One line for each."""

    def describe(value: Any) -> str:
        if isinstance(value, list | tuple):
            more = [f"... {len(value) - 8} more"] if len(value) > 8 else []
            return f"[{', '.join([*map(describe, value[:8]), *more])}]"
        if not isinstance(value, Tensor):
            return repr(value)
        text = describe_tensor(value)
        if "strides" not in text and value.dim():
            size, offset, rest = text.partition(" offset")
            text = f"{size} strides {value.stride()}{offset}{rest}"
        return text if value.device.type == device_type else f"{text} on {value.device}"

    return [f"{name}: {describe(value)}" for name, value in arguments.items() if value is not None]
