"""What a family of operators is."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torch_conform.operators.calls import Call
from torch_conform.operators.values import Style

#: Makes a call from a `Draw`. Each keyword with a default is a size that the rules may vary.
Recipe = Callable[..., Call]

NAN = (math.nan,)
NAN_AND_INFINITIES = (math.nan, math.inf, -math.inf, -math.nan)


@dataclass(frozen=True)
class Family:
    #: By the names of the operators that share them.
    recipes: Mapping[str, Sequence[Recipe]]
    #: The values that strain the family's arithmetic, at the recipe's own sizes.
    styles: Sequence[Style] = ()
    #: Those that strain it when each dimension in turn is long.
    long_styles: Sequence[Style] = ()
    #: The special values whose effect every right implementation agrees on.
    specials: Sequence[float] = NAN_AND_INFINITIES


def sizes_of(recipe: Recipe) -> dict[str, int]:
    parameters = list(inspect.signature(recipe).parameters.values())[1:]
    return {parameter.name: parameter.default for parameter in parameters}
