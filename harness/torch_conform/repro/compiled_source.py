"""Python source for a call that goes through `torch.compile`."""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from torch_conform.calls import Call
from torch_conform.device.adapter import Adapter
from torch_conform.execute.compiled import compile_options
from torch_conform.ops import snippets
from torch_conform.ops.snippets import GLOBALS, Snippet, names_in, with_last
from torch_conform.ops.spec import OpSpec
from torch_conform.repro.call_source import call_source
from torch_conform.repro.source import NoScriptError, literal


def backend_source(adapter: Adapter) -> tuple[list[str], str]:
    """The imports that a script needs for the back end, and its name and options there."""
    backend: Any = adapter.compile_backend
    if isinstance(backend, str):
        options = compile_options(backend, adapter.device_type)
        return [], repr(backend) + f", options={options}" * bool(options)
    module, name = getattr(backend, "__module__", ""), getattr(backend, "__qualname__", "")
    if not name.isidentifier():
        raise NoScriptError("its compile back end has no registered name, and cannot be imported")
    return [f"from {module} import {name}"], name


def definition(
    op: OpSpec, call: Call, operands: list[str], outs: Sequence[str], backend: str
) -> Iterator[str]:
    """Lines that define the compiled function `program`."""
    if op.is_snippet:
        snippet = Snippet(*call.args)
        yield from (
            line for name, (_, line) in GLOBALS.items() if line and name in names_in(*snippet)
        )
        graph, inputs = snippet.graph, snippet.inputs(call.kwargs)
    else:
        graph, inputs = call_source(op, call, operands, outs), (*operands, *outs)
    yield f"\n@torch.compile(backend={backend}, fullgraph=True, dynamic={call.dynamic})"
    yield f"{snippets.definition(graph, inputs)}\n"


def invocation(
    op: OpSpec, call: Call, operands: list[str], outs: Sequence[str] = ()
) -> tuple[list[str], str, list[str]]:
    """The lines before the call of `program`, the call, and the lines after its `result`."""
    if not op.is_snippet:
        return [], f"program({', '.join([*operands, *outs])})", []
    snippet = Snippet(*call.args)
    before = [f"{k} = {literal(x)}" for k, x in call.kwargs.items() if not isinstance(x, Tensor)]
    after = [with_last(snippet.after, "result = ")] if snippet.after else []
    source = f"program({', '.join(snippet.inputs(call.kwargs))})"
    return [*before, *snippet.before.splitlines()], source, after


def earlier_call(op: OpSpec, call: Call, operands: list[str], tensors: list[str]) -> Iterator[str]:
    """Lines that call `program` with these tensors, and drop its result."""
    for name, source, tensor in zip(operands, tensors, call.tensors, strict=False):
        yield f"{name} = {source}{'.requires_grad_()' * (call.backward and tensor.requires_grad)}"
    before, source, after = invocation(op, call, operands)
    yield from (*before, f"result = {source}", *after)
