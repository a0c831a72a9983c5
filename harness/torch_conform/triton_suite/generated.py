"""Tries generated kernels. One that fails is reported as the smallest part that still does."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch

from torch_conform.calls import Call
from torch_conform.cases.simpler_kernels import functions_in, simpler
from torch_conform.operators.shrinking import smallest_failing
from torch_conform.results.subjects import GENERATED_KERNELS
from torch_conform.triton_suite.checks import KernelScorecard
from torch_conform.triton_suite.drawn_kernels import FAMILIES

_IN_EVERY_KERNEL = ("add", "arange", "load", "mult", "static_assert", "store", "zeros")


def try_generated(family: str, dtypes: Sequence[torch.dtype], count: int) -> None:
    """Runs a whole test."""
    __tracebackhide__ = True
    card = KernelScorecard(GENERATED_KERNELS)
    drawn = filter(None, iter(partial(FAMILIES[family], dtypes), ...))
    with card.scoring():
        for _, call in zip(range(count), drawn, strict=False):
            if expected := card.reference(_named(call)):
                card.try_kernel(smallest_failing(card, expected, _simpler))


def _named(call: Call) -> Call:
    """By its functions, which a known failure can name whatever the seed."""
    names = functions_in(call)
    traits = tuple(f"the kernel has {name}" for name in names if name not in _IN_EVERY_KERNEL)
    return replace(call, note=f"a kernel of {' '.join(names)}", traits=traits)


def _simpler(call: Call) -> Iterator[Call]:
    return map(_named, simpler(call))
