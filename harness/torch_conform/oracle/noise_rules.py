"""How much rounding each kind of kernel may do, for `noise.py`. Names are ATen's.

A kernel that is in no table here must be stable: nearly right, for nearly its inputs.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_conform.oracle.calls import Operator
from torch_conform.oracle.rules import names

# They move, choose, compare or create values, and so add no error. Views need not be listed.
EXACT = names(
    """
    _chunk_cat _conj_physical _efficientzerotensor _local_scalar_dense _to_copy _unique2
    _unsafe_index _unsafe_masked_index _unsafe_view _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d abs adaptive_max_pool2d adaptive_max_pool3d
    alias_copy all amax amin aminmax any argmax argmin as_strided_copy as_strided_scatter
    block_diag bucketize cat ceil channel_shuffle clamp clamp_max clamp_min clone complex
    conj_physical constant_pad_nd copy copysign count_nonzero cummax cummin diag_embed
    diagonal_backward diagonal_copy diagonal_scatter embedding empty empty_like empty_strided eq
    equal expand_copy eye fill flip floor fmax fmin fmod frac fractional_max_pool2d
    fractional_max_pool3d frexp full full_like gather ge gt hardshrink hardshrink_backward hardtanh
    hardtanh_backward heaviside im2col index index_copy index_fill index_select isin isinf isnan
    isneginf isposinf kthvalue le logical_and logical_not logical_or logical_xor lt lu_unpack
    masked_fill masked_scatter masked_scatter_backward masked_select max max_pool2d_with_indices
    max_pool3d_with_indices max_unpool2d max_unpool3d maximum median min minimum mode nan_to_num
    nanmedian narrow_copy ne neg new_empty new_empty_strided new_full new_ones new_zeros nonzero
    nonzero_static ones ones_like permute_copy pixel_shuffle pixel_unshuffle reflection_pad1d
    reflection_pad2d reflection_pad3d relu repeat replication_pad1d replication_pad2d
    replication_pad3d resize resize_as roll rot90 round scalar_tensor scatter searchsorted
    select_backward select_scatter set sgn sign signbit slice_backward slice_scatter
    softshrink_backward sort split_with_sizes_copy squeeze_copy stack t_copy take threshold
    threshold_backward topk transpose_copy tril triu trunc unbind_copy unfold_copy
    unique_consecutive unique_dim unique_dim_consecutive unsafe_split unsafe_split_with_sizes
    unsqueeze_copy upsample_nearest1d upsample_nearest2d upsample_nearest3d view_copy where zero
    zeros zeros_like
    """
)
# But a Python number that these put in their result is rounded.
STORE_A_SCALAR = names(
    "clamp clamp_max clamp_min fill full full_like masked_fill new_full scalar_tensor"
)
# These stop being exact when they are given complex numbers, or one of these arguments.
EXACT_IF_REAL = names("abs sgn")
INEXACT_ARGUMENTS = ("decimals", "reduce")

# Real functions, by the units in the last place that they may err by in the type that they
# compute in. The argument is taken as exact, so the error is relative also near a zero.
ULPS = {
    **dict.fromkeys(names("add mul rsub sub"), 0),
    **dict.fromkeys(names("div reciprocal rsqrt sqrt"), 2),
    **dict.fromkeys(
        names(
            """
            acos acosh asin asinh atan atan2 atanh cos cosh erf exp exp2 expm1 hypot log log10
            log1p log2 pow sin sinh tan tanh
            """
        ),
        4,
    ),
}
OTHER_ULPS = 8
# What `erf` may add to that inside GELU, where it is usually a short polynomial.
FUSED_ERF_ULPS = 8
# Each takes a difference of the edges of a bin.
MORE_ULPS = dict.fromkeys(names("_histogramdd_from_bin_cts histogram"), 256)
# The series of an incomplete gamma function, apart from its factor in `exponent_ulps`.
MORE_ULPS |= dict.fromkeys(names("igamma igammac"), 64)

# These begin the names of functions that are differences of terms near 1 or larger, so that their
# error near a zero is absolute.
CANCELLING = (
    *("_linear_cross_entropy", "digamma", "igammac", "lgamma", "mvlgamma"),
    *("special_airy", "special_bessel", "special_spherical"),
    *("special_chebyshev", "special_shifted", "special_laguerre", "special_legendre"),
)
CANCELLING_ULPS = 64
# A recurrence rounds once for each degree of its polynomial.
RECURRENCE_ULPS = 32
# Jacobi's method, which accelerators prefer, rotates each pair of rows about this often.
JACOBI_SWEEPS = 8

# And these of kernels that compute a coordinate, whose rounding error grows with the image.
RESAMPLING = ("upsample_", "_upsample_", "grid_sampler")
# A cubic's weight is a difference of terms up to 6, each rounded.
CUBIC_ULPS = 6

# They may round slope / n, which float16 makes subnormal, before they multiply by the gradient.
SCALE_FIRST = names("huber_loss_backward mse_loss_backward smooth_l1_loss_backward")

# Elementwise, though torch does not tag them so.
POINTWISE = names(
    """
    _prelu_kernel _prelu_kernel_backward celu elu elu_backward floor_divide gelu hardsigmoid
    hardsigmoid_backward hardswish hardswish_backward leaky_relu leaky_relu_backward
    log_sigmoid_backward log_sigmoid_forward mish mish_backward polar rrelu_with_noise softplus
    softplus_backward softshrink
    """
)

# Sums of elements or of products, which must accumulate in float32 or wider.
SUMS = names("bmm cumsum dot mean mm mv nansum sum vdot")

# They round each addition to the tensor's dtype, as an atomic add does.
SCATTERED_SUMS = names(
    """
    _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward _embedding_bag_backward
    _embedding_bag_dense_backward _index_put_impl _unsafe_index_put
    _unsafe_masked_index_put_accumulate _upsample_bilinear2d_aa_backward
    adaptive_max_pool2d_backward adaptive_max_pool3d_backward avg_pool2d_backward
    avg_pool3d_backward fractional_max_pool2d_backward fractional_max_pool3d_backward
    grid_sampler_2d_backward grid_sampler_3d_backward index_add index_put index_reduce
    max_pool2d_with_indices_backward max_pool3d_with_indices_backward put reflection_pad1d_backward
    reflection_pad2d_backward reflection_pad3d_backward replication_pad1d_backward
    replication_pad2d_backward replication_pad3d_backward scatter scatter_add scatter_reduce
    unfold_backward upsample_bicubic2d_backward upsample_bilinear2d_backward
    upsample_linear1d_backward upsample_trilinear3d_backward
    """
)

# The steps of their formulas must not overflow in float16 unless the result does.
WIDE_INSIDE = names(
    """
    _fused_rms_norm _log_softmax _native_batch_norm_legit _softmax addmm addmv baddbmm
    linalg_vector_norm native_batch_norm native_group_norm native_layer_norm norm std std_mean var
    var_mean
    """
)

# Each element of the result is accurate by itself, however small it is beside the others.
# The table of `_ctc_loss` is also partly unwritten, so it has no mean to be relative to.
COMPONENTWISE = names("_ctc_loss _safe_softmax _softmax cumprod linalg_vector_norm prod std var")


def is_pointwise(operator: Operator, name: str) -> bool:
    return torch.Tag.pointwise in operator.tags or name in POINTWISE


def terms(name: str, args: Sequence[Any], inputs: list[Tensor], outputs: list[Tensor]) -> float:
    """How many terms the kernel's longest sum has, or an estimate that is not far too small."""
    if name in ("mm", "bmm", "mv", "dot", "vdot"):
        return args[0].shape[-1]  # type: ignore[no-any-return]
    if name in ("addmm", "baddbmm", "addmv"):
        return args[1].shape[-1] + 1  # type: ignore[no-any-return]
    if name == "convolution":
        return _largest_slice(args[1])
    if name == "convolution_backward":
        return max(_largest_slice(args[2]), args[0].numel() / max(args[0].shape[1], 1))
    largest = max((tensor.numel() for tensor in inputs), default=1)
    shrinkage = largest / min(
        (tensor.numel() for tensor in outputs if tensor.numel()), default=largest or 1
    )
    if name in ("sum", "nansum", "mean"):
        return shrinkage
    if name in SCATTERED_SUMS:
        return max(shrinkage, _collisions(name, args))
    sizes = [size for tensor in (*inputs, *outputs) for size in tensor.shape]
    if "linalg_" in name and name not in ("linalg_vector_norm", "linalg_cross"):
        # A factorisation passes over the matrix once for each row.
        sweeps = JACOBI_SWEEPS if name in ("_linalg_eigh", "_linalg_svd") else 1
        sizes += [sweeps * min(tensor.shape[-2:]) ** 2 for tensor in inputs if tensor.dim() > 1]
    return max([shrinkage, *sizes])


def exponent_ulps(a: Tensor, x: Tensor) -> Tensor:
    """The relative error of exp(a log x - x - lgamma a), where each term is rounded twice."""
    return 2 * (a.xlogy(x).abs() + x.abs() + a.lgamma().abs()).nan_to_num_(0.0, 0.0)


def shifted_operand(name: str) -> int | None:
    """The operand to which the kernel first adds 1, and which so loses its digits near zero."""
    if name.startswith("grid_sampler"):
        return 2 if name.endswith("backward") else 1
    return 0 if name.startswith("special_shifted") else None


def scattered_taps(name: str, args: Sequence[Any]) -> int:
    """A transposed convolution may add up the taps of its kernel in the tensor's own dtype."""
    if name == "convolution_backward":
        return math.prod(args[2].shape[2:])
    return math.prod(args[1].shape[2:]) if name == "convolution" and args[6] else 0


def _collisions(name: str, args: Sequence[Any]) -> int:
    """How many terms the indices send to one element, at most."""
    flat = [item for arg in args for item in (arg if isinstance(arg, list | tuple) else [arg])]
    indices = [x for x in flat if isinstance(x, Tensor) and x.dtype is torch.int64 and x.numel()]
    if indices and name.startswith("scatter"):
        counts = torch.zeros(args[0].shape, dtype=torch.int64)
        return int(counts.scatter_add_(args[1], indices[0], torch.ones_like(indices[0])).max())
    if "pool" in name:
        return 4  # the windows that overlap
    return min((int(x.unique(return_counts=True)[1].max()) for x in indices), default=1)


def _largest_slice(weight: Tensor) -> int:
    return max(weight.shape[:2]) * math.prod(weight.shape[2:])
