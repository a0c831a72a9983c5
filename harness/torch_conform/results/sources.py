"""The user's own code that a file's results depend on, and whether it has changed."""

import re
import sys
import sysconfig
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from torch_conform.locations import DEVICES, PACKAGE

_IMPORT_IN_A_FUNCTION = re.compile(rb"^[ \t]+(?:from|import) +(\w[\w.]*)", re.MULTILINE)


def imported_since(earlier: Iterable[str], file: Path) -> list[str]:
    """The file, and the modules that came with it and are not installed.

    Like ids, the names are relative to the current folder if they can be.
    """
    modules = [sys.modules[name] for name in sys.modules.keys() - earlier]
    files = (getattr(module, "__dict__", {}).get("__file__") for module in modules)
    paths = {Path(each) for each in files if isinstance(each, str)}
    paths |= {
        folder / "conftest.py" for folder in file.parents
    }  # each replaces the last as a module
    own = {file, *filter(is_the_users, paths)}
    own |= {later for path in own for later in _imported_later(path)}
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


def _imported_later(path: Path) -> Iterator[Path]:
    for name in _IMPORT_IN_A_FUNCTION.findall(path.read_bytes() if path.suffix == ".py" else b""):
        if (module := path.parent.joinpath(*name.decode().split(".")).with_suffix(".py")).is_file():
            yield module


def checksums(names: Iterable[str], directory: Path) -> dict[str, str]:
    """A file that is not there has none."""
    paths = {name: directory / name for name in names}
    return {name: f"{zlib.crc32(p.read_bytes()):08x}" for name, p in paths.items() if p.is_file()}
