"""Which functions and arguments the installed Triton has. Importing this does not import it."""

import ast
import inspect
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any

_MODULES = {
    "tl": "triton.language",
    "tl.math": "triton.language.math",
    "libdevice": "triton.language.extra.libdevice",
}
_LOOP_CLASSES = ("range", "static_range", "condition")


def public_functions() -> list[str]:
    """Those that `triton.language` exports, such as tl.sum. Of its classes, only loops count."""
    tl = import_module(_MODULES["tl"])
    members = {name: getattr(tl, name, None) for name in tl.__all__ if name[0] != "_"}
    return [
        f"tl.{name}"
        for name, member in members.items()
        if callable(member) and (name in _LOOP_CLASSES or not inspect.isclass(member))
    ]


def has(name: str) -> bool:
    """Whether there is a function of this name. Every version has the operators."""
    module, _, member = name.rpartition(".")
    return module not in _MODULES or hasattr(import_module(_MODULES[module]), member)


@cache
def takes(name: str, keyword: str) -> bool:
    module, _, member = name.rpartition(".")
    if module not in _MODULES:
        return True
    function: Any = getattr(import_module(_MODULES[module]), member)
    # The interpreter leaves wrappers of its own behind, which hold the function as `member`.
    while inner := (getattr(function, "__kwdefaults__", None) or {}).get("member"):
        function = inner
    parameters = inspect.signature(getattr(function, "fn", function)).parameters
    return keyword in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def missing_from(body: str) -> Iterator[str]:
    """The functions that the text calls and this Triton lacks, and the like for keywords."""
    for node in ast.walk(ast.parse(body)):
        if isinstance(node, ast.Call) and not has(name := ast.unparse(node.func)):
            yield name
        elif isinstance(node, ast.Call):
            keywords = (each.arg for each in node.keywords if each.arg)
            yield from (f"{name}({keyword}=)" for keyword in keywords if not takes(name, keyword))
