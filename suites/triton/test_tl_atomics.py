"""Each atomic in each dtype: what it leaves in memory, and the value that it returns."""

import math

import pytest
import torch
from torch import (
    bfloat16,
    float16,
    float32,
    float64,
    int16,
    int32,
    int64,
    uint32,
    uint64,
)

from torch_conform import parametrize, run_tests
from torch_conform.ops.tl.element_types import SIGNED
from torch_conform.ops.tl.tiles import Tile
from torch_conform.triton_suite.calls import elementwise, kernel_call, offsets
from torch_conform.triton_suite.checks import try_kernels
from torch_conform.triton_suite.plan import (
    COMPILED,
    FLOATS,
    MARKS,
    about,
    launch_options,
)
from torch_conform.triton_suite.values import (
    LANES,
    between,
    shuffled,
    small,
    varied,
)

pytestmark = MARKS
WORDS = [int32, uint32, int64, uint64]
UPDATES = {
    "tl.atomic_add": [*WORDS, *FLOATS],
    "tl.atomic_max": [*WORDS, float32, float64],
    "tl.atomic_min": [*WORDS, float32, float64],
    "tl.atomic_and": WORDS,
    "tl.atomic_or": WORDS,
    "tl.atomic_xor": WORDS,
    "tl.atomic_xchg": [*WORDS, float32, float64],
}
ORDERINGS = [f"sem={each!r}" for each in ("relaxed", "acquire", "release")]
ORDERINGS += [f"scope={each!r}" for each in ("cta", "sys")]


def planned(functions):
    return [
        pytest.param(
            function,
            dtype,
            marks=[pytest.mark.conform_op(function), *[COMPILED] * (dtype is bfloat16)],
        )
        for function in functions
        for dtype in UPDATES[function]
    ]


@pytest.mark.parametrize(("function", "dtype"), planned(UPDATES))
def test_returns_what_it_found(function, dtype):
    """Each lane has a place of its own. What a lane returns that is masked off is unspecified."""
    places = f"X + {offsets([LANES])}"
    calls = list(elementwise(f"{function}({places}, y)", X=dtype, y=dtype))
    operands = {"X": varied(dtype, LANES), "y": varied(dtype, LANES), "m": small(torch.bool, LANES)}
    text = f"tl.where(m, {function}(X + p, y, m), y)"
    calls.append(kernel_call(text, p=shuffled(int32, LANES), **operands))
    text = f"{function}(X + 3, s)"
    try_kernels(function, [*calls, kernel_call(text, X=varied(dtype, 8), s=varied(dtype))])


@pytest.mark.parametrize(("function", "dtype"), planned(list(UPDATES)[:-1]))
def test_collisions(function, dtype):
    """Lanes of one tile and of several programs meet, a few to a place, and no update is lost."""
    draw = small if dtype.is_floating_point and function == "tl.atomic_add" else varied
    text = f"""
        i = tl.program_id(0) * 64 + {offsets([4, 16])}
        found = {function}(OUT + tl.load(P + i), tl.load(X + i), i < 300)
    """
    operands = {"OUT": draw(dtype, 97), "X": draw(dtype, 320), "P": between(0, 96, int32, 320)}
    try_kernels(function, [kernel_call(text, "collisions", grid=(5,), **operands)])


@parametrize(function=about(UPDATES), dtype=[int32])
def test_orderings_change_no_value(function, dtype):
    text = ", ".join(
        f"{function}(X + {32 * n} + tl.arange(0, 32), y, {x})" for n, x in enumerate(ORDERINGS)
    )
    try_kernels(function, [kernel_call(text, "each", X=varied(dtype, 160), y=varied(dtype, 32))])


@parametrize(
    function=about("tl.atomic_add"),
    shape=[(1,), (8,), (2, 4)],
    options=launch_options(num_warps=[1, 8]),
)
def test_a_small_tile_adds_once(function, shape, options):
    """Several threads hold each of its elements. One may add it, and all must learn the result."""
    text = f"""
        found = tl.atomic_add(X + ({offsets(shape)}), y)
        found.reshape({math.prod(shape)}, 1) + tl.arange(0, 64)
    """
    operands = {"X": varied(int32, *shape), "y": between(1, 9, int32, *shape)}
    try_kernels(function, [kernel_call(text, options=options, **operands)])


@parametrize(function=about("tl.atomic_cas"), dtype=[int16, *WORDS, float16, float32, float64])
def test_compare_and_swap(function, dtype):
    """It swaps where every bit agrees. Some lanes differ in one bit, high or low."""
    old, bits = varied(dtype, 128), SIGNED[dtype.itemsize.bit_length() - 1]
    flips = torch.tensor([0, 0, 1, 1 << 6 * dtype.itemsize]).to(bits)[torch.randint(4, (128,))]
    near = Tile(
        Tile.of((old.tensor().view(bits) ^ flips).view(old.tensor().dtype)).values, old.dtype
    )
    places = "X + tl.arange(0, 128)"
    texts = [
        f"tl.atomic_cas({places}, c, y{more})" for more in ("", ", sem='relaxed', scope='sys'")
    ]
    calls = [kernel_call(text, X=old, c=near, y=varied(dtype, 128)) for text in texts]
    text = "tl.atomic_cas(X, c, y), tl.atomic_cas(X + 1, y, c)"
    try_kernels(function, [*calls, kernel_call(text, X=old, c=old[0], y=varied(dtype))])


NEWER = {
    "tl.atomic_load": "tl.where(m, tl.atomic_load(X + i, m, sem='relaxed', scope='sys'), y)",
    "tl.atomic_store": "tl.atomic_store(X + i, y, m, sem='relaxed', scope='cta')",
    "tl.atomic_poll": "tl.atomic_poll(X + i, y, sem='relaxed', scope='sys', timeout_ns=1000)",
}


@parametrize(function=about(NEWER), dtype=[int16, int32, uint32, int64])
def test_load_store_and_poll(function, dtype):
    operands = {"X": small(dtype, 64), "y": small(dtype, 64), "m": small(torch.bool, 64)}
    try_kernels(function, [kernel_call(f"i = tl.arange(0, 64)\n{NEWER[function]}", **operands)])


if __name__ == "__main__":
    run_tests()
