"""Which tests there are: each operator, dtype and direction that a kind of input applies to."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import pytest
import torch

from torch_conform.device.capabilities import dtype_name
from torch_conform.device.target import current_target
from torch_conform.errors import UsageError, unknown
from torch_conform.operators import judges
from torch_conform.operators.calls import names
from torch_conform.operators.catalog import Operator, operators
from torch_conform.operators.families import family_of
from torch_conform.operators.hostile import Subject
from torch_conform.operators.values import EVERY_DTYPE, is_inexact
from torch_conform.options import LEVELS, Selection
from torch_conform.testing.collection import SELECTION, named_dtype
from torch_conform.testing.marks import level

# In float32 only, and backward only on samples.
SMOKE = names("add addmm cat clamp exp F.layer_norm index_select sum")
# `--op` may name these too, which other files test.
_NOT_IN_OP_DB = names("poisson rand randperm")


@dataclass(frozen=True)
class Scope:
    forward: Collection[torch.dtype]  # at the standard level
    backward: Collection[torch.dtype] = ()
    full: Collection[torch.dtype] = EVERY_DTYPE  # forward, at the full level
    where: Callable[[Operator], object] = lambda op: True
    smoke: bool = True


def for_each_operator(*args: Any, **kwargs: Any) -> Callable[[Any], Any]:
    """Takes the fields of `Scope`. The test gets a `subject`."""

    def decorate(test: Any) -> Any:
        test.scope = Scope(*args, **kwargs)
        return test

    return decorate


def generate_tests(metafunc: pytest.Metafunc) -> None:
    """Builds only what is selected, which at the smoke level is a few of many thousands."""
    selection = metafunc.config.stash[SELECTION]
    if scope := getattr(metafunc.function, "scope", None):
        cases = list(_cases(scope, selection))
        metafunc.parametrize("planned", cases or [_NOTHING])


def subject_of(
    request: pytest.FixtureRequest, planned: tuple[Operator, torch.dtype, bool]
) -> Subject:
    selection = request.config.stash[SELECTION]
    op, dtype, backward = planned
    if reason := judges.NOT_JUDGED.get(op.name):
        pytest.skip(f"cannot be judged: {reason}")
    device = current_target().device
    return Subject(op, dtype, backward, device, selection.seed, selection.level == "full")


# pytest would turn an empty list into a skipped test. No selection that leaves none keeps this.
_NOTHING = pytest.param(None, marks=level("full"), id="nothing")


def _cases(scope: Scope, selection: Selection) -> Iterator[Any]:
    dtypes = set(map(named_dtype, selection.dtypes))
    for op in chosen(selection.ops):
        marks = [pytest.mark.conform_op(name) for name in {op.name, op.base_name}]
        for dtype, backward, name in _variants(scope, op):
            if LEVELS.index(name) <= LEVELS.index(selection.level) and (
                not dtypes or dtype in dtypes
            ):
                id = f"{op.name}-{dtype_name(dtype)}{'-backward' * backward}"
                yield pytest.param((op, dtype, backward), marks=[*marks, level(name)], id=id)


def _variants(scope: Scope, op: Operator) -> Iterator[tuple[torch.dtype, bool, str]]:
    if op.name in judges.NOT_JUDGED:
        if scope.forward is EVERY_DTYPE:
            yield torch.float32, False, "standard"
        return
    if not scope.where(op):
        return
    possible = [dtype for dtype in EVERY_DTYPE if dtype in op.dtypes and dtype in scope.full]
    # An operator that has none of the usual dtypes, such as `imag`, is tried in its first.
    usual = [dtype for dtype in possible if dtype in scope.forward] or possible[:1]
    usual_backward = scope.backward
    if scope.forward is not EVERY_DTYPE:
        # CUDA's floats depend on the machine, but its integers do not.
        usual = [dtype for dtype in usual if is_inexact(dtype) or dtype in op.usual_dtypes]
        usual = usual[:1] if _is_rare(op) else usual
        usual_backward = () if scope.forward and _has_no_backward_kernel(op) else scope.backward
    for dtype in possible:
        is_smoke = scope.smoke and op.name in SMOKE and dtype is torch.float32
        first = "smoke" if is_smoke else "standard"
        if scope.forward:
            yield dtype, False, first if dtype in usual else "full"
        if scope.backward and dtype in op.backward_dtypes and is_inexact(dtype):
            first = first if scope.forward is EVERY_DTYPE else "standard"
            yield dtype, True, first if dtype in usual_backward else "full"


def _is_rare(op: Operator) -> bool:
    """Its hostile inputs come in one dtype at the standard level, and in all at the full."""
    return not family_of(op) or op.name.startswith(("special.", "polygamma", "mvlgamma", "__r"))


def _has_no_backward_kernel(op: Operator) -> bool:
    """Its gradient is made of other operators, which meet the hostile inputs themselves."""
    if op.domains:
        return not op.name.startswith(("nn.functional.", "sigmoid", "tanh", "logit"))
    return op.name.startswith(("masked.", "fft.", "linalg."))


def chosen(wanted: Collection[str]) -> list[Operator]:
    every = operators().values()
    known = {name for op in every for name in (op.name, op.base_name)} | _NOT_IN_OP_DB
    for name in wanted:
        if name not in known:
            raise UsageError(unknown("operator", name, known))
    return [op for op in every if not wanted or op.name in wanted or op.base_name in wanted]
