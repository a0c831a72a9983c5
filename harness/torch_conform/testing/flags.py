"""Global flags that a test turns on for a while. Each puts back exactly what was there."""

import functools
import gc
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, ParamSpec, TypeVar, cast

import pytest
import torch

from torch_conform.device import settings
from torch_conform.device.target import current_adapter

Arguments = ParamSpec("Arguments")
Decorated = TypeVar("Decorated", bound=Callable[..., Any])


class Flag:
    """A context manager that can be entered again, and decorates test functions and classes."""

    def __init__(self, enter: Callable[[], AbstractContextManager[Any]]) -> None:
        self._enter = enter
        self._entered: list[AbstractContextManager[Any]] = []

    def __enter__(self) -> Any:
        context = self._enter()
        value = context.__enter__()
        self._entered.append(context)
        return value

    def __exit__(self, *exception: Any) -> None:
        self._entered.pop().__exit__(*exception)

    def __call__(self, test: Decorated) -> Decorated:
        if isinstance(test, type):
            return pytest.mark.conform_flag.with_args(self)(test)

        @functools.wraps(test)
        def flagged(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            with self:
                return test(*args, **kwargs)

        return cast(Decorated, flagged)


def _flag(generator: Callable[Arguments, Iterator[Any]]) -> Callable[Arguments, Flag]:
    @functools.wraps(generator)
    def make(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Flag:
        if any(map(callable, args)):
            # Otherwise the test would be replaced by a Flag, and vanish.
            raise TypeError(f"write @{generator.__name__}(), with the brackets")
        return Flag(lambda: contextmanager(generator)(*args, **kwargs))

    return make


@_flag
def deterministic_algorithms(enabled: bool = True, *, warn_only: bool = False) -> Iterator[None]:
    """`torch.use_deterministic_algorithms`."""
    with settings.preserved([settings.DETERMINISTIC_ALGORITHMS]):
        settings.DETERMINISTIC_ALGORITHMS.write((enabled, warn_only))
        yield


@_flag
def deterministic_cudnn(enabled: bool = True) -> Iterator[None]:
    """Deterministic cuDNN, MIOpen or their like. Unlike `cudnn.flags`, it leaves the library on."""
    flags = [settings.CUDNN_DETERMINISTIC, *current_adapter().determinism_flags()]
    with settings.preserved([*flags, settings.CUDNN_BENCHMARK]):
        for flag in flags:
            flag.write(enabled)
        if enabled:
            settings.CUDNN_BENCHMARK.write(False)
        yield


@_flag
def reduced_precision(enabled: bool = True) -> Iterator[None]:
    """TF32, HF32 and the like in matmul and convolution. They are off unless a test asks."""
    own = current_adapter().precision_flags()
    with settings.preserved([*settings.PRECISION, *own]):
        for flag in (*settings.REDUCED_PRECISION, *own):
            flag.write(enabled)
        yield


@_flag
def default_dtype(dtype: torch.dtype) -> Iterator[None]:
    """`torch.set_default_dtype`."""
    with settings.preserved([settings.DEFAULT_DTYPE]):
        settings.DEFAULT_DTYPE.write(dtype)
        yield


@_flag
def environment(**variables: str | None) -> Iterator[None]:
    """Sets environment variables. None unsets one."""
    each = [variable_setting(name) for name in variables]
    with settings.preserved(each):
        for setting, value in zip(each, variables.values(), strict=True):
            setting.write(value)
        yield


@_flag
def triton_cache(folder: str | os.PathLike[str] | None = None) -> Iterator[str]:
    """Compiles Triton kernels afresh, into `folder` or a temporary one, which it yields."""
    with ExitStack() as stack:
        if folder is None:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="triton-cache-"))
        stack.enter_context(environment(TRITON_CACHE_DIR=os.fspath(folder)))
        stack.enter_context(_compiled_kernels_set_aside())
        yield os.fspath(folder)


@_flag
def triton_globals(allowed: bool = True) -> Iterator[None]:
    """Whether a Triton kernel may read a global that is no `tl.constexpr`."""
    # The flag is no part of any cache key, so what compiled under it would outlive it.
    with environment(TRITON_ALLOW_NON_CONSTEXPR_GLOBALS=str(int(allowed))), triton_cache():
        yield


def variable_setting(name: str) -> settings.Setting:
    def write(value: str | None) -> None:
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value

    return settings.Setting(f"the environment variable {name}", lambda: os.environ.get(name), write)


@contextmanager
def _compiled_kernels_set_aside() -> Iterator[None]:
    saved = [(cache, dict(cache)) for cache in _kernel_caches()]
    for cache, _ in saved:
        cache.clear()
    try:
        yield
    finally:
        for cache in _kernel_caches():
            cache.clear()
        for cache, kernels in saved:
            cache.update(kernels)


def _kernel_caches() -> list[dict[Any, Any]]:
    """Returns the caches in which Triton's functions keep their compiled kernels in memory."""
    if "triton" not in sys.modules:
        return []
    function_type = sys.modules["triton"].JITFunction
    functions = (each for each in gc.get_objects() if issubclass(type(each), function_type))
    # Triton 3.2 calls it `cache`.
    return [f.device_caches if hasattr(f, "device_caches") else f.cache for f in functions]
