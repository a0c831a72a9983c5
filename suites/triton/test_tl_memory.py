"""Loads and stores through pointers, block pointers and descriptors, all between guard bands."""

import itertools
import math

import numpy as np
import torch
from torch import (
    bfloat16,
    float16,
    float32,
    int32,
    uint16,
    uint32,
)

from torch_conform import parametrize, run_tests
from torch_conform.calls import Placement
from torch_conform.ops.tl.element_types import TYPES
from torch_conform.triton_suite.calls import kernel_call, offsets
from torch_conform.triton_suite.checks import try_kernels
from torch_conform.triton_suite.plan import (
    COMPILED,
    EVERY_DTYPE,
    MARKS,
    WIDTHS,
    about,
    launch_options,
)
from torch_conform.triton_suite.values import (
    shuffled,
    small,
    unwritten,
    varied,
)

pytestmark = MARKS
PLACEMENTS = {"aligned": Placement.GUARDED, "unaligned": Placement.OFFSET}
#: Triton compiles apart for 1 and for multiples of 16, and uses vectors only for the latter.
COUNTS = (0, 16, 496, 512, 1, 17, 511)
MASKS = {
    "a tail": "i < n",
    "a head": "i >= n",
    "every third": "i % 3 == n % 3",
    "from data": "m",
    "a scalar": "n > 16",
}
LOAD_HINTS = [
    *(f"cache_modifier={each!r}" for each in (".ca", ".cg", ".cv")),
    *(f"eviction_policy={each!r}" for each in ("evict_first", "evict_last")),
    "volatile=True",
]
STORE_HINTS = [
    *(f"cache_modifier={each!r}" for each in (".wb", ".cg", ".cs", ".wt")),
    *LOAD_HINTS[3:5],
]


def masked(text, dtype, masks, counts=COUNTS):
    for name, n in itertools.product(masks, counts):
        operands = {"X": varied(dtype, 512), "y": varied(dtype, 512), "m": small(torch.bool, 512)}
        lines = f"i = tl.arange(0, 512)\nmask = {MASKS[name]}\n{text}"
        yield kernel_call(
            lines, f"{text}, {name}, n={n}", n=n, OUT=unwritten(dtype, 512), **operands
        )


@parametrize(function=about("tl.load"), dtype=EVERY_DTYPE, placement=PLACEMENTS)
def test_masked_load(function, dtype, placement):
    """The lanes that are masked off get `other`, whether that is a literal or a tile."""
    literal = -1.5 if dtype.is_floating_point else -77 if dtype.is_signed else 1
    calls = [
        *masked("tl.store(OUT + i, tl.load(X + i, mask, y))", dtype, ["a tail"], COUNTS[:3]),
        *masked(f"tl.store(OUT + i, tl.load(X + i, mask, {literal}))", dtype, ["a tail"], (48, 17)),
    ]
    try_kernels(function, calls, placement=placement)


@parametrize(function=about("tl.store"), dtype=EVERY_DTYPE, placement=PLACEMENTS)
def test_masked_store(function, dtype, placement):
    calls = masked("tl.store(OUT + i, y, mask)", dtype, ["a tail"], (*COUNTS[:4], 17, 511))
    try_kernels(function, calls, placement=placement)


@parametrize(function=about("tl.load tl.store"), dtype=WIDTHS)
def test_kinds_of_mask(function, dtype):
    text = "tl.store(OUT + i, tl.load(X + i, mask, y))"
    text = text if function == "tl.load" else "tl.store(OUT + i, y, mask)"
    try_kernels(function, masked(text, dtype, list(MASKS)[1:], (16, 48)))


@parametrize(function=about("tl.load tl.store"), dtype=[float16])
def test_hints_change_nothing(function, dtype):
    texts = [f"tl.store(OUT + i, tl.load(X + i, mask, y, {hint}))" for hint in LOAD_HINTS]
    if function == "tl.store":
        texts = [f"tl.store(OUT + i, y, mask, {hint})" for hint in STORE_HINTS]
    try_kernels(function, (c for text in texts for c in masked(text, dtype, ["a tail"], [48])))


#: Offsets into 1,024 elements, and how they are written.
ADDRESSES = {
    "backwards": "X + 600 - i",
    "stepped": "X + i * 3 + 1",
    "from the middle, by negative offsets": "X + 512 + (-i - 1)",
    "in two steps": "X + 7 + i + i",
    "by int8 offsets": "X + 512 + (i - 128).to(tl.int8)",
    "by int16 offsets": "X + 512 + (i - 200).to(tl.int16)",
    "by int64 offsets": "X + i.to(tl.int64) * 2",
    "by uint32 offsets": "X + (i + 5).to(tl.uint32)",
    "by offsets from data": "X + p",
}


@parametrize(function=about("tl.load tl.store"), dtype=WIDTHS)
def test_addresses(function, dtype):
    def call(name, address):
        text = f"tl.load({address})" if function == "tl.load" else f"tl.store({address}, y)"
        operands = {"X": varied(dtype, 1024), "y": varied(dtype, 256), "p": shuffled(int32, 256)}
        return kernel_call(f"i = tl.arange(0, 256)\n{text}", name, **operands)

    try_kernels(function, itertools.starmap(call, ADDRESSES.items()))


@parametrize(function=about("tl.load tl.store"), dtype=WIDTHS)
def test_scalars(function, dtype):
    """One address, and a scalar that is stored to many."""
    text = "tl.load(X + n), tl.load(X + n, n < 9, 5), tl.load(X + n + tl.zeros((64,), tl.int32))"
    if function == "tl.store":
        text = "tl.store(X + n, s, n < 9)\ntl.store(X + 32 + tl.arange(0, 16), s)"
    calls = (
        kernel_call(text, f"n={n}", X=varied(dtype, 64), s=varied(dtype), n=n) for n in (3, 11)
    )
    try_kernels(function, calls)


@parametrize(
    function=about("tl.load"),
    shape=[(4, 32), (8, 2, 16), (2, 4, 8, 4)],
    options=launch_options(num_warps=[1, 8]),
)
def test_a_mask_along_each_axis(function, shape, options):
    sizes = np.where(np.eye(len(shape), dtype=bool), shape, 1)
    masks = {f"m{axis}": small(torch.bool, *each) for axis, each in enumerate(sizes)}
    text = ", ".join(f"tl.load(X + ({offsets(shape)}), {name}, -1.0)" for name in masks)
    call = kernel_call(text, "each axis", X=varied(float16, *shape), options=options, **masks)
    try_kernels(function, [call])


@parametrize(function=about("tl.debug_barrier"), options=launch_options(num_warps=[1, 8]))
def test_a_barrier_orders_a_programs_threads(function, options):
    text = """
        i = tl.arange(0, 1024)
        tl.store(SCRATCH + i, x)
        tl.debug_barrier()
        tl.load(SCRATCH + 1023 - i)
    """
    operands = {"x": varied(int32, 1024), "SCRATCH": unwritten(int32, 1024)}
    try_kernels(function, [kernel_call(text, options=options, **operands)])


HINTED = {
    "tl.multiple_of": "tl.multiple_of(n, 8) + i",
    "tl.max_contiguous": "tl.max_contiguous(tl.multiple_of((i + n) % 256, 8), 8)",
    "tl.max_constancy": "tl.max_constancy((i + n) // 8, 8)",
}


@parametrize(function=about(HINTED), dtype=WIDTHS)
def test_a_true_hint_changes_nothing(function, dtype):
    text = f"i = tl.arange(0, 512)\ntl.load(X + ({HINTED[function]}))"
    try_kernels(function, (kernel_call(text, X=varied(dtype, 1024), n=n) for n in (8, 40)))


#: Where a block of 16 by 32 starts in a matrix of 21 by 48.
CORNERS = {"inside": (3, 16), "below": (11, 0), "past_the_ends": (16, 32), "before": (-5, -16)}
#: A descriptor cannot store to a block that starts before 0.
STORED = {name: corner for name, corner in CORNERS.items() if min(corner) >= 0}
BLOCK = "block = tl.make_block_ptr(X, (21, 48), {strides}, (row, column), (16, 32), {order})"
LAYOUTS = {"rows": ((48, 1), (1, 0)), "columns": ((1, 21), (0, 1))}
DESCRIPTOR = "window = tl.make_tensor_descriptor(X, [21, 48], [48, 1], [16, 32]{})"


def at_each_corner(text, dtype, note, corners=CORNERS):
    for name, (row, column) in corners.items():
        operands = {"X": varied(dtype, 21, 48), "y": varied(dtype, 16, 32)}
        yield kernel_call(text, f"{note}, {name}", row=row, column=column, **operands)


@parametrize(
    function=about("tl.make_block_ptr"), dtype=WIDTHS, layout=LAYOUTS, corner=list(CORNERS)
)
def test_block_pointer(function, dtype, layout, corner):
    start = BLOCK.format(strides=layout[0], order=layout[1])
    paddings = ["zero", *["nan"] * dtype.is_floating_point]
    uses = [f"tl.load(block, boundary_check=(0, 1), padding_option={each!r})" for each in paddings]
    uses += ["tl.store(block, y, boundary_check=(0, 1))"]
    uses += ["tl.load(block, boundary_check=(0,), padding_option='zero')"] * (corner == "below")
    place = {corner: CORNERS[corner]}
    calls = (c for use in uses for c in at_each_corner(f"{start}\n{use}", dtype, use, place))
    try_kernels(function, calls)


@parametrize(function=about("tl.advance"), dtype=[float16, int32])
def test_advance(function, dtype):
    """It leaves the pointer that it is given as it was."""
    text = f"""
        {BLOCK.format(strides=(48, 1), order=(1, 0))}
        moved = tl.advance(block, (4, -16))
        total = tl.zeros((16, 32), {TYPES[dtype]})
        for _ in range(3):
            total += tl.load(moved, boundary_check=(0, 1), padding_option='zero')
            moved = tl.advance(moved, (-3, 16))
        total, tl.load(block)
    """
    try_kernels(function, [kernel_call(text, X=small(dtype, 21, 48), row=3, column=16)])


DESCRIBED = {
    "tl.make_tensor_descriptor": ["window.load([row, column])", "window.store([row, column], y)"],
    "tl.load_tensor_descriptor": ["tl.load_tensor_descriptor(window, [row, column])"],
    "tl.store_tensor_descriptor": ["tl.store_tensor_descriptor(window, [row, column], y)"],
}


@parametrize(function=about(DESCRIBED), dtype=[*WIDTHS, uint16, bfloat16])
def test_descriptor(function, dtype):
    """What lies outside reads as padding, and is not written."""
    calls = []
    for use in DESCRIBED[function]:
        corners = STORED if "store" in use else CORNERS
        calls += at_each_corner(f"{DESCRIPTOR.format('')}\n{use}", dtype, use, corners)
        if dtype.is_floating_point and "load" in use:
            start = DESCRIPTOR.format(", padding_option='nan'")
            calls += at_each_corner(f"{start}\n{use}", dtype, f"{use}, padded with NaN")
    try_kernels(function, calls)


@parametrize(function=about("tl.make_tensor_descriptor"), shape=[(3, 5, 24), (2, 3, 5, 24)])
def test_descriptor_of_a_higher_rank(function, shape):
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    block, start = [2] * (len(shape) - 2) + [4, 16], [1] * (len(shape) - 2) + [2, 16]
    text = f"tl.make_tensor_descriptor(X, {list(shape)}, {strides}, {block}).load({start})"
    try_kernels(function, [kernel_call(text, X=varied(float32, *shape))])


@parametrize(
    function=about("tl.make_tensor_descriptor", COMPILED),
    update=["add", "min", "max", "and", "or", "xor"],
    dtype=[int32, uint32],
)
def test_atomic_through_a_descriptor(function, update, dtype):
    use = f"window.atomic_{update}([row, column], y)"
    try_kernels(function, at_each_corner(f"{DESCRIPTOR.format('')}\n{use}", dtype, use, STORED))


if __name__ == "__main__":
    run_tests()
