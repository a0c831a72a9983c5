"""One launch of a kernel by the reference, and the registry of the language's functions."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from torch_conform.device.capabilities import dtype_name
from torch_conform.ops.tl.element_types import INT1, Array, ElementType

Function = TypeVar("Function", bound=Callable[..., Any])

#: By name, such as tl.sum, libdevice.tanh, or tensor.floordiv for an operator.
MEANINGS: dict[str, Callable[..., Any]] = {}


class UndefinedError(Exception):
    """Right compilers may differ on this. `lanes` marks the elements at fault, if only some are."""

    def __init__(self, what: str, lanes: Array | None = None) -> None:
        super().__init__(what)
        self.lanes = lanes


def undefined_where(lanes: Any, what: str) -> None:
    if np.any(lanes):
        raise UndefinedError(what, np.asarray(lanes, dtype=bool))


@dataclass
class ReferenceLaunch:
    """Where a launch is, and what it has done so far."""

    grid: tuple[int, ...] = (1, 1, 1)
    is_exact: bool = True  # its results are compared bit for bit
    program: tuple[int, ...] = (0, 0, 0)
    barriers: int = 0
    has_rounded: bool = False
    #: By function that the kernel itself called, the dtypes that it was given; for a cast, pairs.
    uses: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    is_in_a_function: bool = False

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            with np.errstate(all="ignore"):
                yield
        finally:
            _current.reset(token)


_current = ContextVar[ReferenceLaunch]("launch")
current_launch = _current.get


def meaning(name: str) -> Callable[[Function], Function]:
    """Registers what a function of the language means."""

    def register(function: Callable[..., Any]) -> Any:
        @functools.wraps(function)
        def noted(*args: Any, **kwargs: Any) -> Any:
            launch = current_launch()
            was_inside, launch.is_in_a_function = launch.is_in_a_function, True
            try:
                result = function(*args, **kwargs)
            finally:
                launch.is_in_a_function = was_inside
            if not was_inside and result is not NotImplemented:
                given, made = _main_dtype(args), _main_dtype([result])
                launch.uses[name].add(f"{given}-{made}" if name == "tl.cast" else given or made)
            return result

        MEANINGS[name] = noted
        return noted

    return register


def _main_dtype(values: Any) -> str:
    """That of the first value that has one. A mask counts only if there is nothing else."""
    flat = (x for value in values for x in (value if isinstance(value, tuple) else [value]))
    types = [x.dtype for x in flat if isinstance(getattr(x, "dtype", None), ElementType)]
    return next((dtype_name(t.dtype) for t in sorted(types, key=INT1.__eq__)), "")
