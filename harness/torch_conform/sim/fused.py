"""Kernels that accelerators have, and that the CPU lacks or has in part. They compute in float32.

Their arguments have the names of their schemas, and are on the CPU.
"""

import math
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls.schema import COMPOSITE, by_name
from torch_conform.sim import memory

aten = torch.ops.aten


def choose_attention(*args: Any, **kwargs: Any) -> Any:
    """The fused kernel if it alone is allowed. Otherwise, the separate operators."""
    overload, flags = aten.scaled_dot_product_attention.default, torch.backends.cuda
    if flags.math_sdp_enabled() or not flags.mem_efficient_sdp_enabled():
        return overload._op_dk(COMPOSITE, *args, **kwargs)
    query, key, value, bias, dropout_p, is_causal, scale, _ = by_name(
        overload, args, kwargs
    ).values()
    if query.dim() != 4 or query.shape[1] % key.shape[1]:
        raise RuntimeError("No available kernel. Aborting execution.")
    if bias is not None and bias.dtype is torch.bool:
        bias = torch.zeros_like(bias, dtype=query.dtype).masked_fill(~bias, -math.inf)
    bias = None if bias is None else bias.expand(*query.shape[:3], key.shape[2])
    return aten._scaled_dot_product_efficient_attention(
        query, key, value, bias, True, dropout_p, is_causal, scale=scale
    )[0]


def _weights(a: dict[str, Any], seed: Tensor) -> tuple[Tensor, Tensor, Tensor, float]:
    """Softmax's result, the log of its sum, what dropout multiplies it by, and the scale."""
    query, scale = a["query"].float(), a["scale"]
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scores = query @ _for_each_head(a, "key").mT * scale
    scores = scores if a["attn_bias"] is None else scores + a["attn_bias"]
    if a["is_causal"]:
        scores.masked_fill_(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf)
    log_sum, generator = scores.logsumexp(-1), torch.Generator().manual_seed(int(seed))
    draws = torch.rand(scores.shape, generator=generator, device=memory.CPU)
    weights = scores.softmax(-1).masked_fill(log_sum.isneginf().unsqueeze(-1), 0)
    return weights, log_sum, (draws >= a["dropout_p"]) / (1 - a["dropout_p"]), scale


def _for_each_head(a: dict[str, Any], name: str) -> Tensor:
    shared: Tensor = a[name].float()
    return shared.repeat_interleave(a["query"].shape[1] // shared.shape[1], 1)


def attention(**a: Any) -> tuple[Tensor, ...]:
    seed = torch.zeros((), dtype=torch.int64, device=memory.CPU)
    weights, log_sum, kept, _ = _weights(a, seed.random_() if a["dropout_p"] else seed)
    result = (weights * kept) @ _for_each_head(a, "value")
    return result.to(a["query"].dtype), log_sum, seed, torch.zeros_like(seed)


def attention_backward(**a: Any) -> tuple[Tensor | None, ...]:
    weights, _, kept, scale = _weights(a, a["philox_seed"])
    incoming, query = a["grad_out_"].float(), a["query"]
    of_weights = incoming @ _for_each_head(a, "value").mT * kept
    of_scores = weights * (of_weights - (incoming * a["out"]).sum(-1, keepdim=True))
    shared = of_scores.mT @ query.float() * scale, (weights * kept).mT @ incoming
    gradients = [
        of_scores @ _for_each_head(a, "key") * scale,
        *(each.unflatten(1, (a["key"].shape[1], -1)).sum(2) for each in shared),
    ]
    of_bias = of_scores.to(query.dtype) if a["grad_input_mask"][3] else None
    return *(gradient.to(query.dtype) for gradient in gradients), of_bias


def scaled_mm(**a: Any) -> Tensor:
    def scaled(matrix: Tensor, scale: Tensor) -> Tensor:
        for dim, count in enumerate(scale.shape if scale.numel() > 1 else ()):
            scale = scale.repeat_interleave(matrix.shape[dim] // count, dim)
        return matrix.float() * scale

    result = scaled(a["self"], a["scale_a"]) @ scaled(a["mat2"], a["scale_b"])
    result = result if a["bias"] is None else result + a["bias"]
    dtype = a["out_dtype"] or a["self"].dtype
    is_scaled = a["scale_result"] is not None and dtype.itemsize == 1
    return (result * a["scale_result"] if is_scaled else result).to(dtype)


KERNELS = {
    "_scaled_dot_product_efficient_attention": attention,
    "_scaled_dot_product_efficient_attention_backward": attention_backward,
    "_scaled_mm": scaled_mm,
}
