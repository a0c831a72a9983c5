"""Graph capture: the calls of a block are noted, and a replay makes them on the same memory."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from torch_conform.calls import leaves, map_tensors
from torch_conform.calls.schema import Overload, is_view
from torch_conform.sim.card import CARD


class Graph:
    """What `torch.cuda.CUDAGraph` is. It holds each of its tensors, so it reuses no memory."""

    def __init__(self) -> None:
        self.calls: list[tuple[Overload, Any, Any, Any]] = []

    def pool(self) -> None:
        return None

    @torch.no_grad()
    def replay(self) -> None:
        for func, args, kwargs, captured in self.calls:
            CARD.is_replaying = True
            try:
                results = func(*args, **kwargs)
            finally:
                CARD.is_replaying = False
            for target, result in zip(leaves(captured), leaves(results), strict=True):
                if isinstance(target, Tensor) and not func._schema.is_mutable:
                    target.copy_(result)


class GraphCapture(TorchDispatchMode):
    """What `torch.cuda.graph` is, but the calls also run."""

    def __init__(self, graph: Graph, pool: None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._graph = graph

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = func(*args, **(kwargs := kwargs or {}))
        if not is_view(func):
            # Aliases, as a later call may change a tensor's shape in place.
            self._graph.calls.append((func, *map_tensors(Tensor.detach, (args, kwargs, results))))
        return results
