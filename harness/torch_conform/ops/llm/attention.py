"""Attention at the sizes and with the options of language models, through each kernel."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import Call, call
from torch_conform.calls.tensors import FLOATS
from torch_conform.calls.values import Draw
from torch_conform.device.attention_kernels import KERNELS
from torch_conform.device.target import current_adapter
from torch_conform.ops.attention import step_by_step, subnormal_errors
from torch_conform.ops.llm.define import ANY_REFUSAL, program
from torch_conform.ops.spec import Choices

# The heads of the query, and those of the key and the value that are stored.
_HEADS = {"own": (2, 2), "grouped": (6, 2), "shared": (4, 1), "expanded": (8, 1), "many": (33, 33)}
# At ten times this, a score's rounding in float32 is no longer small, and no gradient is right.
_DEEPEST_SCORE = 1e5
#: What torch says when the kernels that are allowed do not take a call.
NO_KERNEL = "No available kernel|No viable backend"


def attend(*operands: Any, kernel: str | None = None, **options: Any) -> Tensor:
    if kernel is None:
        return torch.nn.functional.scaled_dot_product_attention(*operands, **options)
    with torch.nn.attention.sdpa_kernel(getattr(torch.nn.attention.SDPBackend, kernel)):
        return torch.nn.functional.scaled_dot_product_attention(*operands, **options)


def _reference(*operands: Tensor, kernel: str | None = None, **options: Any) -> Tensor:
    return step_by_step(*operands, **options)


def _pair(choice: int | str) -> tuple[int, int]:
    """One number for both, or two with a slash between them."""
    first, _, second = str(choice).partition("/")
    return int(first), int(second or first)


def _with_scores(query: Tensor, key: Tensor, scores: str, scale: float) -> tuple[Tensor, Tensor]:
    if scores == "large":  # their exponentials overflow
        return query * 8, key * 8
    if scores == "rising":  # so each block has a new maximum
        return query.abs(), key + torch.linspace(0, 8, key.shape[-2]).view(-1, 1)
    if scores == "ordinary":
        return query, key
    # All are far below a running maximum's first value, or below a finite mask's.
    product = {"negative": 200, "very negative": _DEEPEST_SCORE}[scores] * query.shape[-1] ** 0.5
    depth = math.sqrt(product / max(1, product * abs(scale) / _DEEPEST_SCORE))
    query[..., 0], key[..., 0] = depth, -depth
    return query, key


def _laid_out(operands: list[Tensor], layout: str) -> list[Tensor]:
    """As views of the buffers that models keep them in."""
    if layout == "heads last":
        return [x.transpose(1, 2).contiguous().transpose(1, 2) for x in operands]
    if layout == "in a cache":
        query, *others = operands
        unused = (torch.full((*x.shape[:2], 24, x.shape[3]), math.nan).to(x) for x in others)
        caches = map(partial(torch.cat, dim=2), zip(others, unused, strict=True))
        return [query, *(cache[:, :, :-24] for cache in caches)]
    if layout == "packed":  # by one projection, for all that have the keys' length
        apart = operands[: operands[0].shape[2] != operands[1].shape[2]]
        together = operands[len(apart) :]
        rows = [x.transpose(1, 2).flatten(2) for x in together]
        parts = torch.cat(rows, 2).split([row.shape[2] for row in rows], 2)
        pairs = zip(parts, together, strict=True)
        return [*apart, *(part.unflatten(2, (x.shape[1], -1)).transpose(1, 2) for part, x in pairs)]
    return operands


def _mask(t: Draw, kind: str, shape: tuple[int, int, int, int]) -> Tensor | None:
    batch, _, queries, keys = shape
    seen = torch.rand(shape) < 0.7
    seen[..., -1] = True
    bias = torch.randn(shape).to(t.dtype)
    match kind:
        case "boolean":
            return seen
        case "additive":
            return bias.masked_fill(~seen, -math.inf)
        case "lowest":
            return torch.zeros_like(bias).masked_fill(~seen, torch.finfo(t.dtype).min)
        case "learned":
            return bias.requires_grad_(t.backward)
        case "one for all":
            return bias[0, 0].clone()
        case "for each head":
            return bias[:1, :, :1].clone()
        case "left padding":  # whole blocks are masked before the first key that is seen
            firsts = keys * 3 // 4 // torch.arange(1, batch + 1)
            return torch.arange(keys) >= firsts.view(-1, 1, 1, 1)
        case "window":
            distance = torch.arange(keys - queries, keys).clamp(min=0).view(-1, 1)
            distance = distance - torch.arange(keys)
            return (distance >= 0) & (distance < 20)
        case "masked rows":
            return seen & (torch.arange(queries) % 5 != (queries - 1) % 5).view(-1, 1)
    return None


def attention_call(
    t: Draw,
    lengths: int | str,
    heads: str,
    mask: str,
    head_size: int | str,
    scores: str = "ordinary",
    layout: str = "dense",
    scale: float | None = None,
    batch: int = 1,
    kernel: str | None = None,
) -> Call:
    """`lengths` are those of the query and the key. `head_size` is theirs, and the value's."""
    (queries, keys), (size, value_size) = _pair(lengths), _pair(head_size)
    count, stored = _HEADS[heads]
    query, key = torch.randn(batch, count, queries, size), torch.randn(batch, stored, keys, size)
    value = torch.randn(batch, stored, keys, value_size)
    # Among many keys one weighs less than a rounding, and those at the ends are the ones lost.
    value[:, :, [0, -1]] *= max(1, keys // 16)
    drawn = *_with_scores(query, key, scores, scale or 0), value
    operands = _laid_out([x.to(t.dtype) for x in drawn], layout)
    if heads == "expanded":
        operands = [x.expand(-1, count, -1, -1) for x in operands]
    options = {
        "attn_mask": _mask(t, mask, (batch, count, queries, keys)),
        "is_causal": mask == "causal" or None,
        "scale": scale,
        "enable_gqa": heads in ("grouped", "shared") or None,
        "kernel": kernel,
    }
    given = {name: value for name, value in options.items() if value is not None}
    return call(*(x.detach().requires_grad_(t.backward) for x in operands), **given)


_CHOICES = Choices(
    attention_call,
    {
        "lengths": (48, 65, 129, "1/300", "33/97", "97/33"),
        "heads": ("own", "grouped", "shared", "expanded"),
        "mask": ("none", "causal", "boolean", "additive", "left padding", "masked rows"),
        "head_size": (64, 32, 80, 128, 256),
        "scores": ("ordinary", "large", "negative"),
        "layout": ("dense", "heads last", "packed", "in a cache"),
        "scale": (None, 0.3),
        "batch": (1, 2),
    },
    alone={
        "lengths": (1, 2, 15, 17, 31, 33, 63, 64, 127, 128, 255, 257, 513, "1/4099", "5/1025"),
        "heads": ("many",),
        "mask": ("lowest", "learned", "one for all", "for each head", "window"),
        "head_size": (8, 33, 40, 72, 96, 100, 160, 192, 224, 264, 512, "192/128", "64/128"),
        "scores": ("rising", "very negative"),
        "scale": (1.0, 0.0, -0.2),
    },
    crossed=("lengths", "heads", "mask"),
    largest={"lengths": (513, "1/4099"), "heads": ("many",)},
)
_program = partial(
    program,
    function=attend,
    backward=FLOATS,
    reference=_reference,
    gradient_errors=subnormal_errors,
)
SDPA = [
    _program("attention", choices=_CHOICES),
    *(
        _program(
            name,
            choices=replace(_CHOICES, recipe=partial(attention_call, kernel=kernel)),
            needs=(name,),
            declines=NO_KERNEL,
        )
        for name, kernel in KERNELS.items()
    ),
]


def flex(
    query: Tensor, key: Tensor, value: Tensor, slopes: Tensor, firsts: Tensor, backend: str
) -> Any:
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    def changed(score: Any, batch: Any, head: Any, row: Any, column: Any) -> Any:
        return 30 * (score / 30).tanh() + slopes[head] * (column - row)

    def is_seen(batch: Any, head: Any, row: Any, column: Any) -> Any:
        return (column >= firsts[row]) & (column <= row + later)

    queries, keys = query.shape[2], key.shape[2]
    later = keys - queries
    blocks = create_block_mask(is_seen, None, None, queries, keys, query.device)
    compiled = torch.compile(flex_attention, backend=backend, dynamic=False, fullgraph=True)
    return compiled(query, key, value, changed, blocks, enable_gqa=True)


def _flex_reference(
    query: Tensor, key: Tensor, value: Tensor, slopes: Tensor, firsts: Tensor, backend: str
) -> Tensor:
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    rows, columns = torch.arange(query.shape[2]).view(-1, 1), torch.arange(key.shape[2])
    is_seen = (columns >= firsts.view(-1, 1)) & (columns <= rows + len(columns) - len(rows))
    scores = query @ key.mT * query.shape[-1] ** -0.5
    scores = 30 * (scores / 30).tanh() + slopes.view(-1, 1, 1) * (columns - rows)
    return step_by_step(query * 0, key * 0, value, scores.masked_fill(~is_seen, -math.inf))


def _flex_call(t: Draw, lengths: int | str, mask: str, bias: str) -> Call:
    """Only `lengths` needs another compilation: the rest are values that the kernel reads."""
    queries, keys = _pair(lengths)
    places = torch.arange(keys - queries, keys)
    firsts = {
        "causal": places * 0,
        "window": (places - 70).clamp(min=0),
        "documents": places // 150 * 150,
        "masked rows": (places % 7 == 3) * keys,
    }
    slopes = (2.0 ** -torch.arange(6, 10) * (bias == "distance")).to(t.dtype)
    operands = t(2, 4, queries, 64), t(2, 2, keys, 64), t(2, 2, keys, 64)
    return call(*operands, slopes, firsts[mask], current_adapter().compile_backend)


FLEX = program(
    "flex_attention",
    flex,
    Choices(
        _flex_call,
        {
            "lengths": (301,),
            "mask": ("causal", "window", "documents", "masked rows"),
            "bias": ("none", "distance"),
        },
        alone={"lengths": ("3/301",)},
    ),
    backward=FLOATS,
    reference=_flex_reference,
    needs=("compile",),
    declines=ANY_REFUSAL,
)
