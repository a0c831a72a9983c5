"""The reference for a backward kernel, from the reference for its forward one."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torch_conform.calls import leaves, map_tensors
from torch_conform.calls.schema import Arguments

Results = Sequence[Tensor | None]


def gradients_of(
    forward: Callable[..., Results], arguments: Arguments, wanted: list[str], incoming: Results
) -> Results:
    """One gradient for each tensor in the `wanted` arguments, and None for one that is None."""
    inputs = map_tensors(lambda x: x.detach().requires_grad_(), {n: arguments[n] for n in wanted})
    pairs = zip(forward(**arguments | inputs), incoming, strict=False)
    sent = {root: x.reshape(root.shape) for root, x in pairs if root is not None and x is not None}
    present = [leaf for leaf in leaves(inputs) if leaf is not None]
    found = iter(torch.autograd.grad([*sent], present, [*sent.values()], materialize_grads=True))
    return [None if leaf is None else next(found) for leaf in leaves(inputs)]
