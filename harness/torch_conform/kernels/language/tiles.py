"""Small kernels for Triton's reductions and scans, each on one contiguous tile of any rank."""

import triton
import triton.language as tl


@triton.jit
def _offsets(SHAPE: tl.constexpr) -> tl.tensor:
    """Returns the offsets of a contiguous tile.

    They are built by broadcasting, as in real kernels: a reshape would get another register layout.
    """
    offsets = tl.full((), 0, tl.int32)
    tile = tl.full(SHAPE, 0, tl.int32)  # Triton 3.2 can index a shape, but not a constexpr
    for axis in tl.static_range(len(SHAPE)):
        offsets = tl.expand_dims(offsets, axis) * tile.shape[axis] + tl.arange(0, tile.shape[axis])
    return offsets


@triton.jit
def _store(target: tl.tensor, tile: tl.tensor) -> None:
    tl.store(target + _offsets(tile.shape), tile)


@triton.jit
def reduce(
    source: tl.tensor,
    sums: tl.tensor,
    maxima: tl.tensor,
    places_of_minima: tl.tensor,
    SHAPE: tl.constexpr,
    AXIS: tl.constexpr,
) -> None:
    tile = tl.load(source + _offsets(SHAPE))
    _store(sums, tl.sum(tile, AXIS))
    _store(maxima, tl.max(tile, AXIS))
    _store(places_of_minima, tl.argmin(tile, AXIS))


@triton.jit
def sum_twice(
    source: tl.tensor,
    target: tl.tensor,
    SHAPE: tl.constexpr,
    FIRST: tl.constexpr,
    SECOND: tl.constexpr,
) -> None:
    _store(target, tl.sum(tl.sum(tl.load(source + _offsets(SHAPE)), FIRST), SECOND))


@triton.jit
def sum_all(source: tl.tensor, target: tl.tensor, SHAPE: tl.constexpr) -> None:
    tl.store(target, tl.sum(tl.load(source + _offsets(SHAPE))))


@triton.jit
def subtract_max(
    source: tl.tensor, target: tl.tensor, SHAPE: tl.constexpr, AXIS: tl.constexpr
) -> None:
    tile = tl.load(source + _offsets(SHAPE))
    _store(target, tile - tl.max(tile, AXIS, keep_dims=True))


@triton.jit
def _widen_range(
    low: tl.tensor, high: tl.tensor, other_low: tl.tensor, other_high: tl.tensor
) -> tuple[tl.tensor, ...]:
    return tl.minimum(low, other_low), tl.maximum(high, other_high)


@triton.jit
def extremes(
    source: tl.tensor, lows: tl.tensor, highs: tl.tensor, SHAPE: tl.constexpr, AXIS: tl.constexpr
) -> None:
    tile = tl.load(source + _offsets(SHAPE))
    low, high = tl.reduce((tile, tile), AXIS, _widen_range)
    _store(lows, low)
    _store(highs, high)


@triton.jit
def cumsum(
    source: tl.tensor,
    target: tl.tensor,
    SHAPE: tl.constexpr,
    AXIS: tl.constexpr,
    REVERSE: tl.constexpr,
) -> None:
    _store(target, tl.cumsum(tl.load(source + _offsets(SHAPE)), AXIS, reverse=REVERSE))


@triton.jit
def _compose(
    a: tl.tensor, b: tl.tensor, next_a: tl.tensor, next_b: tl.tensor
) -> tuple[tl.tensor, ...]:
    return a * next_a, b * next_a + next_b


@triton.jit
def recurrence(
    factors: tl.tensor,
    terms: tl.tensor,
    target: tl.tensor,
    SHAPE: tl.constexpr,
    AXIS: tl.constexpr,
    REVERSE: tl.constexpr,
) -> None:
    """h[i] = factors[i] * h[i - 1] + terms[i]: a scan whose operands must not change places."""
    factor, term = tl.load(factors + _offsets(SHAPE)), tl.load(terms + _offsets(SHAPE))
    _, states = tl.associative_scan((factor, term), AXIS, _compose, reverse=REVERSE)
    _store(target, states)
