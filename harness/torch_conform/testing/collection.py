"""The part of the pytest plugin that decides which tests there are."""

import inspect
import sys
from collections.abc import Callable, Generator, Set
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import pytest
import torch

from torch_conform.device.capabilities import dtype_name
from torch_conform.errors import UsageError, unknown
from torch_conform.locations import CALLS_SUFFIX
from torch_conform.options import LEVELS, Selection, unaliased
from torch_conform.results import recordings
from torch_conform.testing.case import TestCase
from torch_conform.testing.marks import MARKS, dtypes_of, level_of, ops_of
from torch_conform.testing.parameters import with_variants
from torch_conform.testing.upstream.classes import is_upstream_class
from torch_conform.testing.upstream.generation import LeftOut

#: For suites that build their cases late, so that they can leave out what is not selected.
SELECTION = pytest.StashKey[Selection]()
#: The level that was asked for, which decides a test's inputs even where every level is listed.
LEVEL_OF_INPUTS = pytest.StashKey[str]()
#: Whether a case of that name and level can be run, and so is worth building.
IS_NEEDED = pytest.StashKey[Callable[[str, str], bool]]()


class Refused(pytest.Item):
    """Stands in for tests that would run twice or not at all, and fails."""

    def __init__(self, *, reason: str, **node: Any) -> None:
        super().__init__(**node)
        self._reason = reason

    def runtest(self) -> None:
        pytest.fail(f"{self.name} {self._reason}", pytrace=False)

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, self.name


class Collection:
    def __init__(self, selection: Selection, named: Set[str], only: Set[str] | None) -> None:
        """named: what was asked for by name, and so runs whatever its level.

        only: all that this process will run, if that is known.
        """
        self._level = selection.level
        self._named, self._only = named, only
        self._selection = replace(selection, level=LEVELS[-1]) if named else selection
        self._dtypes = {named_dtype(name) for name in selection.dtypes}

    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[SELECTION], config.stash[LEVEL_OF_INPUTS] = self._selection, self._level
        config.stash[IS_NEEDED] = self._is_needed
        for name, meaning in MARKS.items():
            config.addinivalue_line("markers", f"{name}: {meaning}")

    def _is_needed(self, name: str, level: str) -> bool:
        if self._only is not None:
            return name in self._only
        is_named = name in self._named or name.partition("[")[0] in self._named
        return is_named or LEVELS.index(level) <= LEVELS.index(self._level)

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> Any:
        if file_path.suffix == CALLS_SUFFIX and parent.session.isinitpath(file_path):
            # By name, as they stand on the operator suite, which most files do not need.
            if recordings.is_recording(file_path):
                replays = import_module("torch_conform.recording.replays")
                return replays.RecordingFile.from_parent(parent, path=file_path)
            saved = import_module("torch_conform.operators.saved_calls")
            return saved.CallsFile.from_parent(parent, path=file_path)
        return None

    def pytest_make_parametrize_id(self, val: object) -> str | None:
        return dtype_name(val) if isinstance(val, torch.dtype) else None

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Module | pytest.Class, name: str, obj: Any
    ) -> Generator[None, Any, Any]:
        made = yield
        refuse = partial(Refused.from_parent, collector, name=name)
        if made and isinstance(collector, pytest.Module) and _was_imported(obj, collector.obj):
            if _is_base_class_in(obj, collector.obj) or not _has_tests(obj):
                return []
            return refuse(
                reason=f"was imported from {obj.__module__}, so its tests would run twice; "
                "import the module instead, or `del` the name"
            )
        if name == "load_tests" and getattr(obj, "__module__", None) == collector.obj.__name__:
            return refuse(reason="is never called: define its tests in the file itself")
        if type(made) is pytest.Class and _has_tests(obj) and obj.__init__ is not object.__init__:
            return refuse(reason="has an __init__, so pytest would drop its tests")
        if isinstance(made, pytest.Class) and issubclass(made.obj, TestCase):
            made.obj = with_variants(made.obj, list(made.iter_markers("parametrize")))
        return made

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        chosen = [self._is_selected(item) for item in items]
        left_out = [item for item, keep in zip(items, chosen, strict=True) if not keep]
        items[:] = [item for item, keep in zip(items, chosen, strict=True) if keep]
        if left_out:
            config.hook.pytest_deselected(items=left_out)

    def _is_selected(self, item: pytest.Item) -> bool:
        ops = self._selection.ops
        return (
            level_of(item) <= LEVELS.index(self._selection.level)
            and (not self._dtypes or not self._dtypes.isdisjoint(dtypes_of(item)))
            and (not ops or any(name in ops for name in ops_of(item)))
        )


def named_dtype(name: str) -> torch.dtype:
    dtypes = {key: value for key, value in vars(torch).items() if isinstance(value, torch.dtype)}
    if (name := unaliased(name)) not in dtypes:
        raise UsageError(unknown("dtype", name, dtypes))
    return dtypes[name]


def _was_imported(test: Any, module: Any) -> bool:
    """Whether the test was imported from another module, and so would run twice.

    Not so for what a factory made, nor for PyTorch's own files, which do this on purpose.
    """
    home = sys.modules.get(getattr(test, "__module__", ""))
    return (
        home is not module
        and getattr(home, getattr(test, "__name__", ""), None) is test
        and not is_upstream_class(test)
        and LeftOut not in getattr(test, "__mro__", ())
    )


def _is_base_class_in(test: Any, module: Any) -> bool:
    return inspect.isclass(test) and any(
        inspect.isclass(other) and other.__module__ == module.__name__ and test in other.__mro__
        for other in vars(module).values()
    )


def _has_tests(test: Any) -> bool:
    return not inspect.isclass(test) or any(
        name.startswith("test") and callable(getattr(test, name, None)) for name in dir(test)
    )
