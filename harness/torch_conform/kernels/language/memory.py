"""Small kernels for Triton's loads, stores, atomics, casts and globals, one feature in each."""

import triton
import triton.language as tl

PLAIN_GLOBAL = 3
CONSTEXPR_GLOBAL = tl.constexpr(5)


@triton.jit
def copy(source: tl.tensor, target: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Copies `size` elements, and casts them where the two dtypes differ."""
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(source + offsets, mask=offsets < size)
    tl.store(target + offsets, values.to(target.dtype.element_ty), mask=offsets < size)


@triton.jit
def bitcast(source: tl.tensor, target: tl.tensor, SIZE: tl.constexpr) -> None:
    values = tl.load(source + tl.arange(0, SIZE))
    tl.store(target + tl.arange(0, SIZE), values.to(target.dtype.element_ty, bitcast=True))


@triton.jit
def pad(
    source: tl.tensor, target: tl.tensor, size: tl.tensor, FILL: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    offsets = tl.arange(0, BLOCK)
    tl.store(target + offsets, tl.load(source + offsets, mask=offsets < size, other=FILL))


@triton.jit
def copy_matrix(
    source: tl.tensor,
    source_stride0: tl.tensor,
    source_stride1: tl.tensor,
    target: tl.tensor,
    target_stride0: tl.tensor,
    target_stride1: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    inside = (rows < height) & (columns < width)
    tile = tl.load(source + rows * source_stride0 + columns * source_stride1, mask=inside)
    tl.store(target + rows * target_stride0 + columns * target_stride1, tile, mask=inside)


@triton.jit
def move_indexed(
    source: tl.tensor, reads: tl.tensor, target: tl.tensor, writes: tl.tensor, SIZE: tl.constexpr
) -> None:
    """target[writes] = source[reads], wherever neither index is negative."""
    read, write = tl.load(reads + tl.arange(0, SIZE)), tl.load(writes + tl.arange(0, SIZE))
    wanted = (read >= 0) & (write >= 0)
    tl.store(target + write, tl.load(source + read, mask=wanted), mask=wanted)


@triton.jit
def program_ids(target: tl.tensor) -> None:
    x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    own = target + 3 * ((x * tl.num_programs(1) + y) * tl.num_programs(2) + z)
    tl.store(own, x)
    tl.store(own + 1, y)
    tl.store(own + 2, z)


@triton.jit
def scatter_atomically(
    bins: tl.tensor,
    indices: tl.tensor,
    source: tl.tensor,
    size: tl.tensor,
    OP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    # A lane past the end would put 99 into bin 0, if its mask were ignored.
    places = bins + tl.load(indices + offsets, mask=inside, other=0)
    values = tl.load(source + offsets, mask=inside, other=99)
    if OP == "add":
        tl.atomic_add(places, values, mask=inside)
    elif OP == "max":
        tl.atomic_max(places, values, mask=inside)
    elif OP == "min":
        tl.atomic_min(places, values, mask=inside)
    elif OP == "and":
        tl.atomic_and(places, values, mask=inside)
    elif OP == "or":
        tl.atomic_or(places, values, mask=inside)
    else:
        tl.static_assert(OP == "xor")
        tl.atomic_xor(places, values, mask=inside)


@triton.jit
def contend(cell: tl.tensor, seen: tl.tensor, OP: tl.constexpr) -> None:
    """Every program changes one cell, once, and notes the value that it found there."""
    own = (tl.program_id(0) + 1).to(cell.dtype.element_ty)
    if OP == "add":
        found = tl.atomic_add(cell, 1)
    elif OP == "xchg":
        found = tl.atomic_xchg(cell, own)
    else:
        tl.static_assert(OP == "cas")
        found = tl.atomic_cas(cell, own * 0, own)
    tl.store(seen + tl.program_id(0), found)


@triton.jit
def read_plain_global(target: tl.tensor) -> None:
    tl.store(target, PLAIN_GLOBAL)


@triton.jit
def read_constexpr_global(target: tl.tensor) -> None:
    tl.store(target, CONSTEXPR_GLOBAL)
