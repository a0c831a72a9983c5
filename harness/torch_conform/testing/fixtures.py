"""The fixtures that give plain pytest functions what `TestCase` and the flags give."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest
import torch

from torch_conform.device.target import current_target
from torch_conform.testing import flags


@pytest.fixture(scope="session")
def device() -> torch.device:
    """The device under test."""
    return current_target().device


@pytest.fixture(scope="session")
def devices() -> list[torch.device]:
    """Every card that the test may use; `requires(cards=2)` asks for more than one."""
    return list(current_target().devices)


def _fixture_for(flag: Callable[..., flags.Flag], on_by_request: bool) -> Any:
    """Makes a fixture whose value takes the flag's arguments, and sets it until the test ends."""

    def fixture() -> Iterator[Callable[..., Any]]:
        with ExitStack() as stack:
            if on_by_request:
                stack.enter_context(flag())
            yield lambda *args, **kwargs: stack.enter_context(flag(*args, **kwargs))

    fixture.__doc__ = flag.__doc__
    return pytest.fixture(name=flag.__name__)(fixture)


deterministic_algorithms = _fixture_for(flags.deterministic_algorithms, on_by_request=True)
deterministic_cudnn = _fixture_for(flags.deterministic_cudnn, on_by_request=True)
reduced_precision = _fixture_for(flags.reduced_precision, on_by_request=True)
triton_cache = _fixture_for(flags.triton_cache, on_by_request=True)
triton_globals = _fixture_for(flags.triton_globals, on_by_request=True)
default_dtype = _fixture_for(flags.default_dtype, on_by_request=False)
environment = _fixture_for(flags.environment, on_by_request=False)
