"""Python source for a call of an operator."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_conform.operators import judges
from torch_conform.operators.arrangement import Form
from torch_conform.operators.calls import Call, leaves
from torch_conform.operators.catalog import Operator
from torch_conform.oracle.compare import identical
from torch_conform.repro.spelling import UnspeakableError, literal

# Each has the places for all arguments, the first, and the others.
_templates: dict[str, str] = {}


def call_source(
    op: Operator,
    call: Call,
    tensors: list[str],
    form: Form = Form.FUNCTION,
    outs: list[str] | None = None,
) -> str:
    names = iter(tensors)

    def spelt(value: Any) -> str:
        is_device = isinstance(value, str | torch.device) and str(value) == "cpu"
        return "device" if is_device else literal(value, names)

    words = [*map(spelt, call.args), *(f"{k}={spelt(v)}" for k, v in call.kwargs.items())]
    if outs:
        words.append(f"out={outs[0]}" if len(outs) == 1 else f"out=({', '.join(outs)})")
    if form is not Form.IN_PLACE:
        return _template(op, call).format(*_parts(words))
    if hasattr(Tensor, f"{op.base_name}_"):
        return f"{{1}}.{op.base_name}_({{2}})".format(*_parts(words))
    if hasattr(torch.nn.functional, f"{op.base_name.removeprefix('nn.functional.')}_"):
        return f"torch.{op.base_name}_({', '.join(words)})"
    return f"torch.{op.base_name}({', '.join(words)}, inplace=True)"


def _parts(words: list[str]) -> tuple[str, str, str]:
    return ", ".join(words), "".join(words[:1]), ", ".join(words[1:])


def _template(op: Operator, call: Call) -> str:
    """`op_db` wraps many operators. This finds the public spelling that gives the same result."""
    name = op.base_name.removeprefix("torch.")
    for template in (f"torch.{name}({{0}})", f"{{1}}.{name}({{2}})", f"{{1}}.{name}"):
        if op.name not in _templates and _gives_the_same(op, call, template):
            _templates[op.name] = template
    if op.name not in _templates:
        raise UnspeakableError(f"`op_db` wraps {op.name} in code of its own")
    return _templates[op.name]


def _gives_the_same(op: Operator, call: Call, template: str) -> bool:
    def results(function: Callable[..., Any]) -> list[Any]:
        fresh = call.with_tensors(tensor.detach().clone() for tensor in call.tensors)
        torch.default_generator.manual_seed(0)
        return leaves(function(*fresh.args, **fresh.kwargs))

    spelt = template.format("*args, **kwargs", "args[0]", "*args[1:], **kwargs")
    try:
        ours = results(eval(f"lambda *args, **kwargs: {spelt}", {"torch": torch}))
        return all(
            (identical(a, b) or op.name in judges.UNINITIALISED) if torch.is_tensor(b) else a == b
            for a, b in zip(ours, results(op.function), strict=True)
        )
    except Exception:
        return False
