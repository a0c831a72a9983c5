"""Attention. The references for its kernels take the steps that the flash algorithm rounds at."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from torch_conform.calls import Call, UncheckableError, call, values
from torch_conform.calls.schema import Arguments, by_name
from torch_conform.ops.gradients import Results
from torch_conform.ops.rounding import underflow
from torch_conform.ops.spec import Family, define


def _forward(from_the_end: bool = False, **a: Any) -> Results:
    """`from_the_end`: the causal mask lines the last query up with the last key."""
    return [_dropped(_weights(a, from_the_end), a) @ _for_each_head(a, "value")]


def _backward(from_the_end: bool = False, **a: Any) -> Results:
    """Not by autograd: there the errors of a saturated softmax cancel, and here they do not."""
    incoming = a["grad_out_"] if "grad_out_" in a else a["grad_out"]
    weights = _weights(a, from_the_end)
    key, value = _for_each_head(a, "key"), _for_each_head(a, "value")
    dropped = _dropped(weights, a)
    mean = (incoming * (dropped @ value)).sum(-1, keepdim=True)
    of_scores = weights * (_dropped(incoming @ value.mT, a) - mean)
    scaled = of_scores * _scale(a)
    of_key, of_value = (
        gradient.unflatten(-3, (a["key"].shape[-3], -1)).sum(-3)
        for gradient in (scaled.mT @ a["query"], dropped.mT @ incoming)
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


def _scores(a: Arguments, from_the_end: bool = False) -> Tensor:
    scores: Tensor = a["query"] @ _for_each_head(a, "key").mT * _scale(a)
    if (bias := a.get("attn_bias", a.get("attn_mask"))) is not None:
        scores = scores.masked_fill(~bias, -math.inf) if bias.dtype is torch.bool else scores + bias
    if a["is_causal"]:
        queries, keys = scores.shape[-2:]
        later = torch.ones(queries, keys).triu(1 + (keys - queries) * from_the_end).bool()
        scores = scores.masked_fill(later, -math.inf)
    return scores


def _dropped(weights: Tensor, a: Arguments) -> Tensor:
    if not a["dropout_p"]:
        return weights
    if "kept" not in a:
        raise UncheckableError("the mask of its dropout is not known")
    return weights.masked_fill(~a["kept"], 0) / (1 - float(a["dropout_p"]))


def _weights(a: Arguments, from_the_end: bool) -> Tensor:
    scores = _scores(a, from_the_end)
    top = scores.amax(-1, keepdim=True)
    # Apart, because a mask such as -1e38 on a whole row would swallow the logarithm.
    below = scores - top
    log_sum = below.exp().sum(-1, keepdim=True).log()
    # Zero, but for the rounding of the log-sum-exp that the kernel saves.
    drift = top.clamp(-1e4, 1e4) * 1 - top.clamp(-1e4, 1e4)
    return (below - log_sum - drift).exp().masked_fill(top == -math.inf, 0.0)


def step_by_step(*args: Any, kept: Tensor | None = None, **kwargs: Any) -> Tensor:
    """Attention as separate kernels, each of which has its own rule. `kept` is dropout's mask."""
    a = by_name(torch.ops.aten.scaled_dot_product_attention.default, args, kwargs)
    if kept is None:
        with sdpa_kernel(SDPBackend.MATH):
            result = torch.nn.functional.scaled_dot_product_attention(*args, **kwargs)
    else:
        weights = torch.ops.aten._safe_softmax(_scores(a), -1)
        result = _dropped(weights, a | {"kept": kept}) @ _for_each_head(a, "value")
    query, key = a["query"].shape, a["key"].shape
    can_be_fused = len(query) == len(key) == 4 and query[0] == key[0] and query[1] >= key[1]
    if result.requires_grad and result.dtype is torch.float64 and result.numel() and can_be_fused:
        return result + _correction_error(
            result.detach(), a | ({} if kept is None else {"kept": kept})
        )
    return result


def _correction_error(result: Tensor, a: Arguments) -> Tensor:
    """Zero, with a gradient of zero but for the errors of summing `incoming * result` twice.

    A fused kernel subtracts that sum in softmax's gradient. Its terms may be far larger than it is,
    and its error does not cancel as that of autograd's sum does: the kernel computes the weights
    again, and they need not be those that gave the result. Nor are they normalised again, so each
    gradient has the whole error of their scores.
    """
    scores = _scores(a)
    weights = scores.detach().softmax(-1).nan_to_num()
    finite = scores.nan_to_num(0.0, 0.0, 0.0)
    mean = (weights * finite).sum(-1, keepdim=True)
    zero, is_known = mean - mean.detach(), not a["dropout_p"] or "kept" in a
    if not is_known:
        return result * zero - result * zero
    dropped, value = _dropped(weights, a), _for_each_head(a, "value")
    drift = (scores - _scores(a)).detach().nan_to_num().clamp(-1, 1)
    of_value = (dropped * drift) @ (value - value.detach()).nan_to_num()
    moved = drift * (finite - finite.detach())
    of_scores = (dropped * moved) @ value.detach() - (weights * moved).sum(-1, True) * result
    return result * zero - dropped @ value.detach() * zero + of_value + of_scores


def subnormal_errors(made: Call) -> list[float]:
    """A fused kernel rounds the weights and their gradient to 16 bits before it multiplies by them.

    Near zero those errors are absolute. Each gradient is a sum of them, and this is eight standard
    deviations of that sum, with one more rounding for each head that shares a key.
    """
    query, key, value = operands = made.tensors[:3]
    scores = _count_of_scores({"query": query, "key": key})
    factors = [float(x.detach().double().square().mean().sqrt().nan_to_num()) for x in (key, query)]
    terms = [scores / max(1, math.prod(x.shape[:-1])) for x in operands]
    pairs = zip(terms, [*factors, 1.0], strict=True)
    return [math.sqrt(count) * (5 * factor + 1) * underflow(value.dtype) for count, factor in pairs]


def _count_of_scores(a: Arguments) -> int:
    return int(math.prod(a["query"].shape[:-1]) * a["key"].shape[-2])


def _batch_and_heads(a: Arguments, dims: int) -> list[Any]:
    are_alike = a["query"].shape[1] == a["key"].shape[1]
    axes: list[Any] = [(-4, None), (-3, None)][: 1 + are_alike]
    is_by_rows = not a["is_causal"] and "logsumexp" not in a
    rows = tuple(name for name in ("query", "attn_mask", "attn_bias", "kept") if name in a)
    return axes + [(-2, rows)] * is_by_rows if dims == 4 else []


ATTENTION = Family((values.tiny, values.one_sign), specials=(), multiplies_matrices=True)
ATTENTION(
    "F.scaled_dot_product_attention",
    lambda t, b=2, queries=5, keys=7: call(t(b, 1, queries, 8), t(b, 1, keys, 8), t(b, 1, keys, 8)),
    lambda t: call(t(2, 2, 67, 32), t(2, 2, 67, 32), t(2, 2, 67, 32), is_causal=True),
    reference=step_by_step,
    gradient_errors=subnormal_errors,
    fused=True,
)
for _kind in ("cudnn", "efficient", "flash", "flash_for_cpu", "fused_overrideable"):
    _library, _, _suffix = _kind.partition("_")
    _name = f"_scaled_dot_product_{_library}_attention_{_suffix}".rstrip("_")
    _define = partial(define, batch_axes=_batch_and_heads, inner_elements=_count_of_scores)
    _define(_name, reference=partial(_forward, _kind == "flash"), public_results=1)
    _define(f"{_name}_backward", reference=partial(_backward, _kind == "flash"))
define("torch.ops.aten._*_attention_forward", unchecked="it has no CPU kernel to be the reference")
define("_efficient_attention_forward _flash_attention_forward", public_results=1)
define("_fused_sdp_choice", has_values=False)
define(
    "_native_multi_head_attention _transformer_encoder_layer_fwd",
    calls_others=True,
    precision_flag="matmul",
)
