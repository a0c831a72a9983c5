"""Changes to calls that, as they come, would not have one right answer on every device."""

from dataclasses import replace

import torch
from torch import Tensor

from torch_conform.operators import judges
from torch_conform.operators.calls import Call, leaves
from torch_conform.operators.catalog import Operator
from torch_conform.operators.expected import NotApplicableError
from torch_conform.operators.values import is_inexact

# There the formula that every device shares divides by a cosine that has lost its digits.
_LOSE_DIGITS_NEAR_ZERO = [f"special.shifted_chebyshev_polynomial_{kind}" for kind in "uv"]


def adjusted(op: Operator, call: Call, backward: bool) -> Call:
    if not call.tensors and "device" not in call.kwargs and op.name != "broadcast_shapes":
        call = replace(call, kwargs={**call.kwargs, "device": "cpu"})
    if op.name == "tensor_split" and len(call.tensors) > 1:
        call = replace(call, on_host=(1,))
    if op.base_name == "linalg.lstsq":
        # The one driver that is not the CPU's alone.
        call = call.mapped(lambda leaf: "gels" if isinstance(leaf, str) else leaf)
    if op.base_name in ("linspace", "logspace") and not is_inexact(
        call.kwargs.get("dtype") or torch.float32
    ):
        _insist_on_whole_steps(op, call)
    if op.name == "nn.functional.soft_margin_loss":
        call = call.with_tensor(1, call.tensors[1].sign())  # as its documentation asks
    if backward and "grid_sample" in op.name and call.tensors[1].element_size() == 2:
        # The grid's gradient jumps at each pixel, and 16 bits cannot say on which side a point is.
        call = call.with_tensors([call.tensors[0], call.tensors[1].detach()])
    if (offsets := call.kwargs.get("_random_samples")) is not None and offsets.element_size() == 2:
        _insist_on_clear_windows(op, call)
    if op.name == "nn.functional.rms_norm" and len(call.args) < 4 and not call.kwargs.get("eps"):
        call = replace(call, kwargs={**call.kwargs, "eps": 2.0**-20})  # the default is the dtype's
    if op.name == "byte" and call.tensors[0].dtype.is_signed:
        # C++ leaves the cast of a negative float to an unsigned type undefined.
        call = call.with_tensor(0, call.tensors[0].abs().to(call.tensors[0].dtype))
    if op.name in _LOSE_DIGITS_NEAR_ZERO and isinstance(x := call.args[0], Tensor):
        is_near = (x > 0) & (x < 2**-12)
        call = call.with_tensor(0, x.masked_fill(is_near, 0)) if is_near.any() else call
    if "conv_transpose" in op.name and call.tensors[1].dtype is torch.bfloat16:
        _insist_on_few_channels(call.tensors[1])
    if backward and op.name == "sinc" and call.tensors[0].is_floating_point():
        # Further out, the formula that every device shares takes the cosine of a lost phase.
        call = call.with_tensor(0, call.tensors[0].clamp(-(2**15), 2**15))
    if backward and op.name == "__rpow__" and call.tensors[1:] and not call.tensors[1].is_complex():
        # For a negative base, rounding `exponent - 1` decides the gradient's sign, or NaN.
        call = call.with_tensor(1, call.tensors[1].abs())
    if backward and op.name == "mode":
        raise NotApplicableError("any tied element may get the gradient; kthvalue has the formula")
    if backward and op.name in judges.CHOOSE_AMONG_TIES:
        call = call.with_tensor(0, _without_ties(call.tensors[0]))
    return call


def _insist_on_whole_steps(op: Operator, call: Call) -> None:
    start, end, steps = (float(argument) for argument in call.args[:3])
    if op.base_name == "logspace" or (end - start) / max(steps - 1, 1) % 1:
        raise NotApplicableError("a rounded float may be truncated to either of two integers")


def _insist_on_clear_windows(op: Operator, call: Call) -> None:
    """A fractional pool's windows may be placed in 16 bits, as on the CPU, or in more."""
    wide = call.with_tensors(tensor.double() for tensor in call.tensors)
    narrowly, widely = (leaves(op.function(*c.args, **c.kwargs))[0] for c in (call, wide))
    if not torch.equal(narrowly.double(), widely):
        raise NotApplicableError("16 bits cannot say where a window starts")


def _insist_on_few_channels(weight: Tensor) -> None:
    if len(weight) > 8192:
        raise NotApplicableError("the CPU's kernel corrupts the heap, so there is no reference")


def _without_ties(tensor: Tensor) -> Tensor:
    ranks = torch.randperm(tensor.numel()).view(tensor.shape) - tensor.numel() // 2
    if not torch.equal(ranks.to(tensor.dtype).long(), ranks):
        raise NotApplicableError("the dtype has too few values to avoid ties")
    return ranks.to(tensor.dtype)
