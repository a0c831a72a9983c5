"""A snippet is a few lines of torch, as text, that are tested as one operator.

The text is an argument of the call, so it can be generated, shrunk and printed like any other.
"""

import ast
import math
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from torch_conform.calls import Call, map_tensors
from torch_conform.calls.values import EVERY_DTYPE
from torch_conform.ops.spec import Family, OpSpec

#: What a snippet may use beside its operands, and the line with which a script gets it.
GLOBALS = {
    "F": (torch.nn.functional, "import torch.nn.functional as F"),
    "inf": (math.inf, "from math import inf"),
    "nan": (math.nan, "from math import nan"),
    "torch": (torch, ""),
}


class Snippet(NamedTuple):
    """Statements, of which the last is the result. Only those of `graph` are compiled."""

    graph: str
    before: str = ""  # may make further inputs, such as views that overlap
    after: str = ""  # has the graph's `result`, and ends with what is judged in its place

    def __str__(self) -> str:
        parts = self.before, f"[{self.graph}]" if any(self[1:]) else self.graph, self.after
        return "; ".join(line.strip() for part in parts for line in part.splitlines())

    def call(self, **operands: Any) -> Call:
        """Its call, with those of these operands that it uses."""
        used = names_in(*self)
        kept = {name: value for name, value in operands.items() if name in used}
        made = Call(tuple(self), kept, note=str(self))
        free = (i for i, x in enumerate(made.tensors) if x.is_floating_point())
        return replace(made, free=tuple(free))

    def start(self, operands: dict[str, Any]) -> "AtTheGraph":
        """Runs what comes before the graph."""
        scope = _globals() | operands
        exec(self.before, scope)
        inputs = self.inputs(operands)
        arguments = [scope[name] for name in inputs]
        return AtTheGraph(_function(self.graph, inputs), arguments, self, scope)

    def inputs(self, operands: Iterable[str]) -> tuple[str, ...]:
        """The names that the graph takes from outside."""
        outside = {*operands, *names_in(self.before, kind=ast.Store)}
        return tuple(sorted(outside & names_in(self.graph)))


class AtTheGraph(NamedTuple):
    """A snippet that has reached its graph."""

    function: Callable[..., Any]
    arguments: list[Any]
    snippet: Snippet
    scope: dict[str, Any]

    def finish(self, result: Any) -> Any:
        if not self.snippet.after:
            return result
        self.scope["result"] = result
        exec(with_last(self.snippet.after, "result = "), self.scope)
        return self.scope["result"]


def operations_in(text: str, others: dict[type[ast.AST], str]) -> list[str]:
    """Its functions, methods and Python operators, and the `others` by these names, sorted."""
    found = set()
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            found.add(node.func.attr)
        elif isinstance(node, ast.BinOp | ast.UnaryOp) and names_in(ast.unparse(node)):
            found.add(type(node.op).__name__.lower())
        elif type(node) in others:
            found.add(others[type(node)])
    return sorted(found)


@lru_cache(maxsize=4096)
def names_in(*texts: str, kind: type = ast.expr_context) -> frozenset[str]:
    nodes = (node for text in texts for node in ast.walk(ast.parse(text)))
    return frozenset(n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, kind))


def statements(text: str) -> list[str]:
    return [ast.unparse(statement) for statement in ast.parse(text).body]


def with_last(text: str, start: str) -> str:
    """The text, with `start` before its last statement."""
    *lines, last = statements(text)
    return "\n".join([*lines, start + last])


def definition(graph: str, inputs: Iterable[str]) -> str:
    body = textwrap.indent(with_last(graph, "return "), "    ")
    return f"def program({', '.join(inputs)}):\n{body}"


def variables_after(text: str, operands: Mapping[str, Any]) -> dict[str, Any]:
    """Runs the statements on copies of the operands."""
    scope = _globals() | map_tensors(_copy, dict(operands))
    exec(text, scope)
    return {name: x for name, x in scope.items() if name not in (*GLOBALS, "__builtins__")}


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def _globals() -> dict[str, Any]:
    return {name: value for name, (value, _) in GLOBALS.items()}


@lru_cache(maxsize=256)
def _function(graph: str, inputs: tuple[str, ...]) -> Callable[..., Any]:
    exec(compile(definition(graph, inputs), "<snippet>", "exec"), scope := _globals())
    return scope["program"]  # type: ignore[no-any-return]


def run(graph: str, before: str, after: str, /, **operands: Any) -> Any:
    started = Snippet(graph, before, after).start(operands)
    return started.finish(started.function(*started.arguments))


#: Its results may be as far from the float64 ones as rounding each step explains.
ROUNDED = OpSpec(
    "snippet",
    run,
    reference=run,
    is_program=True,
    is_snippet=True,
    takes_device=False,
    # A refusal is never put down to the dtype.
    usual_dtypes=frozenset(EVERY_DTYPE),
    usual_backward_dtypes=frozenset(EVERY_DTYPE),
    family=Family(multiplies_matrices=True),
)
#: IEEE 754 and the rules of integers fix every bit of its results, but for a zero's sign.
EXACT = replace(ROUNDED, name="exact_snippet", in_own_dtype=True)
WITH_SIGNED_ZEROS = replace(EXACT, name="signed_snippet", signs_zeros=True)
SNIPPETS = {op.name: op for op in (ROUNDED, EXACT, WITH_SIGNED_ZEROS)}
