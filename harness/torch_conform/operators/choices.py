"""Tries a program with each of its choices alone, and then with those that work together."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from torch_conform.calls import Call, Gradient, Placement
from torch_conform.calls.values import Draw, NoSuchCallError
from torch_conform.cases.combinations import Combination, covering
from torch_conform.cases.source import CallSource
from torch_conform.operators.scorecard import Scorecard

_GRADIENTS: dict[str, dict[str, Any]] = {
    "dense": {},
    "expanded": {"gradient": Gradient.EXPANDED},
    "transposed": {"outer": Placement.TRANSPOSED},
}
# A wrong case takes many times as long to judge as a right one.
_MOST_FAILURES = 16


def try_choices(card: Scorecard, crossed: bool = True, together: bool = True) -> None:
    """Runs the whole test. A case is named by the choices in which it differs from the usual one.

    crossed: also every combination of the program's `crossed` choices.
    together: also pairs of choices.
    """
    __tracebackhide__ = True
    source, choices = card.source, card.source.op.choices
    assert choices
    with card.scoring():
        if not (works := _try(card, {})) and not card.failed:
            return  # the device declines even that
        table = {name: [values[0]] for name, values in _table(source).items()}
        for name, values in _table(source).items():
            for value in (*values[1:], *choices.alone.get(name, ())):
                is_largest = value in choices.largest.get(name, ())
                is_paired = value in values or (source.thorough and not is_largest)
                if _try(card, {name: value}) and is_paired:
                    table[name].append(value)
        if works and together:
            # The seed changes only the values, so that known failures can name their cases.
            seed = source.seed if source.thorough else 0
            names = choices.crossed if crossed and not source.thorough else ()
            _try_together(card, covering(table, names, seed))


def usual_call(source: CallSource, **changes: Any) -> Call:
    """The call with the first of each choice, but for these. May raise `NoSuchCallError`."""
    assert source.op.choices
    chosen = {name: values[0] for name, values in _table(source).items()} | changes
    gradient = _GRADIENTS[chosen.pop("gradient", "dense")]
    made = source.op.choices.recipe(Draw(source.dtype, source.backward), **chosen)
    note = ", ".join(f"{name}={value}" for name, value in changes.items() if name != "gradient")
    note += f"{', ' * bool(note)}gradient=expanded" * ("gradient" in gradient)
    traits = tuple(f"{name} is {value}" for name, value in changes.items())
    return replace(made, note=note, traits=traits, **gradient)


def _table(source: CallSource) -> dict[str, Sequence[Any]]:
    assert source.op.choices
    varies = source.backward and source.op.choices.any_gradient
    return {**source.op.choices.paired, **({"gradient": [*_GRADIENTS]} if varies else {})}


def _try(card: Scorecard, changes: Combination) -> bool:
    try:
        expected = card.reference(usual_call(card.source, **changes))
    except NoSuchCallError:
        return False
    return bool(expected and card.try_call(expected))


def _try_together(card: Scorecard, combinations: Iterator[Combination]) -> None:
    table, causes = _table(card.source), list[Combination]()
    for combination in combinations:
        changes = {name: value for name, value in combination.items() if value != table[name][0]}
        if len(card.failed) >= _MOST_FAILURES:
            card.leave_unchecked(f"{_MOST_FAILURES} earlier cases of the test had failed")
        elif any(cause.items() <= changes.items() for cause in causes):
            card.leave_unchecked("some of its choices had failed together already")
        elif len(changes) > 1 and _fails(card, changes):
            causes.append(_fewest(card, changes))


def _fails(card: Scorecard, changes: Combination) -> bool:
    before = len(card.failed)
    _try(card, changes)
    return len(card.failed) > before


def _fewest(card: Scorecard, changes: Combination) -> Combination:
    """Those of the last failure's choices that it needs. Their case takes its place."""
    for name in list(changes):
        fewer = {key: value for key, value in changes.items() if key != name}
        if len(fewer) > 1 and _fails(card, fewer):
            changes = fewer
            del card.failed[-2]
    return changes
