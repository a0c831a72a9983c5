"""How a reduction is cut into tiles, and the tiles shared among programs.

A contiguous tensor is seen as (outer, kept, inner), and reduced over outer and inner. A *team* of
programs takes a few of the kept indices in each *round*. Its programs, the *splits*, take turns
along the reduced elements, one tile in each *step*, and then meet at the team's barrier.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

_MOST_ELEMENTS = 2**30  # offsets are 32 bits wide, and run past the end under a mask
_THREADS_IN_A_WARP = 32  # at least


@dataclass(frozen=True)
class Tiling:
    """How a reduction is tiled: `kept` by `reduced` elements. None is chosen to fill the device.

    A program keeps its last `held` tiles in registers across the barrier. It reads the others
    twice, in loops that are `stages` deep.
    """

    kept: int = 1
    reduced: int = 128
    splits: int | None = None
    teams: int | None = None
    warps: int = 4
    stages: int = 1
    held: int = 1

    def __post_init__(self) -> None:
        for name in ("kept", "reduced", "splits", "teams", "warps", "stages", "held"):
            size = getattr(self, name)
            if size is not None and size < 1:
                raise ValueError(f"{name} must be at least 1, not {size}")
            if name in ("kept", "reduced", "warps") and size.bit_count() != 1:
                raise ValueError(f"{name} must be a power of two, not {size}")


class Plan(NamedTuple):
    """The kernel's compile-time constants."""

    kept: int
    length: int  # outer * inner: the terms in one total
    inner: int
    tile_kept: int
    tile_reduced: int
    splits: int
    padded_splits: int
    teams: int
    steps: int
    streamed: int  # the steps whose tiles are not held, and so are read twice
    stages: int
    slots: int  # in the work buffer: one for each partial result of two rounds

    @property
    def rounds(self) -> int:
        return math.ceil(self.kept / (self.tile_kept * self.teams))

    @property
    def programs(self) -> int:
        return self.splits * self.teams

    def chain(self, warps: int) -> int:
        """The most terms added one after another: a lane's steps, then a thread's lanes."""
        lanes = math.ceil(self.tile_kept * self.tile_reduced / (warps * _THREADS_IN_A_WARP))
        return self.steps + min(lanes, self.tile_reduced)


def plan_for(shape: Sequence[int], dims: Sequence[int], tiling: Tiling, programs: int) -> Plan:
    """Plans the reduction for at most `programs` programs, unless the tiling asks for more."""
    kept, length, inner = _collapse(shape, dims)
    tiles = math.ceil(kept / tiling.kept)
    # Two splits at least: with one, nothing would cross from program to program.
    room = max(programs // (tiling.teams or tiles), 2)
    splits = tiling.splits or min(room, programs, math.ceil(length / tiling.reduced))
    teams = tiling.teams or max(min(tiles, programs // splits), 1)
    steps = math.ceil(length / (splits * tiling.reduced))
    return Plan(
        *(kept, length, inner, tiling.kept, tiling.reduced),
        splits=splits,
        padded_splits=1 << (splits - 1).bit_length(),
        teams=teams,
        steps=steps,
        streamed=max(steps - tiling.held, 0),
        stages=tiling.stages,
        slots=2 * teams * tiling.kept * splits,
    )


def _collapse(shape: Sequence[int], dims: Sequence[int]) -> tuple[int, int, int]:
    if not dims or not set(dims) <= set(range(len(shape))):
        raise ValueError(f"cannot reduce shape {list(shape)} over dimensions {list(dims)}")
    if not 0 < math.prod(shape) <= _MOST_ELEMENTS:
        raise ValueError(f"shape {list(shape)} must have from 1 to {_MOST_ELEMENTS:,} elements")
    stay = [dim for dim in range(len(shape)) if dim not in dims]
    start, end = (stay[0], stay[-1] + 1) if stay else (0, 0)
    if len(stay) != end - start:
        raise ValueError(f"the dimensions that are kept, {stay}, must be next to each other")
    kept = math.prod(shape[start:end])
    return kept, math.prod(shape) // kept, math.prod(shape[end:])
