"""How each kind of operator passes error on, and which operators are of which kind.

An operator that is in no table here is decomposed, by ours or by torch's rule, into ones that are.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The result's values do not depend on the input's.
CREATIONS = _names(
    "empty_like zeros_like ones_like full_like new_empty new_empty_strided new_zeros new_ones "
    "new_full"
)

# Elements are copied, so their errors are copied in the same way.
MOVES = _names(
    "_to_copy _unsafe_index _unsafe_view cat clone constant_pad_nd copy diag_embed "
    "diagonal_backward diagonal_scatter embedding fill flip gather im2col index index_select "
    "masked_fill masked_select reflection_pad1d reflection_pad2d repeat replication_pad1d "
    "replication_pad2d roll select_backward select_scatter slice_backward slice_scatter stack "
    "tril triu unsafe_split unsafe_split_with_sizes where zero"
)

# One of several elements is chosen: the result is off by no more than the worst of them.
EXTREMA = {
    "amax": "amax",
    "amin": "amax",
    "max": "max",
    "min": "max",
    "max_pool2d_with_indices": "max_pool2d_with_indices",
}

# Sums of elements, or of products of elements, with no subtraction.
SUMS = _names(
    "bmm convolution convolution_backward cumsum dot embedding_dense_backward index_add index_put "
    "max_pool2d_with_indices_backward mm mv scatter_add sum"
)

# Elementwise operators, by the error that they add of their own.
EXACT = _names(
    "abs ceil clamp clamp_max clamp_min floor hardtanh hardtanh_backward maximum minimum neg relu "
    "round sgn sign threshold_backward trunc"
)
CORRECTLY_ROUNDED = _names("add mul rsub sub")
# Units in the last place of the type that they compute in. Accelerators divide approximately.
APPROXIMATE = {
    **dict.fromkeys(_names("div reciprocal rsqrt sqrt"), 2),
    **dict.fromkeys(
        _names(
            "acos asin atan atan2 cos cosh erf erfc exp exp2 expm1 log log10 log1p log2 pow "
            "sigmoid sin sinh tan tanh"
        ),
        4,
    ),
}


def _mean(x: Tensor, dim: list[int] | None = None, keepdim: bool = False, **_: Any) -> Tensor:
    total = x.sum(dim, keepdim=keepdim)
    return total / (x.numel() // max(total.numel(), 1))


def _var_mean(
    x: Tensor,
    dim: list[int] | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
) -> tuple[Tensor, Tensor]:
    # Two passes: the cancellation of the one-pass formula is not a legitimate error.
    mean = _mean(x, dim, keepdim=True)
    deviation = x - mean
    squares = (deviation * deviation).sum(dim, keepdim=keepdim)
    count = x.numel() // max(mean.numel(), 1) - (1 if correction is None else correction)
    return squares / max(count, 0), mean.reshape(squares.shape)


def _add_product(multiply: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def decomposed(x: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
        product = multiply(a, b) if alpha == 1 else multiply(a, b) * alpha
        return product if beta == 0 else torch.add(product, x, alpha=beta)

    return decomposed


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "addcdiv": lambda x, a, b, value=1: x + a * value / b,
    "addcmul": lambda x, a, b, value=1: x + a * value * b,
    "addmm": _add_product(torch.mm),
    "addmv": _add_product(torch.mv),
    "baddbmm": _add_product(torch.bmm),
    "mean": _mean,
    "var": lambda *args, **kwargs: _var_mean(*args, **kwargs)[0],
    "var_mean": _var_mean,
    "std": lambda *args, **kwargs: _var_mean(*args, **kwargs)[0].sqrt(),
}
