"""A small autotuned kernel, with which to test the sharing of the autotuner's choices."""

import timeit
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
import triton.language as tl
import triton.testing

from torch_conform.kernels.triton_versions import autotuned, is_interpreted

# The block sets the order of addition, and so the bits. None has the default 4 warps or 3 stages.
CONFIGS = (
    triton.Config({"BLOCK": 128}, num_warps=1, num_stages=1),
    triton.Config({"BLOCK": 256}, num_warps=2, num_stages=4),
    triton.Config({"BLOCK": 256}, num_warps=8, num_stages=2),
)
_ROWS_PER_PROGRAM = 16


@triton.jit
def _row_sums(
    x: tl.tensor,
    sums: tl.tensor,
    height: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    totals = tl.full([ROWS, BLOCK], 0, tl.float32)
    for start in range(0, WIDTH, BLOCK):
        columns = start + tl.arange(0, BLOCK)[None, :]
        inside = (rows[:, None] < height) & (columns < WIDTH)
        totals += tl.load(x + rows[:, None] * WIDTH + columns, inside, other=0.0).to(tl.float32)
    tl.store(sums + rows, tl.sum(totals, axis=1), rows < height)


class RowSums:
    """Sums each row of a matrix in float32. Every instance starts untuned.

    `favourite` is the index of the config that wins, so that ranks can be made to disagree. With
    None, the clock decides.
    """

    def __init__(self, favourite: int | None = None, configs: Sequence[Any] = CONFIGS) -> None:
        self._favourite = favourite
        #: How many times a config has been timed.
        self.benchmarks = 0
        self.kernel = autotuned(_row_sums, list(configs), ["WIDTH"], do_bench=self._time)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        rows, width = x.shape
        sums = torch.full((rows,), torch.nan, dtype=torch.float32).to(x.device)
        grid = (triton.cdiv(rows, _ROWS_PER_PROGRAM),)
        self.kernel[grid](x.contiguous(), sums, rows, width, _ROWS_PER_PROGRAM)
        return sums

    @property
    def choices(self) -> dict[tuple[Any, ...], dict[str, Any]]:
        return {key: config.all_kwargs() for key, config in self.kernel.cache.items()}

    def _time(self, launch: Callable[[], None], quantiles: Sequence[float]) -> Any:
        index = self.benchmarks % len(self.kernel.configs)
        self.benchmarks += 1
        if self._favourite is not None:
            launch()
            return [float(index != self._favourite)] * len(quantiles)
        if is_interpreted():  # where Triton's own timer finds no device
            return [timeit.timeit(launch, number=1)] * len(quantiles)
        return triton.testing.do_bench(launch, warmup=1, rep=5, quantiles=quantiles)
