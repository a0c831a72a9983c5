"""Runs a fused reduction on the device under test, as Triton or under torch.compile, and checks
that it ran in that form. This module can be imported without Triton."""

import unittest
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torch_conform.device.target import current_target
from torch_conform.kernels.triton_versions import launch_hook
from torch_conform.results import facts

if TYPE_CHECKING:
    from torch_conform.kernels.grid.barrier import Grid

_ALLOCATIONS = ("empty", "empty_like", "empty_strided", "new_empty")


@contextmanager
def device_grid(*, together: bool | None = None) -> Iterator["Grid"]:
    """The device's grid. Skips the test if a launch does not fit, and fails it if a barrier does.

    With `together` True the test is skipped unless programs can wait for each other. With False
    they never do. By default they do where they can, and the result is labelled where they cannot.
    """
    from torch_conform.kernels.grid.barrier import DoesNotFitError, Grid

    target = current_target()
    units = None if target.interprets_triton else target.adapter.compute_units(target.device)
    if not units and together:
        raise unittest.SkipTest("needs programs that run together: compute_units is unknown")
    if not units and together is None:
        facts.label("the two sides of a grid barrier ran as separate launches")
    grid = Grid(target.device, resident=units if units and together is not False else None)
    try:
        yield grid
    except DoesNotFitError as error:
        raise unittest.SkipTest(str(error)) from None
    grid.check()


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` as one graph on the adapter's back end. It raises if it ran eagerly after all."""

    def traced(*inputs: Any) -> tuple[Any, bool]:
        return function(*inputs), torch.compiler.is_compiling()

    def run(*inputs: Any) -> Any:
        from torch._inductor import config

        torch.compiler.reset()  # or the limit on recompiling would count earlier tests
        backend = current_target().adapter.compile_backend
        # A pool of compiling processes in every worker costs more than these few kernels do.
        with config.patch(compile_threads=1):
            graph = torch.compile(traced, backend=backend, fullgraph=True, dynamic=False)
            result, was_compiled = graph(*inputs)
        if not was_compiled:
            raise AssertionError("torch.compile ran the function eagerly")
        return result

    return run


class _Operators(TorchDispatchMode):
    def __init__(self, seen: list[str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._seen = seen

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not func.is_view and func.overloadpacket.__name__ not in _ALLOCATIONS:
            self._seen.append(str(func))
        return func(*args, **kwargs or {})


@contextmanager
def one_launch() -> Iterator[None]:
    """Fails unless Triton's runtime reports one launch in the block, and torch computes nothing."""
    seen: list[str] = []

    def launched(metadata: Any) -> None:
        seen.append(metadata.get()["name"])

    with launch_hook(launched), _Operators(seen):
        yield
    if seen != ["reduce_and_finish"]:
        raise AssertionError(f"expected one fused launch, got {len(seen)}: {', '.join(seen[:6])}")


@contextmanager
def one_barrier(grid: "Grid", rounds: int = 1) -> Iterator[None]:
    """Fails unless the device counts one barrier in the block for each of its rounds."""
    before = grid.openings()
    yield
    grid.check()
    if (passed := grid.openings() - before) != rounds:
        raise AssertionError(f"expected one barrier in each of {rounds} round(s), got {passed}")
