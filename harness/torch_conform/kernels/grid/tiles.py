"""Where a program's tiles lie, and how they are read. `plan.py` explains the words."""

import triton
import triton.language as tl

from torch_conform.kernels.grid.plan import Plan


@triton.jit
def locate(kept: tl.tensor, step: tl.tensor, LAST: tl.constexpr, PLAN: Plan) -> tl.tuple:
    """The offsets of this program's tile, and which of its lanes are not past the end."""
    first = (tl.program_id(0) + step * PLAN.splits) * PLAN.tile_reduced
    index = first + tl.arange(0, PLAN.tile_reduced)[None, :]
    inside = index < PLAN.length if LAST else tl.full((1, 1), True, tl.int1)
    if PLAN.inner != PLAN.length:
        index = index // PLAN.inner * (PLAN.kept * PLAN.inner) + index % PLAN.inner
    return kept * PLAN.inner + index, inside


@triton.jit
def load(pointers: tl.tuple, offsets: tl.tensor, mask: tl.tensor, EVICT: tl.constexpr) -> tl.tuple:
    tiles: tl.tuple = ()
    for i in tl.static_range(len(pointers)):
        tiles += (tl.load(pointers[i] + offsets, mask, 0, eviction_policy=EVICT),)
    return tiles


@triton.jit
def hold(tensors: tl.tuple, kept: tl.tensor, PLAN: Plan) -> tl.tuple:
    """The tiles of the last steps, which stay in registers across the barrier."""
    held: tl.tuple = ()
    for step in tl.static_range(PLAN.streamed, PLAN.steps):
        offsets, inside = locate(kept, step, step == PLAN.steps - 1, PLAN)
        held += (load(tensors, offsets, inside & (kept < PLAN.kept), "evict_first"),)
    return held


@triton.jit
def widened(tiles: tl.tuple) -> tl.tuple:
    """Returns the tiles with 16-bit floats cast to float32, in which their arithmetic is done."""
    wide: tl.tuple = ()
    for i in tl.static_range(len(tiles)):
        if tiles[i].dtype == tl.float16 or tiles[i].dtype == tl.bfloat16:
            wide += (tiles[i].to(tl.float32),)
        else:
            wide += (tiles[i],)
    return wide


@triton.jit
def terms_in(first_lane: tl.tensor, WIDTH: tl.constexpr, PLAN: Plan) -> tl.tensor:
    """How many terms fall to WIDTH neighbouring lanes, out of all of the team's lanes."""
    lanes: tl.constexpr = PLAN.splits * PLAN.tile_reduced
    in_last_step = tl.minimum(tl.maximum(-first_lane + PLAN.length % lanes, 0), WIDTH)
    return in_last_step + PLAN.length // lanes * WIDTH
