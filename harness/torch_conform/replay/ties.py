"""Results that are not unique, and what about them is."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_conform.oracle.rules import names
from torch_conform.replay.calls import Arguments, Call

#: From a call's arguments and outputs to the values that every right device gives, by label.
Properties = Callable[[Arguments, list[Any]], dict[str, Tensor]]


def _pointed_at(source: Tensor, dim: int, indices: Tensor) -> dict[str, Tensor]:
    inside = indices.clamp(0, max(source.shape[dim] - 1, 0))
    return {
        "whether each index is in range": indices == inside,
        "what the indices point at": source.gather(dim, inside),
    }


def _chosen(a: Arguments, outputs: list[Any]) -> dict[str, Tensor]:
    """Of equal elements, any may be chosen."""
    source, dim = a["self"], a.get("dim")
    *values, indices = outputs
    if indices.dtype is not torch.int64 or ("dim" not in a and not values):
        return {"the result": indices}  # the overload without indices
    if dim is None or not source.dim():
        source, indices, dim = source.reshape(-1), indices.reshape(-1), 0
    elif indices.dim() < source.dim():
        indices = indices.unsqueeze(dim)
    return ({"the values": values[0]} if values else {}) | _pointed_at(source, dim, indices)


def _ordered(a: Arguments, outputs: list[Any]) -> dict[str, Tensor]:
    values, indices = outputs
    if a.get("stable") or not values.dim():
        return {"the values": values, "the indices": indices}
    if not a.get("sorted", True):
        values, order = values.sort(a["dim"])
        indices = indices.gather(a["dim"], order)
    distinct = indices.sort(a["dim"]).values.diff(dim=a["dim"]) > 0
    return _chosen(a, [values, indices]) | {"whether the indices differ": distinct}


def _pooled(dims: int) -> Properties:
    def properties(a: Arguments, outputs: list[Any]) -> dict[str, Tensor]:
        values, indices = outputs
        found = {"the values": values}
        if indices.dtype is not torch.int64:
            return found  # a mask that only the back end can read
        found |= _pointed_at(a["self"].flatten(-dims), -1, indices.flatten(-dims))
        if "kernel_size" in a:
            found["whether each index is in its window"] = _in_window(a, indices, dims)
        return found

    return properties


def _in_window(a: Arguments, indices: Tensor, dims: int) -> Tensor:
    inside = torch.ones_like(indices, dtype=torch.bool)
    options = a["kernel_size"], a["stride"] or a["kernel_size"], a["padding"], a["dilation"]
    for dim in range(-1, -dims - 1, -1):
        kernel, stride, padding, dilation = (option[max(dim, -len(option))] for option in options)
        starts = torch.arange(indices.shape[dim]).view(-1, *[1] * (-dim - 1)) * stride - padding
        offset, indices = indices % a["self"].shape[dim] - starts, indices // a["self"].shape[dim]
        inside &= (offset >= 0) & (offset < kernel * dilation) & (offset % dilation == 0)
    return inside


def _gram(columns: Tensor) -> Tensor:
    """Ones where the columns are orthonormal. Zeros would have no scale for their bound."""
    return columns.mH @ columns + 1


def _svd(a: Arguments, outputs: list[Any]) -> dict[str, Tensor]:
    u, s, vh = outputs
    if not a["compute_uv"]:
        return {"S": s}
    product = u[..., : s.shape[-1]] * s.unsqueeze(-2) @ vh[..., : s.shape[-1], :]
    return {"S": s, "U S Vh": product, "U^H U + 1": _gram(u), "Vh V + 1": _gram(vh.mH)}


def _eigh(a: Arguments, outputs: list[Any]) -> dict[str, Tensor]:
    values, q = outputs
    if not a["compute_v"]:
        return {"L": values}
    return {"L": values, "Q L Q^H": q * values.unsqueeze(-2) @ q.mH, "Q^H Q + 1": _gram(q)}


def _qr(a: Arguments, outputs: list[Any]) -> dict[str, Tensor]:
    q, r = outputs
    return {"|R|": r.abs()} | ({"Q R": q @ r, "Q^H Q + 1": _gram(q)} if q.dim() > 1 else {})


def _nll_loss(a: Arguments, outputs: list[Any]) -> dict[str, Tensor]:
    """Only a mean defines the total weight."""
    return {"the loss": outputs[0]} | ({"its weight": outputs[1]} if a["reduction"] == 1 else {})


PROPERTIES: dict[str, Properties] = {
    **dict.fromkeys(
        names("argmax argmin cummax cummin kthvalue max median min nanmedian"), _chosen
    ),
    **dict.fromkeys(names("sort topk"), _ordered),
    **dict.fromkeys(names("adaptive_max_pool2d max_pool2d_with_indices"), _pooled(2)),
    **dict.fromkeys(names("adaptive_max_pool3d max_pool3d_with_indices"), _pooled(3)),
    **dict.fromkeys(names("nll_loss_forward nll_loss2d_forward"), _nll_loss),
    "_linalg_svd": _svd,
    "_linalg_eigh": _eigh,
    "linalg_qr": _qr,
}


def unspecified(call: Call) -> Tensor | None:
    """Where the result may be anything: several writes race, or a cast is out of range."""
    a, result = call.arguments, call.outputs[0]
    if call.name in ("_to_copy", "copy"):
        source: Tensor = a["src" if "src" in a else "self"]
        is_integer = not (result.dtype.is_floating_point or result.dtype.is_complex)
        if source.is_floating_point() and is_integer and result.dtype is not torch.bool:
            limits, source = torch.iinfo(result.dtype), source.double()
            return ~((source > limits.min - 1.0) & (source < limits.max + 1.0)).expand(result.shape)
        return None
    if call.name not in names("_index_put_impl index_copy index_put put scatter"):
        return None
    writes = torch.zeros(result.shape, dtype=torch.int64)
    if "indices" in a:
        torch.ops.aten.index_put_(writes, a["indices"], torch.tensor(1), True)
    elif call.name == "scatter":
        writes.scatter_add_(a["dim"], a["index"], torch.ones_like(a["index"]))
    elif call.name == "put":
        writes.put_(a["index"], torch.ones_like(a["index"]), accumulate=True)
    else:
        writes.index_add_(a["dim"], a["index"], torch.ones_like(a["source"], dtype=torch.int64))
    return writes > 1 if "value" not in a else None
