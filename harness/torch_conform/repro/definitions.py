"""The source of a program, for a script that has only torch."""

import ast
import inspect
from collections.abc import Callable, Iterator
from typing import Any


def definitions_of(function: Callable[..., Any]) -> Iterator[str]:
    """Those of the functions that it calls, and then its own. They have no annotations."""
    tree = ast.parse(inspect.getsource(function))
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and inspect.isfunction(
            used := function.__globals__.get(node.id)
        ):
            yield from definitions_of(used)
        elif isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
    yield f"\n{ast.unparse(tree)}"
