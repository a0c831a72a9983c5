"""The part of the pytest plugin that stops a body which checked nothing from passing."""

import functools
import inspect
import sys
import unittest
import warnings
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import MethodType
from typing import Any
from unittest import mock

import numpy
import pytest
import torch

from torch_conform.errors import UsageError
from torch_conform.results import facts
from torch_conform.results.sources import is_the_users
from torch_conform.testing.outcomes import skip_reason

_NEVER_RUNS = "a test with `yield` or `async def` would pass without running"


class EmptyBodies:
    def __init__(self) -> None:
        self._subtests: list[pytest.TestReport] = []
        if sys.flags.optimize:
            raise UsageError("-O and PYTHONOPTIMIZE remove `assert`, so a test may check nothing")

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        __tracebackhide__ = True
        if not isinstance(item, pytest.Function):
            return (yield)
        self._subtests.clear()
        body = item.obj
        innermost = inspect.unwrap(body)
        if inspect.isgeneratorfunction(innermost) or inspect.isasyncgenfunction(innermost):
            pytest.fail(_NEVER_RUNS, pytrace=False)
        item.obj = _checking_what_it_returns(body, _can_await(item))
        # unittest, to which pytest leaves an async method, looks it up on the instance.
        is_left_to_unittest = isinstance(item.instance, unittest.IsolatedAsyncioTestCase)
        on_instance = vars(item.instance) if is_left_to_unittest else {}
        on_instance[item.name] = item.obj
        try:
            with _failing_if_never_awaited(item.originalname):
                yield
        finally:
            item.obj = body
            on_instance.pop(item.name, None)
        skipped = [subtest for subtest in self._subtests if subtest.skipped]
        if skipped and len(skipped) == len(self._subtests):
            pytest.skip(f"every subtest was skipped: {skip_reason(skipped[0])}")
        if skipped:
            facts.label("some of its subtests were skipped")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "context"):
            self._subtests.append(report)


def _can_await(item: pytest.Function) -> bool:
    """Whether an async test is either awaited or refused without our help.

    pytest itself refuses a plain function that is async, unless a plugin runs it.
    """
    cls = item.cls or object
    return issubclass(cls, unittest.IsolatedAsyncioTestCase) or not issubclass(
        cls, unittest.TestCase
    )


@contextmanager
def _failing_if_never_awaited(name: str) -> Iterator[None]:
    """Fails the test if its coroutine is dropped without being awaited, as by a decorator."""
    __tracebackhide__ = True
    warn, dropped = vars(warnings)["_warn_unawaited_coroutine"], []

    def note_and_warn(coroutine: Any) -> None:
        dropped.append(coroutine.__name__)
        warn(coroutine)

    with mock.patch.object(warnings, "_warn_unawaited_coroutine", note_and_warn):
        yield
    if name in dropped:
        pytest.fail(_NEVER_RUNS, pytrace=False)


def _checking_what_it_returns(body: Callable[..., Any], can_await: bool) -> Callable[..., Any]:
    if inspect.ismethod(body):
        return MethodType(_checking_what_it_returns(body.__func__, can_await), body.__self__)

    @functools.wraps(body)
    def call(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        _check(body(*args, **kwargs))

    @functools.wraps(body)
    async def wait(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        _check(await body(*args, **kwargs))

    return wait if can_await and inspect.iscoroutinefunction(body) else call


def _check(returned: object) -> None:
    __tracebackhide__ = True
    if returned is None:
        return
    if inspect.iscoroutine(returned):
        returned.close()  # or Python would warn of it during a later test
    if inspect.isgenerator(returned):
        # A library's, such as `model.parameters()`, holds no check.
        if is_the_users(Path(returned.gi_code.co_filename)):
            pytest.fail(_NEVER_RUNS, pytrace=False)
    elif isinstance(returned, Coroutine | AsyncIterator):
        pytest.fail(_NEVER_RUNS, pytrace=False)
    elif isinstance(returned, map | filter):
        pytest.fail("the test returned a lazy iterator, and would pass without running it", False)
    if _is_false(returned):
        pytest.fail("the test returned False: it should `assert`, not `return`", pytrace=False)
    facts.label("returned a value, which nothing checks")


def _is_false(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_false, value))
    if isinstance(value, torch.Tensor):
        return value.dtype is torch.bool and not value.cpu().all()
    if isinstance(value, numpy.ndarray | numpy.generic):
        return value.dtype == bool and not value.all()
    return value is False
