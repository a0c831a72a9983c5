"""The training suite's models. Their sizes are small, and no multiple of a vector or a tile."""

from abc import ABC, abstractmethod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_conform.calls.tensors import randn

CLASSES = 33
#: The target of a row that does not count.
IGNORED = -100
#: The model's inputs and then the targets, each with one row for each example.
Batch = tuple[Tensor, ...]


class Model(nn.Module, ABC):
    """A classifier, with the data and the optimizer that suit it."""

    #: Whether `torch.compile` can capture it as one graph.
    is_one_graph = True

    @abstractmethod
    def batch(self) -> Batch:
        """New examples, on the CPU."""

    def optimizer(self) -> torch.optim.Optimizer:
        options: Any = {"momentum": 0.9, "nesterov": True, "weight_decay": 0.01}
        return torch.optim.SGD(self.parameters(), lr=0.05, **options)


def _targets(*shape: int) -> Tensor:
    targets = torch.randint(CLASSES, shape)
    targets.view(-1)[1] = IGNORED
    return targets


def _vary_scales_and_shifts(model: nn.Module) -> None:
    """Adds noise to each parameter whose elements are all equal.

    Scales and shifts start as ones and zeros, with which a kernel could ignore them and be right.
    """
    for parameter in model.parameters():
        if (parameter == parameter.flatten()[0]).all():
            parameter.data += randn(*parameter.shape, std=0.2)


class MLP(Model):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Linear(19, 67), nn.GELU()),
            *(nn.Linear(67, 67, bias=False), nn.SiLU()),
            nn.Linear(67, CLASSES),
        )

    def forward(self, x: Tensor) -> Any:
        return self.layers(x)

    def batch(self) -> Batch:
        return randn(21, 19), _targets(21)

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=0.01)


class ConvNet(Model):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)
        )
        self.residual = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8))
        self.head = nn.Sequential(
            *(nn.Hardswish(), nn.Conv2d(8, 16, 3, stride=2, padding=1, groups=8)),
            *(nn.AdaptiveAvgPool2d((2, 1)), nn.Flatten(), nn.Linear(32, CLASSES)),
        )
        _vary_scales_and_shifts(self)

    def forward(self, images: Tensor) -> Any:
        x = self.stem(images)
        return self.head(x + self.residual(x))

    def batch(self) -> Batch:
        return randn(6, 3, 11, 14, mean=0.5), _targets(6)


class Transformer(Model):
    """A causal attention, and then a block with a mask and padding. They take different kernels."""

    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(32, 3 * 32, bias=False)
        self.block = nn.TransformerEncoderLayer(32, 2, 37, dropout=0.0, batch_first=True)
        self.head = nn.Linear(32, CLASSES)
        position = torch.arange(17)
        self.too_far = nn.Buffer((position[:, None] - position).abs() > 9, persistent=False)
        _vary_scales_and_shifts(self)

    def forward(self, x: Tensor, is_padding: Tensor) -> Any:
        query, key, value = self.project(x).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + attended.transpose(1, 2).flatten(2)
        return self.head(self.block(x, self.too_far, is_padding))

    def batch(self) -> Batch:
        is_padding = torch.arange(17) >= torch.tensor([[17], [10], [13]])
        return randn(3, 17, 32), is_padding, _targets(3, 17).masked_fill(is_padding, IGNORED)


class LSTM(Model):
    is_one_graph = False  # Dynamo leaves recurrent layers to eager mode

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(7, 13, batch_first=True, bidirectional=True)
        self.head = nn.Linear(26, CLASSES)

    def forward(self, x: Tensor) -> Any:
        output, (_, cell) = self.lstm(x)
        return self.classify(output, cell)

    def classify(self, output: Tensor, cell: Tensor) -> Any:
        """Computes the logits from the LSTM's results.

        It is a method of its own because Dynamo compiles nothing of a function that names a
        recurrent layer.
        """
        return self.head(output + cell.transpose(0, 1).flatten(1).unsqueeze(1))

    def batch(self) -> Batch:
        return randn(6, 5, 7), _targets(6, 5)


class Embeddings(Model):
    """Three ways to look rows up, whose gradients each add many terms into the commonest row."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(CLASSES, 19, padding_idx=2)
        self.bags = nn.EmbeddingBag(CLASSES, 19, mode="mean")
        self.table = nn.Parameter(randn(CLASSES, 19))

    def forward(self, tokens: Tensor) -> Any:
        x = self.words(tokens) + self.table[tokens] + self.bags(tokens).unsqueeze(1)
        return F.linear(x.tanh() / 4, self.words.weight)

    def batch(self) -> Batch:
        tokens = torch.randint(CLASSES, (6, 23))
        tokens[:, ::3], tokens[:, -1] = 5, 2
        return tokens, _targets(6, 23)


MODELS: dict[str, type[Model]] = {
    "mlp": MLP,
    "convnet": ConvNet,
    "transformer": Transformer,
    "lstm": LSTM,
    "embeddings": Embeddings,
}
