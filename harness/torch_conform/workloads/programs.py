"""Small programs that are traced, scripted, exported and compiled. Each takes two matrices."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

WIDTH = 24


def pointwise(x: Tensor, y: Tensor) -> Tensor:
    """One chain for a fuser, with scalars and a broadcast."""
    return (x * y + 0.5).sigmoid() * x.tanh() - (y[0] * 0.3).exp() / (y * y + 2)


def reductions(x: Tensor, y: Tensor) -> Tensor:
    centred = x - x.mean(1, keepdim=True)
    return centred.softmax(1) * y.sum(0) + (y * y).sum(1, keepdim=True).sqrt()


def views(x: Tensor, y: Tensor) -> Tensor:
    left, right = x.chunk(2, 1)
    joined = torch.cat([right * 2, left + y[:, ::2]], 1)
    return joined.t().reshape(4, -1)[1:] * y.flatten()[1]


def in_place(x: Tensor, y: Tensor) -> Tensor:
    """Writes through views, to its own tensor and to an input, and then reads their bases."""
    total = x + y
    before = total * 3
    total.t()[1:9].mul_(0.5)
    x[:, ::2].add_(total[:, 1::2])
    return before - total * x


def indexing(x: Tensor, y: Tensor) -> Tensor:
    chosen = torch.where(x > 0, x * y, y - 1)
    return chosen.gather(1, (y > 0).long().cumsum(1) % 5) + chosen.flip(1)


def perceptron() -> nn.Module:
    return Branches(nn.Linear(WIDTH, 16), nn.GELU(), nn.LayerNorm(16), nn.Linear(16, WIDTH))


def convolution() -> nn.Module:
    layers = nn.Conv2d(2, 4, 3, padding=1), nn.Tanh(), nn.Conv2d(4, 2, 1)
    return Branches(nn.Unflatten(1, (2, 3, 4)), *layers, nn.Flatten())


def batch_norm() -> nn.Module:
    """Returns a batch norm in training mode, so that each call updates its buffers."""
    return Branches(nn.BatchNorm1d(WIDTH), nn.Sigmoid())


class Branches(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.addcmul(x, self.layers(x), y)


class AsModule(nn.Module):
    """Wraps a function as a module, since `torch.export` takes only modules."""

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self.function(x, y)


FUNCTIONS = (pointwise, reductions, views, in_place, indexing)
MODULES = (perceptron, convolution, batch_norm)
PROGRAMS = (*FUNCTIONS, *MODULES)


def build(program: Any, dtype: torch.dtype) -> Any:
    """The function itself, or a new module on the CPU."""
    return program().to(dtype) if program in MODULES else program
