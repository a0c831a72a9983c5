"""Which operators go through a compiler, and at which level."""

from collections.abc import Iterable, Iterator
from typing import Any

import pytest
import torch

from torch_conform.compiler.operator_calls import main_dtypes
from torch_conform.operators import plan
from torch_conform.ops.spec import OpSpec
from torch_conform.testing.collection import SELECTION, named_dtype


def generate_tests(metafunc: pytest.Metafunc) -> None:
    """A test with no scope has all main dtypes in one case, since each graph takes time."""
    # A compiler meets ATen's own kernels through the functions that call them.
    ops = [op for op in plan.chosen(metafunc.config.stash[SELECTION].ops) if not op.is_direct]
    if hasattr(metafunc.function, "scope"):
        plan.generate_for(ops, metafunc)
    else:
        metafunc.parametrize("planned", list(_cases(ops, metafunc.config)) or [plan.NOTHING])


def chosen_dtypes(config: pytest.Config, op: OpSpec, backward: bool) -> list[torch.dtype]:
    """The operator's main dtypes, or those of them that `--dtype` names."""
    named = set(map(named_dtype, config.stash[SELECTION].dtypes))
    return [dtype for dtype in main_dtypes(op, backward) if not named or dtype in named]


def _cases(ops: Iterable[OpSpec], config: pytest.Config) -> Iterator[Any]:
    for op in ops:
        for backward in (False, True):
            is_rare = plan.is_rare(op) or (backward and plan.has_no_backward_kernel(op))
            for dtype in chosen_dtypes(config, op, backward)[: not op.unchecked]:
                yield pytest.param(
                    (op, dtype, backward),
                    marks=plan.marks_for(op, "full" if is_rare else "standard"),
                    id=op.name + "-backward" * backward,
                )
