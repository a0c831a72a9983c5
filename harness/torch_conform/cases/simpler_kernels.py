"""Calls of Triton kernels that are parts of a given one. The reference rejects the invalid ones."""

import ast
import copy
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch import Tensor

from torch_conform.calls import Call
from torch_conform.ops.snippets import names_in, operations_in
from torch_conform.ops.triton_kernels import TritonKernel

#: Without its mask or `other`, a load has values that no kernel may depend on.
_NEEDED = ("other", "mask", "padding_option", "boundary_check")
#: These ask something of the kernel round them that the reference does not check.
_HAS_A_PREMISE = re.compile(r"multiple_of|max_con|reorder|tl\.view|bitonic|atomic|descriptor")


def simpler(call: Call) -> Iterator[Call]:
    """The largest gains first: fewer statements, a plainer launch, then smaller expressions."""
    kernel = TritonKernel(*call.args)
    bodies = sorted(map(_without_dead_code, _with_a_statement_less(kernel.body)), key=len)
    kernels = [kernel._replace(body=body) for body in bodies]
    kernels += [kernel._replace(grid=(1,))] * (kernel.grid != (1,))
    for key in kernel.options:
        kernels.append(
            kernel._replace(options={k: x for k, x in kernel.options.items() if k != key})
        )
    yield from (_with_kernel(call, each, call.kwargs) for each in kernels)
    if _HAS_A_PREMISE.search(kernel.body):
        return
    yield from _with_smaller_tiles(call)
    for body in _with_an_operation_less(kernel.body):
        yield _with_kernel(call, kernel._replace(body=_without_dead_code(body)), call.kwargs)


def functions_in(call: Call) -> list[str]:
    """The functions, operators, kinds of statement and loop options in its text, sorted."""
    body = TritonKernel(*call.args).body
    loops = [node.iter for node in ast.walk(ast.parse(body)) if isinstance(node, ast.For)]
    options = {keyword.arg for loop in loops for keyword in getattr(loop, "keywords", ())}
    statements: dict[type[ast.AST], str] = {ast.For: "for", ast.While: "while", ast.If: "if"}
    return sorted({*operations_in(body, statements), *options})


def _changed(tree: ast.Module, index: int, field: str, value: Any) -> str:
    """The text, with another value in this field of the node that `ast.walk` has at the index."""
    node = list(ast.walk(tree := copy.deepcopy(tree)))[index]
    setattr(node, field, value)
    return ast.unparse(tree)


def _with_a_statement_less(body: str) -> Iterator[str]:
    """Without each statement that only has effects, and with a loop's or a branch's body for it."""
    tree = ast.parse(body)
    for index, node in enumerate(ast.walk(tree)):
        block = node.body if isinstance(node, ast.Module | ast.For | ast.While | ast.If) else []
        for at, statement in enumerate(block):
            inner = [statement.body] if isinstance(statement, ast.For | ast.If) else []
            for instead in ([], *inner):
                if rest := [*block[:at], *instead, *block[at + 1 :]]:
                    yield _changed(tree, index, "body", rest)


def _with_an_operation_less(body: str) -> Iterator[str]:
    """With an operand in the place of each operation, and without each optional keyword."""
    tree = ast.parse(body)
    for index, node in enumerate(ast.walk(tree)):
        for field, value in ast.iter_fields(node):
            for at, child in enumerate(value) if isinstance(value, list) else [(-1, value)]:
                if isinstance(child, ast.keyword) and child.arg not in _NEEDED:
                    yield _changed(tree, index, field, [*value[:at], *value[at + 1 :]])
                for operand in _operands(child) if not isinstance(node, ast.Expr) else ():
                    instead = operand if at < 0 else [*value[:at], operand, *value[at + 1 :]]
                    yield _changed(tree, index, field, instead)


def _operands(node: Any) -> list[ast.expr]:
    """Those that are no bare numbers, which Triton types by other rules than tiles."""
    found: list[ast.expr] = []
    if isinstance(node, ast.BinOp):
        found = [node.left, node.right]
    elif isinstance(node, ast.UnaryOp):
        found = [node.operand]
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        found = [node.func.value, *node.args]
    is_a_name_of_tritons = re.compile(r"(tl|libdevice)(\.\w+)*").fullmatch
    texts = {each: ast.unparse(each) for each in found}
    return [x for x, text in texts.items() if names_in(text) and not is_a_name_of_tritons(text)]


def _with_smaller_tiles(call: Call) -> Iterator[Call]:
    """Halves each size, in the text and in the tensors, of which either half may be kept."""
    kernel = TritonKernel(*call.args)
    sizes = {int(size) for size in re.findall(r"arange\(0, (\d+)\)", kernel.body)}
    for size in sorted(sizes - {1, 2}, reverse=True):
        body = re.sub(rf"(?<![\w.]){size}(?![\w.])", str(size // 2), kernel.body)
        for start in (0, size // 2):
            half = slice(start, start + size // 2)
            operands = {
                name: x[tuple(half if each == size else slice(None) for each in x.shape)].clone()
                for name, x in call.kwargs.items()
                if isinstance(x, Tensor)
            }
            yield _with_kernel(call, kernel._replace(body=body), call.kwargs | operands)


def _without_dead_code(body: str) -> str:
    """Drops the assignments of names that nothing reads, until there are none."""
    tree, read = ast.parse(body), names_in(body, kind=ast.Load)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.For | ast.While | ast.If):
            node.body = [each for each in node.body if not _is_dead(each, read)] or [ast.Pass()]
    return body if (shorter := ast.unparse(tree)) == body else _without_dead_code(shorter)


def _is_dead(statement: ast.stmt, read: frozenset[str]) -> bool:
    if isinstance(statement, ast.For | ast.If):
        return all(isinstance(each, ast.Pass) for each in (*statement.body, *statement.orelse))
    text = ast.unparse(statement)
    is_assignment = isinstance(statement, ast.Assign | ast.AugAssign) and "atomic" not in text
    return is_assignment and read.isdisjoint(names_in(text, kind=ast.Store))


def _with_kernel(call: Call, kernel: TritonKernel, operands: dict[str, Any]) -> Call:
    made = kernel.call(**operands)
    if made.kwargs.keys() != call.kwargs.keys():  # the operands are counted anew
        call = replace(call, placements={}, free=())
    return replace(call, args=made.args, kwargs=made.kwargs)
