"""What the suite's tests do with the calls that the rules make."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch
from torch import Tensor

from torch_conform.device.capabilities import dtype_name
from torch_conform.device.target import current_target
from torch_conform.operators import adjustments, judges, trail
from torch_conform.operators.arrangement import PLAINLY, Arrangement, Form
from torch_conform.operators.calls import Call
from torch_conform.operators.expected import NotApplicableError
from torch_conform.operators.families import elementwise, family_of
from torch_conform.operators.hostile import Subject
from torch_conform.operators.memory import CPU, Placement, fetch, poison_free_memory
from torch_conform.operators.trial import Run, Trial
from torch_conform.oracle.compare import assert_equal

_DOES_NOT_APPLY = "this kind of input does not apply to the operator"
_EVERY_FORM = (
    PLAINLY,
    Arrangement(Form.OUT, outer=Placement.GUARDED),
    Arrangement(Form.IN_PLACE, {0: Placement.GUARDED}),
)


def trials(subject: Subject, calls: Iterable[Call]) -> Iterator[Trial]:
    """A trial for each call that torch accepts on the CPU. Skips the test if there is none."""
    refusal: str | None = _DOES_NOT_APPLY
    for call in calls:
        try:
            adjusted = adjustments.adjusted(subject.op, call, subject.backward)
            trial = Trial(subject.op, adjusted, subject.backward, subject.device)
        except NotApplicableError as error:
            refusal = refusal and str(error).partition("\n")[0]
        else:
            refusal = None
            yield trial
    if refusal:
        pytest.skip(refusal)


@contextmanager
def _judging(subject: Subject) -> Iterator[None]:
    """A device need not have a dtype for an operator where torch's own CUDA back end has not."""
    __tracebackhide__ = True
    op = subject.op
    try:
        with trail.following():
            yield
    except (RuntimeError, TypeError) as error:
        usual = op.usual_backward_dtypes if subject.backward else op.usual_dtypes
        if subject.dtype in usual or "INTERNAL ASSERT" in str(error):
            raise
        pytest.skip(f"the device refuses {dtype_name(subject.dtype)} here, as CUDA does")


def check_every_form(subject: Subject, calls: Iterable[Call]) -> None:
    """As a function, with `out=` and in place. What is written to lies between guard bands."""
    __tracebackhide__ = True
    with _judging(subject):
        _check_all((trial, form) for trial in trials(subject, calls) for form in _EVERY_FORM)


def _check_all(cases: Iterable[tuple[Trial, Arrangement]]) -> None:
    """A missing `out=` or in-place form fails last, so that it cannot hide a wrong value."""
    __tracebackhide__ = True
    refused, has_run, why_not = None, False, _DOES_NOT_APPLY
    for trial, arrangement in cases:
        if arrangement.form is Form.FUNCTION:
            has_run |= bool(trial.check(arrangement))
        elif refused is None:
            try:
                has_run |= bool(trial.check(arrangement))
            except Exception as error:
                may_have_run = isinstance(error, AssertionError | RuntimeError)
                if may_have_run and not isinstance(error, NotImplementedError):
                    raise
                if _is_optional(trial, arrangement, error):
                    why_not = "the device refuses out= here, as CUDA does"
                else:
                    refused = trial, arrangement, error
    if refused:
        refused[0].check(refused[1])  # triage and `repro` go by the last case
        raise refused[2]
    if not has_run:
        pytest.skip(why_not)


def _is_optional(trial: Trial, arrangement: Arrangement, error: Exception) -> bool:
    is_missing = arrangement.form is Form.OUT and isinstance(error, NotImplementedError)
    return is_missing and trial.op.name in judges.OUT_IS_OPTIONAL


def check_placements(subject: Subject, calls: Iterable[Call], *placements: Placement) -> None:
    """Each operand, the in-place target and the incoming gradient, alone and all together."""
    __tracebackhide__ = True
    with _judging(subject):
        _check_all(
            (trial, arrangement)
            for trial, placement in itertools.product(trials(subject, calls), placements)
            for arrangement in _arrangements(trial, placement)
        )


def _arrangements(trial: Trial, placement: Placement) -> Iterator[Arrangement]:
    together = _placed_operands(trial, placement)
    alone = [{index: placement} for index in together][:5] if len(together) > 1 else []
    for operands in filter(None, [*alone, together]):
        yield Arrangement(Form.FUNCTION, operands)
        yield Arrangement(Form.IN_PLACE, operands)
    if any(map(placement.changes, trial.expected.incoming)):
        for operands in [{}, together] if together else [{}]:
            yield Arrangement(Form.FUNCTION, operands, placement)


def check_out_placements(subject: Subject, calls: Iterable[Call], *placements: Placement) -> None:
    """`out=` alone, with the operands, and the operands alone."""
    __tracebackhide__ = True
    with _judging(subject):
        _check_all(
            (trial, arrangement)
            for trial, placement in itertools.product(trials(subject, calls), placements)
            for arrangement in _out_arrangements(trial, placement)
        )


def _out_arrangements(trial: Trial, placement: Placement) -> Iterator[Arrangement]:
    if any(map(placement.changes, trial.expected.values)):
        yield Arrangement(Form.OUT, outer=placement)
    if together := _placed_operands(trial, placement):
        yield Arrangement(Form.OUT, together, placement)
        yield Arrangement(Form.OUT, together)


def _placed_operands(trial: Trial, placement: Placement) -> dict[int, Placement]:
    return {
        i: placement for i, tensor in enumerate(trial.call.tensors) if placement.changes(tensor)
    }


def check_in_sequence(subject: Subject, calls: Iterable[Call]) -> None:
    """Each call is right after the ones before, and leaves their results alone."""
    __tracebackhide__ = True
    earlier: list[tuple[Trial, Run]] = []
    with _judging(subject):
        for trial in trials(subject, calls):
            if earlier and subject.op.name not in judges.READ_STORAGE:
                _check_in_same_memory(trial, earlier[-1][0])
            if run := trial.check():
                earlier.append((trial, run))
        for trial, run in earlier:
            with trial.blamed(run, "after later calls"):
                trial.check_values(run.outcome.values)
        for trial, _ in earlier[:2]:
            _check_with_operands_freed(trial)


def _check_in_same_memory(trial: Trial, previous: Trial) -> None:
    """The same tensors with new values, which a cache that is keyed by address would miss."""
    __tracebackhide__ = True
    old, new = previous.call.tensors, trial.call.tensors
    if [(t.shape, t.dtype) for t in old] != [(t.shape, t.dtype) for t in new] or not all(
        t.is_contiguous() for t in (*old, *new)
    ):
        return
    run = previous.prepare(PLAINLY, previous.device)
    with trial.blamed(run, "in the tensors of the call before"):
        previous.execute(run, previous.device)
        for placed, values in zip(run.operands, new, strict=True):
            placed.tensor.copy_(values.detach())
        run = replace(trial.prepare(PLAINLY, trial.device), operands=run.operands)
        trial.execute(run, trial.device)
        trial.check_values(run.outcome.values)


def _check_with_operands_freed(trial: Trial) -> None:
    """A kernel that is still queued must keep its operands' memory from being used again."""
    __tracebackhide__ = True
    run = trial.prepare(PLAINLY, trial.device)
    with trial.blamed(trial.prepare(PLAINLY, trial.device), "the operands freed at once"):
        trial.execute(run, trial.device)
        run.operands.clear()
        poison_free_memory(trial.call.tensors, trial.device)
        trial.check_values(run.outcome.values)


def check_aliasing(subject: Subject, calls: Iterable[Call]) -> None:
    """Writes through each result, then to each operand: what else changes must be as on the CPU."""
    __tracebackhide__ = True
    with _judging(subject):
        for trial in trials(subject, calls):
            _check_sharing(trial, PLAINLY)
            if subject.op.name in judges.VIEWS - judges.READ_STORAGE:
                _check_sharing(trial, Arrangement(operands={0: Placement.TRANSPOSED}))
            _check_out_as_operand(trial)


def _check_sharing(trial: Trial, arrangement: Arrangement) -> None:
    __tracebackhide__ = True
    if (run := trial.check(arrangement)) and trial.expected.has_values:
        trial.execute(on_cpu := trial.prepare(arrangement, CPU), CPU)
        current_target().synchronize()  # a back end that records a graph ends it here
        with trial.blamed(run):
            for (what, got), (_, wanted) in zip(_sharing(run), _sharing(on_cpu), strict=True):
                assert_equal(got, wanted, what, exact=True)


def _sharing(run: Run) -> Iterator[tuple[str, Tensor]]:
    results = [result for result in run.outcome.results if isinstance(result, Tensor)][:4]
    operands = [placed.tensor for placed in run.operands[:4]]
    sides = [("result", results), ("operand", operands)]
    for mark, ((kind, written), (other_kind, others)) in zip(
        (101.0, 103.0), (sides, sides[::-1]), strict=True
    ):
        for index, tensor in enumerate(written):
            tensor.fill_(mark + 10 * index if tensor.dtype is not torch.bool else True)
        for index, other in enumerate(others):
            if other.dtype is not torch.bool:
                marks = torch.tensor([mark + 10 * i for i in range(len(written))])
                seen = (fetch(other).unsqueeze(-1) == marks).any(-1)
                yield f"where a write to the {kind}s shows in {other_kind} {index}", seen


def _check_out_as_operand(trial: Trial) -> None:
    """An elementwise operator may write over any operand of the result's shape."""
    __tracebackhide__ = True
    is_elementwise = family_of(trial.op) is elementwise.ELEMENTWISE
    if not is_elementwise or not trial.allows(Form.OUT) or len(trial.expected.values) > 1:
        return
    (result,) = trial.expected.values
    for index, tensor in enumerate(trial.call.tensors):
        if (tensor.shape, tensor.dtype) == (result.shape, result.dtype) and tensor.is_contiguous():
            run = trial.prepare(Arrangement(Form.OUT), trial.device)
            run.outs = [run.operands[index]]
            with trial.blamed(run, f"out is operand {index}"):
                trial.execute(run, trial.device)
                trial.judge(run)


def check_correct_rounding(subject: Subject, calls: Iterable[Call]) -> None:
    __tracebackhide__ = True
    with trail.following():
        for trial in trials(subject, calls):
            if (run := trial.check()) and trial.expected.estimate:
                with trial.blamed(run):
                    (result,), (true_value,) = run.outcome.values, trial.expected.estimate.values
                    rounded = true_value.to(result.dtype)
                    assert_equal(result, rounded, "rounded to nearest even", exact=True)


def check_strides(subject: Subject, calls: Iterable[Call]) -> None:
    __tracebackhide__ = True
    with _judging(subject):
        for trial in trials(subject, calls):
            for placement in (Placement.GUARDED, Placement.TRANSPOSED, Placement.CHANNELS_LAST):
                _check_strides(trial, placement)


def _check_strides(trial: Trial, placement: Placement) -> None:
    __tracebackhide__ = True
    movable = [] if trial.op.name in judges.READ_STORAGE else trial.call.tensors
    arrangement = Arrangement(operands=dict.fromkeys(range(len(movable)), placement))
    on_cpu = trial.prepare(arrangement, CPU)
    try:
        trial.execute(on_cpu, CPU)
    except RuntimeError:
        return  # such as `view` of a transposed tensor
    run = trial.prepare(arrangement, trial.device)
    with trial.blamed(run):
        trial.execute(run, trial.device)
        for got, wanted in zip(run.outcome.results, on_cpu.outcome.results, strict=True):
            if isinstance(wanted, Tensor) and wanted.numel():
                assert_equal(_steps(got), _steps(wanted), "the strides of the result")


def _steps(tensor: Tensor) -> str:
    """A dimension of size 1 may have any stride."""
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    return str([stride for size, stride in pairs if size > 1])
