"""The part of the pytest plugin that stops a body which checked nothing from passing."""

import functools
import inspect
import sys
import unittest
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator
from typing import Any

import numpy
import pytest
import torch
from torch.utils._pytree import tree_leaves

from torch_conform.errors import UsageError
from torch_conform.results import facts
from torch_conform.testing.outcomes import skip_reason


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
        item.obj = _checking_what_it_returns(body, _can_await(item))
        # unittest, to which pytest leaves an async method, looks it up on the instance.
        is_left_to_unittest = isinstance(item.instance, unittest.IsolatedAsyncioTestCase)
        on_instance = vars(item.instance) if is_left_to_unittest else {}
        on_instance[item.name] = item.obj
        try:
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
    """pytest itself refuses a plain function that is async, unless a plugin runs it."""
    cls = item.cls or object
    return issubclass(cls, unittest.IsolatedAsyncioTestCase) or not issubclass(
        cls, unittest.TestCase
    )


def _checking_what_it_returns(body: Callable[..., Any], can_await: bool) -> Callable[..., Any]:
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
    if isinstance(returned, Coroutine | Iterator | AsyncIterator):
        pytest.fail("a test with `yield` or `async def` would pass without running", pytrace=False)
    if any(map(_is_false, tree_leaves(returned))):
        pytest.fail("the test returned False: it should `assert`, not `return`", pytrace=False)
    facts.label("returned a value, which nothing checks")


def _is_false(value: object) -> bool:
    if isinstance(value, torch.Tensor):
        return value.dtype is torch.bool and not value.cpu().all()
    if isinstance(value, numpy.ndarray | numpy.generic):
        return value.dtype == bool and not value.all()
    return value is False
