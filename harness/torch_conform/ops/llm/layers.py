"""The layers round a language model's products, written as its libraries write them."""

import math
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import Call, call, values
from torch_conform.calls.tensors import FLOATS
from torch_conform.calls.values import Draw
from torch_conform.ops.llm.define import program
from torch_conform.ops.spec import Choices


def _outliers(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """A few channels are a thousand times the rest, and their squares overflow float16."""
    return values.ordinary(shape, dtype) * torch.where(torch.arange(shape[-1]) % 61 == 60, 1e3, 1)


_STYLES = {
    "ordinary": values.ordinary,
    "outliers": _outliers,
    "tiny": values.tiny,
    "up to a hundred": values.up_to_a_hundred,
}


def _drawn(t: Draw, style: str, *shape: int) -> Tensor:
    return Draw(t.dtype, t.backward, _STYLES[style])(*shape)


def rms_norm(x: Tensor, weight: Tensor, eps: float, form: str) -> Tensor:
    if form == "fused":
        return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)
    wide = x.float()
    return (wide * (wide.pow(2).mean(-1, keepdim=True) + eps).rsqrt() * weight).to(x.dtype)


def _norm_call(t: Draw, width: int, tokens: int, form: str, values: str, part: str) -> Call:
    x = _drawn(t, values, 1, tokens, width * (1 if part == "whole" else 3)).detach()
    return call(x[..., -width:].requires_grad_(t.backward), t(width), 1e-6, form)


NORM = program(
    "rms_norm",
    rms_norm,
    Choices(
        _norm_call,
        {
            "width": (1024, 128, 2880, 4097),
            "tokens": (5, 1, 37),
            "form": ("fused", "by steps"),
            "values": ("ordinary", "outliers", "tiny"),
            "part": ("whole", "last third"),
        },
        alone={"width": (64, 896, 4096, 5120, 7168, 16384, 18432)},
    ),
    backward=FLOATS,
)


def rotary_table(positions: Tensor, size: int, base: float) -> tuple[Tensor, Tensor]:
    steps = torch.arange(0, size, 2, device=positions.device).float()
    angles = (1 / base ** (steps / size)).view(-1, 1) @ positions.float().view(1, -1)
    both = torch.cat([angles.T, angles.T], -1)
    return both.cos(), both.sin()


TABLE = program(
    "rotary_table",
    rotary_table,
    Choices(
        lambda t, start, size, base: call(torch.arange(start, start + 37), size, base),
        {"start": (0, 4090, 65530, 131000), "size": (128, 80), "base": (1e4, 1e6)},
    ),
    dtypes=(torch.float32,),
)


def rotary(x: Tensor, cos: Tensor, sin: Tensor, pairs: str) -> Tensor:
    x, rest = x[..., : 2 * cos.shape[-1]], x[..., 2 * cos.shape[-1] :]
    if pairs == "halves":
        first, second = x.chunk(2, -1)
        x = x * cos.repeat(1, 2) + torch.cat([-second, first], -1) * sin.repeat(1, 2)
    else:
        even, odd = x[..., ::2], x[..., 1::2]
        x = torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2)
    return torch.cat([x, rest], -1)


def _rotary_call(t: Draw, tokens: int, size: int, pairs: str, turned: str) -> Call:
    angles = torch.rand(tokens, size // (2 if turned == "all" else 8)) * 2 * math.pi
    x = t(2, tokens, 3, size).detach().transpose(1, 2).requires_grad_(t.backward)
    return call(x, angles.cos().to(t.dtype), angles.sin().to(t.dtype), pairs)


ROTARY = program(
    "rotary",
    rotary,
    Choices(
        _rotary_call,
        {
            "tokens": (37, 1),
            "size": (128, 80, 256),
            "pairs": ("halves", "neighbours"),
            "turned": ("all", "a quarter"),
        },
    ),
    backward=FLOATS,
)


def gated(both: Tensor, activation: str, order: str) -> Tensor:
    gate, up = both.chunk(2, -1) if order == "halves" else (both[..., ::2], both[..., 1::2])
    if activation == "gelu":
        return torch.nn.functional.gelu(gate, approximate="tanh") * up
    if activation == "squared relu":
        return gate.relu().square() * up
    if activation == "sigmoid":
        return gate * (1.702 * gate).sigmoid() * (up + 1)
    if activation == "soft cap":
        return 30 * (gate / 30).tanh() * up
    return torch.nn.functional.silu(gate) * up


GATED = program(
    "gated_activation",
    gated,
    Choices(
        lambda t, width, activation, order, values: call(
            _drawn(t, values, 3, 2 * width), activation, order
        ),
        {
            "width": (768, 1407, 14336),
            "activation": ("silu", "gelu", "squared relu", "sigmoid", "soft cap"),
            "order": ("halves", "neighbours"),
            "values": ("ordinary", "up to a hundred"),
        },
    ),
    backward=FLOATS,
    fused=False,
)


def update_cache(cache: Tensor, new: Tensor, places: Tensor, start: int, way: str) -> Tensor:
    layer = cache[1]
    if way == "index_copy":
        layer.index_copy_(2, places, new)
    elif way == "index":
        layer[:, :, places] = new
    elif way == "scatter":
        layer.scatter_(2, places.view(-1, 1).expand(new.shape), new)
    elif way == "slice":
        layer[:, :, start : start + len(places)] = new
    elif way == "roll":
        layer.copy_(layer.roll(-len(places), 2))
        layer[:, :, -len(places) :] = new
    else:
        return torch.cat([layer[:, :, :start], new], 2)
    return layer[:, :, start:].clone()


def _cache_call(t: Draw, way: str, tokens: int, length: int, place: str) -> Call:
    start = {"middle": length // 3, "start": 0, "end": length - tokens}[place]
    new = t(2, tokens, 2, 40).transpose(1, 2)
    return call(t(2, 2, 2, length, 40), new, torch.arange(start, start + tokens), start, way)


CACHE = program(
    "cache_update",
    update_cache,
    Choices(
        _cache_call,
        {
            "way": ("index_copy", "index", "scatter", "slice", "roll", "cat"),
            "tokens": (1, 37),
            "length": (64, 1031),
            "place": ("middle", "start", "end"),
        },
    ),
    in_own_dtype=True,
)


def next_token_loss(logits: Tensor, labels: Tensor, **options: Any) -> Tensor:
    shifted = logits[:, :-1].flatten(0, 1).float()
    return torch.nn.functional.cross_entropy(shifted, labels[:, 1:].flatten(), **options)


def _loss_call(t: Draw, vocabulary: int, values: str, ignored: str, **options: Any) -> Call:
    labels = t.index(vocabulary, 1, 4)
    labels[0, 1] = -100 if ignored == "one" else 0
    return call(_drawn(t, values, 1, 4, vocabulary), labels, **options)


LOSS = program(
    "cross_entropy",
    next_token_loss,
    Choices(
        _loss_call,
        {
            "vocabulary": (151_936,),
            "values": ("ordinary", "up to a hundred"),
            "ignored": ("none", "one"),
            "reduction": ("mean", "none"),
            "label_smoothing": (0.0, 0.1),
        },
        alone={"vocabulary": (50_257, 262_144)},
    ),
    backward=FLOATS,
    widens=True,
)


def route(logits: Tensor, chosen: int, scoring: str, counting: str) -> tuple[Tensor, ...]:
    count = logits.shape[1]
    scores = logits.float().softmax(-1) if scoring == "softmax" else logits.float().sigmoid()
    weights, experts = scores.topk(chosen)
    ranked, order = experts.flatten().sort(stable=True)
    if counting == "histc":
        loads = ranked.float().histc(count, 0, count - 1).long()
    elif counting == "bincount":
        loads = ranked.bincount(minlength=count)
    elif counting == "one_hot":
        loads = torch.nn.functional.one_hot(ranked, count).sum(0)
    else:
        loads = ranked.new_zeros(count).scatter_add(0, ranked, torch.ones_like(ranked))
    ends = loads.cumsum(0, dtype=torch.int32)
    return weights / weights.sum(-1, keepdim=True), experts, order // chosen, ends


def _distinct(levels: Tensor, rows: int) -> Tensor:
    """Each row has the levels in another order, so no choice among them is a tie."""
    return torch.stack([levels[torch.randperm(len(levels))] for _ in range(rows)])


def _route_call(t: Draw, experts: int, chosen: int, tokens: int, **options: str) -> Call:
    logits = _distinct(torch.arange(-experts, 0) / 32 + 1, tokens).to(t.dtype)
    return call(logits.requires_grad_(t.backward), chosen, **options)


ROUTING = program(
    "expert_routing",
    route,
    Choices(
        _route_call,
        {
            "experts": (8, 60, 256),
            "chosen": (2, 1, 8),
            "tokens": (37, 1, 600),
            "scoring": ("softmax", "sigmoid"),
            "counting": ("histc", "bincount", "one_hot", "scatter_add"),
        },
    ),
    backward=(torch.float32,),
    widens=True,
)


def top_tokens(logits: Tensor, k: int | None, p: float | None) -> Tensor:
    if k is not None:
        logits = logits.masked_fill(logits < logits.topk(k).values[:, -1:], -torch.inf)
    if p is not None:
        ranked, order = logits.sort()
        is_dropped = ranked.softmax(-1).cumsum(-1) <= 1 - p
        logits = logits.masked_fill(is_dropped.scatter(1, order, is_dropped), -torch.inf)
    return logits


def zipf_logits(vocabulary: int) -> Tensor:
    """Falling, as the frequencies of words do."""
    return 9 - 1.5 * torch.arange(1, vocabulary + 1).log()


def _top_call(t: Draw, vocabulary: int, rows: int, k: int | None, p: float | None) -> Call:
    levels = zipf_logits(vocabulary)
    if p is not None:  # halfway between two tokens, where no rounding decides
        reached = levels[:k].double().softmax(0).cumsum(0)
        after = int((reached < p).sum())
        p = float(reached[after] + (reached[after - 1] if after else 0)) / 2
    return call(_distinct(levels, rows), k, p)


TOP = program(
    "top_k_top_p",
    top_tokens,
    Choices(
        _top_call,
        {"vocabulary": (151_936, 32_000), "rows": (1, 3), "k": (50, None, 2049), "p": (None, 0.9)},
        alone={"k": (1,)},
    ),
    dtypes=(torch.float32,),
    in_own_dtype=True,
)
