"""Tries many calls in one compiled graph, and takes the graph apart to blame one of them."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import partial

from torch_conform.device.target import current_target
from torch_conform.execute.compiled import Compiled, signature
from torch_conform.execute.eager import has_form
from torch_conform.operators.scorecard import Scorecard, verdict_of
from torch_conform.oracle.expected import Expected
from torch_conform.oracle.verdict import Judgement, Match, Mismatch
from torch_conform.results.records import CASES_VARIABLE

_MOST_IN_A_GRAPH = 48
_MOST_TRIED_ALONE = 8  # of a test's failures, since each takes a graph of its own

#: Calls that differ only in their values, and so take turns at one place in a graph.
Slot = Sequence[Expected]


def alone(card: Scorecard, references: Iterable[Expected]) -> None:
    """Compiles each call by itself, in order."""
    for expected in references:
        card.try_call(expected, form=expected.call.form)


def packed(card: Scorecard, references: Iterable[Expected]) -> None:
    """Compiles the calls together. The graph runs again for as long as any has other values."""
    slots: dict[Hashable, list[Expected]] = defaultdict(list)
    for expected in references:
        # Other draws would shift a random call's, and `repro` needs a crash to have one suspect.
        if expected.is_random or CASES_VARIABLE in os.environ:
            alone(card, [expected])
        if not expected.is_random and has_form(expected, expected.call.form):
            slots[signature(expected.call)].append(expected)
    every = list(slots.values())
    graphs = -(-len(every) // _MOST_IN_A_GRAPH)
    for index in range(graphs):
        _try_graph(card, every[len(every) * index // graphs : len(every) * (index + 1) // graphs])


def _try_graph(card: Scorecard, slots: Sequence[Slot]) -> None:
    if len(slots) == 1:
        alone(card, slots[0])
        return
    for turn in range(max(map(len, slots))):
        verdicts = _verdicts(card, [slot[min(turn, len(slot) - 1)] for slot in slots])
        if isinstance(verdicts, Mismatch):
            _try_halves(card, [slot[turn:] for slot in slots if slot[turn:]], verdicts)
            return
        for slot, verdict in zip(slots, verdicts, strict=True):
            if turn < len(slot):
                _enter(card, slot[turn], verdict)


def _verdicts(card: Scorecard, references: Sequence[Expected]) -> list[Judgement] | Mismatch:
    """One for each call or, if the graph as a whole fails, that failure."""
    executor, verdicts = card.executor, list[Judgement]()
    assert isinstance(executor, Compiled)

    def run() -> Judgement:
        executor.run_together(executions := executor.prepare_together(references))
        verdicts.extend(verdict_of(partial(executor.check, each)) for each in executions)
        return Match()

    whole = verdict_of(run)
    return whole if isinstance(whole, Mismatch) else verdicts


def _try_halves(card: Scorecard, slots: Sequence[Slot], whole: Mismatch) -> None:
    """If no part of a failed graph fails, the failure is put down to its first call."""
    blamed = card.not_matched
    if not current_target().health_problem():
        for half in filter(None, (slots[: len(slots) // 2], slots[len(slots) // 2 :])):
            _try_graph(card, half)
    if card.not_matched == blamed:
        first = slots[0][0]
        card.try_case(first, first.call, lambda: whole, Compiled.WITH_OTHERS)


def _enter(card: Scorecard, expected: Expected, verdict: Judgement) -> None:
    note = ""
    if isinstance(verdict, Mismatch) and len(card.failed) < _MOST_TRIED_ALONE:
        if not card.try_call(expected, form=expected.call.form):
            return
        note = Compiled.WITH_OTHERS
    card.try_case(expected, expected.call, lambda: verdict, note)
