"""LayerNorm's forward and backward kernels, for rows so short that a program holds several.

Sizes and strides are separate arguments, because Triton 3.2 cannot pass a tuple.
"""

import triton
import triton.language as tl

from torch_conform.kernels.row_stats import center


@triton.jit
def _row_starts(
    rows: tl.tensor,
    size1: tl.tensor,
    size2: tl.tensor,
    stride0: tl.tensor,
    stride1: tl.tensor,
    stride2: tl.tensor,
) -> tl.tensor:
    """Where a 4-D tensor's rows start. Triton compiles a size of 1 in, and the divisions vanish."""
    return (
        (rows // size2 // size1).to(tl.int64) * stride0
        + (rows // size2 % size1).to(tl.int64) * stride1
        + (rows % size2).to(tl.int64) * stride2
    )


@triton.jit
def _load_rows(
    starts: tl.tensor, stride: tl.tensor, columns: tl.tensor, inside: tl.tensor
) -> tl.tensor:
    places = starts[:, None] + columns[None, :].to(tl.int64) * stride
    return tl.load(places, mask=inside, other=0.0).to(tl.float32)


@triton.jit
def _store_rows(
    target: tl.tensor,
    values: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    inside: tl.tensor,
    width: tl.tensor,
) -> None:
    tl.store(target + rows[:, None].to(tl.int64) * width + columns[None, :], values, mask=inside)


@triton.jit
def _scale(variance: tl.tensor, eps: tl.tensor, is_row: tl.tensor) -> tl.tensor:
    # With an eps of 0, a padding row would become NaN and spoil dw.
    return tl.rsqrt(tl.where(is_row, variance + eps, 1.0))[:, None]


@triton.jit
def forward(
    xs: tl.tensor,
    x_size1: tl.tensor,
    x_size2: tl.tensor,
    x_stride0: tl.tensor,
    x_stride1: tl.tensor,
    x_stride2: tl.tensor,
    x_stride3: tl.tensor,
    weights: tl.tensor,
    biases: tl.tensor,
    ys: tl.tensor,
    eps: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    columns = tl.arange(0, COLUMNS)
    inside = (rows < height)[:, None] & (columns < width)[None, :]
    x_starts = _row_starts(rows, x_size1, x_size2, x_stride0, x_stride1, x_stride2)
    x = _load_rows(xs + x_starts, x_stride3, columns, inside)
    weight = tl.load(weights + columns[None, :], mask=columns[None, :] < width).to(tl.float32)
    bias = tl.load(biases + columns[None, :], mask=columns[None, :] < width).to(tl.float32)

    _, deviation, variance = center(x, inside, width)
    y = deviation * _scale(variance, eps, rows < height) * weight + bias
    _store_rows(ys, y, rows, columns, inside, width)


@triton.jit
def backward(
    xs: tl.tensor,
    x_size1: tl.tensor,
    x_size2: tl.tensor,
    x_stride0: tl.tensor,
    x_stride1: tl.tensor,
    x_stride2: tl.tensor,
    x_stride3: tl.tensor,
    dys: tl.tensor,
    dy_size1: tl.tensor,
    dy_size2: tl.tensor,
    dy_stride0: tl.tensor,
    dy_stride1: tl.tensor,
    dy_stride2: tl.tensor,
    dy_stride3: tl.tensor,
    weights: tl.tensor,
    dxs: tl.tensor,
    partial_sums: tl.tensor,
    eps: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    BLOCK: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Writes dx for a block of rows, and that block's share of dw and db as one row of sums.

    So x and dy are read once. The statistics are computed again, from rows that are here anyway.
    """
    block = tl.program_id(0)
    end = tl.minimum((block + 1) * BLOCK, height)
    columns = tl.arange(0, COLUMNS)
    weight = tl.load(weights + columns[None, :], mask=columns[None, :] < width, other=0.0)
    dw = tl.zeros((ROWS, COLUMNS), tl.float32)
    db = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, BLOCK, ROWS):
        rows = block * BLOCK + start + tl.arange(0, ROWS)
        inside = (rows < end)[:, None] & (columns < width)[None, :]
        x_starts = _row_starts(rows, x_size1, x_size2, x_stride0, x_stride1, x_stride2)
        x = _load_rows(xs + x_starts, x_stride3, columns, inside)
        dy_starts = _row_starts(rows, dy_size1, dy_size2, dy_stride0, dy_stride1, dy_stride2)
        dy = _load_rows(dys + dy_starts, dy_stride3, columns, inside)

        _, deviation, variance = center(x, inside, width)
        scale = _scale(variance, eps, rows < end)
        normalized = deviation * scale
        weighted = dy * weight.to(tl.float32)
        shift = tl.sum(weighted, axis=1, keep_dims=True) / width
        slope = tl.sum(weighted * normalized, axis=1, keep_dims=True) / width
        dx = (weighted - shift - normalized * slope) * scale
        _store_rows(dxs, dx, rows, columns, inside, width)
        dw += dy * normalized
        db += dy

    own_sums = partial_sums + block * 2 * width + columns
    tl.store(own_sums, tl.sum(dw, axis=0), mask=columns < width)
    tl.store(own_sums + width, tl.sum(db, axis=0), mask=columns < width)
