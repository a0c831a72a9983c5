"""The values of the tiles that the Triton suite's kernels are given."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from torch_conform.calls.float8 import FORMATS
from torch_conform.ops.tl.element_types import TYPES, ElementType
from torch_conform.ops.tl.tiles import Tile

#: The elements of an elementwise kernel: two for each thread of four warps.
LANES = 256
_DIGITS = (3, 4, 8, 11, 24, 53)  # of the floats


def tile(dtype: torch.dtype, shape: Sequence[int], draw: Callable[[], float]) -> Tile:
    drawn = np.array([draw() for _ in range(math.prod(shape))], dtype=object)
    return Tile(drawn.reshape(shape), TYPES[dtype])


def between(low: int, high: int, dtype: torch.dtype, *shape: int) -> Tile:
    """Whole numbers, with both ends."""
    return Tile(np.random.randint(low, high + 1, shape), TYPES[dtype])


def small(dtype: torch.dtype, *shape: int, limit: int = 3) -> Tile:
    """Whole numbers, whose sums and products are exact in any order."""
    return between(-limit * dtype.is_signed, min(limit, TYPES[dtype].highest), dtype, *shape)


def varied(dtype: torch.dtype, *shape: int) -> Tile:
    """Finite values that use every bit, so that one in the wrong place shows."""
    return tile(dtype, shape, lambda: _of_any_size(TYPES[dtype], reach=12))


def crowded(dtype: torch.dtype, *shape: int) -> Tile:
    """Neighbours, which no narrower dtype can tell apart."""
    t = TYPES[dtype]
    largest = 2**t.digits if t.is_floating() else t.highest
    return tile(dtype, shape, lambda: largest - random.randrange(min(largest, 60)))


def shuffled(dtype: torch.dtype, *shape: int) -> Tile:
    """Each of the offsets of such a tile once."""
    return Tile(np.random.permutation(math.prod(shape)).reshape(shape), TYPES[dtype])


def unwritten(dtype: torch.dtype, *shape: int) -> Tile:
    return Tile(np.full(shape, math.nan if dtype.is_floating_point else 0x5B), TYPES[dtype])


def sprinkled(x: Tile, *numbers: float, share: float = 0.1) -> Tile:
    """With these numbers in some places."""
    chosen = np.random.choice(np.array(numbers, dtype=object), x.shape)
    return Tile(np.where(np.random.random(x.shape) < share, chosen, x.values), x.dtype)


def _ordinary(t: ElementType) -> float:
    """Every dtype of 16 bits holds their sums exactly."""
    if t.is_floating():
        return random.choice((-1, 1)) * random.randint(1, 24) / 4
    return random.randint(max(t.lowest, -11), min(t.highest, 11))


def _of_any_size(t: ElementType, reach: float = 66) -> float:
    if not t.is_floating():
        return random.randint(t.lowest, t.highest) >> random.randrange(t.primitive_bitwidth)
    low, high = math.log2(t.smallest_normal), math.log2(t.highest)
    return random.choice((-1, 1)) * 2 ** random.uniform(max(low, -reach), min(high, reach))


def _near_a_tie(t: ElementType) -> float:
    """On, or just beside, the middle between two floats that have fewer digits."""
    own = t.digits if t.is_floating() else t.highest.bit_length()
    digits = random.choice([each for each in _DIGITS if each < own] or [own - 1])
    odd = 2**digits + 2 * random.getrandbits(max(digits - 1, 0)) + 1
    whole = (odd << max(own - digits - 1, 0)) + random.randint(-1, 1)
    whole *= random.choice((-1, 1)) if t.lowest else 1
    return math.ldexp(whole, random.randint(-2, 6) - own) if t.is_floating() else whole


def _edges(t: ElementType) -> list[float]:
    if t.is_floating():
        step = 2.0 ** (1 - t.digits)
        tiniest = t.smallest_normal * (step if t.dtype is torch.float16 else 1)
        sizes = [0.0, tiniest, 0.5, 1 - step / 2, 1.0, 1 + step, 2.5, t.highest]
        return [*sizes, *(-size for size in sizes)]
    half, middle = 2 ** (t.primitive_bitwidth // 2), t.highest // 2
    ends = [t.lowest, t.lowest + 1, t.highest - 1, t.highest]
    return [*ends, -half, half, middle, middle + 1, -7, -2, -1, 0, 1, 2, 3, 8]


def _specials(t: ElementType) -> list[float]:
    return [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -2.5] if t.is_floating() else _edges(t)


def every_kind(dtypes: Sequence[torch.dtype]) -> Iterator[tuple[str, list[Tile]]]:
    """The name of each kind of values, and a tile of them for each dtype."""
    types = [TYPES[dtype] for dtype in dtypes]
    draws = {"ordinary values": _ordinary, "values of any size": _of_any_size}
    for kind, draw in (*draws.items(), ("values near a tie", _near_a_tie)):
        columns = [[draw(t) for _ in range(LANES)] for t in types]
        if len(set(types)) == 1:  # equal operands are a case of their own to a comparison
            columns[-1][::8] = columns[0][::8]
        yield kind, [Tile(column, t) for column, t in zip(columns, types, strict=True)]
    yield "extreme values", _crossed(types, _edges)
    if any(t.is_floating() for t in types):
        yield "NaN and infinities", _crossed(types, _specials)
    if len(types) == 1 and types[0].is_float8:
        yield "every code", [Tile(FORMATS[dtypes[0]].values.numpy(), types[0])]


def _crossed(types: list[ElementType], listed: Callable[[ElementType], list[float]]) -> list[Tile]:
    """Each listed value meets each of the other operand's, and a third operand's by chance."""
    rows = list(itertools.product(*map(listed, types)))
    rows = random.sample(rows, LANES) if len(rows) > LANES else rows
    columns = zip(*itertools.islice(itertools.cycle(rows), LANES), strict=True)
    return [Tile(column, t) for column, t in zip(columns, types, strict=True)]
