"""Calls in which two sizes have a large product, though no tensor is large.

A kernel that multiplies them to find an index overflows an int, or outgrows a float's digits.
"""

import itertools
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from torch_conform.calls import Call
from torch_conform.calls.values import NoSuchCallError
from torch_conform.cases.dry_run import fits
from torch_conform.cases.options import option_for
from torch_conform.cases.parameters import Parameter, parameters_of
from torch_conform.cases.source import Calls, CallSource
from torch_conform.ops.spec import Recipe, sizes_of

_POWERS = (31, 24, 16)
_MOST_ELEMENTS = 2**19
_MOST_CALLS = 3
# The arguments that give a size of the result.
_SIZES = ("output_size", "size", "steps", "bins", "minlength", "num_classes", "k", "n")


def large_products(source: CallSource) -> Calls:
    """For each pair of sizes, the largest product that fits. The largest come first."""
    found: list[tuple[int, Callable[[], Call]]] = []
    for recipe in filter(sizes_of, source.recipes):
        for pair in _pairs(source, recipe):
            for power in _POWERS:
                make = partial(_made, source, recipe, pair, _factors(power))
                if fits(source.op, make, min(_MOST_ELEMENTS, 2**power // 4)):
                    found.append((power, make))
                    break
    random.shuffle(found)
    found.sort(key=lambda each: -each[0])
    for power, made in found[: None if source.thorough else _MOST_CALLS]:
        yield replace(made(), traits=(f"the product of two sizes passes 2^{power}",))


def _factors(power: int) -> list[int]:
    return [int(2 ** (power / 2) * random.uniform(1.05, 1.6)) for _ in range(2)]


def _pairs(source: CallSource, recipe: Recipe) -> Iterator[tuple[str, str | Parameter]]:
    yield from itertools.combinations(sizes_of(recipe), 2)
    for call in source.made(recipe):
        for name, parameter in parameters_of(source.op, call).items():
            is_size = name in _SIZES and (name != "n" or parameter.value_in(call) is None)
            if is_size and option_for(source.op, parameter, call):
                yield from ((size, parameter) for size in sizes_of(recipe))


def _made(
    source: CallSource, recipe: Recipe, pair: tuple[str, str | Parameter], factors: list[int]
) -> Call:
    (first, second), sizes = pair, dict.fromkeys(sizes_of(recipe), 1)
    sizes |= {first: factors[0]} | ({second: factors[1]} if isinstance(second, str) else {})
    for call in source.made(recipe, **sizes):
        return call if isinstance(second, str) else _with_size(source, call, second, factors[1])
    raise NoSuchCallError


def _with_size(source: CallSource, call: Call, parameter: Parameter, size: int) -> Call:
    """Where there is one for each spatial dimension, the operand's longest gets it."""
    value: Any = size
    if parameter.name in _SIZES[:2] and call.tensors and (space := call.tensors[0].shape[2:]):
        value = tuple(size if each == max(space) else each for each in space)
    if scale := parameters_of(source.op, call).get("scale_factor"):
        call = scale.set_in(call, None)
    return parameter.set_in(call, value).noted(f"{parameter.name}={size}")
