"""The user's own files, packed for machines that share no file system with the controller."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from typing_extensions import Self

from torch_conform.errors import UsageError
from torch_conform.locations import ROOT
from torch_conform.options import is_file_name
from torch_conform.runner.machine import Setup
from torch_conform.worker.protocol import OpenFile, SourceFile

SIZE_LIMIT = 64 * 2**20
_SUFFIXES = (".py", ".toml", ".ini", ".cfg", ".json", ".txt", ".csv", ".yaml", ".yml", ".expect")
_PYTEST_FILES = ("conftest.py", "__init__.py", "pytest.ini", "pyproject.toml", "tox.ini")
_DATA_FOLDERS = ("data", "expect")


@dataclass(frozen=True)
class Bundle:
    contents: dict[Path, bytes]

    @classmethod
    def of(cls, setup: Setup, files: Sequence[SourceFile]) -> Self:
        paths = {path for path in _needed(setup, files) if path.is_file()}
        size = sum(path.stat().st_size for path in paths)
        if size > SIZE_LIMIT:
            raise UsageError(
                f"the files beside your tests come to {size // 2**20} MB, and at most "
                f"{SIZE_LIMIT // 2**20} MB are sent to a cluster; the largest is "
                f"{max(paths, key=lambda path: path.stat().st_size)}"
            )
        return cls({path: path.read_bytes() for path in paths})

    def unpack(self, folder: Path) -> "Unpacked":
        unpacked = Unpacked(folder)
        for path, content in self.contents.items():
            unpacked.path(path).parent.mkdir(parents=True, exist_ok=True)
            unpacked.path(path).write_bytes(content)
        return unpacked


@dataclass(frozen=True)
class Unpacked:
    """Translates the controller's paths into this machine's."""

    folder: Path

    def path(self, original: Path) -> Path:
        return self.folder / original.relative_to(original.anchor)

    def setup(self, original: Setup) -> Setup:
        def moved(name: str) -> str:
            return str(self.path(Path(name))) if is_file_name(name) else name

        choice = original.choice
        name, imports = choice.name and moved(choice.name), tuple(map(moved, choice.imports))
        directory = self.path(original.directory)
        directory.mkdir(parents=True, exist_ok=True)
        choice = replace(choice, name=name, imports=imports)
        return replace(original, choice=choice, directory=directory)

    def argument(self, original: Any) -> Any:
        if not isinstance(original, OpenFile):
            return original
        file = original.file
        if file.shipped:
            return replace(original, file=replace(file, path=ROOT / file.id, root=ROOT))
        moved = replace(file, path=self.path(file.path), root=self.path(file.root))
        return replace(original, file=moved)


def _needed(setup: Setup, files: Sequence[SourceFile]) -> Iterator[Path]:
    own = [file for file in files if not file.shipped]
    folders = {file.path.parent for file in own}
    for name in filter(None, (setup.choice.name, *setup.choice.imports)):
        top = setup.directory / name.partition(".")[0]
        if is_file_name(name):
            folders.add(Path(name).parent)
        elif name in setup.choice.imports and (top / "__init__.py").exists():
            folders.add(top)
        elif name in setup.choice.imports and top.with_suffix(".py").exists():
            folders.add(setup.directory)
    for folder in folders:
        yield from _sources_in(folder)
    for file in own:
        above = (folder for folder in file.path.parents if folder.is_relative_to(file.root))
        yield from (folder / name for folder in above for name in _PYTEST_FILES)


def _sources_in(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.suffix in _SUFFIXES:
            yield path
        elif path.name in _DATA_FOLDERS:
            yield from path.rglob("*")
        elif not path.is_symlink() and (path / "__init__.py").exists():
            yield from _sources_in(path)
