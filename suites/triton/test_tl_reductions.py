"""Reductions, scans, sorts, gathers and histograms, on each axis of tiles of rank 1 to 4."""

import itertools
import math
import random

import numpy as np
import torch
from torch import (
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint32,
)

from torch_conform import case, parametrize, run_tests
from torch_conform.ops.tl.element_types import TYPES
from torch_conform.ops.triton_kernels import ROUNDED
from torch_conform.triton_suite.calls import kernel_call
from torch_conform.triton_suite.checks import try_kernels
from torch_conform.triton_suite.plan import (
    FULL,
    INTEGERS,
    MARKS,
    NUMBERS,
    about,
    computed_in,
    launch_options,
)
from torch_conform.triton_suite.values import (
    between,
    crowded,
    shuffled,
    small,
    sprinkled,
    tile,
    varied,
)

pytestmark = MARKS
#: An axis lies within a thread, across a warp or across warps, by its length and its place.
SHAPES = [(256,), (8, 64), (32, 2, 8), (2, 8, 4, 4)]
MORE_SHAPES = [(1,), (2,), (2048,), (128, 1), (64, 4), (1, 16, 32), (4, 4, 8, 16)]
TILES = [*SHAPES, *(case(shape, FULL) for shape in MORE_SHAPES)]
WARPS = launch_options(num_warps=[1, 8])
EXTREMES = "tl.max tl.min tl.argmax tl.argmin"
BITWISE = "tl.xor_sum tl.reduce_or"
SCANS = "tl.cumsum tl.cumprod"


def on_each_axis(template, shape):
    """The text of one kernel, in which `{axis}` is each axis in turn."""
    return ", ".join(template.format(axis=axis) for axis in range(len(shape)))


def terms(function, dtype, shape):
    """Values whose combination is exact in any order, and which do not hide one that is lost."""
    if function == "tl.cumprod":
        signs = sprinkled(between(1, 1, dtype, *shape), -1 if dtype.is_signed else 1, share=0.5)
        signs.values.flat[random.sample(range(math.prod(shape)), min(3, math.prod(shape)))] = 3
        return signs
    if function == "tl.reduce_or":
        return tile(
            dtype, shape, lambda: (random.random() < 0.1) << random.randrange(8 * dtype.itemsize)
        )
    if function in ("tl.sum", "tl.cumsum"):
        return small(dtype, *shape, limit=99 if dtype.itemsize > 2 else 3)
    return varied(dtype, *shape)


@parametrize(function=about(f"tl.sum {EXTREMES} {BITWISE}"), shape=TILES, options=WARPS)
def test_reduction_on_each_axis(function, shape, options):
    dtype = int32 if function in BITWISE else float32
    text = on_each_axis(f"{function}(x, {{axis}})", shape)
    call = kernel_call(text, x=terms(function, dtype, shape), options=options)
    try_kernels(function, [call])


@parametrize(function=about(f"tl.sum {EXTREMES} {BITWISE}"), shape=SHAPES[1:3])
def test_options_of_a_reduction(function, shape):
    """`keep_dims`, a negative axis, and every axis at once."""
    x = terms(function, int32, shape)
    texts = [on_each_axis(f"{function}(x, {{axis}}, keep_dims=True)", shape), f"{function}(x, -1)"]
    if "arg" not in function:
        texts.append(f"{function}(x, None), {function}(x, None, keep_dims=True)")
    try_kernels(function, (kernel_call(text, x=x) for text in texts))


@parametrize(function=about(f"tl.sum {EXTREMES} {SCANS}"), dtype=computed_in(NUMBERS))
def test_each_dtype(function, dtype):
    """Narrow integers are widened only by newer versions, so these results fit the operand."""
    text = on_each_axis(f"{function}(x, {{axis}})", (8, 32))
    calls = [kernel_call(text, x=terms(function, dtype, (8, 32)))]
    if function in EXTREMES:
        calls.append(kernel_call(text, "close values", x=crowded(dtype, 8, 32)))
    try_kernels(function, calls)


@parametrize(function=about(BITWISE), dtype=[torch.bool, *INTEGERS])
def test_bitwise_in_each_dtype(function, dtype):
    text = on_each_axis(f"{function}(x, {{axis}})", (8, 32))
    try_kernels(function, [kernel_call(text, x=terms(function, dtype, (8, 32)))])


ACCUMULATORS = [(dtype, None) for dtype in (torch.bool, *INTEGERS)]
ACCUMULATORS += [
    (int32, int64),
    (float16, float32),
    (int8, float32),
    (float32, float64),
    (int32, int8),
]


@parametrize(
    function=about("tl.sum tl.cumsum"),
    dtypes={"-".join(str(x).removeprefix("torch.") for x in each): each for each in ACCUMULATORS},
)
def test_accumulator(function, dtypes):
    """Integers are added in 32 bits at least, and wrap. `dtype` casts the terms first."""
    given, asked = dtypes
    own = TYPES[given]
    largest = 2**own.digits if own.is_floating() else 127 if asked is int8 else own.highest
    x = tile(given, [128], lambda: random.randint(largest // 2, largest))
    try_kernels(function, [kernel_call(f"{function}(x, 0, dtype={asked and TYPES[asked]})", x=x)])


@parametrize(function=about(f"tl.sum {SCANS}"), dtype=[float32, float64])
def test_rounding(function, dtype):
    x = tile(dtype, (16, 64), lambda: random.uniform(0.8, 1.25))
    call = kernel_call(on_each_axis(f"{function}(x, {{axis}})", x.shape), x=x, is_exact=False)
    try_kernels(function, [call], ROUNDED)


@parametrize(function=about(EXTREMES), shape=SHAPES[:3], dtype=[int32, float32])
def test_ties(function, shape, dtype):
    """The first of equal values counts. A kernel may waive that, and must then have no tie."""
    first, any_one = "", ", tie_break_left=False"
    if "arg" not in function:
        first = ", return_indices=True"
        any_one = f"{first}, return_indices_tie_break_left=False"
    tiles = {"ties": small(dtype, *shape), "equal values": between(-4, -4, dtype, *shape)}
    axis = len(shape) // 2
    calls = [kernel_call(f"{function}(x, {axis}{first})", name, x=x) for name, x in tiles.items()]
    calls.append(
        kernel_call(f"{function}(x, 0{any_one}, keep_dims=True)", x=shuffled(dtype, *shape))
    )
    try_kernels(function, calls)


@parametrize(function=about(f"tl.sum {EXTREMES} {SCANS}"), dtype=[float32, float16])
def test_special_values(function, dtype):
    """`max` and `min` pass over NaN. An index among NaN is undefined."""
    x, text = terms(function, dtype, (8, 32)), on_each_axis(f"{function}(x, {{axis}})", (8, 32))
    tiles = {"infinities": sprinkled(x, math.inf, -math.inf, share=0.03)}
    for sign in (1, -1):
        tiles[f"only {sign * math.inf}"] = sprinkled(x, sign * math.inf, share=1)
    tiles |= {} if "arg" in function else {"NaN": sprinkled(x, math.nan, share=0.05)}
    try_kernels(function, (kernel_call(text, name, x=each) for name, each in tiles.items()))


@parametrize(function=about(SCANS), shape=TILES, options=WARPS)
def test_scan_on_each_axis(function, shape, options):
    texts = (
        on_each_axis(f"{function}(x, {{axis}}{more})", shape) for more in ("", ", reverse=True")
    )
    x = terms(function, float32, shape)
    try_kernels(function, (kernel_call(text, x=x, options=options) for text in texts))


@parametrize(function=about(SCANS), dtype=[int32])
def test_options_of_a_scan(function, dtype):
    """Its axis is the first unless one is given."""
    texts = f"{function}(x)", f"{function}(x, -1)", f"{function}(x * 1000, 1, dtype=tl.int64)"
    try_kernels(function, (kernel_call(text, x=terms(function, dtype, (4, 32))) for text in texts))


COMBINERS = {
    "one_tile": ("def combine(a, b):\n    return a + b + a * b", "x"),
    "two_dtypes": (
        "def combine(a, p, b, q):\n    return a ^ b, tl.maximum(p, q)",
        "(x, y)",
    ),
    "with_a_payload": (
        "def combine(a, p, b, q):\n    return tl.minimum(a, b), tl.where(a < b, p, q)",
        "(order, y)",
    ),
}
#: Associative, but they do not commute, which only a scan allows.
IN_ORDER = {
    "last_but_zero": ("def combine(a, b):\n    return tl.where(b % 3 == 0, a, b)", "x"),
    "recurrence": ("def combine(a, p, b, q):\n    return a * b, p * b + q", "(x, order)"),
}


def combined(text, shape):
    operands = {"x": varied(int32, *shape), "y": varied(float16, *shape)}
    return kernel_call(text, order=shuffled(int32, *shape), **operands)


@parametrize(function=about("tl.reduce"), combiner=COMBINERS, shape=[(64,), (4, 16), (2, 4, 2, 4)])
def test_reduce(function, combiner, shape):
    definition, tiles = combiner
    last = len(shape) - 1
    uses = dict.fromkeys(["0, combine", f"{last}, combine, keep_dims=True", "None, combine"])
    try_kernels(function, (combined(f"{definition}\ntl.reduce({tiles}, {x})", shape) for x in uses))


@parametrize(
    function=about("tl.associative_scan"),
    combiner=COMBINERS | IN_ORDER,
    shape=[(64,), (4, 16), (2, 4, 2, 4)],
)
def test_associative_scan(function, combiner, shape):
    definition, tiles = combiner
    uses = "0, combine", f"{len(shape) // 2}, combine, reverse=True"
    texts = (f"{definition}\ntl.associative_scan({tiles}, {use})" for use in uses)
    try_kernels(function, (combined(text, shape) for text in texts))


@parametrize(function=about("tl.softmax"), dtype=[float32, float64])
def test_softmax(function, dtype):
    """Its axis is the first unless one is given. It subtracts the largest value first."""
    texts = "tl.softmax(x)", "tl.softmax(x, ieee_rounding=True)", "tl.softmax(x, dim=1)"
    x = sprinkled(tile(dtype, (32, 32), lambda: random.gauss(900, 3)), -math.inf)
    try_kernels(function, (kernel_call(text, x=x, is_exact=False) for text in texts), ROUNDED)


SORTS = {
    "tl.sort": ["tl.sort(x)", "tl.sort(x, dim={last}, descending=True)"],
    "tl.topk": [
        "tl.topk(x, 2)",
        "tl.topk(x, {half}, dim={last})",
        "tl.topk(x, 2, descending=False)",
    ],
}


def sorts(function, shape, tiles):
    for template, (name, x) in itertools.product(SORTS[function], tiles.items()):
        text = template.format(last=len(shape) - 1, half=shape[-1] // 2)
        yield kernel_call(text, f"{text} with {name}", x=x)


@parametrize(function=about(SORTS), shape=[(256,), (8, 16), (4, 2, 8), (2, 2, 4, 4)])
def test_sort(function, shape):
    """Triton sorts only along the last axis. The order of NaN is undefined."""
    tiles = {"any values": varied(float32, *shape), "ties": small(float32, *shape)}
    tiles["infinities"] = sprinkled(tiles["any values"], math.inf, -math.inf)
    try_kernels(function, sorts(function, shape, tiles))


@parametrize(function=about(SORTS), dtype=computed_in(NUMBERS))
def test_sort_in_each_dtype(function, dtype):
    tiles = {"any values": varied(dtype, 4, 8), "close values": crowded(dtype, 4, 8)}
    try_kernels(function, (kernel_call(SORTS[function][0], name, x=x) for name, x in tiles.items()))


@parametrize(function=about("tl.bitonic_merge"), dtype=[int32, float16])
def test_bitonic_merge(function, dtype):
    def rising_then_falling(rows):
        return np.concatenate([np.sort(rows[:, :16]), np.sort(rows[:, 16:])[:, ::-1]], 1)

    text = "tl.bitonic_merge(x), tl.bitonic_merge(x, dim=1, descending=True)"
    try_kernels(function, [kernel_call(text, x=varied(dtype, 4, 32).moved(rising_then_falling))])


@parametrize(function=about("tl.gather"), shape=TILES, options=WARPS)
def test_gather(function, shape, options):
    """The indices are twice as many as the axis is long."""

    def along(axis):
        sizes = [size * (1 + (each == axis)) for each, size in enumerate(shape)]
        operands = {"x": varied(float32, *shape), "i": between(0, shape[axis] - 1, int32, *sizes)}
        return kernel_call(f"tl.gather(x, i, {axis})", options=options, **operands)

    try_kernels(function, map(along, range(len(shape))))


@parametrize(
    function=about("tl.gather"),
    dtypes=[
        (int8, int32),
        (float16, int64),
        (int64, int16),
        (float64, uint32),
        (torch.bool, int32),
    ],
)
def test_gather_in_other_dtypes(function, dtypes):
    operands = {"x": varied(dtypes[0], 8, 32), "i": between(0, 31, dtypes[1], 8, 4)}
    try_kernels(function, [kernel_call("tl.gather(x, i, -1)", **operands)])


@parametrize(
    function=about("tl.histogram"), sizes=[(16, 2), (512, 32), (64, 256), (2048, 8)], options=WARPS
)
def test_histogram(function, sizes, options):
    count, bins = sizes
    tiles = {"every bin": between(0, bins - 1, int32, count)}
    tiles["the last bin"] = between(bins - 1, bins - 1, int32, count)
    calls = (
        kernel_call(text, f"{text} with {name}", x=x, m=small(torch.bool, count), options=options)
        for text in (f"tl.histogram(x, {bins})", f"tl.histogram(x, {bins}, mask=m)")
        for name, x in tiles.items()
    )
    try_kernels(function, calls)


if __name__ == "__main__":
    run_tests()
