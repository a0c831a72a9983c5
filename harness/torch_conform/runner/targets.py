"""Turns the suites, paths and test ids of a command line into test files."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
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


def anchored(target: str) -> str:
    """The target in a form that means the same in any folder: a path of the user's is absolute."""
    name, separator, tests = target.partition("::")
    if name in suite_names() and not separator:
        return name
    # Not resolved: a link keeps its own name in the ids.
    local = Path(os.path.normpath(user_path(name)))
    for path in (local, ROOT / name):
        if not local.exists() and _is_shipped(path):
            path = ROOT / current_id(str(path.resolve().relative_to(ROOT)))
        if name and path.exists() and _is_shipped(path):
            return f"{path.resolve().relative_to(ROOT)}{separator}{tests}"
        if name and local.exists():
            return f"{local}{separator}{tests}"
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
    files: dict[str, SourceFile] = {}
    names: dict[str, dict[str, None]] = defaultdict(dict)
    saved = [str(directory / SAVED_CALLS)] * (directory / SAVED_CALLS).is_file()
    for target in targets or [*suite_names(), *saved]:
        for file in _files_of_one(target, directory):
            earlier = files.get(file.id)
            if earlier and earlier.path != file.path:
                raise UsageError(f"{file.path} and {earlier.path} would both have the id {file.id}")
            names[file.id] |= dict.fromkeys(file.names or [""])
            files[file.id] = file
    return [
        replace(file, names=tuple(names[file.id]) if any(names[file.id]) else ())
        for file in files.values()
    ]


def _files_of_one(target: str, directory: Path) -> Iterator[SourceFile]:
    name, _, tests = target.partition("::")
    given = SUITES / name if name in suite_names() else ROOT / name
    is_folder = given.is_dir()
    if is_folder and tests:
        raise UsageError(f"{target}: a test's id begins with its file, not a folder")
    if not is_folder and given.suffix not in (".py", CALLS_SUFFIX):
        raise UsageError(f"{given} is not a Python file, nor a {CALLS_SUFFIX} file of calls")
    paths = list(_test_files_in(given)) if is_folder else [given]
    if not paths:
        raise UsageError(f"{given} has no file named test_*.py or *_test.py")
    for path in paths:
        if not path.exists():
            raise UsageError(f"no such file: {path}")
        names = (tests,) if tests else ()
        if _is_shipped(path):
            yield SourceFile(
                str(path.resolve().relative_to(ROOT)), path.resolve(), ROOT, True, names
            )
        elif path.is_relative_to(directory):
            yield SourceFile(
                printable_id(str(path.relative_to(directory))), path, directory, False, names
            )
        else:
            root = given if is_folder else given.parent
            yield SourceFile(printable_id(str(path)), path, root, False, names)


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
