"""The reference for a backward operator, from the reference for its forward one."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torch_conform.oracle.calls import flat
from torch_conform.replay.calls import Arguments, map_tensors


def gradients_of(
    forward: Callable[[Arguments], Sequence[Tensor | None]],
    arguments: Arguments,
    wanted: list[str],
    incoming: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """One gradient for each tensor in the `wanted` arguments, and None for one that is None."""
    leaves = {
        name: map_tensors(lambda x: x.detach().requires_grad_(), arguments[name]) for name in wanted
    }
    roots, sent = [], []
    for result, gradient in zip(forward(arguments | leaves), incoming, strict=False):
        if result is not None and gradient is not None:
            roots.append(result)
            sent.append(gradient.reshape(result.shape))
    inputs = flat(leaves.values())
    present = [leaf for leaf in inputs if leaf is not None]
    found = iter(torch.autograd.grad(roots, present, sent, materialize_grads=True))
    return [None if leaf is None else next(found) for leaf in inputs]
