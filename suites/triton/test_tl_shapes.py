"""The functions that make a tile, or move its elements."""

import itertools

import torch
from torch import (
    bfloat16,
    float32,
    float64,
    int16,
    int32,
    uint32,
)

from torch_conform import case, parametrize, run_tests
from torch_conform.ops.tl.element_types import TYPES
from torch_conform.ops.triton_kernels import WITH_SIGNED_ZEROS
from torch_conform.triton_suite.calls import kernel_call
from torch_conform.triton_suite.checks import try_kernels
from torch_conform.triton_suite.plan import (
    FULL,
    MARKS,
    NUMBERS,
    WIDTHS,
    about,
    computed_in,
    launch_options,
)
from torch_conform.triton_suite.values import (
    varied,
)

pytestmark = MARKS
#: What each is given: `v` of 64, `m` and `n` of 8 by 32, `c` of 8 by 1, `t` of 4 by 8 by 2, and
#: `q` of 2 by 4 by 8 by 4. A function that may reorder is followed by a sort.
MOVES = {
    "tl.broadcast": ["tl.broadcast(c, tl.reshape(v, 2, 1, 32))"],
    "tl.broadcast_to": ["tl.broadcast_to(c, 8, 32), tl.broadcast_to(v[None, :], (4, 64))"],
    "tl.expand_dims": ["tl.expand_dims(m, 1), tl.expand_dims(v, -1), tl.expand_dims(m, (0, -1))"],
    "tl.unsqueeze": ["tl.unsqueeze(m, 0), tl.unsqueeze(m, 2)"],
    "tl.squeeze": ["tl.squeeze(c, 1), tl.squeeze(m[None, :, :], 0)"],
    "tl.reshape": [
        "tl.reshape(m, 32, 8), tl.reshape(q, (16, 16)), tl.reshape(tl.trans(m), (4, 8, 8))"
    ],
    "tl.ravel": ["tl.ravel(m), tl.ravel(q)"],
    "tl.trans": ["tl.trans(m), tl.trans(t, 2, 0, 1), tl.trans(q, (1, 3, 0, 2))"],
    "tl.permute": ["tl.permute(m, 1, 0), tl.permute(t, (1, 2, 0)), tl.permute(q, 3, 0, 2, 1)"],
    "tl.flip": ["tl.flip(v, 0), tl.flip(m, 1)", "tl.flip(m, 0), tl.flip(t, 1), tl.flip(q, -2)"],
    "tl.join": ["tl.join(m, n), tl.join(v, v), tl.join(m, c)"],
    "tl.split": ["tl.split(t)", "tl.split(tl.reshape(m, 128, 2))"],
    "tl.interleave": ["tl.interleave(m, n), tl.interleave(v, v)"],
    "tl.zeros_like": ["tl.zeros_like(m), tl.zeros_like(v)"],
}
#: These are tried in one dtype.
RARER = {
    "tl.cat": [
        "tl.sort(tl.cat(v, v + 1, can_reorder=True))",
        "tl.cat(m, n, dim=0), tl.cat(m, n, dim=1)",
    ],
    "tl.view": ["tl.sort(tl.view(t, 64))"],
    "tl.reshape": ["tl.sort(tl.reshape(t, 64, can_reorder=True))"],
    "tl.ravel": ["tl.sort(tl.ravel(t, can_reorder=True))"],
    "tl.flip": ["tl.flip(m)"],
    "tl.trans": ["m.T", "tl.trans(m, 1, 0)"],
    "tl.split": ["tl.split(tl.join(tl.min(v), tl.max(v)))"],
    "tl.permute": [
        ", ".join(f"tl.permute(t, {order})" for order in itertools.permutations(range(3)))
    ],
}
SHAPES = {"v": (64,), "m": (8, 32), "n": (8, 32), "c": (8, 1), "t": (4, 8, 2), "q": (2, 4, 8, 4)}


def moved(texts, dtype, **facts):
    for text in texts:
        yield kernel_call(text, **{name: varied(dtype, *s) for name, s in SHAPES.items()}, **facts)


@parametrize(
    function=about(MOVES),
    dtype=[
        *WIDTHS,
        torch.bool,
        torch.float8_e5m2,
        *(case(x, FULL) for x in (int16, uint32, bfloat16, float64)),
    ],
)
def test_move(function, dtype):
    try_kernels(function, moved(MOVES[function], dtype))


@parametrize(function=about(MOVES), options=launch_options(num_warps=[1, 16])[1:])
def test_move_with_other_warps(function, options):
    try_kernels(function, moved(MOVES[function], float32, options=options))


@parametrize(function=about(RARER), dtype=[int32])
def test_rarer_forms(function, dtype):
    try_kernels(function, moved(RARER[function], dtype))


@parametrize(function=about("tl.arange"), options=launch_options(num_warps=[1, 8]))
def test_arange(function, options):
    ends = [(0, 1), (0, 2), (5, 37), (1000, 1128), (0, 4096), (2**31 - 17, 2**31 - 1)]
    text = ", ".join(f"tl.arange{each}" for each in ends)
    try_kernels(function, [kernel_call(text, options=options)])


@parametrize(function=about("tl.full"), dtype=computed_in((torch.bool, *NUMBERS)))
def test_full(function, dtype):
    """With the dtype's extremes, with a number that it must round, and with a scalar."""
    own = TYPES[dtype]
    numbers = [own.lowest, own.highest, 1]
    numbers += [0.1, "float('-inf')", "float('nan')"] * dtype.is_floating_point
    texts = [f"tl.full((2, 8), {number}, {own})" for number in (*numbers, "s")]
    calls = [kernel_call(", ".join(texts), "each", s=varied(dtype))]
    if dtype.is_floating_point:
        calls.append(kernel_call(f"tl.full((2, 8), -0.0, {own})"))
    try_kernels(function, calls, WITH_SIGNED_ZEROS)


@parametrize(function=about("tl.zeros"), dtype=computed_in((torch.bool, *NUMBERS)))
def test_zeros(function, dtype):
    text = f"tl.zeros((64,), {TYPES[dtype]}), tl.zeros([2, 1, 4], {TYPES[dtype]})"
    try_kernels(function, [kernel_call(text)], WITH_SIGNED_ZEROS)


@parametrize(function=about("tl.to_tensor"))
def test_to_tensor(function):
    """A literal gets the first of int32, uint32, int64 and uint64 that holds it."""
    numbers = (True, -7, 2**31 - 1, 2**31, -(2**31) - 1, 2**32, 2**63, 0.1)
    texts = (f"tl.to_tensor({n}), tl.to_tensor({n}).dtype.primitive_bitwidth" for n in numbers)
    try_kernels(function, [kernel_call(", ".join(texts), "each")])


if __name__ == "__main__":
    run_tests()
