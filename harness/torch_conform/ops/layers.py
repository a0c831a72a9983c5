"""Pooling, resampling, normalisation and losses."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from torch_conform.calls import Call, UncheckableError, call, leaves, values
from torch_conform.calls.values import Draw
from torch_conform.ops.gradients import Results, gradients_of
from torch_conform.ops.movement import SCATTERS
from torch_conform.ops.properties import Named, any_nan, pooled
from torch_conform.ops.reductions import no_empty_integers
from torch_conform.ops.rounding import LENIENT, Arithmetic, underflow
from torch_conform.ops.rules import EXACT, SELECTS, WIDE_INSIDE, Args, Kind, Rule
from torch_conform.ops.spec import NAN, Adjustment, Family, Recipe, define

aten = torch.ops.aten


def _signal(*args: Any, **kwargs: Any) -> Recipe:
    return lambda t, b=2, c=3, n=9: call(t(b, c, n + 2), *args, **kwargs)


def _image(*args: Any, **kwargs: Any) -> Recipe:
    return lambda t, b=2, c=3, h=5, w=6: call(t(b, c, h + 1, w + 1), *args, **kwargs)


def _volume(*args: Any, **kwargs: Any) -> Recipe:
    return lambda t, c=3, d=4, h=2, w=3: call(t(1, c, d + 1, h + 1, w + 1), *args, **kwargs)


def _clear_windows(pool: Callable[..., Any]) -> Adjustment:
    """A fractional pool's windows may be placed in 16 bits, as on the CPU, or in more."""

    def adjust(call: Call) -> Call:
        if (starts := call.kwargs.get("_random_samples")) is not None and starts.itemsize == 2:
            both = call, call.with_tensors(tensor.double() for tensor in call.tensors)
            if not torch.equal(*(leaves(pool(*c.args, **c.kwargs))[0].double() for c in both)):
                raise UncheckableError("16 bits cannot say where a window starts")
        return call

    return adjust


def _no_window_of_padding(pool: Callable[..., Any]) -> Adjustment:
    """Dilation can make a window miss the input. Its index is then outside, for the gradient."""

    def adjust(call: Call) -> Call:
        zeros = call.with_tensors(torch.zeros(tensor.shape) for tensor in call.tensors)
        try:
            maxima = leaves(pool(*zeros.args, **zeros.kwargs))[0]
        except Exception:
            return call  # the reference says why it is not valid
        if maxima.isinf().any():
            raise UncheckableError("a window holds only padding")
        return call

    return adjust


POOLING = Family((values.negative, values.huge, values.halves))
POOLING("F.avg_pool1d", _signal(3, 2, 1))
POOLING("F.max_pool1d", _signal(3, 2, 1), adjust=_no_window_of_padding(functional.max_pool1d))
POOLING(
    "F.avg_pool2d",
    *(_image(2, 2, 1), _image(3, 2, 1)),
    lambda t: call(t(2, 3, 8, 9), 3, 2, 1, ceil_mode=True, count_include_pad=False),
    lambda t: call(t(1, 2, 64, 64), 64),
    lambda t: call(t(2, 3, 8, 9), 2, divisor_override=3),
)
POOLING(
    "F.max_pool2d",
    *(_image(2, 2, 1), _image(3, 2, 1)),
    lambda t: call(t(2, 3, 8, 9), 3, 2, 1, ceil_mode=True, return_indices=True),
    adjust=_no_window_of_padding(functional.max_pool2d),
    properties=any_nan(2),
)
POOLING("F.avg_pool3d", _volume(2), lambda t: call(t(1, 2, 4, 4, 5), 2, divisor_override=3))
POOLING("F.max_pool3d", _volume(2), adjust=_no_window_of_padding(functional.max_pool3d))
POOLING("F.adaptive_avg_pool1d F.adaptive_max_pool1d", _signal(2))
POOLING(
    "F.adaptive_avg_pool2d F.adaptive_max_pool2d",
    _image((2, 2)),
    lambda t: call(t(1, 2, 64, 64), 1),
    lambda t: call(t(1, 2, 96, 96), 2),
    lambda t: call(t(2, 3, 4, 5), (4, 5)),
)
POOLING("F.adaptive_avg_pool3d _adaptive_avg_pool3d", _volume((2, 1, 2)), leniency=LENIENT)
POOLING("F.adaptive_max_pool3d", _volume((2, 1, 2)))
define("F.fractional_max_pool2d", adjust=_clear_windows(functional.fractional_max_pool2d))
define("F.fractional_max_pool3d", adjust=_clear_windows(functional.fractional_max_pool3d))
define("fractional_max_pool2d fractional_max_pool3d", rule=EXACT)
_PICKS = {"rule": SELECTS, "opaque_indices": True}
define("adaptive_max_pool2d max_pool2d_with_indices", properties=pooled(2), **_PICKS)
define("adaptive_max_pool3d max_pool3d_with_indices", properties=pooled(3), **_PICKS)
_OVERLAPS = Rule(atomic=True, terms=lambda args, shrinkage: max(shrinkage, 4))  # windows that do
define("max_pool2d_with_indices_backward", rule=replace(_OVERLAPS, kind=Kind.SUM))
define("*_pool[23]d*_backward", rule=_OVERLAPS)


def _coordinate_error(args: Args, result: Tensor, _: float, arithmetic: Arithmetic) -> float:
    """A coordinate has its scale's rounding and its own. A cubic's weights have terms up to 6."""
    images = [x for x in (result, *args) if isinstance(x, Tensor) and x.is_floating_point()]
    longest = max(max(image.shape[2:], default=1) for image in images)
    return float(result.abs().nan_to_num_(0.0, 0.0).max()) * (2 * longest + 6) * arithmetic.sum_unit


def _fixed_grid(call: Call) -> Call:
    """The grid's gradient jumps at each pixel, and 16 bits cannot say on which side a point is."""
    image, grid = call.tensors
    return call.with_tensors([image, grid.detach()]) if grid.itemsize == 2 else call


def _unchanged(mode: str) -> Recipe:
    return lambda t: call(t(2, 3, 4, 5), size=(4, 5), mode=mode)


def _require_two_columns(size: Sequence[int]) -> None:
    if size[-1] == 1 < size[0]:
        raise UncheckableError("the CPU's kernel is wrong for one column, so is no reference")


def _antialiased(call: Call) -> Call:
    if size := call.argument(1, "output_size"):
        _require_two_columns(size)
    return call


def _pixels_are_settled(call: Call) -> Call:
    """torch's own kernels differ in their short cuts, and in the digits of a pixel's position."""
    space, mode = call.tensors[0].shape[2:], call.kwargs.get("mode", "nearest")
    sizes, factors = (
        [value] * len(space) if not isinstance(value, list | tuple) else value
        for value in (call.argument(1, "size"), call.argument(2, "scale_factor"))
    )
    is_separable = call.tensors[0].dtype is torch.uint8 and mode in ("bilinear", "bicubic")
    if (call.kwargs.get("antialias") or is_separable) and space:
        _require_two_columns(
            [size or int(n * (f or 0)) for n, size, f in zip(space, sizes, factors, strict=False)]
        )
    for old, size, factor in zip(space, sizes, factors, strict=False):
        new = size or int(old * (factor or 0))
        is_scaled = factor and not call.kwargs.get("recompute_scale_factor")
        if is_scaled and new != old * factor and new in (old, 2 * old):
            raise UncheckableError("a kernel may ignore a scale factor that its size rounds away")
        if new and mode.startswith("nearest"):
            step = 1 / factor if is_scaled else old / new
            centres = torch.arange(new, dtype=torch.float64) + 0.5 * (mode != "nearest")
            positions = centres * step
            # Even the float64 kernel rounds a position to float32 before it takes the floor.
            others = positions + 2**-30, positions.float(), centres.float() * step
            if not all(torch.equal(positions.long(), each.long()) for each in others):
                raise UncheckableError("one rounding decides which of two pixels is nearest")
    return call


def _interpolates(mode: str, *recipes: Recipe) -> None:
    facts = {"fixed_scalars": True, "picks_elements": mode.startswith("nearest")}
    RESAMPLING(f"F.interpolate.{mode}", *recipes, adjust=_pixels_are_settled, **facts)


# A neighbour with a weight of zero may or may not pass on its NaN.
RESAMPLING = Family((values.tiny, values.wide_spread), specials=())
for _mode in ("nearest", "nearest-exact"):  # each number of dimensions has a kernel of its own
    _doubled = (shape(scale_factor=2.0, mode=_mode) for shape in (_signal, _image, _volume))
    _interpolates(_mode, *_doubled, _unchanged(_mode))
_interpolates("linear", _signal(scale_factor=2.0, mode="linear"))
_interpolates("bilinear", _image(scale_factor=(1.0, 2.0), mode="bilinear"), _unchanged("bilinear"))
_interpolates("bicubic", _image(scale_factor=(2.0, 1.0), mode="bicubic"), _unchanged("bicubic"))
_interpolates(
    "trilinear",
    lambda t, c=3: call(t(1, c, 1, 1, 2), scale_factor=(1.0, 1.0, 2.0), mode="trilinear"),
    lambda t: call(t(2, 3, 4, 5, 6), scale_factor=2.0, mode="trilinear"),
)
_RESAMPLES, _SPREADS = Rule(extra=_coordinate_error), replace(SCATTERS, extra=_coordinate_error)
RESAMPLING(
    "_upsample_bilinear2d_aa",
    lambda t, b=2, c=3, w=6: call(t(b, c, 2, 2 * w), (1, w), False),
    adjust=_antialiased,
    rule=_RESAMPLES,
)
define("upsample_nearest?d _upsample_nearest_exact?d", rule=EXACT)
define("upsample_*linear?d_backward upsample_bicubic2d_backward", rule=_SPREADS)
define("_upsample_bilinear2d_aa_backward", rule=_SPREADS)
define("upsample_* _upsample_*", rule=_RESAMPLES)
# A point that is placed in 16 bits may land on the next pixel, whose value is any other.
_SAMPLES_A_GRID = {"leniency": math.inf, "adjust_backward": _fixed_grid}
RESAMPLING(
    "F.grid_sample",
    lambda t, b=2, c=3, n=9: call(
        t(b, c, 2, 2), t.between(-1, 1, b, 1, n, 2, constant=True), align_corners=False
    ),
    **_SAMPLES_A_GRID,
)
RESAMPLING(
    "grid_sampler_3d",
    lambda t, b=2, c=3, n=9: call(
        t(b, c, 2, 2, 2), t.between(-1, 1, b, 1, 1, n, 3, constant=True), 0, 0, False
    ),
    rule=replace(_RESAMPLES, shifted_operand=1),
    **_SAMPLES_A_GRID,
)
define("grid_sampler_2d", rule=replace(_RESAMPLES, shifted_operand=1), **_SAMPLES_A_GRID)
define("grid_sampler_*_backward", rule=replace(_SPREADS, shifted_operand=2), leniency=math.inf)
define(
    "cudnn_grid_sampler",
    reference=lambda **a: [aten.grid_sampler_2d(a["self"], a["grid"], 0, 0, True)],
)


def _statistics(t: Draw, channels: int) -> list[Tensor]:
    return [t.between(0.5, 2, channels, constant=True) for _ in ("mean", "variance")]


def _batch(t: Draw, *shape: int, training: bool) -> Call:
    c = shape[1]
    return call(
        t(*shape), *_statistics(t, c), t(c), t(c), training=training, momentum=0.25, eps=1e-5
    )


def _batch_norm(**a: Any) -> Results:
    operands = [a[name] for name in ("input", "weight", "bias", "running_mean", "running_var")]
    options = a["training"], a["exponential_average_factor"], a["epsilon"]
    return [aten.native_batch_norm(*operands, *options)[0]]


def _batch_norm_backward(**a: Any) -> Any:
    """One back end saves the variance, and another its inverse root, so both are worked out."""
    x, eps = a["input"], a["eps" if "eps" in a else "epsilon"]
    variance, mean = torch.var_mean(x, [0, *range(2, x.dim())], correction=0)
    statistics = a["running_mean"], a["running_var"], mean, (variance + eps).rsqrt()
    options = a.get("train", a.get("update", True)), eps, a.get("output_mask", [True] * 3)
    incoming = a.get("grad_out", a.get("grad_output"))
    return aten.native_batch_norm_backward(incoming, x, a["weight"], *statistics, *options)


def _rms_norm(**a: Any) -> Results:
    x, dims = a["input"], list(range(-len(a["normalized_shape"]), 0))
    inverse = (x.square().mean(dims, keepdim=True) + a["eps"]).rsqrt()
    return [x * inverse if a["weight"] is None else x * inverse * a["weight"], inverse]


def _explicit_epsilon(call: Call) -> Call:
    """The default is the dtype's, and so another in the float64 reference."""
    is_given = len(call.args) > 3 or call.kwargs.get("eps")
    return call if is_given else call.with_keywords(eps=2.0**-20)


def _default_epsilon(a: Any, results: list[Any]) -> dict[str, Any]:
    dtype = torch.promote_types(a["input"].dtype, torch.float32)
    return {"eps": torch.finfo(dtype).eps if a["eps"] is None else a["eps"]}


def _no_negative_scale(call: Call) -> Call:
    """It is the factor of a sum of squares, and a root is then taken."""
    return call.with_keywords(alpha=abs(call.kwargs["alpha"])) if "alpha" in call.kwargs else call


def _rows(a: Any, dims: int) -> list[Any]:
    return [(dim, None) for dim in range(-dims, -len(a["normalized_shape"]))]


def _cancelling_terms(args: Args, result: Tensor, error: float, arithmetic: Arithmetic) -> Any:
    """The input's gradient is a difference of terms of this size. In a short row little is left."""
    incoming, _, _, _, inverse_deviation, weight = args[:6]
    if result.shape != incoming.shape or inverse_deviation.dim() != incoming.dim():
        return None
    terms = incoming * inverse_deviation * (1 if weight is None else weight)
    return terms.abs() * (2 * arithmetic.accumulator_unit)


NORMALISATION = Family(
    (values.large_mean, values.small_spread, values.wide_spread, values.tiny, values.huge),
    (values.one_sign, values.large_mean),
    specials=NAN,
    tiny_scalars=True,
)
_SAVES = {"public_results": 1, "saves_statistics": True, "rule": WIDE_INSIDE}
NORMALISATION(
    "F.layer_norm",
    lambda t, rows=5, n=37: call(t(rows, n), (n,), t(n), t(n)),
    lambda t: call(t(2, 3, 4, 8), (4, 8), eps=1e-12),
)
NORMALISATION(
    "native_layer_norm",
    lambda t, rows=5, n=37: call(t(rows, n), (n,), t(n), t(n), 1e-5),
    batch_axes=_rows,
    **_SAVES,
)
define("native_layer_norm_backward", rule=Rule(extra=_cancelling_terms))
NORMALISATION(
    "F.rms_norm",
    lambda t, rows=5, n=37: call(t(rows, n), (n,), t(n), eps=1e-6),
    adjust=_explicit_epsilon,
    fused=True,
)
define(
    "_fused_rms_norm", reference=_rms_norm, completes=_default_epsilon, batch_axes=_rows, **_SAVES
)
NORMALISATION(
    "F.group_norm",
    lambda t, b=2, c=3, n=9: call(t(b, 2 * c, n + 1), 2, t(2 * c), t(2 * c)),
    lambda t: call(t(2, 6, 4, 5), 3, t(6), t(6), eps=1e-5),
    lambda t: call(t(2, 6, 3, 2, 5), 2, t(6), t(6)),
)
define("native_group_norm", **_SAVES)
define("_weight_norm_interface", saves_statistics=True)
NORMALISATION(
    "F.batch_norm",
    lambda t, b=2, c=3, n=9: _batch(t, b, c, n + 2, training=True),
    lambda t, b=5, c=7: _batch(t, b, c, training=False),
    lambda t: _batch(t, 4, 8, 5, 6, training=True),
    lambda t: _batch(t, 4, 8, 5, 6, training=False),
    lambda t: _batch(t, 2, 4, 3, 2, 5, training=True),
)
define("F.batch_norm.without_cudnn", unchecked="it has no CPU kernel to be the reference")
define("native_batch_norm _native_batch_norm_legit", public_results=1, rule=WIDE_INSIDE)
define("_batch_norm_*_update _native_batch_norm_legit_no_training", public_results=1)
define("cudnn_batch_norm miopen_batch_norm", public_results=1, reference=_batch_norm)
define("*batch_norm_backward", reference=_batch_norm_backward)
NORMALISATION(
    "F.instance_norm",
    lambda t, b=2, c=3, n=9: call(t(b, c, n + 2), weight=t(c), bias=t(c), eps=1e-5),
    lambda t: call(t(2, 3, 4, 5), *_statistics(t, 3)),
)
NORMALISATION(
    "F.local_response_norm",
    lambda t, b=2, c=5, n=9: call(t(b, c, n), 3),
    adjust=_no_negative_scale,
)
NORMALISATION("F.normalize", lambda t, rows=5, n=37: call(t(rows, n)), unseen_complex_gradient=True)
NORMALISATION(
    "renorm", lambda t, rows=5, n=37: call(t(rows, n), 2, 0, 1.0), unseen_complex_gradient=True
)


def _other_axes(a: Any, dims: int) -> list[Any]:
    return [(dim, None) for dim in range(-dims, 0) if (dim - a["dim"]) % dims]


def _stored_exponential(args: Args, result: Tensor, error: float, arithmetic: Arithmetic) -> Any:
    """Softmax may keep each exponential in its result, and so round a subnormal twice."""
    return result.nan_to_num().clamp_(max=underflow(arithmetic.precision))


def _saved_sum(args: Args, result: Tensor, error: float, arithmetic: Arithmetic) -> Any:
    """Fused attention finds its weights again from a rounded log-sum-exp, and casts them."""
    if not arithmetic.fused:
        return _stored_exponential(args, result, error, arithmetic)
    largest = args[0].amax(-1, keepdim=True).abs().clamp(max=1e4)
    return result * largest * (2 * arithmetic.accumulator_unit) + underflow(arithmetic.precision)


def _second_sum(args: Args, result: Tensor, error: float, arithmetic: Arithmetic) -> Any:
    """Fused attention finds the term that softmax's gradient subtracts by a sum that errs apart.

    A kernel of its own may store each term of that sum first, and so round each subnormal one.
    """
    if not arithmetic.fused:
        each = (args[0] * args[1]).abs().nan_to_num_().clamp_(max=underflow(arithmetic.precision))
        return each + 2 * args[1] * each.square().sum(args[2], keepdim=True).sqrt()
    size = args[0].abs().nan_to_num_(0.0, 0.0)
    # That sum's terms are as large as the row's own gradient, which may be far above the mean.
    return args[1] * (size.mean(args[2], keepdim=True).clamp(min=size.mean()) * error)


SOFTMAX = Family(
    (values.large_mean, values.wide_spread, values.negative, values.tiny, values.huge),
    (values.one_sign,),
)
_SOFTMAXES: list[Recipe] = [
    lambda t, rows=5, n=37: call(t(rows, n), 1),
    lambda t, n=37, columns=5: call(t(n, columns), 0),
    lambda t: call(t(2, 3, 4, 5), 1),
]
SOFTMAX("log_softmax softmax", *_SOFTMAXES, takes_dtype=True)
define("*softm??.with_dtype", widens=True)
SOFTMAX("F.softmin", *_SOFTMAXES)
SOFTMAX("torch.ops.aten._safe_softmax.default", _SOFTMAXES[0], adjust=no_empty_integers)
_SUBTRACTS_MAX = Rule(wide_inside=True, widens_operands=True)
_DIVIDES_BY_SUM = replace(_SUBTRACTS_MAX, componentwise=True, extra=_stored_exponential)
define("_softmax", rule=_DIVIDES_BY_SUM, batch_axes=_other_axes)
_IN_ATTENTION = Rule(componentwise=True, widens_operands=True, extra=_saved_sum, extra_per_row=True)
define("_safe_softmax", rule=_IN_ATTENTION, batch_axes=_other_axes)
define("_log_softmax", rule=_SUBTRACTS_MAX, batch_axes=_other_axes)
define(
    "_softmax_backward_data",
    rule=Rule(extra=_second_sum, extra_per_row=True),
    batch_axes=_other_axes,
)
define("_log_softmax_backward_data", batch_axes=_other_axes)


def _of_differences(**kwargs: Any) -> list[Recipe]:
    return [
        lambda t, rows=5, n=37: call(t(rows, n), t(rows, n)),
        lambda t: call(t(2, 3, 4, 5), t(2, 3, 4, 5), reduction="none", **kwargs),
    ]


def _nll_loss(call: Call, results: list[Tensor]) -> Named | None:
    """Only a mean defines the total weight."""
    return None if call.kwargs["reduction"] == 1 else {"the loss": results[0]}


def _reduced(losses: Tensor, **options: Any) -> Tensor:
    return functional.l1_loss(losses, torch.zeros_like(losses), **options)


def _soft_margin_loss(x: Tensor, target: Tensor, **options: Any) -> Tensor:
    """Far from 0, the exponential in torch's kernels overflows."""
    return _reduced(-functional.logsigmoid(x * target), **options)


def _multi_margin_loss(x: Tensor, target: Tensor, **options: Any) -> Tensor:
    """For an empty batch, torch's kernels return uninitialised memory."""
    if target.numel():
        return functional.multi_margin_loss(x, target, **options)
    return _reduced(x.sum(-1), reduction=options.get("reduction", "mean"))


def _hinge_of_nan(call: Call, actual: Tensor) -> Tensor:
    """The documented max(0, NaN) is NaN, though torch's own kernels leave such a term out."""
    has_nan = call.tensors[0].isnan()
    return actual.isnan() & (has_nan.any(-1) if actual.dim() else has_nan.any())


def _ctc_loss(**a: Any) -> Results:
    names = ("log_probs", "targets", "input_lengths", "target_lengths", "blank", "zero_infinity")
    return [aten._ctc_loss(*(a[name] for name in names))[0]]


LOSS = Family(
    (values.wide_spread, values.up_to_a_hundred, values.large_mean, values.tiny, values.halves),
    (values.one_sign,),
    specials=NAN,
)
LOSS("F.l1_loss F.mse_loss", *_of_differences())
LOSS("F.huber_loss", *_of_differences(delta=0.75))
LOSS("F.smooth_l1_loss", *_of_differences(beta=0.75))
# They may round slope / n, which float16 makes subnormal, before they multiply by the gradient.
_SCALES_FIRST = Rule(
    extra=lambda args, _, __, arithmetic: args[0] * underflow(arithmetic.precision)
)
define("huber_loss_backward mse_loss_backward smooth_l1_loss_backward", rule=_SCALES_FIRST)
LOSS(
    "F.cross_entropy F.nll_loss",
    lambda t, rows=5, classes=37: call(t(rows, classes), t.index(classes, rows)),
    lambda t: call(t(2, 3, 4, 5), t.index(3, 2, 4, 5), ignore_index=1, reduction="none"),
    lambda t: call(t(9, 4), t.index(4, 9), t.between(0.5, 2, 4, constant=True), ignore_index=0),
)
define("nll_loss_forward nll_loss2d_forward", properties=_nll_loss)
define("torch_nn::_linear_cross_entropy*", rule=Rule(calls_aten=True))
LOSS(
    "F.binary_cross_entropy",
    lambda t, n=37: call(t.between(0.05, 0.95, n), t.between(0, 1, n, constant=True)),
)
LOSS(
    "F.binary_cross_entropy_with_logits",
    lambda t, rows=5, n=37: call(t(rows, n), t.between(0, 1, rows, n, constant=True)),
)
LOSS(
    "F.soft_margin_loss",
    lambda t, n=37: call(t(n), t.between(-1, 1, n, constant=True)),
    adjust=lambda call: call.with_tensor(1, call.tensors[1].sign()),  # as its documentation asks
    reference=_soft_margin_loss,
)
LOSS(
    "F.multi_margin_loss",
    lambda t, rows=5: call(t(rows + 1, 37), t.index(37, rows + 1)),
    lambda t: call(t(3, 1025), t.index(1025, 3)),
    lambda t, rows=3: call(t(rows, 2), t.index(2, rows), reduction="sum"),
    reference=_multi_margin_loss,
    also_right=_hinge_of_nan,
)
LOSS(
    "F.multilabel_margin_loss",
    lambda t, rows=5: call(t(rows + 1, 9), t.shuffled(9).repeat(rows + 1, 1) - 1),
    also_right=_hinge_of_nan,
)
define("multilabel_margin_loss_forward", rule=Rule(rounded_results=1))
define("multilabel_margin_loss_backward", rule=Rule(exact_operands=("is_target",)))
LOSS("F.poisson_nll_loss", lambda t, n=37: call(t(n), t.between(0, 4, n, constant=True)))
LOSS("F.kl_div", lambda t, n=37: call(t(n), t.between(0.05, 1, n), reduction="sum"))
# Its table is partly unwritten, so there is no mean for an error to be relative to.
define("_ctc_loss", rule=Rule(componentwise=True), public_results=1)
define(
    "_ctc_loss_backward",
    reference=lambda **a: gradients_of(_ctc_loss, a, ["log_probs"], [a["grad"]]),
)
