"""The kernels, and the forms of kernels, that no operator of `op_db` reaches."""

from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import Call, call
from torch_conform.calls.tensors import FLOATS
from torch_conform.calls.values import EVERY_DTYPE, EVERY_FLOAT, INTEGERS, Domain, Draw
from torch_conform.ops.direct import inside, kernel
from torch_conform.ops.elementwise import ELEMENTWISE
from torch_conform.ops.layers import NORMALISATION, RESAMPLING, SOFTMAX
from torch_conform.ops.products import CONVOLUTION, MATMUL
from torch_conform.ops.rules import EXACT
from torch_conform.ops.spec import Family, Recipe, define

aten = torch.ops.aten
WIDE = (torch.float32, torch.float64)

# The `out=` and in-place forms of kernels that torch's own functions call in one form only

for _name in ("elu", "gelu", "glu", "hardshrink", "hardsigmoid", "hardtanh", "leaky_relu"):
    inside(f"F.{_name}", f"{_name} {_name}_backward")
for _name in ("silu", "softplus", "softshrink", "threshold", "huber_loss", "mse_loss"):
    inside(f"F.{_name}", f"{_name} {_name}_backward")
for _name in ("binary_cross_entropy", "smooth_l1_loss"):
    inside(f"F.{_name}", f"{_name} {_name}_backward")
for _name in ("logit", "sigmoid", "tanh"):
    inside(_name, f"{_name}_backward")
for _name in ("hardswish", "mish", "relu"):
    inside(f"F.{_name}", _name)
inside("F.logsigmoid", "log_sigmoid_forward log_sigmoid_backward")
inside("softmax", "_softmax_backward_data")
inside("log_softmax", "_log_softmax_backward_data")
inside("F.nll_loss", "nll_loss_forward nll_loss2d_forward", public_results=1, properties=None)
inside("F.nll_loss", "nll_loss_backward nll_loss2d_backward")
inside("F.multilabel_margin_loss", "multilabel_margin_loss_forward", public_results=1)
inside("F.multilabel_margin_loss", "multilabel_margin_loss_backward", also_right=None)
inside("F.multi_margin_loss", "multi_margin_loss")
inside("F.multi_margin_loss", "multi_margin_loss_backward", also_right=None)
for _n in (2, 3):
    inside(f"F.avg_pool{_n}d", f"avg_pool{_n}d_backward")
    inside(f"F.max_pool{_n}d", f"max_pool{_n}d_with_indices max_pool{_n}d_with_indices_backward")
    inside(f"F.adaptive_max_pool{_n}d", f"adaptive_max_pool{_n}d adaptive_max_pool{_n}d_backward")
    _fractional = f"fractional_max_pool{_n}d"
    inside(f"F.{_fractional}", f"{_fractional} {_fractional}_backward", dtypes=WIDE)
    inside(f"F.max_unpool{_n}d", f"max_unpool{_n}d", also_right=None)
for _n in (1, 2, 3):
    inside("F.pad.reflect", f"reflection_pad{_n}d reflection_pad{_n}d_backward")
    inside("F.pad.replicate", f"replication_pad{_n}d replication_pad{_n}d_backward")
    inside("F.interpolate.nearest", f"upsample_nearest{_n}d upsample_nearest{_n}d_backward")
    _exact = f"_upsample_nearest_exact{_n}d"
    inside("F.interpolate.nearest-exact", f"{_exact} {_exact}_backward")
for _name in ("linear1d", "bilinear2d", "bicubic2d", "trilinear3d"):
    inside(f"F.interpolate.{_name[:-2]}", f"upsample_{_name} upsample_{_name}_backward")
inside("_upsample_bilinear2d_aa", "_upsample_bilinear2d_aa _upsample_bilinear2d_aa_backward")
inside("F.unfold", "im2col")
inside("native_batch_norm", "native_batch_norm", dtypes=WIDE)
inside("_native_batch_norm_legit", "_native_batch_norm_legit", dtypes=WIDE)
inside("_batch_norm_with_update", "_batch_norm_with_update", dtypes=WIDE)
inside("fft.rfft", "_fft_r2c")
inside("fft.irfft", "_fft_c2r")
inside("linalg.eigh", "_linalg_eigh")
inside("linalg.slogdet", "_linalg_slogdet")
inside("linalg.solve", "_linalg_solve_ex")
inside("masked_select", "masked_select")


def _inner(names: str, *recipes: Recipe, **facts: Any) -> None:
    """Kernels that get their recipes' calls, and no hostile ones."""
    kernel(names, None, *recipes, is_inner=True, **facts)


def _pair(t: Draw) -> tuple[Tensor, Tensor]:
    return t(5, 37), t(5, 37)


_inner(
    "eq ge gt le lt ne eq_.Scalar ge_.Scalar gt_.Scalar le_.Scalar lt_.Scalar ne_.Scalar",
    lambda t: call(t.index(3, 5, 37).to(t.dtype), 1),
    dtypes=(*EVERY_FLOAT, *INTEGERS),
)
_inner("clamp_max clamp_min", lambda t: call(t(5, 37), t.number(0.5)), dtypes=(*WIDE, torch.int64))
_inner("index", lambda t: call(t(9, 7), [None, t.index(7, 3, 4)]), dtypes=EVERY_DTYPE)
_inner("adaptive_avg_pool2d", lambda t: call(t(2, 3, 7, 9), [3, 4]))
_inner("adaptive_avg_pool3d", lambda t: call(t(2, 3, 5, 7, 9), [2, 3, 4]), dtypes=WIDE)
_inner(
    "norm", lambda t: call(t(5, 37), 3, [1]), lambda t: call(t(5, 9), 1, [0], False, dtype=t.dtype)
)
_inner("max min", lambda t: call(t(5, 37)), out_names=("out",))
_inner("bucketize", lambda t: call(t.number(0.5), t.ascending(9)), out_names=())
_inner("range", lambda t: call(-3, 30, 3, **t.options), dtypes=(*WIDE, torch.int64))
_inner("dequantize", lambda t: call(t(5, 37)), dtypes=WIDE[:1])
_inner("isin", lambda t: call(t.index(4, 37), 2), lambda t: call(2, t.index(4, 3)), dtypes=INTEGERS)
_inner(
    "scatter",
    lambda t: call(t(5, 9), 1, t.index(9, 5, 7), t(5, 7), reduce="add"),
    lambda t: call(t(5, 9), 0, t.index(5, 3, 9), t.number(1.5), reduce="multiply"),
    dtypes=(*WIDE, torch.int64),
)
_inner("_aminmax", lambda t: call(t(5, 37)), lambda t: call(t(5, 37), 1, True))
_inner("_stack", lambda t: call([t(3, 4), t(3, 4)], 1), dtypes=EVERY_DTYPE, has_out=False)
_inner(
    "_cummax_helper _cummin_helper",
    lambda t: call(t(5, 37), t(5, 37), t.index(99, 5, 37), 1),
    dtypes=WIDE,
)
_inner(
    "unique_dim_consecutive",
    lambda t: call(t.index(2, 37, 2).to(t.dtype), 0, True, True),
    dtypes=(*WIDE, torch.int64),
)
_inner(
    "nonzero_static.out",
    lambda t: call(t.sparse(5, 9), size=40, out=t.index(9, 40, 2)),
    dtypes=WIDE,
)
_inner(
    "rrelu_with_noise.out",
    lambda t: call(t(5, 37), torch.zeros(5, 37, dtype=t.dtype), out=t(5, 37)),
    dtypes=WIDE,
    has_values=True,
)
_inner(
    "_compute_linear_combination.out",  # it adds to what is there
    lambda t: call(t(4, 5, 6), t(3, 4), out=torch.zeros(3, 5, 6, dtype=t.dtype)),
    dtypes=WIDE,
)
_inner("is_set_to", lambda t: call(*_pair(t)), has_values=True)
_inner("linalg__powsum", lambda t: call(t(5, 37), 3, [1]))
_inner(
    "_compute_linear_combination", lambda t: call(t(4, 5, 6), t(3, 4)), dtypes=WIDE, has_out=False
)
_inner("batch_norm_update_stats", lambda t: call(t(4, 3, 9), t(3), t(3), 0.25), dtypes=WIDE)
_inner(
    "_standard_gamma_grad", lambda t: call(*(t.between(0.5, 4, 37) for _ in "ax")), dtypes=WIDE[1:]
)
_inner(
    "_dirichlet_grad",
    lambda t: call(t.between(0.1, 0.9, 37), t.between(0.5, 2, 37), t.between(3, 5, 37)),
    dtypes=WIDE[1:],
)

# Elementwise

_SHIFT = Domain(0, 7)
kernel(
    "__lshift__ __rshift__ __ilshift__ __irshift__",
    ELEMENTWISE,
    lambda t, rows=5, n=37: call(t(rows, n), t(rows, n, domain=_SHIFT)),
    lambda t: call(t(5, 37), 3),
    dtypes=INTEGERS,
    rule=EXACT,
    is_inner=True,
)
kernel(
    "_add_relu",
    ELEMENTWISE,
    lambda t, rows=5, n=37: call(t(rows, n), t(rows, n), alpha=t.number(2.5)),
    dtypes=WIDE,
    is_inner=True,
)
_inner("_add_relu_ _add_relu.Scalar", lambda t: call(t(5, 37), 0.5), dtypes=WIDE)
_inner("glu_jvp", lambda t: call(t(5, 9), t(5, 18), t(5, 18), 1), dtypes=WIDE)
_inner(
    "glu_backward_jvp",
    lambda t: call(t(5, 18), t(5, 9), t(5, 18), t(5, 9), t(5, 18), 1),
    dtypes=WIDE,
)


def _steps(t: Draw, *shape: int) -> Tensor:
    """Powers of two, by which a quotient is exact and so rounds one way only."""
    return (2.0 ** -t.index(5, *shape)).float()


def _zero_points(t: Draw, count: int) -> Tensor:
    return t.index(9, count).int()


_QUANTISES: dict[str, Any] = {"dtypes": WIDE[:1], "in_own_dtype": True, "is_inner": True}
kernel(
    "fake_quantize_per_tensor_affine",
    ELEMENTWISE,
    lambda t, rows=5, n=37: call(t(rows, n), 0.125, 3, -8, 15),
    backward=True,
    **_QUANTISES,
)
kernel(
    "fake_quantize_per_tensor_affine.tensor_qparams",
    None,
    lambda t: call(t(5, 37), _steps(t, 1), _zero_points(t, 1), 0, 15),
    backward=True,
    **_QUANTISES,
)
kernel(
    "fake_quantize_per_channel_affine",
    ELEMENTWISE,
    lambda t, rows=5, n=37: call(t(rows, n), _steps(t, rows), _zero_points(t, rows), 0, 0, 15),
    backward=True,
    **_QUANTISES,
)


def _learnable(t: Draw, channels: int, *axis: int) -> Call:
    """In sixteenths, whose gradients add up exactly in any order."""
    x, incoming = (t.index(65, 5, 9).sub(32).div(16) for _ in range(2))
    x += 1 / 64  # off the ties, which go the other way if an odd zero point is added first
    parameters = _steps(t, channels), _zero_points(t, channels).float()
    return call(incoming, x, *parameters, *axis, 0, 15, 1.0)


def _learns(unit: str, *options: int) -> None:
    name = f"_fake_quantize_learnable_per_{unit}_affine"
    kernel(name, None, lambda t: call(*_learnable(t, *options).args[1:]), **_QUANTISES)
    kernel(f"{name}_backward", None, lambda t: _learnable(t, *options), **_QUANTISES)


_learns("tensor", 1)
_learns("channel", 5, 0)

# Layers

kernel(
    "_weight_norm",
    NORMALISATION,
    # Never empty: the CPU's kernel would divide by zero, and end the reference's process.
    lambda t, rows=5, n=37: call(t(rows + 1, n + 1), t(rows + 1, 1), 0),
    lambda t, rows=5, n=37: call(t(rows + 1, n + 1), t(1, n + 1), 1),
    fixed_scalars=True,
    backward=True,
    needed=FLOATS,
    fixed_arguments="dim",
)


def _hidden(t: Draw, *shape: int) -> Tensor:
    """A mask that hides some elements of each row, and never all."""
    return t.mask(*shape) & (t.positions(shape[-1]) > 0)


kernel(
    "_masked_softmax",
    SOFTMAX,
    lambda t, rows=5, n=37: call(t(rows, n), _hidden(t, rows, n), 1, 2),
    lambda t: call(t(2, 4, 9, 9), _hidden(t, 2, 9), 3, 1),
    lambda t: call(t(2, 4, 9, 9), _hidden(t, 9, 9), 3, 0),
    is_inner=True,
)
_inner(
    "_masked_softmax_backward",
    lambda t: call(t(5, 37), t(5, 37).softmax(1) * ~(m := _hidden(t, 5, 37)), m, 1),
    dtypes=WIDE,
)
kernel(
    "_addmm_activation",
    MATMUL,
    lambda t, m=5, k=19, n=7: call(t(n), t(m, k), t(k, n)),
    lambda t: call(t(128), t(128, 128), t(128, 128), beta=0.5, alpha=2),
    fixed_arguments="use_gelu",  # CUDA's is the approximation by tanh, and the CPU's is not
)
for _name in ("bicubic2d_aa", "lanczos2d_aa"):
    kernel(
        f"_upsample_{_name}",
        RESAMPLING,
        lambda t, b=2, c=3, w=6: call(t(b, c, 5, 2 * w + 1), [3, w], False),
        dtypes=WIDE,
        is_inner=True,
    )
    _inner(
        f"_upsample_{_name}_backward",
        lambda t: call(t(2, 3, 3, 6), [3, 6], [2, 3, 5, 13], False),
        dtypes=WIDE,
    )
_inner(
    "adaptive_avg_pool3d_backward",
    lambda t: call(t(2, 3, 2, 3, 4), t(2, 3, 5, 7, 9), grad_input=t(2, 3, 5, 7, 9)),
    dtypes=WIDE,
    has_out=False,
)
_inner("col2im", lambda t: call(t(2, 12, 20), [4, 5], [2, 3], [2, 1], [1, 1], [1, 1]))


def _convolves(dims: int, *options: int) -> Recipe:
    def recipe(t: Draw) -> Call:
        operands = t(2, 3, *[6] * dims), t(3, 3, *[2] * dims), [2] * dims, t(3)
        return call(*operands, *([each] * dims for each in options))

    return recipe


_CONVOLVES: dict[str, Any] = {"dtypes": WIDE, "is_inner": True}
kernel("_slow_conv2d_forward", CONVOLUTION, _convolves(2, 2, 1), **_CONVOLVES)
kernel("slow_conv3d_forward", CONVOLUTION, _convolves(3, 2, 1), **_CONVOLVES)
for _n in (2, 3):
    kernel(f"slow_conv_dilated{_n}d", CONVOLUTION, _convolves(_n, 1, 1, 2), **_CONVOLVES)
    kernel(f"slow_conv_transpose{_n}d", CONVOLUTION, _convolves(_n, 2, 1, 1, 1), **_CONVOLVES)
_inner(
    "_slow_conv2d_backward",
    lambda t: call(t(2, 4, 5, 5), t(2, 3, 6, 6), t(4, 3, 2, 2), [2, 2], [1, 1], [0, 0], [True] * 3),
    dtypes=WIDE,
    has_out=False,
)
_inner(
    "_slow_conv2d_backward.grad_input",
    lambda t: call(
        *(t(2, 4, 5, 5), t(2, 3, 6, 6), t(4, 3, 2, 2), [2, 2], [1, 1], [0, 0]),
        grad_input=t(2, 3, 6, 6),
        grad_weight=t(4, 3, 2, 2),
        grad_bias=t(4),
    ),
    dtypes=WIDE,
)
_inner(
    "_scaled_dot_product_flash_attention_for_cpu",
    lambda t: call(*(t(2, 2, 19, 8) for _ in "qkv"), is_causal=True),
    dtypes=WIDE[1:],
    backward=True,
)
_inner("_transform_bias_rescale_qkv", lambda t: call(t(2, 5, 48), t(48), 2), dtypes=WIDE[:1])
_inner(
    "_native_multi_head_attention",
    lambda t: call(*(t(2, 5, 16) for _ in "qkv"), 16, 2, t(48, 16) / 4, t(48), t(16, 16), t(16)),
    dtypes=WIDE,
)


def _encoder_layer(t: Draw) -> Call:
    attention = t(48, 16) / 4, t(48), t(16, 16) / 4, t(16)
    norms, feed_forward = (t(16) for _ in range(4)), (t(24, 16) / 4, t(24), t(16, 24) / 4, t(16))
    return call(t(2, 5, 16), 16, 2, *attention, False, True, 1e-5, *norms, *feed_forward)


_inner("_transformer_encoder_layer_fwd", _encoder_layer, dtypes=WIDE)


def _cell(gates: int, states: int = 1) -> Recipe:
    def recipe(t: Draw, b: int = 3, width: int = 7) -> Call:
        n = 33 if max(b, width) < 2**13 else 3  # not to be varied, as a weight has its square
        state = [t(b, n) for _ in range(states)]
        # As small as a module's, or the gates would saturate.
        weights = (t.between(-0.25, 0.25, gates * n, *rest) for rest in ([width], [n], [], []))
        return call(t(b, width), state if state[1:] else state[0], *weights)

    return recipe


RECURRENT = Family(specials=(), multiplies_matrices=True)
_CELL: dict[str, Any] = {"backward": True, "needed": FLOATS}
kernel("lstm_cell", RECURRENT, _cell(4, states=2), **_CELL)
kernel("gru_cell", RECURRENT, _cell(3), **_CELL)
kernel("rnn_tanh_cell", RECURRENT, _cell(1), **_CELL)

# Integers and indices


def _bytes(t: Draw, *shape: int) -> Tensor:
    return t.index(256, *shape).sub(128).to(torch.int8)


_inner("_int_mm", lambda t: call(_bytes(t, 32, 64), _bytes(t, 24, 64).T), dtypes=[torch.int8])
_inner(
    "_weight_int8pack_mm",
    lambda t: call(t(5, 64), _bytes(t, 24, 64), t.between(0.01, 0.02, 24)),
    dtypes=WIDE[:1],
    reference=lambda x, weight, scales: x @ weight.T.to(x.dtype) * scales,
)
_INDICES = (torch.int64, torch.int32)
_inner(
    "_convert_indices_from_coo_to_csr",
    lambda t: call(t.index(9, 37).sort().values.to(t.dtype), 11),
    dtypes=_INDICES,
)


def _offsets(*lengths: int) -> Tensor:
    return torch.tensor([0, *lengths]).cumsum(0)


_inner(
    "_convert_indices_from_csr_to_coo",
    lambda t: call(_offsets(3, 0, 5).to(t.dtype), t.index(9, 8).to(t.dtype)),
    dtypes=_INDICES,
)
_inner("_jagged_to_padded_dense_forward", lambda t: call(t(8, 7), [_offsets(3, 0, 5)], [4], 0.5))
_inner("_padded_dense_to_jagged_forward", lambda t: call(t(3, 5, 7), [_offsets(3, 0, 5)], 8))
_inner(
    "_nested_tensor_from_mask_left_aligned",
    lambda t: call(t(3, 5, 7), t.positions(5) < t.index(5, 3, 1)),
    lambda t: call(t(3, 5, 7), t.positions(5).expand(3, 5) > 1),
    dtypes=WIDE[:1],
    unchecked="",
)
_inner(
    "_ctc_loss",
    lambda t: call(_log_chances(t, 9, 2, 5), t.index(4, 2, 3) + 1, *_lengths()),
    dtypes=WIDE,
    backward=True,
    public_results=1,
)


def _bag_gradient(t: Draw) -> Call:
    sizes, no_maxima = torch.tensor([3, 1, 5]), torch.zeros(3).long()
    bags = torch.arange(3).repeat_interleave(sizes)
    return call(t(3, 7), t.index(6, 9), bags, sizes, no_maxima, 6, False, 1, None)


_inner("_embedding_bag_dense_backward", _bag_gradient, dtypes=WIDE)


def _log_chances(t: Draw, *shape: int) -> Tensor:
    return t(*shape).detach().log_softmax(-1).requires_grad_(t.backward)


def _lengths() -> tuple[Tensor, Tensor]:
    return torch.tensor([9, 8]), torch.tensor([3, 2])


# Why the rest are not judged

define(
    "quantize_per_* quantized_* _empty*_quantized _make_per_*_quantized_tensor",
    unchecked="quantized tensors are a back end of their own",
)
define("_nested_*", unchecked="nested tensors are a back end of their own")
define("_to_sparse* _spdiags sspaddmm _validate_*", unchecked="it needs the capability 'sparse'")
define("_foobar _test_*", unchecked="it is for torch's own tests")
define("_make_dep_token _functional_assert_async", unchecked="it is a marker for torch.export")
define("from_file", unchecked="it maps a file into the host's memory")
define("_scaled_mm_v2", unchecked="its scaling recipes differ from chip to chip")
define("*int4pack*", unchecked="each back end packs its 4-bit weights in its own way")
