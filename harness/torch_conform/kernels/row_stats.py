"""The mean and the biased variance of each row, from one read of the row."""

import torch
import triton
import triton.language as tl

#: A program holds whole rows in registers.
LONGEST_ROW_BYTES = 64 * 1024
_TILE_BYTES = 8 * 1024


@triton.jit
def center(x: tl.tensor, inside: tl.tensor, width: tl.tensor) -> tuple[tl.tensor, ...]:
    """Each row's mean, the deviations from it, and its variance. `x` is 0 outside the row."""
    mean = tl.sum(x, axis=1) / width
    # Without the mask, each padding lane would add mean² to the variance.
    deviation = tl.where(inside, x - mean[:, None], 0.0)
    return mean, deviation, tl.sum(deviation * deviation, axis=1) / width


@triton.jit
def _row_stats(
    source: tl.tensor,
    means: tl.tensor,
    variances: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    columns = tl.arange(0, COLUMNS).to(tl.int64)
    inside = (rows < height)[:, None] & (columns < width)[None, :]
    offsets = rows[:, None] * row_stride + columns[None, :] * column_stride
    x = tl.load(source + offsets, mask=inside, other=0.0).to(tl.float32)
    mean, _, variance = center(x, inside, width)
    tl.store(means + rows, mean, mask=rows < height)
    tl.store(variances + rows, variance, mask=rows < height)


def mean_and_variance(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the mean and the biased variance over the last dimension, computed in float32."""
    if x.dtype not in (torch.float16, torch.bfloat16, torch.float32):
        raise TypeError(f"row statistics take float16, bfloat16 or float32, not {x.dtype}")
    if x.ndim == 0 or x.shape[-1] == 0:
        raise ValueError(f"a tensor of shape {list(x.shape)} has no rows with elements")
    width = x.shape[-1]
    if (row_bytes := width * x.element_size()) > LONGEST_ROW_BYTES:
        raise ValueError(f"a row of {row_bytes:,} bytes is over the limit of 64 KB")

    matrix = x.reshape(-1, width)
    mean, variance = (x.new_empty(x.shape[:-1], dtype=torch.float32) for _ in range(2))
    columns = triton.next_power_of_2(width)
    rows = max(_TILE_BYTES // (columns * x.element_size()), 1)
    _row_stats[(triton.cdiv(len(matrix), rows),)](
        matrix,
        mean,
        variance,
        *matrix.shape,
        *matrix.stride(),
        ROWS=rows,
        COLUMNS=columns,
        num_warps=min(max(columns // 1024, 4), 16),
    )
    return mean, variance
