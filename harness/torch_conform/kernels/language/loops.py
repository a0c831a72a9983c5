"""Small kernels for Triton's loops and for `tl.dot`, which a compiler pipelines over stages."""

import triton
import triton.language as tl


@triton.jit
def _fold(
    source: tl.tensor,
    target: tl.tensor,
    steps: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """Sums each row of each tile, weighted by the tile's number so that their order shows."""
    rows = tl.arange(0, ROWS)
    tiles = source + rows[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    total = tl.zeros((ROWS,), tl.float32)
    for step in tl.range(0, steps, num_stages=STAGES):
        total += (step + 1) * tl.sum(tl.load(tiles), axis=1)
        tiles += ROWS * COLUMNS
    tl.store(target + rows, total)


@triton.jit
def fold_fixed(
    source: tl.tensor,
    target: tl.tensor,
    STEPS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    _fold(source, target, STEPS, ROWS, COLUMNS, STAGES)


@triton.jit(do_not_specialize=["steps"])
def fold(
    source: tl.tensor,
    target: tl.tensor,
    steps: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    _fold(source, target, steps, ROWS, COLUMNS, STAGES)


@triton.jit
def fibonacci_backwards(
    source: tl.tensor,
    target: tl.tensor,
    STEPS: tl.constexpr,
    SIZE: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """Swaps two carried values in a loop that counts down, and stores as it goes."""
    lanes = tl.arange(0, SIZE)
    older, newer = tl.zeros((SIZE,), tl.int32), tl.zeros((SIZE,), tl.int32)
    for step in tl.range(STEPS - 1, -1, -1, num_stages=STAGES):
        older, newer = newer, older + newer + tl.load(source + step * SIZE + lanes)
        tl.store(target + step * SIZE + lanes, newer)


@triton.jit
def collatz_lengths(starts: tl.tensor, target: tl.tensor, SIZE: tl.constexpr) -> None:
    """Counts Collatz steps, in a loop that ends when a reduction over its own data says so."""
    lanes = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    n = tl.load(starts + lanes)
    length = tl.zeros((SIZE,), tl.int32)
    turns = 0
    # A miscompiled condition must end in a wrong answer, not in a hung card.
    while (tl.max(n) > 1) & (turns < 1000):
        length += (n > 1).to(tl.int32)
        n = tl.where(n > 1, tl.where(n % 2 == 0, n // 2, 3 * n + 1), n)
        turns += 1
    tl.store(target + lanes, length)


@triton.jit
def matmul(
    a: tl.tensor,
    a_stride0: tl.tensor,
    a_stride1: tl.tensor,
    b: tl.tensor,
    b_stride0: tl.tensor,
    b_stride1: tl.tensor,
    target: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    DEPTH: tl.constexpr,
    TILE: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Multiplies two matrices, accumulating in the target's dtype."""
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), target.dtype.element_ty)
    for start in range(0, DEPTH, STEP):
        across, down = start + tl.arange(0, STEP)[None, :], start + tl.arange(0, STEP)[:, None]
        left = a + rows * a_stride0 + across * a_stride1
        right = b + down * b_stride0 + columns * b_stride1
        total = tl.dot(
            tl.load(left, mask=(rows < height) & (across < DEPTH), other=0),
            tl.load(right, mask=(down < DEPTH) & (columns < width), other=0),
            total,
            input_precision="ieee",
            out_dtype=total.dtype,
        )
    tl.store(target + rows * width + columns, total, mask=(rows < height) & (columns < width))


@triton.jit
def chained_dots(
    queries: tl.tensor, keys: tl.tensor, values: tl.tensor, target: tl.tensor, SIZE: tl.constexpr
) -> None:
    """(Q Kᵀ) V, as in attention: one product's accumulator is the next one's operand."""
    offsets = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    q, k, v = tl.load(queries + offsets), tl.load(keys + offsets), tl.load(values + offsets)
    scores = tl.dot(q, tl.trans(k), input_precision="ieee")
    tl.store(target + offsets, tl.dot(scores.to(v.dtype), v, input_precision="ieee"))
