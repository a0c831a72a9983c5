"""The smallest Triton program that takes tuples, as the grid reductions do. Triton 3.2 has none."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl


class PickedFunction(NamedTuple):
    """A Triton function, and the indices of the tiles that it takes."""

    function: Any
    picks: Any


@triton.jit
def _difference(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a - b


@triton.jit
def _apply(
    picked: PickedFunction, sources: tl.tuple, result: tl.tensor, SIZE: tl.constexpr
) -> None:
    offsets = tl.arange(0, SIZE)
    tiles: tl.tuple = ()
    for i in tl.static_range(len(sources)):
        tiles += (tl.load(sources[i] + offsets),)
    tl.store(result + offsets, picked.function(*[tiles[pick] for pick in picked.picks]))


def subtracted(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    result = torch.zeros(a.shape).to(a.device)
    _apply[(1,)](
        PickedFunction(_difference, (tl.constexpr(0), tl.constexpr(1))), (a, b), result, a.numel()
    )
    return result
