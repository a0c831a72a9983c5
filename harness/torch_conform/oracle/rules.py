"""How each kind of operator passes error on, and which operators are of which kind.

An operator that is in no table here is decomposed, by ours or by torch's rule, into ones that are.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The result's values do not depend on the input's.
CREATIONS = names("empty_like zeros_like ones_like new_empty new_empty_strided new_zeros new_ones")

# The result holds given numbers, which the device rounds.
CONSTANTS = names("_to_copy arange full full_like lift_fresh linspace new_full scalar_tensor")

# Views that are not declared as such.
VIEWS = names("_unsafe_view unsafe_split unsafe_split_with_sizes")

# Elements are copied, so their errors are copied in the same way.
MOVES = names(
    "_unsafe_index cat clone constant_pad_nd copy diag_embed diagonal_backward diagonal_scatter "
    "embedding fill flip gather im2col index index_copy index_fill index_put index_select "
    "masked_fill masked_scatter masked_select reflection_pad1d reflection_pad2d repeat "
    "replication_pad1d replication_pad2d roll scatter select_backward select_scatter "
    "slice_backward slice_scatter stack tril triu where zero"
)

# Elements are chosen by their rank, so no result falls when an element rises.
SELECTIONS = names(
    "adaptive_max_pool2d amax amin aminmax cummax cummin kthvalue max max_pool2d_with_indices "
    "max_pool3d_with_indices median min sort topk"
)

# Sums of elements, with no subtraction. They are accumulated in float32 at least.
SUMS = names("cumsum sum")
# The same, of products of elements.
PRODUCT_SUMS = names("bmm convolution convolution_backward dot mm mv")
# Sums that are added up in the result itself, and so in its dtype.
SCATTERED_SUMS = names(
    "embedding_dense_backward index_add index_put max_pool2d_with_indices_backward scatter_add"
)

# Elementwise operators, by the error that they add of their own.
EXACT = names(
    "abs ceil clamp clamp_max clamp_min floor hardtanh hardtanh_backward maximum minimum neg relu "
    "round sgn sign threshold_backward trunc"
)
CORRECTLY_ROUNDED = names("add mul rsub sub")
# Units in the last place of the type that they compute in. Accelerators divide approximately.
APPROXIMATE = {
    **dict.fromkeys(names("div reciprocal rsqrt sqrt"), 2),
    **dict.fromkeys(
        names(
            "acos asin atan atan2 cos cosh erf erfc exp exp2 expm1 log log10 log1p log2 pow "
            "sigmoid sin sinh tan tanh"
        ),
        4,
    ),
}
# More units, in the last place of 1. The usual vectorised erf is a polynomial taken from 1.
ABSOLUTE = {"erf": 6}
ELEMENTWISE = EXACT | CORRECTLY_ROUNDED | APPROXIMATE.keys()

# Where the first operand must lie. An interval that reaches outside is cut off there.
DOMAINS: dict[str, tuple[float, float | None]] = {
    **dict.fromkeys(names("log log10 log2 rsqrt sqrt"), (0.0, None)),
    **dict.fromkeys(names("acos asin"), (-1.0, 1.0)),
    "log1p": (-1.0, None),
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


def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
    # Libraries round the convolution before they add the bias.
    if bias is None:
        return NotImplemented
    unbiased = torch.convolution(x, weight, None, *options)
    return unbiased + bias.reshape(-1, *[1] * (x.dim() - 2))


def _scaling_last_operand(operator: Callable[..., Tensor]) -> Callable[..., Any]:
    def decomposed(*operands: Any, alpha: float = 1) -> Any:
        return NotImplemented if alpha == 1 else operator(*operands[:-1], operands[-1] * alpha)

    return decomposed


# One that returns NotImplemented leaves the call to the tables above.
DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "add": _scaling_last_operand(torch.add),
    "sub": _scaling_last_operand(torch.sub),
    "index_add": _scaling_last_operand(torch.index_add),
    "convolution": _convolution,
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
