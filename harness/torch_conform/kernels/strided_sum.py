"""The sum of a matrix over dimension 0, which strides through memory."""

import torch
import triton
import triton.language as tl

FEWEST_ROWS = 4
_TILE_ELEMENTS = 4096
_TILE_ROW_BYTES = 1024
#: A tall matrix is cut into bands of rows, until there are about this many programs.
_PROGRAMS = 1024
_SHORTEST_BAND = 256


@triton.jit
def sum_bands(
    source: tl.tensor,
    sums: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    row_stride: tl.tensor,
    BAND: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Writes the sum of the b-th BAND rows to row b of `sums`. BAND and ROWS are powers of two."""
    band = tl.program_id(1).to(tl.int64)
    columns = tl.program_id(0).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, BAND, ROWS):
        rows = band * BAND + start + tl.arange(0, ROWS)
        inside = (rows < height)[:, None] & (columns < width)[None, :]
        offsets = rows[:, None] * row_stride + columns[None, :]
        total += tl.load(source + offsets, mask=inside, other=0.0).to(tl.float32)
    tl.store(sums + band * width + columns, tl.sum(total, axis=0), mask=columns < width)


def sum_over_rows(x: torch.Tensor) -> torch.Tensor:
    """`x.sum(0)`, accumulated in float32."""
    if x.dtype not in (torch.float16, torch.bfloat16, torch.float32):
        raise TypeError(f"the strided sum takes float16, bfloat16 or float32, not {x.dtype}")
    if x.ndim != 2:
        raise ValueError(f"the strided sum takes a 2-D input, not a {x.ndim}-D one")
    height, width = x.shape
    if width > 1 and x.stride(1) != 1:
        raise ValueError(f"the input is transposed or stepped: its strides are {x.stride()}")
    if height < FEWEST_ROWS:
        raise ValueError(f"the input has fewer than {FEWEST_ROWS} rows: {height}")
    if width == 0:
        return x.new_empty(0)

    widest_tile = _TILE_ROW_BYTES // x.element_size()
    bands = triton.cdiv(_PROGRAMS, triton.cdiv(width, widest_tile))
    band = max(triton.next_power_of_2(triton.cdiv(height, bands)), _SHORTEST_BAND)
    if height <= band:
        return _launch(x, height, widest_tile, x.dtype)[0]
    partial_sums = _launch(x, band, widest_tile, torch.float32)
    # Narrow tiles spread the few columns that are left over more programs.
    return _launch(partial_sums, len(partial_sums), 16, x.dtype)[0]


def _launch(x: torch.Tensor, band: int, widest_tile: int, dtype: torch.dtype) -> torch.Tensor:
    height, width = x.shape
    band = triton.next_power_of_2(band)
    columns = min(triton.next_power_of_2(width), widest_tile)
    sums = x.new_empty((triton.cdiv(height, band), width), dtype=dtype)
    sum_bands[triton.cdiv(width, columns), len(sums)](
        x,
        sums,
        height,
        width,
        x.stride(0),
        BAND=band,
        ROWS=min(_TILE_ELEMENTS // columns, band),
        COLUMNS=columns,
    )
    return sums
