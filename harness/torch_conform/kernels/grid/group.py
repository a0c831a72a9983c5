"""Reductions that share one pass and one barrier, and the launch that runs them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_conform.kernels.grid.barrier import Grid
from torch_conform.kernels.grid.combine import OPS
from torch_conform.kernels.grid.kernel import Operands, Reducer, Writer, reduce_and_finish
from torch_conform.kernels.grid.plan import Plan, Tiling, plan_for
from torch_conform.kernels.triton_versions import is_interpreted

Op = Literal["sum", "max", "min", "welford"]

_PROGRAMS_IF_UNKNOWN = 4


@triton.jit
def _itself(x: tl.tensor) -> tl.tensor:
    return x


@triton.jit
def _the_totals(totals: tl.tuple) -> tl.tuple:
    return totals


@dataclass(frozen=True, eq=False)
class Reduction:
    """Reduces `term(source, *operands)` over `dims`. "welford" gives two totals: mean and M2.

    An operand is a tensor of the source's shape, a tensor with one value for each total, a number,
    or another reduction, which stands for its first total. Sums are kept in `dtype`, by default
    float32 for 16-bit floats, int64 for integers, and else the source's own.
    """

    source: Tensor
    dims: tuple[int, ...]
    tiling: Tiling
    op: Op = "sum"
    term: Any = _itself
    operands: tuple["Tensor | float | Reduction", ...] = ()
    dtype: torch.dtype | None = None

    def __post_init__(self) -> None:
        if self.op not in OPS:
            raise ValueError(f"op is {self.op!r}, not one of {', '.join(OPS)}")
        if self.op != "sum" and not self.accumulator.is_floating_point:
            raise ValueError(f"{self.op} needs floating-point values, not {self.accumulator}")

    @property
    def accumulator(self) -> torch.dtype:
        if self.dtype or self.source.dtype is torch.float64:
            return self.dtype or torch.float64
        return torch.float32 if self.source.is_floating_point() else torch.int64

    def needs(self) -> Iterator["Reduction"]:
        for operand in self.operands:
            if isinstance(operand, Reduction):
                yield operand
                yield from operand.needs()


class Output(NamedTuple):
    """Stores the tuple that `function(totals, *operands)` returns in the tensors of `into`."""

    function: Any
    operands: Sequence[Tensor | float]
    into: Sequence[Tensor]


class Group:
    """Reductions that run as one. Raises ValueError, with the cause, if they cannot."""

    def __init__(self, first: Reduction, *others: Reduction) -> None:
        self.reductions = (first, *others)
        self.shape, self.dims, self.tiling = first.source.shape, first.dims, first.tiling
        self.totals_shape = [size for dim, size in enumerate(self.shape) if dim not in self.dims]
        for other in others:
            if (other.source.shape, set(other.dims)) != (self.shape, set(self.dims)):
                raise ValueError(
                    f"cannot group different shapes: {list(self.shape)} over {list(self.dims)} "
                    f"and {list(other.source.shape)} over {list(other.dims)}"
                )
            if other.tiling != self.tiling:
                raise ValueError(
                    f"cannot group different tilings: {self.tiling} and {other.tiling}"
                )
        for index, reduction in enumerate(self.reductions):
            if any(needed in self.reductions for needed in reduction.needs()):
                raise ValueError(f"cannot group reduction {index}: it needs another one's result")

    def totals(self, grid: Grid) -> list[Tensor]:
        totals = [
            reduction.source.new_empty(self.totals_shape, dtype=reduction.accumulator)
            for reduction in self.reductions
            for _ in range(2 if reduction.op == "welford" else 1)
        ]
        self.run(grid, per_total=Output(_the_totals, (), totals))
        return totals

    def run(
        self,
        grid: Grid,
        *,
        per_total: Output | None = None,
        per_element: Output | None = None,
        aside: tuple[Any, tuple[Any, ...]] | None = None,
    ) -> None:
        """Runs the group in one launch or, if programs cannot run together, in two a round.

        `aside` is unrelated work for the same launch: a function and its arguments, which each
        program calls with its own number first.
        """
        plan = self.plan(grid)
        calls = [self._operands_of(reduction, grid) for reduction in self.reductions]
        outputs = [output.operands for output in (per_total, per_element) if output]
        operands = self._sorted([operand for call in (*calls, *outputs) for operand in call])
        reducers = tuple(
            Reducer(OPS[r.op], r.term, _picks(call, operands), _work_buffer(r, plan))
            for r, call in zip(self.reductions, calls, strict=True)
        )
        writers = (
            per_total and _writer(per_total, operands, self.totals_shape),
            per_element and _writer(per_element, operands, self.shape),
        )

        def launch(first_round: int, end_round: int, reduce: bool, finish: bool) -> None:
            if is_interpreted():
                # With NumPy 2.4, the interpreter of Triton 3.6 can loop only between constants.
                first_round, end_round = tl.constexpr(first_round), tl.constexpr(end_round)
            reduce_and_finish[plan.splits, plan.teams](
                *(operands, reducers, *writers, aside, grid.barriers),
                *(
                    first_round,
                    end_round,
                    grid.patience,
                    Plan(*map(tl.constexpr, plan)),
                    reduce,
                    finish,
                ),
                num_warps=self.tiling.warps,
            )

        grid.chain = max(grid.chain, plan.chain(self.tiling.warps))
        if grid.resident:
            launch(0, plan.rounds, reduce=True, finish=True)
        else:
            for round in range(plan.rounds):
                launch(round, round + 1, reduce=True, finish=False)
                launch(round, round + 1, reduce=False, finish=True)

    def plan(self, grid: Grid) -> Plan:
        plan = plan_for(self.shape, self.dims, self.tiling, grid.resident or _PROGRAMS_IF_UNKNOWN)
        grid.admit(plan.splits, plan.teams)
        return plan

    def _operands_of(self, reduction: Reduction, grid: Grid) -> list[Tensor | float]:
        return [
            Group(operand).totals(grid)[0] if isinstance(operand, Reduction) else operand
            for operand in (reduction.source, *reduction.operands)
        ]

    def _sorted(self, operands: Sequence[Tensor | float]) -> Operands:
        """Sorts the operands into scalars, vectors and tensors.

        Each is listed once, so that it is read once however many reductions use it.
        """
        unique = {id(operand): operand for operand in operands}.values()
        tensors = [operand for operand in unique if isinstance(operand, Tensor)]
        for tensor in tensors:
            _check(tensor, "an operand", self.shape, self.totals_shape)
        return Operands(
            scalars=tuple(operand for operand in unique if not isinstance(operand, Tensor)),
            vectors=tuple(tensor for tensor in tensors if tensor.shape != self.shape),
            tensors=tuple(tensor for tensor in tensors if tensor.shape == self.shape),
        )


def _picks(wanted: Sequence[Tensor | float], operands: Operands) -> tuple[Any, ...]:
    order = [id(operand) for kind in operands for operand in kind]
    return tuple(tl.constexpr(order.index(id(operand))) for operand in wanted)


def _writer(output: Output, operands: Operands, shape: Sequence[int]) -> Writer:
    for tensor in output.into:
        _check(tensor, "an output", shape)
    return Writer(output.function, _picks(output.operands, operands), tuple(output.into))


def _work_buffer(reduction: Reduction, plan: Plan) -> Tensor:
    return reduction.source.new_empty((2, plan.slots), dtype=reduction.accumulator)


def _check(tensor: Tensor, what: str, *shapes: Sequence[int]) -> None:
    allowed = [list(shape) for shape in shapes]
    if list(tensor.shape) not in allowed:
        raise ValueError(
            f"{what} has shape {list(tensor.shape)}, not {' or '.join(map(str, allowed))}"
        )
    if not tensor.is_contiguous():
        raise ValueError(f"{what} is not contiguous: its strides are {tensor.stride()}")
