"""Sets the reference's work apart from the device's."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from torch_conform.device import kernel_trace

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def reference_work(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """For a function that computes only on the CPU. A crash in it is not blamed on the device."""

    # The runner looks for this name in the stack of a crash.
    @functools.wraps(function)
    def run_the_reference(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        __tracebackhide__ = True
        with kernel_trace.recording(False):
            return function(*args, **kwargs)

    return run_the_reference
