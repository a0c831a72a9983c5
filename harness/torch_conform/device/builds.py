"""Identifies the builds of torch, Triton and the back end.

Code in development changes without changing its version, so its files count too.
"""

import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from types import ModuleType

import psutil
import torch

from torch_conform.device import registry
from torch_conform.device.adapter import Adapter
from torch_conform.locations import DEVICES
from torch_conform.options import DeviceChoice
from torch_conform.results import journal, sources

# A kernel may be a file of any name, so only what a run itself may leave behind is ruled out.
_LEFT_BY_A_RUN = re.compile(
    r"(^|/)(\.(?!(dy)?libs/)|(__pycache__|logs?|reports|tests?)/)|\.(log|lock|pyc|tmp)$"
)
_KERNEL_SOURCES = (".cl", ".cu", ".comp", ".glsl", ".metal")
_BINARY = re.compile(r"\.(so(\.\d+)*|dylib|o|bin|cubin|fatbin|ptx|hsaco|co|spv|metallib)$")
_SYSTEM = ("/usr/lib", "/lib", "/usr/local/lib", "/nix/store")
_HEAD = 2**16


def of_torch() -> str:
    """Returns a checksum of torch's libraries.

    They are too large to read for every run, so it covers only their sizes and their first bytes,
    which hold the linker's build id.
    """
    checksum = 0
    for path in sorted(Path(torch.__file__).with_name("lib").glob("lib*")):
        if path.is_file():
            with path.open("rb") as file:
                checksum = zlib.crc32(b"%d" % path.stat().st_size + file.read(_HEAD), checksum)
    return f"{checksum:08x}"


def back_end_packages(adapter: Adapter, choice: DeviceChoice) -> list[str]:
    """The top-level modules that make up an out-of-tree back end."""
    names = [
        registry.import_back_end(name).__name__ for name in (*adapter.imports, *choice.imports)
    ]
    names += [entry.module for entry in metadata.entry_points(group="torch.backends")]
    packages = {name.partition(".")[0] for name in names} - {"torch", "torch_conform"}
    return sorted(packages & sys.modules.keys())


def of_back_ends(
    adapter: Adapter, source: registry.AdapterSource, choice: DeviceChoice
) -> dict[str, str]:
    builds, counted = {}, set()
    for name in back_end_packages(adapter, choice):
        module = sys.modules[name]
        files = sorted(set(_files_of(module)) - {source.path.with_suffix(".toml")})
        builds[name] = f"{getattr(module, '__version__', '')} {_checksum(files)}".strip()
        counted |= {file.resolve() for file in files}
    if builds and (libraries := sorted(_loaded_libraries() - counted)):
        builds["loaded libraries"] = _checksum(libraries)
    if source.path.parent != DEVICES:
        builds["adapter"] = _checksum([source.path])
    return builds


def _files_of(module: ModuleType) -> Iterator[Path]:
    if folders := list(map(Path, getattr(module, "__path__", ()))):
        # A wheel keeps the libraries that it needs beside its package.
        for folder in (*folders, *(f.with_name(f"{f.name}.libs") for f in folders)):
            paths = list(folder.rglob("*"))
            runs = {path.parent for path in paths if path.name == journal.NAME}
            for path in paths:
                is_output = not runs.isdisjoint(path.parents)
                if not (is_output or _LEFT_BY_A_RUN.search(str(path.relative_to(folder)))):
                    yield path
    elif file := getattr(module, "__file__", None):
        yield from sources.with_their_imports([Path(file)])
        if (folder := Path(file).parent).name not in ("site-packages", "dist-packages"):
            beside = (p for depth in range(3) for p in folder.glob("[!.]*/" * depth + "*"))
            yield from (p for p in beside if _BINARY.search(p.name) or p.suffix in _KERNEL_SOURCES)


def _loaded_libraries() -> set[Path]:
    """Returns the loaded shared libraries that belong to neither Python nor the system."""
    if not hasattr(psutil.Process, "memory_maps"):
        return set()
    installed = (*_SYSTEM, sys.prefix, sys.base_prefix, str(Path(torch.__file__).parent))
    return {
        Path(region.path)
        for region in psutil.Process().memory_maps()
        if _BINARY.search(region.path)
        and not region.path.startswith(installed)
        and "site-packages" not in region.path
    }


def _checksum(paths: Iterable[Path]) -> str:
    checksum = 0
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            while chunk := file.read(2**20):
                checksum = zlib.crc32(chunk, checksum)
    return f"{checksum:08x}"


def triton_version() -> str | None:
    """Returns the version that the `triton` module states, or None without Triton.

    The package's metadata may be wrong: a vendor's fork installs over Triton and leaves it.
    """
    try:
        import triton
    except Exception:
        return None
    return str(triton.__version__)
