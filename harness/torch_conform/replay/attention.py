"""Stand-ins for fused attention, in the steps that the flash algorithm rounds at."""

import math

import torch
from torch import Tensor

from torch_conform.replay.calls import Arguments, UncheckableError


def forward(a: Arguments, from_the_end: bool = False) -> list[Tensor]:
    """`from_the_end`: the causal mask lines the last query up with the last key."""
    return [_weights(a, from_the_end) @ _for_each_head(a, "value")]


def backward(a: Arguments, from_the_end: bool = False) -> list[Tensor | None]:
    """Not by autograd: there the errors of a saturated softmax cancel, and here they do not."""
    incoming = a["grad_out_"] if "grad_out_" in a else a["grad_out"]
    weights, key, value = (
        _weights(a, from_the_end),
        *(_for_each_head(a, x) for x in ("key", "value")),
    )
    mean = (incoming * (weights @ value)).sum(-1, keepdim=True)
    of_scores = weights * (incoming @ value.mT - mean)
    scaled = of_scores * _scale(a)
    of_key, of_value = (
        gradient.unflatten(-3, (a["key"].shape[-3], -1)).sum(-3)
        for gradient in (scaled.mT @ a["query"], weights.mT @ incoming)
    )
    has_bias = a.get("grad_input_mask", [False])[-1]
    of_bias = of_scores.sum_to_size(a["attn_bias"].shape) if has_bias else None
    return [scaled @ key, of_key, of_value, of_bias]


def _scale(a: Arguments) -> float:
    return float(a["query"].shape[-1] ** -0.5 if a["scale"] is None else a["scale"])


def _for_each_head(a: Arguments, name: str) -> Tensor:
    """Several heads of the query may share a key and a value."""
    shared: Tensor = a[name]
    return shared.repeat_interleave(a["query"].shape[-3] // shared.shape[-3], -3)


def _weights(a: Arguments, from_the_end: bool) -> Tensor:
    if a["dropout_p"]:
        raise UncheckableError("its dropout is random")
    scores: Tensor = a["query"] @ _for_each_head(a, "key").mT * _scale(a)
    if (bias := a.get("attn_bias", a.get("attn_mask"))) is not None:
        scores = scores.masked_fill(~bias, -math.inf) if bias.dtype is torch.bool else scores + bias
    if a["is_causal"]:
        queries, keys = scores.shape[-2:]
        later = torch.ones(queries, keys, dtype=torch.bool).triu(
            1 + (keys - queries) * from_the_end
        )
        scores = scores.masked_fill(later, -math.inf)
    top = scores.amax(-1, keepdim=True)
    # Apart, because a mask such as -1e38 on a whole row would swallow the logarithm.
    below = scores - top
    log_sum = below.exp().sum(-1, keepdim=True).log()
    # Zero, but for the rounding of the log-sum-exp that the kernel saves.
    drift = top.clamp(-1e4, 1e4) * 1 - top.clamp(-1e4, 1e4)
    return (below - log_sum - drift).exp().masked_fill(top == -math.inf, 0.0)
