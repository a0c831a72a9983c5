"""Calls of snippets that are parts of a given one. Many will not fail, or not be valid at all."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from torch import Tensor

from torch_conform.calls import Call, Placement
from torch_conform.ops.snippets import Snippet, names_in, operations_in, statements, variables_after


def simpler(call: Call) -> Iterator[Call]:
    """The largest gains first: one output, then values as operands, then fewer statements."""
    snippet = Snippet(*call.args)
    *lines, last = statements(snippet.graph)
    candidates = list(_shorter(lines, last)) if not snippet.after else []
    for graph in dict.fromkeys(sorted(map(_without_dead_code, candidates), key=len)):
        yield _with_graph(call, graph, {})
    # A write goes first, since it keeps alive all that it reads.
    assigns = [bool(names_in(line, kind=ast.Store)) for line in lines]
    for index in sorted(range(len(lines)), key=lambda i: (assigns[i], -i)):
        others = "\n".join([*lines[:index], *lines[index + 1 :], last])
        if not (made := names_in(lines[index], kind=ast.Store)):
            yield _with_graph(call, _without_dead_code(others), {})
        elif not snippet.before:
            with suppress(Exception):  # a line that only the compiler accepts, say
                values = variables_after("\n".join(lines[: index + 1]), call.kwargs)
                given = {name: _as_operand(values[name]) for name in made}
                yield _with_graph(call, _without_dead_code(others), given)
                for graph in _bypassed(lines[index], others, values):
                    yield _with_graph(call, _without_dead_code(graph), {})


def operators_in(call: Call) -> list[str]:
    """The functions, methods and Python operators of its graph, each once and in order of name."""
    return operations_in(Snippet(*call.args).graph, {ast.Subscript: "getitem"})


def _shorter(lines: list[str], last: str) -> Iterator[str]:
    """With one of the outputs or without one, and ending at an earlier value."""
    result = ast.parse(last, mode="eval").body
    outputs = list(map(ast.unparse, result.elts)) if isinstance(result, ast.Tuple) else []
    for output in outputs if outputs[1:] else ():
        yield "\n".join([*lines, output])
        yield "\n".join([*lines, ", ".join(each for each in outputs if each != output) or output])
    # Each attempt is a compilation, so the places at which to end are bisected.
    count = len(lines)
    for index in {count // 4, count // 2, count - 2, count - 1} & set(range(count)):
        for name in names_in(lines[index], kind=ast.Store) - {last}:
            yield "\n".join([*lines[: index + 1], name])


def _bypassed(line: str, others: str, values: dict[str, Any]) -> Iterator[str]:
    """The other lines, with an operand of this one for its result. Unlike a copy, that aliases."""
    (made,) = names_in(line, kind=ast.Store)
    for operand in sorted(names_in(line, kind=ast.Load) & values.keys()):
        given, result = values[operand], values[made]
        if given.shape == result.shape and given.dtype == result.dtype:
            yield re.sub(rf"\b{made}\b", operand, others)


def _without_dead_code(graph: str) -> str:
    """A statement that assigns nothing is taken to write, and stays."""
    *lines, last = statements(graph)
    kept = [last]
    for line in reversed(lines):
        made = names_in(line, kind=ast.Store)
        if not made or made & names_in(*kept):
            kept.insert(0, line)
    return "\n".join(kept)


def _as_operand(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return value.detach().contiguous().clone().requires_grad_(value.requires_grad)


def _with_graph(call: Call, graph: str, more: dict[str, Any]) -> Call:
    made = Snippet(*call.args)._replace(graph=graph).call(**call.kwargs | more)
    placements = dict[int, Placement]()  # the operands are counted anew
    return replace(
        call,
        args=made.args,
        kwargs=made.kwargs,
        free=made.free,
        note=made.note,
        placements=placements,
    )
