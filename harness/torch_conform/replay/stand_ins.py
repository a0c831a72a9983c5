"""References for operators that have no float64 CPU kernel, or that read a back end's scratch.

Each takes the call's arguments by name and gives its first results. None is not compared.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_conform.oracle.rules import names
from torch_conform.replay import attention, recurrent
from torch_conform.replay.calls import Arguments
from torch_conform.replay.gradients import gradients_of

aten = torch.ops.aten
StandIn = Callable[[Arguments], Sequence[Tensor | None]]


def _either(a: Arguments, *aliases: str) -> Any:
    """Each library has names of its own for the same arguments."""
    return next((a[name] for name in aliases if name in a), None)


def _convolution_options(a: Arguments, transposed: bool = False) -> list[Any]:
    shape = [a["stride"], a["padding"], a["dilation"], a.get("transposed", transposed)]
    return [*shape, a.get("output_padding", [0]), a["groups"]]


def _convolution(a: Arguments, transposed: bool = False) -> list[Tensor]:
    operands = _either(a, "input", "self"), a["weight"], a.get("bias")
    return [aten.convolution(*operands, *_convolution_options(a, transposed))]


def _convolution_backward(a: Arguments) -> Any:
    operands = a["grad_output"], a["input"], a["weight"], [a["grad_output"].shape[1]]
    return aten.convolution_backward(*operands, *_convolution_options(a), a["output_mask"])


def _batch_norm(a: Arguments) -> list[Tensor]:
    operands = [a[name] for name in ("input", "weight", "bias", "running_mean", "running_var")]
    options = a["training"], a["exponential_average_factor"], a["epsilon"]
    return [aten.native_batch_norm(*operands, *options)[0]]


def _batch_norm_backward(a: Arguments) -> Any:
    """One back end saves the variance, and another its inverse root, so both are worked out."""
    x, eps = a["input"], _either(a, "eps", "epsilon")
    training = _either(a, "train", "update") is not False
    variance, mean = torch.var_mean(x, [0, *range(2, x.dim())], correction=0)
    statistics = a["running_mean"], a["running_var"], mean, (variance + eps).rsqrt()
    incoming, wanted = _either(a, "grad_out", "grad_output"), a.get("output_mask", [True] * 3)
    return aten.native_batch_norm_backward(
        incoming, x, a["weight"], *statistics, training, eps, wanted
    )


def _rms_norm(a: Arguments) -> list[Tensor]:
    x, dims = a["input"], list(range(-len(a["normalized_shape"]), 0))
    inverse = (x.square().mean(dims, keepdim=True) + a["eps"]).rsqrt()
    return [x * inverse if a["weight"] is None else x * inverse * a["weight"], inverse]


def _distances_backward(a: Arguments) -> list[Tensor | None]:
    """The kernel looks for the saved distance among the differences, which float64 would miss."""

    def forward(a: Arguments) -> list[Tensor]:
        if "self" in a:
            return [torch.pdist(a["self"], a["p"])]
        return [torch.cdist(a["x1"], a["x2"], a["p"], "donot_use_mm_for_euclid_dist")]

    return gradients_of(forward, a, ["self" if "self" in a else "x1"], [a["grad"]])


def _ctc_loss_backward(a: Arguments) -> list[Tensor | None]:
    def forward(a: Arguments) -> list[Tensor]:
        lengths = a["input_lengths"], a["target_lengths"]
        options = a["blank"], a["zero_infinity"]
        return [aten._ctc_loss(a["log_probs"], a["targets"], *lengths, *options)[0]]

    return gradients_of(forward, a, ["log_probs"], [a["grad"]])


def _dropout(a: Arguments) -> list[Tensor]:
    """The mask is the device's own draw."""
    if a["train"] is False:
        return [a["input"]]
    return [a["input"] * a["mask"] * (1 / (1 - a["p"]) if a["p"] < 1 else 0.0)]


_ATTENTIONS = [
    f"_scaled_dot_product_{kind}"
    for kind in names(
        "cudnn_attention efficient_attention flash_attention_for_cpu fused_attention_overrideable"
    )
]
_FLASH = "_scaled_dot_product_flash_attention"

STAND_INS: dict[str, StandIn] = {
    **dict.fromkeys(
        names(
            """
            _convolution _mps_convolution convolution_overrideable cudnn_convolution
            miopen_convolution miopen_depthwise_convolution mkldnn_convolution
            """
        ),
        _convolution,
    ),
    **dict.fromkeys(
        names("cudnn_convolution_transpose miopen_convolution_transpose"),
        partial(_convolution, transposed=True),
    ),
    "convolution_backward_overrideable": _convolution_backward,
    **dict.fromkeys(names("cudnn_batch_norm miopen_batch_norm"), _batch_norm),
    **dict.fromkeys(
        names(
            """
            batch_norm_backward cudnn_batch_norm_backward miopen_batch_norm_backward
            native_batch_norm_backward
            """
        ),
        _batch_norm_backward,
    ),
    **dict.fromkeys(_ATTENTIONS, attention.forward),
    **dict.fromkeys((f"{name}_backward" for name in _ATTENTIONS), attention.backward),
    _FLASH: partial(attention.forward, from_the_end=True),
    f"{_FLASH}_backward": partial(attention.backward, from_the_end=True),
    "_fused_rms_norm": _rms_norm,
    **dict.fromkeys(names("_cdist_backward _pdist_backward"), _distances_backward),
    "_ctc_loss_backward": _ctc_loss_backward,
    "cudnn_grid_sampler": lambda a: [aten.grid_sampler_2d(a["self"], a["grid"], 0, 0, True)],
    "log_sigmoid_backward": lambda a: [a["grad_output"] * (-a["self"]).sigmoid()],
    "native_dropout": _dropout,
    **dict.fromkeys(names("_cudnn_rnn miopen_rnn"), recurrent.network),
    **dict.fromkeys(names("_cudnn_rnn_backward miopen_rnn_backward"), recurrent.network_backward),
    "mkldnn_rnn_layer": recurrent.layer,
    "mkldnn_rnn_layer_backward": recurrent.layer_backward,
    "_thnn_fused_lstm_cell": recurrent.lstm_cell,
    "_thnn_fused_lstm_cell_backward_impl": recurrent.lstm_cell_backward,
    "_thnn_fused_gru_cell": recurrent.gru_cell,
    "_thnn_fused_gru_cell_backward": recurrent.gru_cell_backward,
}
