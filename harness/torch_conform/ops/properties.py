"""For results that are not unique, the properties that define them."""

from collections.abc import Callable

import torch
from torch import Tensor

from torch_conform.calls import Call, agree
from torch_conform.ops.spec import Properties

Named = dict[str, Tensor]


def _pointed_at(source: Tensor, dim: int, indices: Tensor) -> Named:
    inside = indices.clamp(0, max(source.shape[dim] - 1, 0))
    return {
        "what the indices point at": source.gather(dim, inside),
        "whether each index is in range": indices == inside,
    }


def chosen(dim_position: int, distinct: bool = False) -> Properties:
    """Any indices will do that point at the values, unless the call asks for a stable order."""

    def properties(call: Call, results: list[Tensor]) -> Named:
        source, (*values, indices) = call.tensors[0], results
        found = dict(zip(["the values"], values, strict=False))
        if not (values or distinct):
            return {"the result": indices}  # the overload that gives only a value
        if not source.dim() or call.kwargs.get("stable"):
            return found | {"the indices": indices}
        dim = call.argument(dim_position, "dim", -1)
        indices = indices.unsqueeze(dim) if indices.dim() < source.dim() else indices
        found |= _pointed_at(source, dim, indices)
        if distinct:
            found["whether the indices differ"] = indices.sort(dim).values.diff(dim=dim) > 0
        return found

    return properties


def topk(call: Call, results: list[Tensor]) -> Named | None:
    values, indices = results
    if not call.argument(4, "sorted", True) and values.dim():
        values, order = values.sort(dim := call.argument(2, "dim", -1))
        indices = indices.gather(dim, order)
    return chosen(2, distinct=True)(call, [values, indices])


def mode(call: Call, results: list[Tensor]) -> Named | None:
    """Any value will do that is as frequent as the most frequent."""
    source, dim = call.tensors[0], call.argument(1, "dim", -1)
    if not source.dim():
        return None
    values, indices = (r if r.dim() == source.dim() else r.unsqueeze(dim) for r in results)
    found = _pointed_at(source, dim, indices)
    return {
        "how often each value occurs": (source == values).sum(dim),
        "whether its index points at it": values == found.pop("what the indices point at"),
    } | found


def pooled(dims: int) -> Properties:
    """Any index will do that lies in its window and points at the largest value."""

    def properties(call: Call, results: list[Tensor]) -> Named:
        source, (values, indices) = call.tensors[0], results
        found = {"the values": values} | _pointed_at(
            source.flatten(-dims), -1, indices.flatten(-dims)
        )
        if "kernel_size" in (a := call.kwargs):
            inside = torch.ones_like(indices, dtype=torch.bool)
            options = a["kernel_size"], a["stride"] or a["kernel_size"], a["padding"], a["dilation"]
            for dim in range(-1, -dims - 1, -1):
                kernel, stride, padding, dilation = (each[max(dim, -len(each))] for each in options)
                starts = torch.arange(indices.shape[dim]).view(-1, *[1] * (-dim - 1)) * stride
                offset = indices % source.shape[dim] - starts + padding
                inside &= (offset >= 0) & (offset < kernel * dilation) & (offset % dilation == 0)
                indices = indices // source.shape[dim]
            found["whether each index is in its window"] = inside
        return found

    return properties


def any_nan(dims: int) -> Properties:
    """A pool's index is that of the first of equal values, but may be that of any NaN."""

    def properties(call: Call, results: list[Tensor]) -> Named | None:
        if len(results) < 2 or not call.tensors[0].isnan().any():
            return None
        values, indices = results
        found = {"the values": values, "the indices": indices.where(~values.isnan(), 0)}
        return found | _pointed_at(call.tensors[0].flatten(-dims), -1, indices.flatten(-dims))

    return properties


def any_write(
    writes: Callable[[Call, Tensor], tuple[Tensor, Tensor]],
) -> Callable[[Call, Tensor], Tensor | None]:
    """Of the values that are written to one element, any may be the last.

    `writes` takes a tensor of the result's positions, and gives where each value goes, and them.
    """

    def also_right(call: Call, actual: Tensor) -> Tensor | None:
        others = (*call.args, call.kwargs.get("accumulate"))
        if "reduce" in call.kwargs or any(argument is True for argument in others):
            return None
        positions, values = writes(call, torch.arange(actual.numel()).view(actual.shape))
        is_there = agree(actual.flatten()[positions], torch.as_tensor(values).to(actual.dtype))
        right = torch.zeros(actual.numel(), dtype=torch.bool)
        right[positions.expand(is_there.shape)[is_there]] = True
        return right.view(actual.shape)

    return also_right
