"""The user's own code that a file's results depend on, and whether it has changed."""

import ast
import sys
import sysconfig
import zlib
from collections.abc import Collection, Container, Iterable, Iterator
from pathlib import Path

from torch_conform.locations import DEVICES, PACKAGE

_IMPORTERS = ("import_module", "importorskip", "__import__")


def imported_since(earlier: Collection[str], file: Path) -> list[str]:
    """The file, and the modules that came with it and are not installed.

    Like ids, the names are relative to the current folder if they can be.
    """
    modules = [sys.modules[name] for name in sys.modules.keys() - earlier]
    files = (getattr(module, "__dict__", {}).get("__file__") for module in modules)
    paths = {Path(each) for each in files if isinstance(each, str)}
    # Each conftest.py replaces the last as a module.
    paths |= {folder / "conftest.py" for folder in file.parents}
    own = with_their_imports({file, *filter(is_the_users, paths)}, set(earlier))
    here = Path.cwd()
    return sorted(str(p.relative_to(here) if p.is_relative_to(here) else p) for p in own)


def is_the_users(path: Path) -> bool:
    installed = (Path(sysconfig.get_path("stdlib")), PACKAGE, DEVICES)
    return (
        {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        and not any(map(path.is_relative_to, installed))
        and path.is_absolute()
        and path.is_file()
    )


def with_their_imports(paths: Collection[Path], ignored: Container[str] = ("torch",)) -> set[Path]:
    """Returns the paths and the user's modules that they import, even inside a function.

    `ignored` packages count as part of the build. In a source tree they would take long to read.
    """
    found, waiting = set(paths), list(paths)
    while waiting:
        new = set(filter(is_the_users, _may_import(waiting.pop(), ignored))) - found
        found |= new
        waiting += new
    return found


def _may_import(path: Path, ignored: Container[str]) -> Iterator[Path]:
    try:
        tree = ast.parse(path.read_bytes() if path.suffix == ".py" else b"")
    except (OSError, SyntaxError, ValueError):
        return  # the import reports that, if it ever happens
    search_path = [path.parent, *(Path(folder).absolute() for folder in sys.path)]
    for level, name in {each for node in ast.walk(tree) for each in _names_imported_by(node)}:
        if not level and name.partition(".")[0] in ignored:
            continue
        for folder in list(path.parents)[level - 1 : level] if level else search_path:
            for part in filter(str.isidentifier, name.split(".")):
                folder /= part
                yield folder.with_suffix(".py")
                yield folder / "__init__.py"
                if not folder.is_dir():
                    break


def _names_imported_by(node: ast.AST) -> list[tuple[int, str]]:
    """Returns the modules that the node imports, each with its count of leading dots."""
    match node:
        case ast.Import(names=names):
            return [(0, each.name) for each in names]
        case ast.ImportFrom(module=module, names=names, level=level):
            return [(level, f"{module or ''}.{each.name}") for each in names]
        case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
            return [(0, name)] if ast.unparse(function).endswith(_IMPORTERS) else []
    return []


def checksums(names: Iterable[str], directory: Path) -> dict[str, str]:
    """Returns the checksum of each of the named files that exists."""
    paths = {name: directory / name for name in names}
    return {name: f"{zlib.crc32(p.read_bytes()):08x}" for name, p in paths.items() if p.is_file()}
