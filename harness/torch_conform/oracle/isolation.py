"""Sets the reference's work apart from the device's."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from torch_conform.device import kernel_trace, settings

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")


class BrokenReferenceError(Exception):
    """The reference raised. That is the test's fault or ours, never the device's."""


def reference_work(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """Marks a function that computes only on the CPU, so a crash in it is not the device's.

    It runs without oneDNN, whose kernels, and so their defects, depend on the instruction set.
    """

    # The runner looks for this name in the stack of a crash.
    @functools.wraps(function)
    def run_the_reference(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Returned:
        __tracebackhide__ = True
        with kernel_trace.recording(False), settings.preserved([settings.ONEDNN_ENABLED]):
            settings.ONEDNN_ENABLED.write(False)
            return function(*args, **kwargs)

    return run_the_reference
