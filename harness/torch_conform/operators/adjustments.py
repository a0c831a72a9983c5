"""Changes to calls that, as they come, would not have one right answer on every device."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from torch_conform.operators import judges
from torch_conform.operators.calls import Call, leaves, names
from torch_conform.operators.catalog import Operator
from torch_conform.operators.expected import NotApplicableError
from torch_conform.operators.values import is_inexact

#: Returns the call to make in place of the given one, or raises `NotApplicableError`.
Adjustment = Callable[[Operator, Call], Call]


def adjusted(op: Operator, call: Call, backward: bool) -> Call:
    if not call.tensors and "device" not in call.kwargs and op.name != "broadcast_shapes":
        call = replace(call, kwargs={**call.kwargs, "device": "cpu"})
    for table in (_ALWAYS, _BACKWARD) if backward else (_ALWAYS,):
        if adjust := table.get(op.name, table.get(op.base_name)):
            call = adjust(op, call)
    return call


def _split_points_on_host(op: Operator, call: Call) -> Call:
    return replace(call, on_host=(1,)) if len(call.tensors) > 1 else call


def _common_driver(op: Operator, call: Call) -> Call:
    """The one driver of `lstsq` that is not the CPU's alone."""
    return call.mapped(lambda leaf: "gels" if isinstance(leaf, str) else leaf)


def _whole_steps(op: Operator, call: Call) -> Call:
    if not is_inexact(call.kwargs.get("dtype") or torch.float32):
        start, end, steps = (float(argument) for argument in call.args[:3])
        if op.base_name == "logspace" or (end - start) / max(steps - 1, 1) % 1:
            raise NotApplicableError("a rounded float may be truncated to either of two integers")
    return call


def _signs_as_targets(op: Operator, call: Call) -> Call:
    return call.with_tensor(1, call.tensors[1].sign())  # as its documentation asks


def _clear_windows(op: Operator, call: Call) -> Call:
    """A fractional pool's windows may be placed in 16 bits, as on the CPU, or in more."""
    if (offsets := call.kwargs.get("_random_samples")) is not None and offsets.element_size() == 2:
        wide = call.with_tensors(tensor.double() for tensor in call.tensors)
        if not torch.equal(_on_the_cpu(op, call).double(), _on_the_cpu(op, wide)):
            raise NotApplicableError("16 bits cannot say where a window starts")
    return call


def _explicit_epsilon(op: Operator, call: Call) -> Call:
    """The default is the dtype's, and so another in the float64 reference."""
    if len(call.args) < 4 and not call.kwargs.get("eps"):
        return replace(call, kwargs={**call.kwargs, "eps": 2.0**-20})
    return call


def _not_negative(op: Operator, call: Call) -> Call:
    """C++ leaves the cast of a negative float to an unsigned type undefined."""
    source = call.tensors[0]
    return call.with_tensor(0, source.abs().to(source.dtype)) if source.dtype.is_signed else call


def _not_just_above_zero(op: Operator, call: Call) -> Call:
    """There the formula that every device shares divides by a cosine that has lost its digits."""
    if isinstance(x := call.args[0], Tensor) and (is_near := (x > 0) & (x < 2**-12)).any():
        return call.with_tensor(0, x.masked_fill(is_near, 0))
    return call


def _multiples_that_fit(op: Operator, call: Call) -> Call:
    """One that overflows has no right sign: `abs` may be taken before it wraps, or after."""
    if len(call.tensors) < 2 or any(
        is_inexact(t.dtype) or t.dtype is torch.bool for t in call.tensors
    ):
        return call
    a, b = call.tensors
    multiple = (a.double() * b.double()).abs() / torch.gcd(a, b)
    overflows = (multiple > torch.iinfo(torch.result_type(a, b)).max).sum_to_size(b.shape) > 0
    return call.with_tensor(1, b.masked_fill(overflows, 1)) if overflows.any() else call


def _few_channels(op: Operator, call: Call) -> Call:
    if call.tensors[1].dtype in (torch.bfloat16, torch.float16) and len(call.tensors[1]) > 8192:
        raise NotApplicableError("the CPU's kernel corrupts the heap, so there is no reference")
    return call


def _one_bag_for_each_row(op: Operator, call: Call) -> Call:
    """Before 2.10, torch's own Python loses a bag of a matrix under `include_last_offset`."""
    is_affected = call.kwargs.get("include_last_offset") and call.tensors[1].dim() == 2
    if is_affected and torch.__version__ < "2.10":
        raise NotApplicableError("this torch drops the last bag, so there is no reference")
    return call


def _not_empty(op: Operator, call: Call) -> Call:
    if not call.tensors[0].numel():
        raise NotApplicableError("the CPU's result has the wrong shape, so there is no reference")
    return call


def _no_empty_integers(op: Operator, call: Call) -> Call:
    """The median is then NaN cast to an integer, and the softmax skips its check of the dtype."""
    if not (call.tensors[0].numel() or is_inexact(call.tensors[0].dtype)):
        raise NotApplicableError("no result is defined for an empty tensor of integers")
    return call


def _one_value_for_each_index(op: Operator, call: Call) -> Call:
    """Of the values that are unpooled to one place, any may be written last."""
    image = -int(op.base_name[-2])
    values, indices = (tensor.detach().flatten(image) for tensor in call.tensors[:2])
    order = indices.argsort(-1)
    indices, values = indices.gather(-1, order), values.gather(-1, order)
    if ((indices.diff() == 0) & (values[..., 1:] != values[..., :-1])).any():
        raise NotApplicableError("different values are written to one element")
    return call


def _fixed_grid(op: Operator, call: Call) -> Call:
    """The grid's gradient jumps at each pixel, and 16 bits cannot say on which side a point is."""
    image, grid = call.tensors
    return call.with_tensors([image, grid.detach()]) if grid.element_size() == 2 else call


def _known_phase(op: Operator, call: Call) -> Call:
    """Further out, the formula that every device shares takes the cosine of a lost phase."""
    x = call.tensors[0]
    return call.with_tensor(0, x.clamp(-(2**15), 2**15)) if x.is_floating_point() else call


def _short_tail(op: Operator, call: Call) -> Call:
    """Further out, the formula that every device shares cancels x²/2, and so fails in float64."""
    return call.with_tensor(0, call.tensors[0].clamp(min=-(2**10)))


def _positive_base(op: Operator, call: Call) -> Call:
    """For a negative base, rounding `exponent - 1` decides the gradient's sign, or NaN."""
    if call.tensors[1:] and not call.tensors[1].is_complex():
        return call.with_tensor(1, call.tensors[1].abs())
    return call


def _always_tied(op: Operator, call: Call) -> Call:
    raise NotApplicableError("any tied element may get the gradient; kthvalue has the formula")


def _without_ties(op: Operator, call: Call) -> Call:
    tensor = call.tensors[0]
    ranks = torch.randperm(tensor.numel()).view(tensor.shape) - tensor.numel() // 2
    if not torch.equal(ranks.to(tensor.dtype).long(), ranks):
        raise NotApplicableError("the dtype has too few values to avoid ties")
    return call.with_tensor(0, ranks.to(tensor.dtype))


def _on_the_cpu(op: Operator, call: Call) -> Tensor:
    result: Tensor = leaves(op.function(*call.args, **call.kwargs))[0]
    return result


def _by_name(table: dict[str, Adjustment]) -> dict[str, Adjustment]:
    return {name: adjust for text, adjust in table.items() for name in names(text)}


_ALWAYS = _by_name(
    {
        "byte": _not_negative,
        "F.conv_transpose1d F.conv_transpose2d F.conv_transpose3d": _few_channels,
        "F.fractional_max_pool2d F.fractional_max_pool3d": _clear_windows,
        "F.max_unpool1d F.max_unpool2d F.max_unpool3d": _one_value_for_each_index,
        "F.embedding_bag": _one_bag_for_each_row,
        "F.pixel_unshuffle": _not_empty,
        "F.rms_norm": _explicit_epsilon,
        "F.soft_margin_loss": _signs_as_targets,
        "lcm": _multiples_that_fit,
        "linalg.lstsq": _common_driver,
        "linspace logspace": _whole_steps,
        "median nanmedian torch.ops.aten._safe_softmax.default": _no_empty_integers,
        "special.shifted_chebyshev_polynomial_u": _not_just_above_zero,
        "special.shifted_chebyshev_polynomial_v": _not_just_above_zero,
        "tensor_split": _split_points_on_host,
    }
)
_BACKWARD = _by_name(
    {
        "__rpow__": _positive_base,
        "F.grid_sample grid_sampler_2d grid_sampler_3d": _fixed_grid,
        "mode": _always_tied,
        "sinc": _known_phase,
        "special.log_ndtr": _short_tail,
    }
) | dict.fromkeys(judges.CHOOSE_AMONG_TIES, _without_ties)
