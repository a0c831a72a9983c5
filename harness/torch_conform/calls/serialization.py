"""Writes a call as JSON, and reads it back exactly."""

import base64
import json
from collections.abc import Callable
from dataclasses import fields
from enum import Enum
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls.data import Call, Form, Gradient
from torch_conform.calls.layouts import Placement, TensorSpec, storage_of


def to_json(call: Call) -> str:
    """Raises `TypeError` for an argument that is not data, such as a function."""
    return json.dumps({each.name: _encoded(getattr(call, each.name)) for each in fields(call)})


def from_json(text: str) -> Call:
    return Call(**{name: _decoded(value) for name, value in json.loads(text).items()})


def _encoded(value: Any) -> Any:
    """What JSON has no type for becomes `{kind: [the arguments of its builder]}`."""
    parts: Any
    match value:
        case None | bool() | int() | float() | str():
            return value
        case list():
            return list(map(_encoded, value))
        case Tensor():
            memory = base64.b64encode(storage_of(value).view(torch.uint8).numpy().data).decode()
            layout = vars(TensorSpec.of(value)).values()
            kind, parts = "tensor", [memory, value.requires_grad, *layout]
        case tuple():
            kind, parts = "tuple", value
        case dict():
            kind, parts = "dict", value.items()
        case slice():
            kind, parts = "slice", (value.start, value.stop, value.step)
        case complex():
            kind, parts = "complex", (value.real, value.imag)
        case torch.device():
            kind, parts = "device", [str(value)]
        case torch.dtype() | torch.layout() | torch.memory_format():
            kind, parts = "torch", [str(value).removeprefix("torch.")]
        case Enum() if type(value).__name__ in _BUILDERS:
            kind, parts = type(value).__name__, [value.value]
        case _ if value is ...:
            kind, parts = "ellipsis", []
        case _:
            raise TypeError(f"an argument is a {type(value).__name__}")
    return {kind: list(map(_encoded, parts))}


def _decoded(value: Any) -> Any:
    if isinstance(value, dict):
        ((kind, parts),) = value.items()
        return _BUILDERS[kind](*map(_decoded, parts))
    return list(map(_decoded, value)) if isinstance(value, list) else value


def _tensor(memory: str, requires_grad: bool, *layout: Any) -> Tensor:
    spec, data = TensorSpec(*layout), bytearray(base64.b64decode(memory))
    buffer = torch.frombuffer(data, dtype=spec.dtype) if data else torch.empty(0, dtype=spec.dtype)
    return spec.view(buffer.clone()).detach().requires_grad_(requires_grad)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "tensor": _tensor,
    "tuple": lambda *items: items,
    "dict": lambda *items: dict(items),
    "torch": lambda name: getattr(torch, name),
    "ellipsis": lambda: ...,
    **{kind.__name__: kind for kind in (slice, complex, torch.device, Form, Gradient, Placement)},
}
