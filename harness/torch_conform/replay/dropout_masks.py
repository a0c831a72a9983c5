"""Recovers the mask of attention's dropout, which a fused kernel never returns."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from torch_conform.calls import TensorSpec, UncheckableError, fetch
from torch_conform.calls.schema import Arguments, Overload
from torch_conform.ops.distributions import bernoulli
from torch_conform.oracle.statistics import assert_distributed_as, assert_independent


def recovered(attend: Callable[[Tensor, Tensor], Tensor], query: Tensor, value: Tensor) -> Tensor:
    """Which weights were kept. `attend` takes a query and a value, and always draws the same mask.

    Queries of zeros give each key one weight, and rows of the identity as values show those.
    """
    keys, size = value.shape[-2:]
    zeros, columns = torch.zeros(query.shape, dtype=query.dtype).to(query.device), []
    for start in range(0, keys, size):
        chosen = torch.arange(keys).view(-1, 1) == torch.arange(start, start + size)
        identity = chosen.to(value.dtype).expand(value.shape).contiguous()
        columns.append(fetch(attend(zeros, identity.to(value.device))) != 0)
    return torch.cat(columns, -1)[..., :keys]


def unfairness(kept: Tensor, is_seen: Tensor, dropout_p: float) -> str | None:
    """Of the weights that no mask hides, the right share must be kept, and each by itself."""
    draws = kept[is_seen.expand(kept.shape)].long()
    try:
        assert_distributed_as(draws, bernoulli(1 - dropout_p))
        assert_independent(draws[: 2**20])
    except AssertionError as error:
        return f"the mask of its dropout, with 1 for kept: {error}"
    return None


class DropoutMasks:
    """The masks of a model's attention kernels, from their forward calls to their backward ones."""

    def __init__(self) -> None:
        self._by_log_sum: WeakKeyDictionary[torch.UntypedStorage, Tensor] = WeakKeyDictionary()

    @staticmethod
    def random_state(arguments: Arguments) -> Tensor:
        device = arguments["query"].device
        if not hasattr(module := getattr(torch, device.type), "get_rng_state"):
            raise UncheckableError("its dropout cannot be drawn again, as no random state is known")
        state: Tensor = module.get_rng_state(device)
        return state

    def of(
        self, func: Overload, a: Arguments, returned: Any, state: Tensor
    ) -> tuple[Tensor, str | None]:
        """The mask of a call that began in this random state, and how it is unfair, if it is."""
        if "logsumexp" in a:
            if (kept := self._by_log_sum.get(a["logsumexp"].untyped_storage())) is None:
                raise UncheckableError("its forward call was not seen")
            return kept, None
        device, after = a["query"].device, self.random_state(a)
        module = getattr(torch, device.type)

        def attend(query: Tensor, value: Tensor, **changes: Any) -> Any:
            module.set_rng_state(state, device)
            return func(**a | changes | {"query": query, "value": value})[0]

        if (bias := a.get("attn_bias")) is not None:  # it could make a weight underflow
            zeros = torch.zeros(TensorSpec.of(bias).end, dtype=bias.dtype).to(device)
            a = a | {"attn_bias": TensorSpec.of(bias).view(zeros)}
        try:
            kept = recovered(attend, a["query"], a["value"])
            is_seen = recovered(partial(attend, dropout_p=0.0), a["query"], a["value"])
        finally:
            module.set_rng_state(after, device)
        self._by_log_sum[returned[1].untyped_storage()] = kept
        return kept, unfairness(kept, is_seen, a["dropout_p"])
