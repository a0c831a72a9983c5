"""A cast from each dtype to each, in each rounding mode, and the casts that a store implies."""

import itertools

import numpy as np
import torch
from torch import (
    bfloat16,
    float16,
    float32,
    float64,
    int8,
    int32,
    int64,
    uint8,
    uint32,
)

from torch_conform import parametrize, run_tests
from torch_conform.ops.tl.element_types import TYPES
from torch_conform.ops.tl.tiles import Tile
from torch_conform.ops.triton_kernels import EXACT, WITH_SIGNED_ZEROS
from torch_conform.triton_suite.calls import elementwise, kernel_call, offsets, with_defined_lanes
from torch_conform.triton_suite.checks import try_kernels
from torch_conform.triton_suite.plan import (
    FLOAT8,
    FLOATS,
    MARKS,
    NUMBERS,
    about,
)
from torch_conform.triton_suite.values import (
    LANES,
    unwritten,
    varied,
)

pytestmark = MARKS
PLAIN = (torch.bool, *NUMBERS)
WITH_FLOAT8 = list(itertools.product(FLOATS[:3], FLOAT8))
PAIRS = [*itertools.permutations(PLAIN, 2), *WITH_FLOAT8, *(pair[::-1] for pair in WITH_FLOAT8)]
NARROWING = [(float32, float16), (float32, bfloat16), (float32, torch.float8_e5m2)]
NARROWING += [(float16, torch.float8_e5m2)]
OF_ONE_WIDTH = [
    (a, b)
    for a, b in itertools.permutations((*NUMBERS, *FLOAT8[:2]), 2)
    if a.itemsize == b.itemsize
]


def judged_as(dtypes):
    return EXACT if set(dtypes) & set(FLOAT8) else WITH_SIGNED_ZEROS


def held_by(source, target):
    values = varied(source, LANES).values
    for dtype in (target, source):
        values = TYPES[dtype].holding(values, towards_zero=True)
    return Tile(values, TYPES[source])


def just_below(x, target):
    """They round up to normal numbers, with no tie and no carry into the exponent."""
    own = TYPES[target]
    is_plain = (abs(x.values) > own.smallest_normal) & (abs(np.frexp(x.values)[0]) > 0.5)
    return x.moved(lambda values: np.where(is_plain, values * (1 - 2 ** -(own.digits + 2)), 1))


@parametrize(function=about("tl.cast"), dtypes=PAIRS)
def test_cast(function, dtypes):
    """Integers wrap, and extend by their own sign. Floats are truncated, or rounded to even."""
    source, target = dtypes
    text, calls = f"x.to({TYPES[target]})", []
    if source.is_floating_point and target.is_floating_point:
        tiles = {"values that both hold": (held := held_by(*dtypes))}
        tiles["values just below those"] = just_below(held, target)
        calls += [with_defined_lanes(text, f"{text}: {name}", x=x) for name, x in tiles.items()]
    try_kernels(function, [*calls, *elementwise(text, x=source)], judged_as(dtypes))


@parametrize(function=about("tl.cast"), dtypes=NARROWING, mode=["rtne", "rtz"])
def test_rounding_mode(function, dtypes, mode):
    source, target = dtypes
    text = f"tl.cast(x, {TYPES[target]}, fp_downcast_rounding={mode!r})"
    try_kernels(function, elementwise(text, x=source), judged_as(dtypes))


@parametrize(function=about("tl.cast"), dtypes=OF_ONE_WIDTH)
def test_bitcast(function, dtypes):
    source, target = dtypes
    text = f"x.to({TYPES[target]}, bitcast=True)"
    try_kernels(function, [kernel_call(text, x=varied(source, LANES))], judged_as(dtypes))


#: Each step loses something, so none may be folded away.
CHAINS = [
    (float32, float16, float32),
    (float32, int32, float32),
    (float64, float32, float64),
    (int32, int8, int32),
    (int32, uint8, int64),
    (int8, uint32, int64),
    (int64, float32, int64),
    (int32, torch.bool, int32),
    (uint32, int32, float32),
]


@parametrize(function=about("tl.cast"), dtypes=CHAINS)
def test_a_chain_of_casts(function, dtypes):
    text = "x" + "".join(f".to({TYPES[dtype]})" for dtype in dtypes[1:])
    try_kernels(function, elementwise(text, x=dtypes[0]))


@parametrize(
    function=about("tl.store"),
    dtypes=[(float32, float16), (float32, int32), (int32, int8), (int8, int64), (uint8, float32)],
)
def test_a_store_casts(function, dtypes):
    text, target = f"tl.store(OUT + {offsets([LANES])}, x)", unwritten(dtypes[1], LANES)
    try_kernels(function, elementwise(text, x=dtypes[0], OUT=target))


if __name__ == "__main__":
    run_tests()
