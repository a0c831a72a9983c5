"""The part of the pytest plugin for existing tests: our options, and their use of the device."""

import sys
import unittest
from collections.abc import Collection, Generator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import pytest
import torch

from torch_conform.device.capabilities import dtype_name
from torch_conform.device.target import Target
from torch_conform.errors import UsageError
from torch_conform.locations import SUITES
from torch_conform.options import Selection
from torch_conform.results import facts
from torch_conform.results.coverage import Reach
from torch_conform.results.moves import on_device
from torch_conform.results.symptoms import CPU_ONLY, GENERIC
from torch_conform.testing import coverage
from torch_conform.testing.case import TestCase
from torch_conform.testing.device_use import DeviceUse
from torch_conform.testing.marks import dtypes_of
from torch_conform.testing.upstream import as_cuda, classes, generation
from torch_conform.testing.upstream.forwarder import CudaForwarder
from torch_conform.testing.upstream.import_hook import ImportHook
from torch_conform.testing.upstream.translation import Translation

_USE = pytest.StashKey[DeviceUse]()
_SLOW = "run with PYTORCH_TEST_WITH_SLOW to enable test"


class UpstreamPlugin:
    def __init__(self, target: Target, selection: Selection, files: Collection[Path]) -> None:
        """`files` are those that the run has whole, in any process."""
        self._target, self._selection, self._files = target, selection, files
        self._device_type = device_type = target.adapter.device_type
        if selection.as_cuda and device_type == "cpu":
            raise UsageError("--as-cuda needs a device beside the CPU: CUDA's tests use both")
        self._translation = None
        if selection.as_cuda and device_type != "cuda":
            self._translation = Translation(device_type, CudaForwarder(target.adapter))
        self._hook = ImportHook(self._translation)
        if self._translation:
            as_cuda.adjust_the_test_base(self._hook, target)
        generation.restrict_to(device_type)
        steer = partial(generation.steer, device_type=device_type)
        self._hook.after_import(classes.DEVICE_TEST_BASE, steer)
        self._hook.after_import(classes.TEST_BASE, self._pass_the_options)

    def _pass_the_options(self, test_base: Any) -> None:
        test_base.SEED += self._selection.seed
        test_base.TEST_WITH_SLOW |= self._selection.level == "full"

    def begin_importing(self, config: pytest.Config) -> None:
        """To be called before the first of the user's files, and after pytest's own hook is in."""
        self._hook.put_first()
        if self._translation:
            arguments = config.known_args_namespace.file_or_dir
            named = (Path(argument.partition("::")[0]).resolve() for argument in arguments)
            folders = (path if path.is_dir() else path.parent for path in named)
            self._translation.folders += [config.rootpath.resolve(), *folders]

    def pytest_configure(self, config: pytest.Config) -> None:
        config.args[:] = [on_device(argument, self._device_type) for argument in config.args]
        self.begin_importing(config)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if self._translation and item.path.is_relative_to(SUITES):
            raise pytest.UsageError(
                "--as-cuda would change the shipped suites in this process: "
                "run them apart, or with `torch-conform run`"
            )
        if not classes.is_upstream(item):
            return
        parameters = classes.parameters_of(item)
        for name in classes.operator_names(parameters):
            item.add_marker(pytest.mark.conform_op(name))
        if dtypes := parameters.get("dtypes") or parameters.get("dtype"):
            dtypes = tuple(dtypes) if isinstance(dtypes, list) else dtypes
            item.add_marker(pytest.mark.conform_parameters(dtype=dtypes))
        if classes.was_generated(item) and item.parent:
            released = item.parent.name.removesuffix(self._device_type.upper()) + "PRIVATEUSE1"
            if on_device(f"::{released}", self._device_type) == f"::{item.parent.name}":
                item.extra_keyword_matches.add(released)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Leaves a class that is imported to its own file, if that is run too."""
        files = {*self._files, *(item.path for item in items)}
        items[:] = [item for item in items if not _runs_in_another_of(files, item)]

    def pytest_collection_finish(self) -> None:
        """Does what PyTorch's `run_tests` would have done before the first test."""
        base = sys.modules.get(classes.TEST_BASE)
        if base and getattr(base, "GRAPH_EXECUTOR", True) is None:
            vars(base)["GRAPH_EXECUTOR"] = base.cppProfilingFlagsToProfilingMode()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        __tracebackhide__ = True
        cls = getattr(item, "cls", None) or object
        is_foreign = issubclass(cls, unittest.TestCase) and not issubclass(cls, TestCase)
        with ExitStack() as stack:
            if is_foreign and not self._selection.no_fallback:
                # The watch for fallbacks makes torch repeat its warnings, which tests count.
                stack.callback(torch.set_warn_always, torch.is_warn_always_enabled())
                torch.set_warn_always(False)
            if is_foreign or self._translation:
                test = getattr(item, "function", None)
                use = DeviceUse(self._target.adapter, test, trace_all=self._selection.no_fallback)
                item.stash[_USE] = stack.enter_context(use)
                coverage.follow_whole_test()
            yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, Any]:
        report = yield
        if self._translation:
            facts.label("ran with --as-cuda")
            error = call.excinfo.value if call.excinfo and report.failed else None
            if reason := error and call.when != "teardown" and as_cuda.why_skipped(error):
                _skip(item, report, reason)
        if report.skipped and isinstance(report.longrepr, tuple) and _SLOW in report.longrepr[2]:
            _skip(item, report, "it is slow, and runs at --level full")
        # A subtest's report comes while the test is still being watched.
        if call.when == "call" and (use := item.stash.get(_USE, None)) and use.has_ended:
            self._say_what_was_used(item, report, use)
        return report

    def _say_what_was_used(self, item: pytest.Item, report: Any, use: DeviceUse) -> None:
        device = self._device_type
        if report.failed and classes.is_upstream(item):
            facts.record(**{GENERIC: _generic_parts(item)})
        if report.passed:
            coverage.conclude(Reach.PASSED)
        if use.is_cut_short and self._target.fallbacks:
            facts.label("only its start was traced for fallbacks; --no-fallback traces it all")
        if use.is_seen or report.skipped:
            return
        if use.doubt:
            facts.label(f"may not have used {device}: {use.doubt}")
        elif report.failed:
            facts.record(**{CPU_ONLY: True})
            facts.label(f"failed before any use of {device}")
        elif classes.is_upstream(item):
            _skip(item, report, f"used only the CPU, so says nothing of {device}")
        else:
            facts.label(f"never used {device}")


def _skip(item: pytest.Item, report: Any, reason: str) -> None:
    report.outcome, report.longrepr = "skipped", (str(item.path), 0, reason)


def _runs_in_another_of(files: Collection[Path], item: pytest.Item) -> bool:
    cls: Any = getattr(item, "cls", None)
    if not (classes.is_upstream(item) or generation.is_left_out(item)):
        return False
    home = sys.modules.get(cls.__module__)
    file = Path(getattr(home, "__file__", None) or item.path)
    return file != item.path and file in files and getattr(home, cls.__name__, None) is cls


def _generic_parts(item: pytest.Item) -> dict[str, str]:
    """What the test's name is made of, by which triage tells one message from its variants."""
    names, dtypes = classes.operator_names(classes.parameters_of(item)), dtypes_of(item)
    return {
        "test": getattr(classes.function_of(item), "__name__", item.name),
        "op": names[0] if names else "",
        "dtype": dtype_name(dtypes[0]) if dtypes else "",
    }
