"""LayerNorm over many short rows, as an autograd function on autotuned kernels."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
import triton.testing
from torch import Tensor

from torch_conform.kernels import strided_sum
from torch_conform.kernels.layer_norm import programs
from torch_conform.kernels.layer_norm.configs import (
    ROW_CONFIGS,
    TILE_CONFIGS,
    RowConfig,
    TileConfig,
)
from torch_conform.kernels.relaunch import RelaunchingAutotuner
from torch_conform.kernels.triton_versions import autotuned, is_interpreted

WIDEST_ROW = 4096
MOST_ROWS = 2**30
#: The backward pass cuts the rows into about this many blocks, each with its partial sums.
_BLOCKS = 1024
_SHORTEST_BLOCK = 32
#: With more elements of a tile than this, a warp spills registers, so tuning does not try it.
_MOST_PER_WARP = 1024


def _row_options(config: RowConfig) -> dict[str, int]:
    return {"ROWS": config.rows, "num_warps": config.warps}


def _tile_options(config: TileConfig) -> dict[str, int]:
    return {"ROWS": config.rows, "COLUMNS": config.columns}


def _milliseconds(launch: Callable[[], None], quantiles: Sequence[float]) -> Any:
    if not is_interpreted():
        return triton.testing.do_bench(launch, warmup=1, rep=3, quantiles=quantiles)
    # Triton's own timer needs a driver.
    start = time.perf_counter()
    launch()
    return [(time.perf_counter() - start) * 1000] * len(quantiles)


def _without_spills(configs: list[Any], _: Any, COLUMNS: int, **__: Any) -> list[Any]:
    most = max(_MOST_PER_WARP, COLUMNS // 4)
    return [
        config for config in configs if config.kwargs["ROWS"] * COLUMNS <= most * config.num_warps
    ]


def _autotuned(kernel: Any, configs: list[Any], **options: Any) -> Any:
    key = ["height", "width"]
    return autotuned(kernel, configs, key, RelaunchingAutotuner, do_bench=_milliseconds, **options)


def _power_of_2(least: int) -> int:
    """Triton's own takes microseconds, which a small layer cannot spare."""
    return 1 << max(least - 1, 0).bit_length()


_BY_ROWS = [triton.Config({"ROWS": rows}, num_warps=warps) for rows, warps in ROW_CONFIGS]
_BY_TILE = [triton.Config(_tile_options(config)) for config in TILE_CONFIGS]
_PRUNING = {"early_config_prune": _without_spills}
forward = _autotuned(programs.forward, _BY_ROWS, prune_configs_by=_PRUNING)
backward = _autotuned(programs.backward, _BY_ROWS, prune_configs_by=_PRUNING)
add_partial_sums = _autotuned(strided_sum.sum_bands, _BY_TILE)


def layer_norm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    eps: float = 1e-5,
    *,
    rows: RowConfig | None = None,
    tile: TileConfig | None = None,
) -> Tensor:
    """Normalises the last dimension, in float32. `rows` and `tile` overrule the autotuner."""
    for name, tensor in (("x", x), ("weight", weight), ("bias", bias)):
        if tensor.dtype not in (torch.float16, torch.bfloat16, torch.float32):
            raise TypeError(f"{name} must be float16, bfloat16 or float32, not {tensor.dtype}")
        if tensor.device != x.device:
            raise ValueError(f"{name} is on {tensor.device}, but x is on {x.device}")
    if x.ndim == 0 or not weight.shape == bias.shape == x.shape[-1:]:
        shapes = f"{list(weight.shape)} and {list(bias.shape)}"
        raise ValueError(f"weight and bias, {shapes}, are not one row of x, {list(x.shape)}")
    if not 0 < x.shape[-1] <= WIDEST_ROW:
        raise ValueError(f"a row must have 1 to {WIDEST_ROW} elements, not {x.shape[-1]}")
    if x.numel() > MOST_ROWS * x.shape[-1]:
        raise ValueError(f"x, {list(x.shape)}, has more than 2^30 rows")
    inputs = x, weight.contiguous(), bias.contiguous()
    y: Tensor = _LayerNorm.apply(*inputs, eps, rows, tile)  # type: ignore[no-untyped-call]
    return y


class _LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        eps: float,
        rows: RowConfig | None,
        tile: TileConfig | None,
    ) -> Tensor:
        width = x.shape[-1]
        height = x.numel() // width
        y = x.new_empty(x.shape)
        kernel, options = (forward.fn, _row_options(rows)) if rows else (forward, {})
        kernel[lambda chosen: (triton.cdiv(height, chosen["ROWS"]),)](
            *_with_layout(x),
            *(weight, bias, y, eps, height, width),
            COLUMNS=_power_of_2(width),
            **options,
        )
        ctx.save_for_backward(x, weight)
        ctx.settings = eps, rows, tile
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        eps, rows, tile = ctx.settings
        width = x.shape[-1]
        height = x.numel() // width
        block = _power_of_2(max(height // _BLOCKS, min(height, _SHORTEST_BLOCK)))
        blocks = -(-height // block)
        dx = x.new_empty(x.shape)
        partial_sums = x.new_empty((blocks, 2 * width), dtype=torch.float32)
        kernel, options = (backward.fn, _row_options(rows)) if rows else (backward, {})
        kernel[(blocks,)](
            *_with_layout(x),
            *_with_layout(dy),
            *(weight, dx, partial_sums, eps, height, width),
            BLOCK=block,
            COLUMNS=_power_of_2(width),
            **options,
        )
        dw, db = _total(partial_sums, tile).chunk(2)
        return dx, dw, db, None, None, None


def _total(partial_sums: Tensor, tile: TileConfig | None) -> Tensor:
    height, width = partial_sums.shape
    total = partial_sums.new_empty(width)
    kernel, options = (add_partial_sums.fn, _tile_options(tile)) if tile else (add_partial_sums, {})
    kernel[lambda chosen: (triton.cdiv(width, chosen["COLUMNS"]),)](
        *(partial_sums, total, height, width, width),
        BAND=_power_of_2(height),
        **options,
    )
    return total


def _with_layout(x: Tensor) -> tuple[Tensor | int, ...]:
    """The tensor, and its two middle sizes and four strides when it is seen as 4-D."""
    if x.is_contiguous():
        return x, 1, 1, x.shape[-1], 0, 0, 1
    if x.ndim > 4:
        x = x.flatten(0, -4)  # copies only if these dimensions cannot be merged
    while x.ndim < 4:
        x = x.unsqueeze(-2)
    return x, *x.shape[1:3], *x.stride()
