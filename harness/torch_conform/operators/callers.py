"""Finds the operators that reach a kernel, by running each on the CPU and watching the dispatcher.

That happens in a process of its own, since one that only lists tests must not start autograd.
"""

import json
import subprocess
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import torch

from torch_conform.calls import leaves
from torch_conform.calls.values import EVERY_DTYPE
from torch_conform.cases.source import CallSource, samples
from torch_conform.device.kernel_trace import KernelTrace
from torch_conform.errors import UsageError, did_you_mean
from torch_conform.locations import cache_file, child_environment, suite_version
from torch_conform.ops.op_db import operators


def _stem(kernel: str) -> str:
    """The name that a kernel's overloads share, in place or not."""
    name = kernel.partition(".")[0]
    return name if name.endswith("__") else name.removesuffix("_")


@cache
def callers_of(kernel: str) -> set[tuple[str, bool]]:
    """The operators' names, each with whether it is their backward test that reaches the kernel."""
    if not (found := _table().get(_stem(kernel))):
        raise UsageError(
            f"on the CPU, no operator's test reaches {kernel}.{did_you_mean(kernel, _table())} "
            f"For a device's own kernel, `torch-conform coverage RUN --op {kernel}` lists the tests"
        )
    return {(name, backward) for name, backward in found}


@cache
def _table() -> dict[str, list[Any]]:
    file = cache_file(f"callers-{torch.__version__}-{suite_version()}.json")
    with suppress(OSError, ValueError):
        return dict(json.loads(file.read_bytes()))
    environment = child_environment() | {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    output = subprocess.check_output([sys.executable, "-m", __name__], env=environment)
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(output)
    return dict(json.loads(output))


def _kernels(source: CallSource) -> set[str]:
    calls = list(samples(source))
    trace = KernelTrace("cpu")
    for call in calls:
        with suppress(Exception):
            results = leaves(source.op.function(*call.args, **call.kwargs))
            if roots := [x for x in results if torch.is_tensor(x) and x.requires_grad]:
                torch.autograd.backward(roots, roots)
    trace.stop()
    return {_stem(name) for name in _names(trace.roots) if name.startswith("aten::")}


def _names(calls: list[Any]) -> Iterator[str]:
    for call in calls:
        yield call.name
        yield from _names(call.children)


def _observed() -> dict[str, list[tuple[str, bool]]]:
    table = defaultdict(list)
    for op in (op for op in operators().values() if not op.unchecked):
        for backward, dtypes in ((False, op.dtypes), (True, op.backward_dtypes)):
            for dtype in [each for each in EVERY_DTYPE if each in dtypes][:1]:
                for kernel in _kernels(CallSource(op, dtype, backward)):
                    table[kernel].append((op.name, backward))
    return table


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(_observed()))
