"""Rewrites tests that say "cuda" so that they name another device, as they are imported.

It is the edit that vendors make in their copies, made in memory. torch itself is not patched, so
it and the back end take the same paths as in any program.
"""

import ast
import re
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch_conform.testing.upstream.classes import OP_INFO, PACKAGE

#: The global through which rewritten code reaches the `CudaForwarder`.
FORWARDER = "__as_cuda__"
# The device in a text: all of it, with a card's number, or in the name of a tensor type.
_DEVICE = re.compile(r"^cuda(?=$|:(?:$|[{%]))|\bcuda(?=:\d)|(?<=torch\.)cuda(?=\.\w*Tensor\b)")
# These have a `cuda` of their own, which says how torch was built or holds its flags.
_NOT_DEVICES = ("backends", "version", "config", "utils", "numba")
_LIBRARIES = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]


class Translation:
    """Applies to PyTorch's test base, and to the modules in `folders` that are no library's."""

    def __init__(self, device_type: str, forwarder: object, folders: Iterable[Path] = ()) -> None:
        self.names = {FORWARDER: forwarder}
        self.folders = [folder.resolve() for folder in folders]
        self._device_type = device_type
        # Among them are torch and the back end, which may be built in the tests' checkout.
        self._packages = {name.partition(".")[0] for name in sys.modules}

    def applies_to(self, module_name: str, file: Path) -> bool:
        if module_name == OP_INFO:  # its "cuda" is a key that it derives from `dtypesIfCUDA`
            return False
        file = file.resolve()
        is_of_the_tests = module_name.partition(".")[0] not in self._packages and any(
            file.is_relative_to(folder) and not _has_a_library_between(folder, file)
            for folder in self.folders
        )
        return (is_of_the_tests or module_name.startswith(PACKAGE)) and b"cuda" in file.read_bytes()

    def rewrite(self, tree: ast.Module) -> None:
        for node in ast.walk(tree):
            match node:
                case ast.Constant(str(text)) if "cuda" in text:
                    node.value = _DEVICE.sub(self._device_type, text)
                case ast.Attribute(owner, "cuda" | "is_cuda", ast.Load()) if _may_be_moved(owner):
                    # `x.cuda` becomes `__as_cuda__.of(x).cuda`.
                    node.value = _forwarded(owner)
                case ast.Call(ast.Name("getattr" | "hasattr"), [owner, ast.Constant("cuda"), *_]):
                    node.args[0] = _forwarded(owner) if _may_be_moved(owner) else owner
                    node.args[1] = _located(_attribute_name(), owner)


def _has_a_library_between(folder: Path, file: Path) -> bool:
    return any(file.is_relative_to(each) and not folder.is_relative_to(each) for each in _LIBRARIES)


def _may_be_moved(owner: ast.expr) -> bool:
    name = getattr(owner, "attr", None) or getattr(owner, "id", None)
    return name not in _NOT_DEVICES


def _forwarded(owner: ast.expr) -> ast.expr:
    call = _located(ast.Call(_of_the_forwarder("of"), [], []), owner)
    call.args.append(owner)
    return call  # type: ignore[no-any-return]


def _attribute_name() -> ast.expr:
    """The text 'cuda', in a form that the rewriting of texts leaves alone."""
    return _of_the_forwarder("ATTRIBUTE")


def _of_the_forwarder(name: str) -> ast.expr:
    return ast.Attribute(ast.Name(FORWARDER, ast.Load()), name, ast.Load())


def _located(new: Any, old: ast.AST) -> Any:
    return ast.fix_missing_locations(ast.copy_location(new, old))
