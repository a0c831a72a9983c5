"""Which tests there are: each operator, dtype and direction that a kind of input applies to."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import pytest
import torch

from torch_conform.calls import is_inexact
from torch_conform.calls.values import EVERY_DTYPE
from torch_conform.cases.source import CallSource
from torch_conform.device.capabilities import dtype_name
from torch_conform.errors import UsageError, unknown
from torch_conform.operators.callers import callers_of
from torch_conform.ops.llm import PROGRAMS
from torch_conform.ops.op_db import operators
from torch_conform.ops.spec import OpSpec
from torch_conform.options import LEVELS, Selection
from torch_conform.results.subjects import GRAPHS
from torch_conform.testing.collection import IS_NEEDED, LEVEL_OF_INPUTS, SELECTION, named_dtype
from torch_conform.testing.marks import level, requires

# In float32 only, and backward only on samples.
SMOKE = ("add", "addmm", "cat", "clamp", "exp", "nn.functional.layer_norm", "index_select", "sum")
# `--op` may name these too, which other files test.
_NOT_IN_OP_DB = {
    GRAPHS,
    "binomial",
    "poisson",
    "rand",
    "randperm",
    "_sample_dirichlet",
    "_standard_gamma",
}
# A module, a sparse operator, a program, a kernel or a custom operator.
_OF_ANOTHER_FILE = re.compile(r"nn\.[A-Z]|sparse\.|llm\.|\w+::")

#: The operator, the dtype, and whether the test is of the backward pass.
Planned = tuple[OpSpec, torch.dtype, bool]


@dataclass(frozen=True)
class Scope:
    """The operators and dtypes that one kind of test is for."""

    forward: Collection[torch.dtype]  # at the standard level
    backward: Collection[torch.dtype] = ()
    full: Collection[torch.dtype] = EVERY_DTYPE  # forward, at the full level
    where: Callable[[OpSpec], object] = lambda op: True
    smoke: bool = True
    lowest: str = "smoke"  # no test is of a lower level


def for_each_operator(*args: Any, **kwargs: Any) -> Callable[[Any], Any]:
    """Takes the fields of `Scope`. The test gets a `source` of calls."""

    def decorate(test: Any) -> Any:
        test.scope = Scope(*args, **kwargs)
        return test

    return decorate


def for_each_program(
    programs: Collection[OpSpec], *dtypes: Any, **scope: Any
) -> Callable[[Any], Any]:
    """As `for_each_operator`, for these of `ops/llm`."""
    return for_each_operator(*dtypes, **scope, where=programs.__contains__)


def generate_for_programs(metafunc: pytest.Metafunc) -> None:
    for name in metafunc.config.stash[SELECTION].ops:
        if name.startswith("llm.") and name not in PROGRAMS:
            raise UsageError(unknown("operator", name, PROGRAMS))
    generate_for(PROGRAMS.values(), metafunc)


def generate_tests(metafunc: pytest.Metafunc) -> None:
    generate_for(chosen(metafunc.config.stash[SELECTION].ops), metafunc)


def generate_for(ops: Iterable[OpSpec], metafunc: pytest.Metafunc) -> None:
    """Builds only what is selected, which at the smoke level is a few of many thousands."""
    stash, test = metafunc.config.stash, metafunc.definition
    # Then a case's id is not all of its name.
    has_more = metafunc.cls or test.get_closest_marker("parametrize")

    def is_needed(id: str, level: str) -> bool:
        return bool(has_more) or stash[IS_NEEDED](f"{test.name}[{id}]", level)

    if scope := getattr(metafunc.function, "scope", None):
        cases = list(_cases(ops, scope, stash[SELECTION], is_needed))
        metafunc.parametrize("planned", cases or [NOTHING])


def applies(test: Any, op: OpSpec) -> bool:
    """Whether the test has a case for this operator, at any level."""
    return any(_variants(test.scope, op))


def source_of(request: pytest.FixtureRequest, planned: Planned) -> CallSource:
    selection = request.config.stash[SELECTION]
    op, dtype, backward = planned
    if op.unchecked:
        pytest.skip(f"cannot be judged: {op.unchecked}")
    is_thorough = request.config.stash[LEVEL_OF_INPUTS] == "full"
    return CallSource(op, dtype, backward, selection.seed, is_thorough)


# pytest would turn an empty list into a skipped test. No selection that leaves none keeps this.
NOTHING = pytest.param(None, marks=level("full"), id="nothing")


def id_of(op: OpSpec, dtype: torch.dtype, backward: bool) -> str:
    return f"{op.name}-{dtype_name(dtype)}{'-backward' * backward}"


def _cases(
    ops: Iterable[OpSpec], scope: Scope, selection: Selection, is_needed: Callable[[str, str], bool]
) -> Iterator[Any]:
    dtypes = set(map(named_dtype, selection.dtypes))
    kernels = {name: callers_of(name) for name in selection.ops if name.startswith("aten::")}
    for op in ops:
        for dtype, backward, name in _variants(scope, op):
            name = max(name, scope.lowest, key=LEVELS.index)
            if LEVELS.index(name) > LEVELS.index(selection.level) or (
                dtypes and dtype not in dtypes
            ):
                continue
            if is_needed(id := id_of(op, dtype, backward), name):
                reached = (each for each in kernels if (op.name, backward) in kernels[each])
                marks = marks_for(op, name, *reached)
                yield pytest.param((op, dtype, backward), marks=marks, id=id)


@cache
def marks_for(op: OpSpec, level_name: str, *kernels: str) -> list[pytest.MarkDecorator]:
    names = map(pytest.mark.conform_op, (*{op.name, op.base_name}, *kernels))
    return [*names, *([requires(*op.needs)] if op.needs else []), level(level_name)]


def _variants(scope: Scope, op: OpSpec) -> Iterator[tuple[torch.dtype, bool, str]]:
    if op.unchecked:
        if scope.forward is EVERY_DTYPE:
            yield torch.float32, False, "standard"
        return
    if not scope.where(op) or (op.is_inner and scope.forward is not EVERY_DTYPE):
        return
    possible = [dtype for dtype in EVERY_DTYPE if dtype in op.dtypes and dtype in scope.full]
    # An operator that has none of the usual dtypes, such as `imag`, is tried in its first.
    usual = [dtype for dtype in possible if dtype in scope.forward] or possible[:1]
    usual_backward = scope.backward
    if scope.forward is not EVERY_DTYPE:
        # CUDA's floats depend on the machine, but its integers do not.
        usual = [dtype for dtype in usual if is_inexact(dtype) or dtype in op.usual_dtypes]
        usual = usual[:1] if is_rare(op) else usual
        usual_backward = () if scope.forward and has_no_backward_kernel(op) else scope.backward
    for dtype in possible:
        is_smoke = scope.smoke and (op.name in SMOKE or op.is_custom) and dtype is torch.float32
        first = "smoke" if is_smoke else "standard"
        if scope.forward:
            yield dtype, False, first if dtype in usual else "full"
        if scope.backward and dtype in op.backward_dtypes and is_inexact(dtype):
            first = first if scope.forward is EVERY_DTYPE else "standard"
            yield dtype, True, first if dtype in usual_backward else "full"


def is_rare(op: OpSpec) -> bool:
    """Its hostile inputs come in one dtype at the standard level, and in all at the full."""
    return (
        op.is_rare
        or not op.family
        or op.name.startswith(("special.", "polygamma", "mvlgamma", "__r"))
    )


def has_no_backward_kernel(op: OpSpec) -> bool:
    """Its gradient is made of other operators, which meet the hostile inputs themselves."""
    if op.domains:
        return not op.name.startswith(("nn.functional.", "sigmoid", "tanh", "logit"))
    return op.name.startswith(("masked.", "fft.", "linalg."))


def chosen(wanted: Collection[str]) -> list[OpSpec]:
    every = operators().values()
    known = {name for op in every for name in (op.name, op.base_name)} | _NOT_IN_OP_DB
    for name in wanted:
        if name not in known and not _OF_ANOTHER_FILE.match(name):
            raise UsageError(unknown("operator", name, known))
    callers = (callers_of(name) for name in wanted if name.startswith("aten::"))
    names = {*wanted, *(name for each in callers for name, _ in each)}
    return [op for op in every if not wanted or op.name in names or op.base_name in names]
