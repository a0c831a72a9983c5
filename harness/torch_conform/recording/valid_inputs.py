"""Mends the operands that random values do not suit: indices, offsets and saved results.

Each function changes a kernel's arguments, which are on the CPU, and keeps their layouts.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import TensorSpec, map_tensors, storage_of
from torch_conform.calls.schema import Arguments

aten = torch.ops.aten
Mend = Callable[[Arguments], None]

_MENDS: dict[str, Mend] = {}


def mend(kernel: str, arguments: Arguments) -> None:
    if kernel in _MENDS:
        _MENDS[kernel](arguments)
    for name in ("running_var", "exp_avg_sqs", "max_exp_avg_sqs", "state_steps"):
        map_tensors(lambda tensor: storage_of(tensor).abs_(), arguments.get(name))


def _mends(kernels: str) -> Callable[[Mend], Mend]:
    def register(function: Mend) -> Mend:
        _MENDS.update(dict.fromkeys(kernels.split(), function))
        return function

    return register


def _set(tensor: Tensor | None, values: Tensor) -> None:
    """Along an expanded dimension, the first of the values stands for all."""
    if tensor is not None and tensor.numel():
        first = tuple(slice(1 if stride == 0 else None) for stride in tensor.stride())
        tensor[first].copy_(values.reshape(tensor.shape)[first])


def _indices(tensor: Tensor, size: int) -> None:
    drawn = torch.randint(max(size, 1), (tensor.numel(),))
    drawn[-1:] = size - 1
    _set(tensor, drawn)


def _distinct(tensor: Tensor, size: int, dim: int = 0) -> None:
    """No two along `dim` are equal, as long as there are enough."""
    shape = tensor.shape or (1,)
    steps = torch.arange(shape[dim]).view(-1, *[1] * (len(shape) - 1 - dim % len(shape)))
    starts = torch.randint(
        max(size, 1), [1 if d == dim % len(shape) else n for d, n in enumerate(shape)]
    )
    _set(tensor, torch.randperm(max(size, 1))[(starts + steps) % max(size, 1)])


def _ends(count: int, total: int) -> Tensor:
    """Of ragged groups, the last of which ends at `total`."""
    return torch.cat([torch.randint(total + 1, (count - 1,)).sort().values, torch.tensor([total])])


def _size(a: Arguments) -> int:
    return int(a["self"].shape[a["dim"]]) if a["self"].dim() else 1


@_mends("index_select gather scatter_add scatter_reduce index_add index_reduce index_fill")
def _along_a_dimension(a: Arguments) -> None:
    _indices(a["index"], _size(a))


@_mends("scatter index_copy")
def _each_place_once(a: Arguments) -> None:
    _distinct(a["index"], _size(a), a["dim"] if a["index"].dim() > 1 else 0)


@_mends("take put")
def _into_all_elements(a: Arguments) -> None:
    _distinct(a["index"].flatten(), a["self"].numel())


@_mends("index _unsafe_index index_put _index_put_impl _unsafe_index_put")
def _for_each_dimension(a: Arguments) -> None:
    dim = 0
    for index in a["indices"]:
        if index is not None and index.dtype in (torch.bool, torch.uint8):
            # As many as there are values for.
            values, later = a.get("values"), a["self"].dim() - dim - index.dim()
            if values is not None and values.dim() > later and values.shape[-1 - later] != 1:
                _set(index, torch.randperm(index.numel()) < values.shape[-1 - later])
            dim += index.dim() - 1
        elif index is not None and "values" in a and not a["accumulate"]:
            size = a["self"].shape[dim]
            _set(index, torch.randperm(size)[torch.arange(index.numel()) % size])
        elif index is not None:
            _indices(index, a["self"].shape[dim])
        dim += 1


@_mends("masked_scatter")
def _as_many_as_the_source(a: Arguments) -> None:
    repeats = a["self"].numel() // max(a["mask"].numel(), 1)
    _set(a["mask"], torch.randperm(a["mask"].numel()) < a["source"].numel() // max(repeats, 1))


@_mends("embedding embedding_dense_backward embedding_backward")
def _rows(a: Arguments) -> None:
    _indices(a["indices"], a["num_weights"] if "num_weights" in a else len(a["weight"]))


@_mends("_embedding_bag _embedding_bag_forward_only embedding_bag _embedding_bag_backward")
def _bags(a: Arguments) -> None:
    _rows(a)
    count, offsets = a["indices"].numel(), a["offsets"]
    bags = len(a["grad"]) if "grad" in a else len(offsets) - a["include_last_offset"]
    starts = torch.cat([torch.zeros(1).long(), _ends(bags, count)])
    _set(offsets, starts[: len(offsets)])
    if "grad" in a:
        sizes = starts.diff()
        a["offset2bag"] = torch.arange(bags).repeat_interleave(sizes).to(offsets.dtype)
        a["bag_size"] = sizes.to(offsets.dtype)
        if a["maximum_indices"].dim() == 2:
            firsts = a["indices"][starts[:-1].clamp(max=count - 1)]
            _set(a["maximum_indices"], firsts.view(-1, 1).expand(a["maximum_indices"].shape))


@_mends("nll_loss_forward nll_loss_backward nll_loss2d_forward nll_loss2d_backward")
@_mends("nll_loss_nd cross_entropy_loss")
def _classes(a: Arguments) -> None:
    target = a["target"]
    if not target.is_floating_point():
        _indices(target, a["self"].shape[min(1, a["self"].dim() - 1)])
        if target.numel() > 2:
            target[(0,) * target.dim()] = a["ignore_index"]
    _set(a.get("total_weight"), torch.tensor(max(target.numel() - 1, 1)))


@_mends("_grouped_mm _scaled_grouped_mm")
def _groups(a: Arguments) -> None:
    if (offs := a["offs"]) is not None:
        left, right = a["self"], a["mat2"]
        total = len(left) if left.dim() < right.dim() else right.shape[left.dim() - 2]
        step = 16 if left.dim() > right.dim() else 1  # where the groups divide a dense dimension
        _set(offs, torch.cat([_ends(len(offs), total // step)[:-1] * step, torch.tensor([total])]))


@_mends("repeat_interleave")
def _repeats(a: Arguments) -> None:
    if isinstance(repeats := a["repeats"], Tensor) and repeats.numel() > 1 and a["output_size"]:
        _set(repeats, _ends(len(repeats), a["output_size"]).diff(prepend=torch.zeros(1).long()))


@_mends("searchsorted bucketize")
def _ascending(a: Arguments) -> None:
    edges = a["boundaries"] if "boundaries" in a else a["sorted_sequence"]
    ranked, order = edges.sort()
    _set(*((edges, ranked) if a.get("sorter") is None else (a["sorter"], order)))


@_mends("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")
def _maxima(a: Arguments) -> None:
    pool = getattr(aten, f"max_pool{2 + (a['self'].dim() == 5)}d_with_indices")
    names = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")
    _set(a["indices"], pool(a["self"].float(), *(a[name] for name in names))[1])


@_mends("adaptive_max_pool2d_backward")
def _adaptive_maxima(a: Arguments) -> None:
    _set(a["indices"], aten.adaptive_max_pool2d(a["self"].float(), a["indices"].shape[-2:])[1])


def _through(function: Callable[[Tensor, Arguments], Tensor], *names: str) -> Mend:
    def apply(a: Arguments) -> None:
        for name in names:
            if isinstance(a[name], Tensor) and a[name].is_floating_point():
                _set(a[name], function(a[name].float(), a))

    return apply


def _chances(x: Tensor, _: Any) -> Tensor:
    return x if x.numel() and x.min() > 0 and x.max() < 1 else x.sigmoid()


_mends("_softmax_backward_data")(_through(lambda x, a: x.softmax(a["dim"]), "output"))
_mends("_log_softmax_backward_data")(_through(lambda x, a: x.log_softmax(a["dim"]), "output"))
_mends("sigmoid_backward")(_through(_chances, "output"))
_mends("tanh_backward")(_through(lambda x, _: x.tanh(), "output"))
_mends("binary_cross_entropy binary_cross_entropy_backward")(_through(_chances, "self", "target"))
_mends("multinomial log log2 log10 sqrt rsqrt")(_through(lambda x, _: x.abs() + 2**-10, "self"))


@_mends("pow")
def _base(a: Arguments) -> None:
    if isinstance(a["exponent"], Tensor) or a["exponent"] % 1:
        _through(lambda x, _: x.abs(), "self")(a)


@_mends("div floor_divide remainder fmod")
def _divisor(a: Arguments) -> None:
    if isinstance(a["other"], Tensor):
        storage_of(a["other"]).masked_fill_(storage_of(a["other"]) == 0, 1)


@_mends("_assert_async")
def _holds(a: Arguments) -> None:
    a["self"].fill_(1)


@_mends("as_strided")
def _room(a: Arguments) -> None:
    """The view reaches into memory round its operand."""
    spec = TensorSpec.of(a["self"])
    offset = spec.offset if a["storage_offset"] is None else a["storage_offset"]
    end = TensorSpec(spec.dtype, tuple(a["size"]), tuple(a["stride"]), offset).end
    buffer = storage_of(a["self"])
    a["self"] = spec.view(buffer.repeat(math.ceil(end / len(buffer))))
