"""Few combinations of a program's choices, among which every pair of them occurs."""

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

#: A value for each choice, by name.
Combination = dict[str, Any]

_CANDIDATES = 12


def covering(
    table: Mapping[str, Sequence[Any]], crossed: Sequence[str] = (), seed: int = 0
) -> Iterator[Combination]:
    """Each combination of the `crossed` choices, and then more until no pair is left out."""
    generator = random.Random(seed)
    # A dict, as the order of a set of strings differs from process to process.
    missing = dict.fromkeys(
        ((first, x), (second, y))
        for first, second in itertools.combinations(table, 2)
        for x, y in itertools.product(table[first], table[second])
    )

    def pairs(combination: Combination) -> set[Any]:
        return missing.keys() & itertools.combinations(combination.items(), 2)

    def completed(start: Combination) -> Combination:
        candidates = (
            {name: generator.choice(values) for name, values in table.items()} | start
            for _ in range(_CANDIDATES)
        )
        best = max(candidates, key=lambda candidate: len(pairs(candidate)))
        for pair in pairs(best):
            del missing[pair]
        return best

    for values in itertools.product(*(table[name] for name in crossed)) if crossed else ():
        yield completed(dict(zip(crossed, values, strict=True)))
    while missing:
        yield completed(dict(next(iter(missing))))
