"""Calls an operator back to back, with its operands written just before and just after."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import Any

from torch_conform.device.target import current_target
from torch_conform.execute.eager import Eager, Execution, OnTheHost
from torch_conform.operators.checks import References
from torch_conform.operators.scorecard import Scorecard
from torch_conform.oracle.expected import Expected
from torch_conform.oracle.isolation import reference_work
from torch_conform.oracle.verdict import Judgement, Match
from torch_conform.workloads.races import keep_busy

Queue = Callable[[], AbstractContextManager[None]]

_REPEATS = 3
_LOAD = 0.1  # of the usual delay


def back_to_back(card: Scorecard, references: References) -> None:
    """Checks that a kernel neither starts before the work ahead of it, nor reads after its turn."""
    queues: dict[str, Queue] = {"with no wait": nullcontext}
    if not any(map(current_target().why_not, ("own_memory", "streams"))):
        queues["on a busy side stream"] = _busy_stream
    for expected in references:
        call = expected.call
        if not expected.has_values or not card.try_call(expected):
            continue
        if _shares_memory(expected):
            card.leave_unchecked("its result is one of its operands, which so cannot be rewritten")
            continue
        for note, queue in queues.items():
            race = partial(_race, card.executor, expected, queue)
            card.try_case(expected, call, race, f"operands rewritten {note}")
        if expected.op.takes_host_indices and not call.backward:
            indices = tuple(i for i in range(len(call.tensors)) if i not in call.free)
            card.try_call(expected, on_host=indices, note="its indices on the CPU")


@reference_work
def _shares_memory(expected: Expected) -> bool:
    made = OnTheHost().make(expected, expected.call)
    results = made.outputs.values.values()
    return any(
        x.untyped_storage() is y.tensor.untyped_storage() for x in results for y in made.operands
    )


@cache
def _side_stream() -> Any:
    return current_target().adapter.module.Stream()


@contextmanager
def _busy_stream() -> Iterator[None]:
    """A kernel that is launched on any other stream overtakes the work that is queued here."""
    current_target().synchronize()
    try:
        with current_target().adapter.module.stream(_side_stream()):
            keep_busy(_LOAD)
            yield
    finally:
        current_target().synchronize()


def _race(eager: Eager, expected: Expected, queue: Queue) -> Judgement:
    call = expected.call
    executions = [eager.prepare(expected, call) for _ in range(_REPEATS)]
    fixed = (*expected.written, *call.on_host)
    rewritten = [i for i, x in enumerate(call.tensors) if i not in fixed and 0 not in x.stride()]
    # Each call reads the first one's operands, which hold the right values only for its turn.
    shared, values = (each.operands for each in executions[:2])
    for index in rewritten:
        shared[index].tensor.zero_()
    made: list[Execution] = []
    with queue():
        for execution in executions:
            operands = [
                shared[i] if i in rewritten else x for i, x in enumerate(execution.operands)
            ]
            for index in rewritten:
                shared[index].tensor.copy_(values[index].tensor)
            made.append(eager.run(replace(execution, operands=operands)))
            for index in rewritten:
                shared[index].tensor.zero_()
    verdicts = [execution.values_verdict() for execution in made]
    return next((each for each in verdicts if not isinstance(each, Match)), verdicts[0])
