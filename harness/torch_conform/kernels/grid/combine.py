"""The arithmetic of a reduction: along a program's lanes, across them, and across programs.

A state is a pair of tiles. For Welford they are the mean and M2, the sum of squared deviations.
For the others only the first is used, and the compiler drops the other.
"""

import triton
import triton.language as tl

SUM, MAX, MIN, WELFORD = map(tl.constexpr, range(4))
OPS = {"sum": SUM, "max": MAX, "min": MIN, "welford": WELFORD}


@triton.jit
def start(
    OP: tl.constexpr, dtype: tl.constexpr, ROWS: tl.constexpr, LANES: tl.constexpr
) -> tl.tuple:
    zeros = tl.zeros((ROWS, LANES), dtype)
    value = zeros
    if OP == MAX:
        value -= float("inf")
    elif OP == MIN:
        value += float("inf")
    return value, zeros


@triton.jit
def include(
    OP: tl.constexpr, state: tl.tuple, term: tl.tensor, valid: tl.tensor, step: tl.tensor
) -> tl.tuple:
    """Takes one more term into each valid lane. Such a lane has taken `step` terms before."""
    value, m2 = state
    term = term.to(value.dtype)
    if OP == WELFORD:
        deviation = tl.where(valid, term - value, 0.0)
        value += deviation * (1.0 / tl.cast(step + 1, value.dtype))
        m2 += deviation * (term - value)
    elif OP == SUM:
        value += tl.where(valid, term, 0)
    elif OP == MAX:
        value = tl.where(valid, tl.maximum(value, term), value)
    else:
        value = tl.where(valid, tl.minimum(value, term), value)
    return value, m2


@triton.jit
def merge(OP: tl.constexpr, state: tl.tuple, counts: tl.tensor) -> tl.tuple:
    """Merges each row of states into one. `counts` is how many terms each column stands for."""
    value, m2 = state
    if OP == WELFORD:
        weights = counts.to(value.dtype)
        mean = tl.sum(weights * value, 1, keep_dims=True) / tl.maximum(tl.sum(weights), 1.0)
        m2 = tl.sum(m2 + weights * (value - mean) * (value - mean), 1, keep_dims=True)
        value = mean
    elif OP == SUM:
        value = tl.sum(value, 1, keep_dims=True)
    elif OP == MAX:
        value = tl.max(tl.where(counts > 0, value, -float("inf")), 1, keep_dims=True)
    else:
        value = tl.min(tl.where(counts > 0, value, float("inf")), 1, keep_dims=True)
    return value, m2
