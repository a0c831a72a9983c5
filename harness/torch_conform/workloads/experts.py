"""Mixture-of-experts blocks, for `Training`."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_conform.calls.tensors import randn
from torch_conform.workloads.models import CLASSES, Batch, Model

_WIDTH, _HIDDEN, _EXPERTS, _CHOSEN = 32, 24, 6, 2


class ExpertsInTurn(Model):
    """Each expert gathers its tokens, and adds its results back. One expert never gets any."""

    is_one_graph = False

    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(_WIDTH, eps=1e-6)
        self.router = nn.Linear(_WIDTH, _EXPERTS)
        self.router.bias.data[2] = -30
        self.up = nn.Parameter(randn(_EXPERTS, _WIDTH, 2 * _HIDDEN, std=0.2))
        self.down = nn.Parameter(randn(_EXPERTS, _HIDDEN, _WIDTH, std=0.2))
        self.head = nn.Linear(_WIDTH, CLASSES)

    def forward(self, x: Tensor) -> Any:
        normed = self.norm(x)
        weights, experts = self.router(normed).softmax(-1).topk(_CHOSEN)
        return self.head(x + self.mixed(normed, weights / weights.sum(-1, keepdim=True), experts))

    def mixed(self, x: Tensor, weights: Tensor, experts: Tensor) -> Tensor:
        total = torch.zeros_like(x)
        for expert in range(_EXPERTS):
            tokens, ranks = torch.where(experts == expert)
            gate, up = (x[tokens] @ self.up[expert]).chunk(2, -1)
            result = (F.silu(gate) * up) @ self.down[expert] * weights[tokens, ranks, None]
            total.index_add_(0, tokens, result.to(total.dtype))
        return total

    def batch(self) -> Batch:
        return randn(37, _WIDTH), torch.randint(CLASSES, (37,))


class SortedExperts(ExpertsInTurn):
    """Sorts the tokens by expert, and multiplies each by its expert's matrix in one batch."""

    def mixed(self, x: Tensor, weights: Tensor, experts: Tensor) -> Tensor:
        ranked, order = experts.flatten().sort(stable=True)
        gate, up = (x[order // _CHOSEN].unsqueeze(1) @ self.up[ranked]).chunk(2, -1)
        results = ((F.silu(gate) * up) @ self.down[ranked]).squeeze(1)[order.argsort()]
        return (results.view(len(x), _CHOSEN, -1) * weights.unsqueeze(-1)).sum(1)
