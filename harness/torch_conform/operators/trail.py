"""The cases that the running test has tried, and what they say about the one that failed."""

import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pytest
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from torch_conform.device import kernel_trace
from torch_conform.operators.arrangement import Case
from torch_conform.operators.traits import traits_of
from torch_conform.results import facts

#: `repro` names a folder here. Each case is saved before it is tried, so a crash leaves it too.
FOLDER_VARIABLE = "TORCH_CONFORM_TRAIL"
_MOST_COMPARED = 100
_PLUMBING = ("_to_copy", "clone", "copy", "empty", "empty_like", "ones_like", "zeros", "zeros_like")

_cases: list[Case] = []
_held: list[tuple[Case, AssertionError]] = []


@contextmanager
def following() -> Iterator[None]:
    """One test. A failure that is held fails it only at its end, and so cannot hide a worse one."""
    __tracebackhide__ = True
    _cases.clear()
    _held.clear()
    try:
        with kernel_trace.recording(False):  # but for the operator's own calls
            yield
    except pytest.skip.Exception:
        if not _held:
            raise
    for case, error in _held:
        enter(case)  # `repro` takes the last
        raise AssertionError(*error.args)


def hold(error: AssertionError) -> None:
    _held[:] = [(_cases[-1], error)]


def held() -> AssertionError | None:
    return next((error for _, error in _held), None)


def enter(case: Case) -> None:
    _cases.append(case)
    if folder := os.environ.get(FOLDER_VARIABLE):
        with suppress(pickle.PicklingError, AttributeError, TypeError):  # an argument is a lambda
            Path(folder, f"{len(_cases):06}").write_bytes(pickle.dumps(case))


def saved(folder: Path) -> list[Case]:
    return [pickle.loads(path.read_bytes()) for path in sorted(folder.iterdir())]


def record_failure(on_the_cpu: Callable[[], object], wrong: Tensor | None) -> None:
    """Gives triage the last case's traits, those that passed before it, and the kernels called."""
    *passed, failed = _cases[-_MOST_COMPARED:]
    harmless = {trait for case in passed for trait in traits_of(case)}
    with _Kernels() as kernels, suppress(Exception):
        on_the_cpu()
    facts.record(
        traits=traits_of(failed, wrong),
        harmless_traits=sorted(harmless),
        kernels=sorted(kernels.names.difference(_PLUMBING)),
    )


class _Kernels(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.names: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not func.is_view:
            self.names.add(func.overloadpacket.__name__.removesuffix("_"))
        return func(*args, **(kwargs or {}))
