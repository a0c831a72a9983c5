"""The part of the pytest plugin that runs each test on the device.

Everything here applies alike to `TestCase` methods and plain functions, under our runner and under
bare pytest. The report of a phase that raised gains `conform_status` and `conform_reason`.
"""

import random
import warnings
import zlib
from collections.abc import Generator, Set
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy
import pytest
import torch

from torch_conform.compat import BaseExceptionGroup
from torch_conform.device.target import Target
from torch_conform.errors import UsageError
from torch_conform.options import Selection
from torch_conform.results import facts
from torch_conform.results.text import describe, first_line
from torch_conform.testing import coverage, fixtures, pitfalls
from torch_conform.testing.collection import Collection
from torch_conform.testing.empty_bodies import EmptyBodies
from torch_conform.testing.fallback_plugin import FallbackPlugin
from torch_conform.testing.guard import LeftStateChanged, StateGuard
from torch_conform.testing.marks import needs_of
from torch_conform.testing.outcomes import DeviceFaultError, classify, is_an_assertion
from torch_conform.testing.upstream.plugin import UpstreamPlugin

_FAILED = pytest.StashKey[bool]()
_WIDER_SCOPE = pytest.StashKey[bool]()
_OWN_TEARDOWN_ERROR = pytest.StashKey[BaseException]()


class DevicePlugin:
    def __init__(
        self,
        target: Target,
        selection: Selection,
        files: Set[Path] = frozenset(),
        named: Set[str] = frozenset(),
        only: Set[str] | None = None,
    ) -> None:
        self._target = target
        self._selection = selection
        self._collection = Collection(selection, named, only)
        self._empty_bodies = EmptyBodies()
        self._guard = StateGuard(target)
        self._watched: set[pytest.Item | pytest.Class] = set()
        #: Why the device can no longer be used in this process.
        self.device_fault: str | None = None
        watch = target.fallbacks
        self._fallbacks = FallbackPlugin(watch, selection.no_fallback) if watch else None
        if selection.no_fallback and not watch:
            raise UsageError(f"--no-fallback: the {target.adapter.name} adapter cannot see one")
        self._upstream = UpstreamPlugin(target, selection, files)

    @pytest.hookimpl(tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> None:
        self._upstream.begin_importing(early_config)

    def pytest_configure(self, config: pytest.Config) -> None:
        config.pluginmanager.register(self._collection, "torch-conform-collection")
        config.pluginmanager.register(fixtures, "torch-conform-fixtures")
        config.pluginmanager.register(self._empty_bodies, "torch-conform-empty-bodies")
        config.pluginmanager.register(self._upstream, "torch-conform-upstream")
        if self._fallbacks:
            config.pluginmanager.register(self._fallbacks, "torch-conform-fallbacks")
        # An assertion that fails in a thread would otherwise be a warning beside a pass.
        in_a_thread = pytest.PytestUnhandledThreadExceptionWarning
        config.addinivalue_line("filterwarnings", f"error::pytest.{in_a_thread.__name__}")
        if not config.pluginmanager.has_plugin("warnings"):
            warnings.simplefilter("error", in_a_thread)
        # So would one that fails in a finalizer.
        in_a_finalizer = "(?s).*AssertionError:pytest.PytestUnraisableExceptionWarning"
        config.addinivalue_line("filterwarnings", f"error:{in_a_finalizer}")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        facts.take()
        self._check_needs(item)
        coverage.allow(self._target.adapter)
        if self._fallbacks:
            self._fallbacks.begin()
        yield
        pitfalls.skip_if_given_another_device(item, self._target.device)
        self._watch(item)

    def _check_needs(self, item: pytest.Item) -> None:
        target, needs = self._target, needs_of(item)
        missing = {name: why for name in needs.capabilities if (why := target.why_not(name))}
        for name in missing.keys() & target.declared:
            pytest.fail(f"the device must have {name}, but {missing[name]}", pytrace=False)
        for name, why in missing.items():
            pytest.skip(f"needs {name}: {why}")
        if needs.cards > len(target.devices):
            pytest.skip(f"needs {needs.cards} cards")
        if needs.memory_gb and needs.memory_gb * 2**30 > target.memory():
            pytest.skip(f"needs {needs.memory_gb:g} GB of device memory")
        if "triton" in needs.capabilities and target.interprets_triton:
            facts.label("ran under Triton's interpreter, which says nothing of a compiler")

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Generator[None, Any, Any]:
        # After the wider fixtures, which may change state for as long as they last.
        if request.scope in ("function", "class"):
            self._watch(request.node)
        return (yield)

    def _watch(self, node: pytest.Item | pytest.Class) -> None:
        """Guards the state from before the node's first fixture until after its last."""
        if node in self._watched:
            return
        self._watched.add(node)
        stack = ExitStack()
        stack.callback(self._watched.remove, node)
        node.addfinalizer(stack.close)
        if isinstance(node, pytest.Class):
            stack.enter_context(self._guard.watching("the class's set-up or tear-down"))
            return
        self._seed(node)
        stack.enter_context(self._guard.watching("the test"))
        for flag in reversed(list(node.iter_markers("conform_flag"))):
            stack.enter_context(flag.args[0])

    def _seed(self, item: pytest.Item) -> None:
        seed = seed_for(item, self._selection.seed)
        random.seed(seed)
        numpy.random.seed(seed)
        # Not torch.manual_seed, which seeds every back end and costs more than a small test.
        torch.default_generator.manual_seed(seed)
        self._target.adapter.seed(seed)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None]:
        __tracebackhide__ = True
        yield
        # A device reports many errors late. Now they land on the test that caused them.
        self._target.synchronize()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None]:
        __tracebackhide__ = True
        try:
            try:
                yield
            except BaseException:
                item.stash[_WIDER_SCOPE] = _OWN_TEARDOWN_ERROR not in item.stash
                raise
            finally:
                if error := item.stash.get(_OWN_TEARDOWN_ERROR, None):
                    raise error
            if not item.stash.get(_FAILED, False):
                self._target.synchronize()
        except BaseException:
            item.stash[_FAILED] = True
            raise
        finally:
            if item.stash.get(_FAILED, False) or self._target.adapter.can_be_poisoned:
                self._check_health()

    @pytest.hookimpl(specname="pytest_runtest_teardown")
    def pytest_tear_down_the_test_alone(self, item: pytest.Item) -> None:
        """Tears the test down before its class and module, to tell their errors apart."""
        try:
            item.session._setupstate.teardown_exact(item.parent)  # type: ignore[arg-type]
        except (Exception, pytest.fail.Exception, BaseExceptionGroup) as error:
            item.stash[_OWN_TEARDOWN_ERROR] = error
        coverage.finish()
        try:
            if self._fallbacks:
                self._fallbacks.end(has_failed=_OWN_TEARDOWN_ERROR in item.stash)
        except pytest.fail.Exception as refusal:
            item.stash.setdefault(_OWN_TEARDOWN_ERROR, refusal)

    def _check_health(self) -> None:
        __tracebackhide__ = True
        late_error = None
        try:
            # An error that is still pending belongs to this test, which has failed already.
            self._target.synchronize()
        except Exception as error:
            late_error = self._target.adapter.summarize_error(describe(error))
        if problem := self._target.health_problem():
            self.device_fault = first_line(late_error or problem)
            raise DeviceFaultError(f"the test left the device unusable: {self.device_fault}")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, Any]:
        report = yield
        if call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
            item.stash[_FAILED] = True
            report.conform_status, report.conform_reason = map(
                str, classify(call.excinfo.value, item.path, self._target.adapter)
            )
            report.conform_raised = not is_an_assertion(call.excinfo.value)
            report.conform_left_state = call.excinfo.errisinstance(LeftStateChanged)
            if call.when == "teardown":
                # An xfail speaks of the test's body, not of leaked state or a poisoned card.
                report.outcome = "failed"
                vars(report).pop("wasxfail", None)
                if item.stash.get(_WIDER_SCOPE, False) and not self.device_fault:
                    report.conform_wider_scope = True
        return report


def seed_for(item: pytest.Item, run_seed: int) -> int:
    """Derives the test's seed from its id without folders, which depend on where the run began."""
    name = item.nodeid.partition("::")[2]
    return zlib.crc32(f"{run_seed} {item.path.name}::{name}".encode(errors="backslashreplace"))
