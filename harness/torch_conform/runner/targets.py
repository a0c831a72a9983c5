"""Turns the suites, paths and test ids of a command line into test files."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from torch_conform.errors import UsageError, did_you_mean
from torch_conform.locations import (
    CALLS_SUFFIX,
    RECORDINGS,
    ROOT,
    SAVED_CALLS,
    SUITES,
    model_names,
    suite_names,
)
from torch_conform.options import user_path
from torch_conform.results.moves import current_id
from torch_conform.results.text import printable_id
from torch_conform.worker.protocol import SourceFile

_NEVER_SEARCHED = ("__pycache__", "build", "dist", "node_modules", "site-packages")


def anchored(targets: Iterable[str]) -> list[str]:
    """Each in a form that means the same in any folder: a path of the user's is absolute."""
    suites, find = suite_names(), cache(_anchored_path)  # thousands of ids may name one file
    return [
        name if name in suites and not separator else f"{find(name)}{separator}{tests}"
        for name, separator, tests in (target.partition("::") for target in targets)
    ]


def _anchored_path(name: str) -> Path:
    # Not resolved: a link keeps its own name in the ids.
    local = Path(os.path.normpath(user_path(name)))
    for path in (local, ROOT / name):
        if not local.exists() and _is_shipped(path):
            path = ROOT / current_id(str(path.resolve().relative_to(ROOT)))
        if name and path.exists() and _is_shipped(path):
            return path.resolve().relative_to(ROOT)
        if name and local.exists():
            return local
    choices = [*suite_names(), *(str(path.relative_to(ROOT)) for path in _test_files_in(SUITES))]
    choices += [str(path) for path in Path(name).parent.glob("*.py")]
    hint = did_you_mean(name, choices) or f" The suites are: {', '.join(suite_names())}."
    raise UsageError(f"no suite, file or folder is called '{name}'.{hint}")


def of_models(names: Sequence[str]) -> list[str]:
    """The shipped recordings of these names, as `anchored` targets. 'all' stands for each."""
    for name in names:
        if name not in (*model_names(), "all"):
            hint = did_you_mean(name, model_names()) or f" There are: {', '.join(model_names())}."
            raise UsageError(f"no shipped recording is called '{name}'.{hint}")
    chosen = model_names() if "all" in names else names
    return [f"{RECORDINGS.relative_to(ROOT)}/{name}{CALLS_SUFFIX}" for name in chosen]


def files_of(targets: Sequence[str], directory: Path) -> list[SourceFile]:
    """The files of `anchored` targets, each once. Ids are relative to `directory` if possible."""
    saved = [str(directory / SAVED_CALLS)] * (directory / SAVED_CALLS).is_file()
    asked: dict[str, list[str]] = defaultdict(list)
    for target in targets or [*suite_names(), *saved]:
        name, _, tests = target.partition("::")
        asked[name].append(tests)
    files: dict[str, SourceFile] = {}
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for name, wanted in asked.items():
        for file in _files_of_one(name, wanted, directory):
            earlier = files.get(file.id)
            if earlier and earlier.path != file.path:
                raise UsageError(f"{file.path} and {earlier.path} would both have the id {file.id}")
            names[file.id] |= dict.fromkeys(wanted)
            files[file.id] = file
    return [
        replace(file, names=tuple(names[file.id]) if any(names[file.id]) else ())
        for file in files.values()
    ]


def _files_of_one(name: str, wanted: Sequence[str], directory: Path) -> Iterator[SourceFile]:
    given = SUITES / name if name in suite_names() else ROOT / name
    is_folder = given.is_dir()
    if is_folder and any(wanted):
        raise UsageError(f"{name}::{max(wanted)}: a test's id begins with its file, not a folder")
    if not is_folder and given.suffix not in (".py", CALLS_SUFFIX):
        raise UsageError(f"{given} is not a Python file, nor a {CALLS_SUFFIX} file of calls")
    paths = list(_test_files_in(given)) if is_folder else [given]
    if not paths:
        raise UsageError(f"{given} has no file named test_*.py or *_test.py")
    for path in paths:
        if not path.exists():
            raise UsageError(f"no such file: {path}")
        if _is_shipped(path):
            yield SourceFile(str(path.resolve().relative_to(ROOT)), path.resolve(), ROOT, True)
        elif path.is_relative_to(directory):
            yield SourceFile(printable_id(str(path.relative_to(directory))), path, directory, False)
        else:
            root = given if is_folder else given.parent
            yield SourceFile(printable_id(str(path)), path, root, False)


def _is_shipped(path: Path) -> bool:
    return path.resolve().is_relative_to(SUITES)


def _test_files_in(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    above += (folder.resolve(),)
    for path in sorted(folder.iterdir()):
        if not path.is_dir():
            if path.match("test_*.py") or path.match("*_test.py"):
                yield path
        elif not (
            any(parent.is_relative_to(path.resolve()) for parent in above)  # a link that loops
            or path.name.startswith(".")
            or path.name in _NEVER_SEARCHED
            or (path / "pyvenv.cfg").exists()
        ):
            yield from _test_files_in(path, above)
