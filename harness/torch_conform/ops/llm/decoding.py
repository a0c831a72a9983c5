"""A decoder that reads a prompt and then one token at a time, and the one pass that it equals."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import Call, call
from torch_conform.calls.values import Draw
from torch_conform.ops.attention import step_by_step
from torch_conform.ops.llm.define import program
from torch_conform.ops.llm.layers import rotary
from torch_conform.ops.spec import Choices

_WIDTH, _HEAD = 128, 32


def block(x: Tensor, weights: list[Tensor], turns: Tensor, attend: Callable[..., Tensor]) -> Tensor:
    linear, norm = torch.nn.functional.linear, torch.nn.functional.rms_norm
    heads = linear(norm(x, x.shape[-1:], eps=1e-6), weights[0]).unflatten(-1, (8, -1))
    query, key, value = heads.transpose(1, 2).split([4, 2, 2], 1)
    query, key = (rotary(each, turns[0], turns[1], "halves") for each in (query, key))
    x = x + linear(attend(query, key, value).transpose(1, 2).flatten(2), weights[1])
    gate, up = linear(norm(x, x.shape[-1:], eps=1e-6), weights[2]).chunk(2, -1)
    return x + linear(torch.nn.functional.silu(gate) * up, weights[3])


def decode(
    x: Tensor, layers: list[list[Tensor]], turns: Tensor, steps: list[int], cache: str
) -> Any:
    length = x.shape[1]
    stored = x.new_zeros(len(layers), 2, len(x), 2, length, 2 * turns.shape[-1])

    def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        stored[layer, 0, :, :, start:end], stored[layer, 1, :, :, start:end] = key, value
        keys, values = stored[layer, :, :, :, : length if cache == "static" else end]
        places = torch.arange(keys.shape[2], device=x.device)
        needs_none = cache != "static" and (start == 0 or end - start == 1)
        mask = None if needs_none else places <= places[start:end].view(-1, 1)
        attention = torch.nn.functional.scaled_dot_product_attention
        return attention(
            query, keys, values, mask, is_causal=needs_none and not start, enable_gqa=True
        )

    outputs, end = [], 0
    for part in x.split(steps, 1):
        start, end = end, end + part.shape[1]
        for layer in range(len(layers)):
            part = block(part, layers[layer], turns[:, start:end], attend)
        outputs.append(part)
    return torch.cat(outputs, 1)


def _one_pass(x: Tensor, layers: list[list[Tensor]], turns: Tensor, *_: Any) -> Tensor:
    for weights in layers:
        x = block(
            x, weights, turns, lambda *qkv: step_by_step(*qkv, is_causal=True, enable_gqa=True)
        )
    return x


def _decode_call(t: Draw, prompt: int, prefill: str, cache: str, batch: int) -> Call:
    steps = [prompt] if prefill == "at once" else [prompt // 2, prompt - prompt // 2]
    steps += [1] * 4
    shapes = (8 * _HEAD, _WIDTH), (_WIDTH, _WIDTH), (2 * 88, _WIDTH), (_WIDTH, 88)
    layers = [[t(*shape) / shape[1] ** 0.5 for shape in shapes] for _ in range(2)]
    angles = torch.arange(sum(steps)).view(-1, 1) * 1e4 ** -torch.linspace(0, 1, _HEAD // 2)
    turns = torch.stack([angles.cos(), angles.sin()]).to(t.dtype)
    return call(t(batch, sum(steps), _WIDTH), layers, turns, steps, cache)


DECODING = program(
    "prefill_then_decode",
    decode,
    Choices(
        _decode_call,
        {
            "prompt": (13, 62, 126),
            "prefill": ("at once", "in two parts"),
            "cache": ("growing", "static"),
            "batch": (1, 2),
        },
    ),
    reference=_one_pass,
)
