"""Drives FusedAdamSWA, and checks each step against the formula applied to the previous state."""

from collections.abc import Container, Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torch_conform import kernels
from torch_conform.calls.layouts import Layout
from torch_conform.calls.tensors import randn
from torch_conform.oracle.compare import Reference, assert_equal
from torch_conform.oracle.reference import reference
from torch_conform.testing.checks import to_device

#: A compute dtype and a state dtype.
Dtypes = tuple[torch.dtype, torch.dtype]

_SWA_DECAY = 0.9
_DEFAULTS: dict[str, Any] = {
    "lr": 1e-3,
    "betas": (0.9, 0.999),
    "eps": 1e-8,
    "weight_decay": 0.0,
    "bias_correction": True,
    "mode": "pytorch_adam",
}


class AdamSWATraining:
    """Holds the master, compute and averaged weights on the device, and their optimizer.

    It keeps its own step counts, which the optimizer cannot touch.
    """

    def __init__(
        self,
        sizes: Iterable[int] = (1100, 7),
        dtypes: Dtypes | list[Dtypes] = (torch.float32, torch.float32),
        layout: Layout = Layout.CONTIGUOUS,
        **settings: Any,
    ) -> None:
        self.master: list[Tensor] = []
        self.compute: list[Tensor] = []
        self.averaged: list[Tensor] = []
        for index, size in enumerate(sizes):
            compute, state = dtypes[index] if isinstance(dtypes, list) else dtypes
            weights = randn(size, dtype=state)
            self.master.append(to_device(weights, layout))
            self.compute.append(to_device(weights.to(compute), layout))
            # The first step must replace the average, not blend with it.
            self.averaged.append(to_device(torch.full_like(weights, torch.nan), layout))
        self.optimizer = kernels.adam_swa.optimizer.FusedAdamSWA(
            *self.lists(), _SWA_DECAY, **settings
        )
        self.settings = _DEFAULTS | settings
        self._layout = layout
        self._steps, self._averaged_steps = [0] * len(self.master), [0] * len(self.master)

    def lists(self) -> tuple[list[Tensor], ...]:
        return self.master, self.compute, self.averaged

    def take_over(self, adam: torch.optim.Adam, steps: int) -> None:
        """Carries on from an Adam that has taken this many steps."""
        fused = kernels.adam_swa.optimizer.FusedAdamSWA
        self.optimizer = fused.from_adam(adam, self.compute, self.averaged, _SWA_DECAY)
        self._steps = [steps] * len(self.master)

    def snapshot(self, index: int) -> dict[str, Tensor]:
        """CPU copies of all that a step writes for one tensor."""
        master, compute, averaged = (weights[index] for weights in self.lists())
        state = self.optimizer.state.get(master, {})
        zeros = torch.zeros(master.shape, dtype=master.dtype)
        moments = {name: state.get(name, zeros) for name in ("exp_avg", "exp_avg_sq")}
        tensors = {**moments, "master": master, "averaged": averaged, "compute": compute}
        return {name: tensor.detach().cpu().clone() for name, tensor in tensors.items()}

    def check_steps(
        self, count: int = 1, missing: Container[int] = (), clip: float | Tensor = 1.0
    ) -> None:
        """Steps on random gradients, but with none for the tensors in `missing`."""
        __tracebackhide__ = True
        for _ in range(count):
            states = [self.snapshot(index) for index in range(len(self.master))]
            gradients = [randn(*weights.shape, dtype=weights.dtype) for weights in self.compute]
            for index, (weights, gradient) in enumerate(zip(self.compute, gradients, strict=True)):
                weights.grad = None if index in missing else to_device(gradient, self._layout)
            self.optimizer.step(grad_clip_scale=to_device(clip))
            for index, before in enumerate(states):
                after = self.snapshot(index)
                if index in missing:
                    assert_equal(after, before, f"tensor {index}, without a gradient", exact=True)
                else:
                    expected = self._stepped(index, before, gradients[index], float(clip))
                    assert_equal(after, expected, f"at step {self._steps[index]}, tensor {index}")

    def _stepped(
        self, index: int, before: dict[str, Tensor], gradient: Tensor, clip: float
    ) -> dict[str, Reference]:
        self._steps[index] += 1
        self._averaged_steps[index] += 1
        dtype = before["master"].dtype

        def formula(state: dict[str, Tensor], gradient: Tensor) -> dict[str, Tensor]:
            p, m, v = _adam(state, gradient * clip, self._steps[index], **self.settings)
            p, s = p.to(dtype), state["averaged"]
            s = p if self._averaged_steps[index] == 1 else s + (1 - _SWA_DECAY) * (p - s)
            results = {"exp_avg": m, "exp_avg_sq": v, "master": p, "averaged": s}
            return {name: result.to(dtype) for name, result in results.items()}

        precision = torch.promote_types(dtype, torch.float32)
        expected = reference(formula, before, gradient, precision=precision)
        # The cast is judged by the device's own master weights, so it gets one rounding at most.
        cast = reference(lambda p: p.to(gradient.dtype), self.master[index].cpu())
        return {**expected, "compute": replace(cast, dtype=gradient.dtype)}


def _adam(
    state: dict[str, Tensor],
    g: Tensor,
    step: int,
    lr: float,
    betas: tuple[float, float],
    eps: float,
    weight_decay: float,
    bias_correction: bool,
    mode: str,
) -> tuple[Tensor, Tensor, Tensor]:
    p, (beta1, beta2) = state["master"], betas
    c1, c2 = (1 - beta1**step, 1 - beta2**step) if bias_correction else (1, 1)
    if mode != "apex_adamw":
        g = g + weight_decay * p
    m = beta1 * state["exp_avg"] + (1 - beta1) * g
    v = beta2 * state["exp_avg_sq"] + (1 - beta2) * (g * g)
    if mode == "pytorch_adam":
        return p - (lr / c1) * (m / (v.sqrt() / c2**0.5 + eps)), m, v
    direction = (m / c1) / ((v / c2).sqrt() + eps)
    if mode == "apex_adamw":
        direction = direction + weight_decay * p
    return p - lr * direction, m, v
