"""The configs of LayerNorm's autotuner. Suites list tests by them, so this needs no Triton."""

from typing import NamedTuple


class RowConfig(NamedTuple):
    """A config of the forward and backward kernels: how many rows a program holds at once."""

    rows: int
    warps: int

    @property
    def name(self) -> str:
        return f"rows={self.rows}-warps={self.warps}"


class TileConfig(NamedTuple):
    """A config of the kernel that adds up the partial sums of dw and db."""

    rows: int
    columns: int

    @property
    def name(self) -> str:
        return f"tile={self.rows}x{self.columns}"


ROW_CONFIGS = [
    RowConfig(rows, warps) for rows in (1, 2, 4, 8, 16, 32, 64) for warps in (1, 2, 4, 8)
]
TILE_CONFIGS = [
    TileConfig(rows, columns) for rows in (32, 64, 128, 256, 512) for columns in (16, 32)
]
