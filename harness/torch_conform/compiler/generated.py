"""Tries generated programs. One that fails is reported as the smallest part that still does."""

from dataclasses import replace

import torch

from torch_conform.calls import Call
from torch_conform.cases.simpler_snippets import operators_in, simpler
from torch_conform.compiler.graphs import drawn_program
from torch_conform.compiler.snippet_calls import scorecard
from torch_conform.operators.shrinking import smallest_failing
from torch_conform.ops.snippets import EXACT, ROUNDED


def try_programs(count: int, dtype: torch.dtype, backward: bool, series: str | None = None) -> None:
    """Runs a whole test. Each program is a graph of its own, as a user's would be.

    series: a name that decides the programs, so that the seed decides only their values.
    """
    __tracebackhide__ = True
    card = scorecard(ROUNDED if dtype.is_floating_point else EXACT, backward)
    with card.scoring():
        for number in range(count):
            program = drawn_program(dtype, backward, series and f"{series} {number}")
            if expected := card.reference(_named(program)):
                card.try_call(smallest_failing(card, expected, lambda c: map(_named, simpler(c))))


def _named(call: Call) -> Call:
    """By its operators, which a known failure can name whatever the seed."""
    return replace(call, note=f"a program of {' '.join(operators_in(call))}")
