"""Judges attention with dropout, by the mask that the device drew."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import Call, Placement
from torch_conform.calls.values import Draw
from torch_conform.cases.source import CallSource
from torch_conform.device.target import current_adapter
from torch_conform.execute.eager import Eager
from torch_conform.execute.memory import place
from torch_conform.operators.scorecard import Scorecard
from torch_conform.ops.attention import step_by_step
from torch_conform.ops.llm.attention import NO_KERNEL, SDPA, attend, attention_call
from torch_conform.oracle.verdict import Judgement, Match, Mismatch
from torch_conform.replay import dropout_masks

_CASES: list[tuple[float, dict[str, Any]]] = [
    (0.25, {"lengths": 64, "heads": "own", "mask": "none", "head_size": 64, "batch": 2}),
    (0.1, {"lengths": 129, "heads": "own", "mask": "causal", "head_size": 128}),
    (0.5, {"lengths": "33/97", "heads": "grouped", "mask": "none", "head_size": 32}),
    (0.7, {"lengths": "97/33", "heads": "own", "mask": "boolean", "head_size": 80, "batch": 2}),
]


def check_dropout(kernel: str | None, dtype: torch.dtype, device: torch.device) -> None:
    __tracebackhide__ = True
    op = replace(SDPA[0], function=_seeded, reference=_with_mask, declines=kernel and NO_KERNEL)
    card = Scorecard(CallSource(op, dtype, backward=True), Eager(device))
    with card.scoring():
        for dropout_p, choices in _CASES:
            made = attention_call(Draw(dtype, backward=True), **choices, kernel=kernel)
            seed = int(torch.randint(2**31, ()))
            note = ", ".join(f"{name}={value}" for name, value in choices.items())
            _try(card, made.with_keywords(dropout_p=dropout_p, seed=seed).noted(note))


def _try(card: Scorecard, made: Call) -> None:
    shape = (*made.args[0].shape[:-1], made.args[1].shape[-2])
    kept = torch.ones(shape, dtype=torch.bool)

    def recover() -> Judgement:
        operands = [place(x, Placement.AS_GIVEN, card.executor.device).tensor for x in made.tensors]
        (query, key, value), options = made.bound(operands)
        # With a gradient to come, a back end may choose another kernel.
        key.requires_grad_()
        kept.copy_(
            dropout_masks.recovered(lambda q, v: _seeded(q, key, v, **options), query, value)
        )
        is_seen = torch.ones(shape[-2:], dtype=torch.bool)
        is_seen = (
            is_seen.tril() if "is_causal" in options else made.kwargs.get("attn_mask", is_seen)
        )
        problem = dropout_masks.unfairness(kept, is_seen, options["dropout_p"])
        return Mismatch(problem) if problem else Match()

    everything_kept = card.reference(made.with_keywords(kept=kept.clone()))
    is_fair = everything_kept and card.try_case(
        everything_kept, everything_kept.call, recover, "the mask"
    )
    if is_fair and (expected := card.reference(made.with_keywords(kept=kept))):
        card.try_call(expected)


def _seeded(
    query: Tensor, key: Tensor, value: Tensor, seed: int, kept: Any = None, **options: Any
) -> Tensor:
    if query.device.type != current_adapter().device_type:
        # The CPU is asked whether it shares a failure. Its own mask would be another.
        return _with_mask(query, key, value, seed=seed, kept=kept, **options)
    torch.default_generator.manual_seed(seed)
    current_adapter().seed(seed)
    return attend(query, key, value, **options)


def _with_mask(*operands: Tensor, seed: int, kernel: Any = None, **options: Any) -> Tensor:
    return step_by_step(*operands, **options)
