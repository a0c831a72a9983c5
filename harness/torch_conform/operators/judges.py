"""The operators that are not judged by the float64 value of their results, and how they are."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_conform.operators.calls import Call, names

_REASONS = {
    "it compiles CUDA source, and so is no operator of a port": """
        jiterator_2inputs_2outputs jiterator_4inputs_with_extra_args jiterator_binary
        jiterator_binary_return_by_ref jiterator_unary""",
    "it has no CPU kernel to be the reference": """
        torch.ops.aten._efficient_attention_forward torch.ops.aten._flash_attention_forward
        F.batch_norm.without_cudnn""",
    "it takes float8 matrices, whose scaling recipes differ from chip to chip": """
        torch._scaled_mm torch._scaled_mm_v2""",
    "it returns complex32, which torch calls experimental": "chalf",
    "sparse tensors are a back end of their own": """
        sparse.mm.reduce sparse.sampled_addmm to_sparse""",
}
NOT_JUDGED = {name: reason for reason, text in _REASONS.items() for name in names(text)}

# Only the shape, dtype and device are defined.
UNINITIALISED = names("empty empty_like empty_permuted empty_strided new_empty new_empty_strided")

# The answer depends on the dtype itself, so it is the CPU's in that dtype, exactly.
CASTS = names("bfloat16 bool byte cdouble cfloat char double float half int long short to")
IN_OWN_DTYPE = CASTS | names("copy_ hash_tensor nan_to_num nextafter")

# They address the storage, so their operands keep the layout that the sample gave them.
READ_STORAGE = names(
    """
    as_strided as_strided.partial_views as_strided_copy as_strided_scatter resize_ resize_as_
    """
)

# With two tensors of one dtype, IEEE 754 leaves them one answer.
CORRECTLY_ROUNDED = names("__radd__ __rmul__ __rsub__ add mul rsub sub")

# IEEE 754 also fixes the sign of a zero that these give.
SIGN_THEIR_ZEROS = names("abs ceil copysign floor neg trunc")

# Their backward pass selects, and does not multiply by a mask, so a dropped infinity leaves 0.
MASK_THEIR_GRADIENT = names(
    """
    clamp clamp_max clamp_min F.hardshrink F.hardtanh F.relu F.relu6 F.softshrink F.threshold
    masked_fill tril triu where
    """
)

TAKE_A_DTYPE = names("cumprod cumsum linalg.vector_norm log_softmax mean nansum prod softmax sum")

# Which of several equal elements gets the gradient is not defined.
CHOOSE_AMONG_TIES = names(
    "cummax cummin kthvalue masked.median median msort nanmedian nanquantile quantile sort topk"
)

# In 16 bits, torch's own CPU or CUDA kernel loses more digits than it must. test_precision reports
# that, and the other tests allow it, so that one defect does not fail them all on some seeds.
IMPRECISE_IN_TORCH = names(
    """
    addbmm cumprod cumsum cumulative_trapezoid erf F.adaptive_avg_pool3d F.grid_sample
    grid_sampler_2d grid_sampler_3d logcumsumexp masked.cumprod masked.cumsum nanmean nansum prod
    special.i0e _segment_reduce.lengths
    """
)

# The CPU composes them of several kernels, but in float32 whatever the dtype.
FUSED = names("F.rms_norm F.scaled_dot_product_attention")

# Their gradient divides by the operand, which a probe must be told to do.
PRODUCTS = names("cumprod masked.cumprod masked.prod prod")

# A probe misses their complex gradient: a disturbed maximum norm equals none of its elements.
UNSEEN_COMPLEX_GRADIENT = names("linalg.norm linalg.vector_norm norm norm.inf")

# With one dimension to transform, code that every device shares never writes to `out=`.
OUT_IS_BROKEN_IN_TORCH = names("fft.ihfft2 fft.ihfftn")

# CUDA has no kernel for their `out=`, so a port need not have one.
OUT_IS_OPTIONAL = names("narrow_copy")

#: From a call and its results, all widened and on the CPU, to values that are unique.
Properties = Callable[[Call, list[Tensor]], list[Tensor]]


def _argument(call: Call, position: int, name: str, default: Any) -> Any:
    return call.args[position] if position < len(call.args) else call.kwargs.get(name, default)


def _chosen(dim_position: int, distinct: bool = False) -> Properties:
    """Any indices will do that point at the values."""

    def properties(call: Call, results: list[Tensor]) -> list[Tensor]:
        source, indices = call.args[0], results[-1]
        if indices.dtype is not torch.int64 or not source.dim() or call.kwargs.get("stable"):
            return results
        dim = _argument(call, dim_position, "dim", -1)
        if indices.dim() < source.dim():
            indices = indices.unsqueeze(dim)
        inside = indices.clamp(0, max(source.shape[dim] - 1, 0))
        found = [*results[:-1], source.gather(dim, inside), indices == inside]
        return [*found, indices.sort(dim).values.diff(dim=dim) > 0] if distinct else found

    return properties


def _median(call: Call, results: list[Tensor]) -> list[Tensor]:
    return results if len(results) == 1 else _chosen(1)(call, results)


def _mode(call: Call, results: list[Tensor]) -> list[Tensor]:
    """Any value will do that is as frequent as the most frequent."""
    source, dim = call.args[0], _argument(call, 1, "dim", -1)
    if not source.dim():
        return results
    values, pointed_at, inside = _chosen(1)(call, results)
    values = values.reshape(pointed_at.shape)
    return [(source == values).sum(dim), values == pointed_at, inside]


def _topk(call: Call, results: list[Tensor]) -> list[Tensor]:
    values, indices = results
    if not _argument(call, 4, "sorted", True) and values.dim():
        dim = _argument(call, 2, "dim", -1)
        values, order = values.sort(dim)
        indices = indices.gather(dim, order)
    return _chosen(2, distinct=True)(call, [values, indices])


def _gram(columns: Tensor) -> Tensor:
    """Ones where the columns are orthonormal. Zeros would have no scale for their bound."""
    return columns.detach().mH @ columns.detach() + 1


def _svd(returns_v: bool) -> Properties:
    def properties(call: Call, results: list[Tensor]) -> list[Tensor]:
        u, s, v = results
        v, rank = v if returns_v else v.mH, s.shape[-1]
        return [s, u[..., :rank] * s.unsqueeze(-2) @ v[..., :rank].mH, _gram(u), _gram(v)]

    return properties


def _eigh(call: Call, results: list[Tensor]) -> list[Tensor]:
    values, vectors = results
    return [values, vectors * values.unsqueeze(-2) @ vectors.mH, _gram(vectors)]


def _eigvals(call: Call, results: list[Tensor]) -> list[Tensor]:
    """They come in any order."""
    return [results[0].real.sort().values, results[0].imag.sort().values, results[0].prod(-1)]


def _eig(call: Call, results: list[Tensor]) -> list[Tensor]:
    values, vectors = results
    rebuilt = vectors * values.unsqueeze(-2) @ torch.linalg.inv_ex(vectors).inverse
    return [*_eigvals(call, results), rebuilt, torch.linalg.vector_norm(vectors, dim=-2)]


def _qr(call: Call, results: list[Tensor]) -> list[Tensor]:
    q, r = results
    return [r.abs()] if q.dim() < 2 else [q @ r, _gram(q), r.abs()]


def _lu(call: Call, results: list[Tensor]) -> list[Tensor]:
    """Pivots that tie, or nearly, may be taken in either order."""
    p, lower, upper = results
    product = p @ lower @ upper if p.numel() else lower @ upper
    return [product, lower.triu(), upper.tril(-1)]


def _lu_factor(call: Call, results: list[Tensor]) -> list[Tensor]:
    factors, pivots, *info = results
    inside = pivots.clamp(1, max(factors.shape[-2], 1))
    return [_lu(call, list(torch.lu_unpack(factors, inside)))[0], pivots == inside, *info]


def _lstsq(call: Call, results: list[Tensor]) -> list[Tensor]:
    """What else it returns depends on the driver."""
    return results[:1]


def _any_branch(call: Call, results: list[Tensor]) -> list[Tensor]:
    """A complex logarithm is defined only up to whole turns."""
    return [results[0].real, (1j * results[0].imag).exp()]


PROPERTIES: dict[str, Properties] = {
    **dict.fromkeys(names("argsort sort"), _chosen(1, distinct=True)),
    **dict.fromkeys(names("cummax cummin"), _chosen(1)),
    "mode": _mode,
    **dict.fromkeys(names("median nanmedian"), _median),
    "kthvalue": _chosen(2),
    "topk": _topk,
    "svd": _svd(returns_v=True),
    "linalg.svd": _svd(returns_v=False),
    "linalg.eigh": _eigh,
    "linalg.eig": _eig,
    "linalg.eigvals": _eigvals,
    **dict.fromkeys(names("linalg.qr qr"), _qr),
    "linalg.lu": _lu,
    **dict.fromkeys(names("linalg.lu_factor linalg.lu_factor_ex lu"), _lu_factor),
    "linalg.lstsq": _lstsq,
}
COMPLEX_PROPERTIES: dict[str, Properties] = {"logcumsumexp": _any_branch}

# Results that are scratch space for the backward pass, whose form each back end chooses.
PUBLIC_RESULTS = {
    **dict.fromkeys(names("_batch_norm_with_update _native_batch_norm_legit native_batch_norm"), 1),
    **dict.fromkeys(names("linalg.lstsq native_group_norm native_layer_norm"), 1),
}

# These promise their result's strides.
VIEWS = names(
    """
    H T as_strided broadcast_to chunk diagonal expand expand_as flatten linalg.diagonal mT movedim
    narrow permute reshape select slice split split_with_sizes squeeze squeeze.multiple t transpose
    unbind unflatten unfold unsqueeze view view_as view_as_complex view_as_real
    """
)
KEEP_LAYOUT = names(
    """
    abs add clone contiguous div.no_rounding_mode empty_like empty_strided eq exp F.relu full_like
    half mul neg ones_like sigmoid sub tanh to zeros_like
    """
)
