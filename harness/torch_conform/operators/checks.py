"""What the suite's tests do with the calls of a source. Each case gets a verdict of its own."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from torch_conform.calls import Call, Form, Placement, fetch
from torch_conform.device.target import current_target
from torch_conform.execute.eager import Eager, Execution, OnTheHost, has_form
from torch_conform.execute.memory import poison_free_memory
from torch_conform.operators.scorecard import Check, Scorecard
from torch_conform.ops.elementwise import ELEMENTWISE
from torch_conform.oracle.compare import assert_equal
from torch_conform.oracle.expected import Expected
from torch_conform.oracle.reference import reference
from torch_conform.oracle.verdict import Judgement, Match

References = Iterable[Expected]


def every_form(card: Scorecard, references: References) -> None:
    """Calls it as a function, with `out=` and in place. Each target lies between guard bands."""
    for expected in references:
        card.try_call(expected)
        card.try_call(expected, form=Form.OUT, outer=Placement.GUARDED)
        card.try_call(expected, form=Form.IN_PLACE, placements={0: Placement.GUARDED})


def placed(*placements: Placement) -> Check:
    """Places each operand, the in-place target and the gradient so, alone and all together."""

    def check(card: Scorecard, references: References) -> None:
        for expected, placement in _each_with_each(references, placements):
            together = _placed_operands(expected.call, placement)
            alone = [{index: placement} for index in together][:5] if len(together) > 1 else []
            for operands in filter(None, [*alone, together]):
                card.try_call(expected, placements=operands)
                card.try_call(expected, placements=operands, form=Form.IN_PLACE)
            if any(map(placement.changes, expected.incoming)):
                for operands in [{}, together] if together else [{}]:
                    card.try_call(expected, placements=operands, outer=placement)

    return check


def out_placed(*placements: Placement) -> Check:
    """Places `out=` so, alone and with the operands, and then the operands alone."""

    def check(card: Scorecard, references: References) -> None:
        for expected, placement in _each_with_each(references, placements):
            if any(map(placement.changes, expected.plain.values.values())):
                card.try_call(expected, form=Form.OUT, outer=placement)
            if together := _placed_operands(expected.call, placement):
                card.try_call(expected, form=Form.OUT, placements=together, outer=placement)
                card.try_call(expected, form=Form.OUT, placements=together)

    return check


def _each_with_each(
    references: References, placements: Sequence[Placement]
) -> Iterator[tuple[Expected, Placement]]:
    """As `itertools.product`, which would hold every reference at once."""
    return ((expected, placement) for expected in references for placement in placements)


def _placed_operands(call: Call, placement: Placement) -> dict[int, Placement]:
    return {i: placement for i, tensor in enumerate(call.tensors) if placement.changes(tensor)}


def in_sequence(card: Scorecard, references: References) -> None:
    """Checks that each call is right after the ones before, and leaves their results alone."""
    eager, earlier = card.executor, list[Execution]()
    for expected in references:
        if earlier and _fits(expected, previous := earlier[-1].expected):
            in_same_memory = partial(_in_same_memory, eager, expected, previous)
            card.try_case(
                expected, expected.call, in_same_memory, "in the tensors of the call before"
            )
        earlier += filter(None, [card.try_call(expected)])
    for each in earlier:
        card.try_case(each.expected, each.call, each.values_verdict, "after later calls")
    for each in earlier[:2]:
        freed = partial(_with_operands_freed, eager, each.expected)
        card.try_case(each.expected, each.call, freed, "the operands freed at once")


def _fits(expected: Expected, previous: Expected) -> bool:
    old, new = previous.call.tensors, expected.call.tensors
    are_alike = [(t.shape, t.dtype) for t in old] == [(t.shape, t.dtype) for t in new]
    return are_alike and not expected.op.reads_storage and all(t.is_contiguous() for t in old + new)


def _in_same_memory(eager: Eager, expected: Expected, previous: Expected) -> Judgement:
    """The same tensors with new values, which a cache that is keyed by address would miss."""
    operands = eager.make(previous, previous.call).operands
    for operand, values in zip(operands, expected.call.tensors, strict=True):
        operand.tensor.copy_(values.detach())
    execution = replace(eager.prepare(expected, expected.call), operands=operands)
    return eager.run(execution).values_verdict()


def _with_operands_freed(eager: Eager, expected: Expected) -> Judgement:
    """A kernel that is still queued must keep its operands' memory from being used again."""
    execution = eager.make(expected, expected.call)
    del execution.operands[max(expected.written, default=-1) + 1 :]
    poison_free_memory(expected.call.tensors, eager.device)
    return execution.values_verdict()


def aliasing(card: Scorecard, references: References) -> None:
    """Writes through each result, then to each operand: what else changes must be as on the CPU."""
    op = card.source.op
    layouts = [{}, {0: Placement.TRANSPOSED}] if op.is_view and not op.reads_storage else [{}]
    for expected in references:
        for placements in layouts:
            if (made := card.try_call(expected, placements=placements)) and expected.has_values:
                card.try_case(expected, made.call, partial(_shares_as_on_the_cpu, made))
        # An elementwise operator may write over any operand of its one result's shape.
        if op.family is ELEMENTWISE and has_form(expected, Form.OUT):
            call = replace(expected.call, form=Form.OUT)
            results = [(x.shape, x.dtype) for x in expected.plain.values.values()]
            for index, x in enumerate(call.tensors):
                if results == [(x.shape, x.dtype)] and x.is_contiguous():
                    over = partial(_over_operand, card.executor, expected, call, index)
                    card.try_case(expected, call, over, f"out is operand {index}")


def _shares_as_on_the_cpu(execution: Execution) -> Judgement:
    on_cpu = OnTheHost().make(execution.expected, execution.call)
    current_target().synchronize()  # a back end that records a graph ends it here
    for (what, got), (_, wanted) in zip(_sharing(execution), _sharing(on_cpu), strict=True):
        assert_equal(got, wanted, what, exact=True)
    return Match()


def _sharing(execution: Execution) -> Iterator[tuple[str, Tensor]]:
    public = execution.outputs.results[: execution.expected.op.public_results]
    tensors = {"result": [result for result in public if isinstance(result, Tensor)][:4]}
    tensors["operand"] = [operand.tensor for operand in execution.operands[:4]]
    for first, (kind, other_kind) in zip(
        (101.0, 103.0), itertools.permutations(tensors), strict=True
    ):
        marks = [first + 10 * index for index in range(len(tensors[kind]))]
        for mark, tensor in zip(marks, tensors[kind], strict=True):
            tensor.fill_(mark if tensor.dtype is not torch.bool else True)
        for index, other in enumerate(tensors[other_kind]):
            if other.dtype is not torch.bool:
                seen = (fetch(other).unsqueeze(-1) == torch.tensor(marks)).any(-1)
                yield f"where a write to the {kind}s shows in {other_kind} {index}", seen


def _over_operand(eager: Eager, expected: Expected, call: Call, index: int) -> Judgement:
    execution = eager.prepare(expected, call)
    execution.outs = [execution.operands[index]]
    return eager.run(execution).verdict()


def correct_rounding(card: Scorecard, references: References) -> None:
    """Checks that each result is the true value, rounded to nearest even."""
    for expected in references:
        if execution := card.try_call(expected):
            card.try_case(expected, expected.call, partial(_is_nearest, execution))


def _is_nearest(execution: Execution) -> Judgement:
    for label, result in execution.outputs.values.items():
        nearest = execution.expected.true_value(label).to(result.dtype)
        assert_equal(result, nearest, "rounded to nearest even", exact=True)
    return Match()


def strides(card: Scorecard, references: References) -> None:
    """Checks that the results have the CPU's strides, for operands in three layouts."""
    layouts = Placement.GUARDED, Placement.TRANSPOSED, Placement.CHANNELS_LAST
    for expected, placement in _each_with_each(references, layouts):
        movable = range(0 if expected.op.reads_storage else len(expected.call.tensors))
        call = replace(expected.call, placements=dict.fromkeys(movable, placement))
        card.try_case(expected, call, partial(_same_strides, card.executor, expected, call))


def _same_strides(eager: Eager, expected: Expected, call: Call) -> Judgement:
    def steps(executor: Eager) -> list[str]:
        results = executor.make(expected, call).outputs.results
        tensors = [result for result in results if isinstance(result, Tensor) and result.numel()]
        # A dimension of size 1 may have any stride.
        return [str([t.stride(d) for d, size in enumerate(t.shape) if size > 1]) for t in tensors]

    for got, wanted in zip(steps(eager), steps(OnTheHost()), strict=True):
        assert_equal(got, wanted, "the strides of the result")
    return Match()


def gradient_follows_the_result(card: Scorecard, references: References) -> None:
    """Checks that the gradient goes to the very elements that the device's own result holds."""
    for expected in references:
        first = expected.call.tensors[0]
        numbered = expected.call.with_tensor(
            0, torch.arange(first.numel()).view(first.shape).float()
        )
        if first.requires_grad and (other := card.reference(numbered)):
            card.try_case(other, other.call, partial(_goes_where_read, card.executor, other))


def _goes_where_read(eager: Eager, expected: Expected) -> Judgement:
    result, gradient, *_ = map(fetch, eager.make(expected, expected.call).outputs.values.values())
    read, zeros = (
        result.flatten().long().clamp(0, gradient.numel() - 1),
        torch.zeros(gradient.numel()),
    )
    wanted = reference(
        lambda x, sent: x.index_add(0, read, sent.flatten()), zeros, *expected.incoming
    )
    assert_equal(gradient.flatten(), wanted, "the gradient, beside the elements that were read")
    return Match()
