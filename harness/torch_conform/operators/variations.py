"""Tries generated calls. One that fails is reported in the plainest form that still does."""

import itertools
from dataclasses import replace

from torch_conform.calls import Form, Placement
from torch_conform.calls.seeds import seeded
from torch_conform.calls.values import NoSuchCallError
from torch_conform.cases.generated import Generator, Variation, call_of
from torch_conform.execute.eager import has_form
from torch_conform.operators.scorecard import Check, Scorecard
from torch_conform.oracle.expected import Expected

_ATTEMPTS = 6  # at a valid call, for each goal
_FEWEST, _MOST, _FOR_EACH_GOAL = 6, 72, 3
_MOST_FAILURES = 8  # each takes long to simplify


def generated(
    card: Scorecard, effort: float = 1, check: Check | None = None, for_a_factory: float = 12
) -> None:
    """Runs a whole test, of `effort` times the usual number of calls. Each gets `check`, if any.

    Only a factory's numbers can vary, and in eager mode its calls cost little, so it gets more.
    """
    __tracebackhide__ = True
    with card.scoring():
        generator = Generator(card.source)
        if not generator.has_operands:
            effort = max(effort, for_a_factory)
        count = round(effort * min(max(_FOR_EACH_GOAL * len(generator.goals), _FEWEST), _MOST))
        for goal in itertools.islice(itertools.cycle(generator.goals), count):
            if len(card.failed) >= _MOST_FAILURES:
                card.leave_unchecked("many of the test's generated calls had failed already")
                continue
            for variation in (generator.variation(goal) for _ in range(_ATTEMPTS)):
                if expected := _reference(card, variation):
                    if _fails(card, expected, check):
                        _simplify(card, variation, check)
                    break


def _reference(card: Scorecard, variation: Variation) -> Expected | None:
    try:
        call = call_of(card.source, variation)
    except NoSuchCallError:
        return None
    with seeded(variation.seed + 1):  # for the incoming gradient
        expected = card.reference(replace(call, is_guess=True))
    if expected and not has_form(expected, call.form):
        expected.call = replace(expected.call, form=Form.FUNCTION, outer=Placement.AS_GIVEN)
    return expected


def _fails(card: Scorecard, expected: Expected, check: Check | None) -> bool:
    failures = len(card.failed)
    if check:
        check(card, [expected])
    else:
        card.try_call(expected, form=expected.call.form)
    return len(card.failed) > failures


def _simplify(card: Scorecard, variation: Variation, check: Check | None) -> None:
    """Undoes each difference that the failure does not need, so the case's name is its trigger."""
    candidates = variation.plainer()
    while plainer := next(candidates, None):
        if (expected := _reference(card, plainer)) and _fails(card, expected, check):
            is_as_bad = card.failed[-1].rank <= card.failed[-2].rank
            del card.failed[-2 if is_as_bad else -1]
            candidates = plainer.plainer() if is_as_bad else candidates
