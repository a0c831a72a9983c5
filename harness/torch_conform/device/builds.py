"""Which build of torch, Triton and the back end this is.

Code in development changes without changing its version, so its files count too.
"""

import sys
import zlib
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

import torch

from torch_conform.device import registry
from torch_conform.device.adapter import Adapter
from torch_conform.locations import DEVICES
from torch_conform.options import DeviceChoice

_CODE_SUFFIXES = (".py", ".so", ".dylib")


def of_torch() -> str:
    """By the sizes of its libraries, which are too large to read for every run."""
    libraries = sorted(Path(torch.__file__).with_name("lib").glob("lib*"))
    return f"{zlib.crc32(str([path.stat().st_size for path in libraries]).encode()):08x}"


def of_back_ends(
    adapter: Adapter, source: registry.AdapterSource, choice: DeviceChoice
) -> dict[str, str]:
    names = [
        registry.import_back_end(name).__name__ for name in (*adapter.imports, *choice.imports)
    ]
    names += [entry.module for entry in metadata.entry_points(group="torch.backends")]
    packages = {name.partition(".")[0] for name in names} - {"torch", "torch_conform"}
    builds = {}
    for name in sorted(packages & sys.modules.keys()):
        module = sys.modules[name]
        folders = map(Path, getattr(module, "__path__", ()))
        files = [path for folder in folders for path in sorted(folder.rglob("*"))]
        files = files or [Path(file) for file in [getattr(module, "__file__", None)] if file]
        builds[name] = f"{getattr(module, '__version__', '')} {_checksum(files)}".strip()
    if source.path.parent != DEVICES:
        builds["adapter"] = _checksum([source.path])
    return builds


def _checksum(paths: Iterable[Path]) -> str:
    checksum = 0
    for path in paths:
        if path.suffix in _CODE_SUFFIXES and path.is_file():
            with path.open("rb") as file:
                while chunk := file.read(2**20):
                    checksum = zlib.crc32(chunk, checksum)
    return f"{checksum:08x}"


def triton_version() -> str | None:
    try:
        return metadata.version("triton")
    except metadata.PackageNotFoundError:
        # Vendors ship it under other distribution names. Importing it is slower, but sure.
        try:
            import triton
        except Exception:
            return None
        return str(triton.__version__)
