"""Python source for a call of an operator."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import Call, Form, Verbatim, identical, leaves
from torch_conform.ops.spec import OpSpec
from torch_conform.oracle.isolation import reference_work
from torch_conform.repro.source import NoScriptError, literal

# Each has the places for all arguments, the first, and the others.
_templates: dict[str, str] = {}


def call_source(op: OpSpec, call: Call, operands: list[str], outs: Sequence[str] = ()) -> str:
    args, kwargs = call.bound(map(Verbatim, operands), Verbatim("device"))
    words = [*map(literal, args), *(f"{key}={literal(value)}" for key, value in kwargs.items())]
    if outs and op.out_names:
        words += map("{}={}".format, op.out_names, outs)
    elif outs:
        words.append(f"out={outs[0]}" if len(outs) == 1 else f"out=({', '.join(outs)})")
    if op.spelling:
        template = f"{op.spelling}{'_' * (call.form is Form.IN_PLACE)}({{0}})"
    elif call.form is not Form.IN_PLACE:
        template = _template(op, call)
    elif hasattr(Tensor, f"{op.base_name}_"):
        template = f"{{1}}.{op.base_name}_({{2}})"
    elif hasattr(torch.nn.functional, f"{op.base_name.removeprefix('nn.functional.')}_"):
        template = f"torch.{op.base_name}_({{0}})"
    else:
        template = f"torch.{op.base_name}({{0}}, inplace=True)"
    return template.format(", ".join(words), "".join(words[:1]), ", ".join(words[1:]))


def _template(op: OpSpec, call: Call) -> str:
    """`op_db` wraps many operators. This finds the public spelling that gives the same result."""
    name = op.base_name.removeprefix("torch.")
    for template in (f"torch.{name}({{0}})", f"{{1}}.{name}({{2}})", f"{{1}}.{name}"):
        if op.name not in _templates and _gives_the_same(op, call, template):
            _templates[op.name] = template
    if op.name not in _templates:
        raise NoScriptError(f"`op_db` wraps {op.name} in code of its own")
    return _templates[op.name]


@reference_work
def returned_by(function: Callable[..., Any], call: Call) -> Any:
    args, kwargs = call.bound(tensor.detach().clone() for tensor in call.tensors)
    torch.default_generator.manual_seed(0)
    return function(*args, **kwargs)


def _gives_the_same(op: OpSpec, call: Call, template: str) -> bool:
    spelt = template.format("*args, **kwargs", "args[0]", "*args[1:], **kwargs")
    try:
        ours = returned_by(eval(f"lambda *args, **kwargs: {spelt}", {"torch": torch}), call)
        pairs = zip(leaves(ours), leaves(returned_by(op.function, call)), strict=True)
        # Where there is a reference, the CPU's own values may be anything.
        any_values = op.reference or not op.has_values
        return all(
            (any_values or identical(a, b)) if torch.is_tensor(b) else a == b for a, b in pairs
        )
    except Exception:
        return False
