"""Indexing, copies, views and factories."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import Call, UncheckableError, call, is_inexact, leaves, values
from torch_conform.ops.elementwise import scaling_last
from torch_conform.ops.properties import any_write
from torch_conform.ops.rules import EXACT, MOVES, Args, Kind, Rule, exact_for
from torch_conform.ops.spec import Adjustment, Family, Recipe, define


def _indices(args: Args) -> list[Tensor]:
    return [
        x for x in leaves(args) if isinstance(x, Tensor) and x.dtype is torch.int64 and x.numel()
    ]


def _collisions(args: Args, shrinkage: float) -> float:
    """How many terms the indices send to one element, at most."""
    counts = (int(x.unique(return_counts=True)[1].max()) for x in _indices(args))
    return max(shrinkage, min(counts, default=1))


def _scattered_collisions(args: Args, shrinkage: float) -> float:
    counts = torch.zeros(args[0].shape, dtype=torch.int64)
    for index in _indices(args)[:1]:
        shrinkage = max(
            shrinkage, int(counts.scatter_add_(args[1], index, torch.ones_like(index)).max())
        )
    return shrinkage


SCATTERS = Rule(atomic=True, terms=_collisions)
_ADDS_AT = replace(SCATTERS, kind=Kind.SUM)
_REDUCES_AT = Rule(atomic=True, terms=_scattered_collisions)
_PUTS = replace(MOVES, variant=lambda args, _: _ADDS_AT if any(args[3:4]) else None)


def _put_at_indices(call: Call, positions: Tensor) -> tuple[Tensor, Tensor]:
    return torch.ops.aten.index(positions, call.argument(1, "indices")), call.argument(2, "values")


def _scattered(call: Call, positions: Tensor) -> tuple[Tensor, Any]:
    index, source = call.tensors[1], call.argument(3, "src", call.kwargs.get("value"))
    if torch.is_tensor(source) and source.dim():
        source = source[tuple(map(slice, index.shape))]
    return positions.gather(call.argument(1, "dim"), index), source


def _copied_to_indices(call: Call, positions: Tensor) -> tuple[Tensor, Tensor]:
    return positions.index_select(call.argument(1, "dim"), call.tensors[1]), call.tensors[2]


def _put(call: Call, positions: Tensor) -> tuple[Tensor, Tensor]:
    return positions.take(call.tensors[1]).flatten(), call.tensors[2].flatten()


def _unpooled(dims: int) -> Any:
    def writes(call: Call, positions: Tensor) -> tuple[Tensor, Tensor]:
        source, indices = (tensor.flatten(-dims) for tensor in call.tensors[:2])
        return positions.flatten(-dims).gather(-1, indices), source

    return any_write(writes)


def _one_value_for_each_index(dims: int) -> Adjustment:
    def adjust(call: Call) -> Call:
        values, indices = (tensor.detach().flatten(-dims) for tensor in call.tensors[:2])
        order = indices.argsort(-1)
        indices, values = indices.gather(-1, order), values.gather(-1, order)
        has_tangents = call.tensors[0].requires_grad and not call.backward  # which all differ
        if ((indices.diff() == 0) & ((values[..., 1:] != values[..., :-1]) | has_tangents)).any():
            raise UncheckableError("different values are written to one element")
        return call

    return adjust


def _overflowed(product: Callable[..., Tensor]) -> Callable[[Call, Tensor], Tensor | None]:
    """A product by index is taken in its result, in any order: the large factors may be first."""

    def also_right(call: Call, actual: Tensor) -> Tensor | None:
        if not actual.is_floating_point():
            return None
        large = call.with_tensors(
            x.detach().double().abs().clamp(min=1) if x.is_floating_point() else x
            for x in call.tensors
        )
        largest = product(*large.args, **large.kwargs)
        return ~actual.isfinite() & largest.isfinite() & (largest > torch.finfo(actual.dtype).max)

    return also_right


def _reduced(how: str) -> Recipe:
    return lambda t, n=9: call(t(n), 0, t.thrice(n), t(3 * n), how)


def _with_empty_bags(mode: str) -> Recipe:
    starts = torch.tensor([0, 0, 4, 4, 9], dtype=torch.int32, device="cpu")
    return lambda t: call(t(9, 7), torch.arange(9).flip(0).int(), offsets=starts, mode=mode)


def _one_bag_for_each_row(call: Call) -> Call:
    """Before 2.10, torch's own Python loses a bag of a matrix under `include_last_offset`."""
    is_affected = call.kwargs.get("include_last_offset") and call.tensors[1].dim() == 2
    if is_affected and torch.__version__ < "2.10":
        raise UncheckableError("this torch drops the last bag on every device")
    return call


INDEXING = Family((values.up_to_a_hundred,))
INDEXING(
    "index_select",
    lambda t, n=9, width=7: call(t(n, width), 0, t.index(n, 5)),
    lambda t, n=9: call(t(2, n), 1, t.shuffled(n)),
    rule=MOVES,
)
INDEXING(
    "gather",
    lambda t, rows=5, n=9: call(t(rows, n), 1, t.index(n, rows, n)),
    lambda t: call(t(2, 3, 4, 5), 1, t.index(3, 2, 2, 3, 5)),
    rule=MOVES,
)
INDEXING("take_along_dim", lambda t, rows=5, n=9: call(t(rows, n), t.index(n, rows, n), 1))
INDEXING("take", lambda t, n=9: call(t(n, 2), t.index(2 * n, n)), rule=MOVES)
INDEXING(
    "__getitem__",
    lambda t, n=9, width=7: call(t(n, width), (t.index(n, n) - n,)),
    lambda t, n=9: call(t(n, 2), (t.mask(n),)),
    lambda t: call(t(4, 5, 6), (t.index(4, 7), slice(None), t.index(6, 7))),
    takes_host_indices=True,
)
INDEXING(
    "index_put _index_put_impl",
    lambda t, n=9, width=7: call(t(n, width), (t.shuffled(n),), t(n, width)),
    lambda t, n=9: call(t(n), (t.thrice(n),), t(3 * n), accumulate=True),
    rule=_PUTS,
    also_right=any_write(_put_at_indices),
    takes_host_indices=True,
)
define("_unsafe_index_put", rule=_ADDS_AT)
INDEXING(
    "put",
    lambda t, n=9: call(t(n, 2), t.shuffled(2 * n)[:n].clone(), t(n)),
    rule=_PUTS,
    also_right=any_write(_put),
)
INDEXING(
    "index_add",
    lambda t, n=9, width=7: call(t(n, width), 0, t.shuffled(n), t(n, width)),
    lambda t, n=9: call(t(n), 0, t.thrice(n), t(3 * n), alpha=t.number(2.5)),
    rule=replace(_ADDS_AT, formula=scaling_last(torch.index_add)),
    tiny_scalars=True,
)
INDEXING(
    "index_copy",
    lambda t, n=9, width=7: call(t(n, width), 0, t.shuffled(n), t(n, width)),
    rule=MOVES,
    also_right=any_write(_copied_to_indices),
)
INDEXING(
    "index_fill",
    lambda t, n=9, width=7: call(t(n, width), 0, t.index(n, 3), t.number(2.5)),
    rule=MOVES,
    tiny_scalars=True,
)
INDEXING(
    "scatter",
    lambda t, rows=5, n=9: call(t(rows, n), 1, t.shuffled(n).repeat(rows, 1), t(rows, n)),
    lambda t: call(t(5, 9), 0, t.index(5, 2, 8), t.number(2.5)),
    rule=replace(MOVES, variant=lambda _, kwargs: _REDUCES_AT if "reduce" in kwargs else None),
    also_right=any_write(_scattered),
    tiny_scalars=True,
)
INDEXING(
    "scatter_add",
    lambda t, rows=5, n=9: call(t(rows, n), 1, t.index(n, rows, n), t(rows, n)),
    rule=replace(_REDUCES_AT, kind=Kind.SUM),
)
for _how in ("amax", "amin", "mean"):
    INDEXING(f"scatter_reduce.{_how} index_reduce.{_how}", _reduced(_how))
for _name in ("scatter_reduce", "index_reduce"):
    INDEXING(f"{_name}.prod", _reduced("prod"), also_right=_overflowed(getattr(torch, _name)))
INDEXING("scatter_reduce.sum", _reduced("sum"))
define("scatter_reduce", rule=replace(_REDUCES_AT, variant=exact_for(4, "amax", "amin")))
define("index_reduce", rule=replace(SCATTERS, variant=exact_for(4, "amax", "amin")))
define("unfold_backward _unsafe_masked_index_put_accumulate", rule=SCATTERS)
_UNPOOLED_SIZE = "kernel_size stride padding output_size"  # the indices are drawn for it
INDEXING(
    "F.max_unpool2d max_unpool2d",
    lambda t, c=3, n=9: call(t(1, c, 1, n), t.shuffled(4 * n)[:n].repeat(1, c, 1, 1), 2),
    rule=EXACT,
    also_right=_unpooled(2),
    adjust=_one_value_for_each_index(2),
    fixed_arguments=_UNPOOLED_SIZE,
)
INDEXING(
    "F.max_unpool3d max_unpool3d",
    lambda t, c=3, n=9: call(t(1, c, 1, 1, n), t.shuffled(8 * n)[:n].repeat(1, c, 1, 1, 1), 2),
    rule=EXACT,
    also_right=_unpooled(3),
    adjust=_one_value_for_each_index(3),
    fixed_arguments=_UNPOOLED_SIZE,
)
for _dims in (1, 2, 3):
    define(
        f"F.max_unpool{_dims}d*",
        also_right=_unpooled(_dims),
        adjust=_one_value_for_each_index(_dims),
    )
INDEXING(
    "nonzero_static", lambda t, rows=5, n=37: call(t.sparse(rows, n), size=rows * n), rule=EXACT
)
INDEXING("argwhere nonzero", lambda t, rows=5, n=37: call(t.sparse(rows, n)), rule=EXACT)
INDEXING("masked_select", lambda t, rows=5, n=37: call(t(rows, n), t.mask(rows, n)), rule=MOVES)
INDEXING(
    "masked_scatter",
    lambda t, rows=5, n=37: call(t(rows, n), t.mask(rows, n), t(rows * n)),
    rule=MOVES,
)
INDEXING("repeat_interleave", lambda t, n=9: call(t(n, 2), t.index(3, n), 0))
INDEXING(
    "F.embedding embedding",
    lambda t, n=9, width=7: call(t(n, width), t.index(n, 2, 3)),
    lambda t, n=9: call(t(n, 2), t.thrice(n), padding_idx=0),
    rule=MOVES,
)


def _bags(weight: Tensor, indices: Tensor, **options: Any) -> Tensor:
    """With `scale_grad_by_freq`, the CPU's kernel divides by the count of another index."""
    if options.get("scale_grad_by_freq") and options.get("mode") != "max" and weight.requires_grad:
        # A view loses its hook when it is written to, so rows are shortened before it is made.
        if (max_norm := options.pop("max_norm", None)) is not None:
            torch.embedding_renorm_(weight.detach(), indices, max_norm, options.get("norm_type", 2))
        counts = indices.flatten().bincount(minlength=len(weight)).clamp(min=1).unsqueeze(1)
        weight, options["scale_grad_by_freq"] = weight.view_as(weight), False
        weight.register_hook(lambda gradient: gradient / counts)
    return torch.nn.functional.embedding_bag(indices, weight, **options)


INDEXING(
    "F.embedding_bag",
    lambda t, n=9, width=7: call(t(n, width), t.index(n, 2, 3), mode="mean"),
    lambda t, n=9: call(t(n, 2), t.shuffled(n).view(1, n), mode="sum"),
    *map(_with_empty_bags, ("max", "mean", "sum")),
    adjust=_one_bag_for_each_row,
    reference=_bags,
)
define("embedding_dense_backward", batch_axes=lambda a, dims: [(-1, ("grad_output",))])
define("_embedding_bag _embedding_bag_forward_only", public_results=1)
define("_embedding_bag_backward _embedding_bag_dense_backward", rule=SCATTERS)
INDEXING("F.one_hot", lambda t, n=9, classes=7: call(t.index(classes, n), classes))
define("_unsafe_index index", rule=MOVES)
define("_unsafe_masked_index _local_scalar_dense masked_scatter_backward", rule=EXACT)


def _out_of_range(call: Call, actual: Tensor) -> Tensor | None:
    """Where a float is cast to an integer type that cannot hold it, which C++ leaves undefined."""
    source = call.tensors[-1]
    if not source.is_floating_point() or is_inexact(actual) or actual.dtype is torch.bool:
        return None
    limits, source = torch.iinfo(actual.dtype), source.double()
    return ~((source > limits.min - 1.0) & (source < limits.max + 1.0)).expand(actual.shape)


def _copies(dtype: torch.dtype, backward: bool) -> list[Call]:
    shapes = [((), ()), ((3, 5), (3, 5)), ((2, 3, 5), (3, 1)), ((4,), ())]
    return [
        call(*(torch.testing.make_tensor(s, dtype=dtype, device="cpu") for s in each))
        for each in shapes
    ]


def _matrix(*args: Any) -> Recipe:
    return lambda t, rows=5, n=37: call(t(rows, n), *args)


def _padded(mode: str) -> list[Recipe]:
    return [
        lambda t, b=2, c=3, n=9: call(t(b, c, n + 2), (2, 1), mode),
        lambda t, c=3, h=4, w=3: call(t(1, c, h + 1, w + 1), (1, 0, 1, 1), mode),
        lambda t, d=4: call(t(1, 2, d + 1, 2, 2), (1, 0, 0, 1, 1, 1), mode),
    ]


def _pixel_unshuffle(x: Tensor, downscale_factor: int) -> Tensor:
    """The CPU's kernel leaves the shape of an empty tensor as it was."""
    (*batch, channels, height, width), n = x.shape, downscale_factor
    cells = x.reshape(*batch, channels, height // n, n, width // n, n).movedim((-3, -1), (-4, -3))
    return cells.reshape(*batch, channels * n * n, height // n, width // n)


COPY = Family((values.every_magnitude,))
_CREATES = Rule(Kind.CREATES)
_CONSTANT = Rule(Kind.EXACT, holds_constants=True, stores_scalar=True)
# `op_db` has no entry for `copy_`, on which every port stands.
COPY(
    "copy_",
    lambda t, rows=5, n=37: call(t(rows, n), t(rows, n)),
    lambda t: call(t(2, 3, 4, 5), t(2, 3, 4, 5)),
    lambda t: call(t(2, 3, 4, 5), t(3, 1, 5)),
    lambda t: call(t(5, 37), t()),
    base_name="copy_",
    function=Tensor.copy_,
    samples=_copies,
    **dict.fromkeys(("dtypes", "usual_dtypes"), frozenset(values.EVERY_DTYPE)),
    **dict.fromkeys(("in_own_dtype", "takes_value", "takes_host_scalars"), True),
)
define("copy", rule=MOVES, also_right=_out_of_range)
define("_to_copy lift_fresh", rule=Rule(Kind.EXACT, holds_constants=True), also_right=_out_of_range)
_LIKE: list[Recipe] = [_matrix(), lambda t: call(t(2, 3, 4, 5))]
COPY("clone contiguous", *_LIKE, rule=MOVES, keeps_layout=True)
COPY("ones_like zeros_like", *_LIKE, rule=_CREATES, keeps_layout=True)
COPY("flatten", *_LIKE, is_view=True)
COPY("zero_ zero", *_LIKE, rule=MOVES)
_FULL = {"rule": _CONSTANT, "takes_value": True, "tiny_scalars": True, "widens": True}
COPY(
    "full_like", lambda t, rows=5, n=37: call(t(rows, n), t.number(2.5)), keeps_layout=True, **_FULL
)
COPY(
    "cat",
    lambda t, rows=5, n=37: call([t(rows, n), t(rows, 3), t(rows, n)], 1),
    lambda t, n=5: call([t(2, 3), t(n, 3)], 0),
    lambda t: call([t(2, 3, 4, 5), t(2, 1, 4, 5)], 1),
    lambda t: call([t(2) for _ in range(130)]),
    lambda t: call([t(3, 4)]),
    rule=MOVES,
)
COPY(
    "stack",
    lambda t, rows=5, n=37: call([t(rows, n), t(rows, n)], 1),
    lambda t: call([t(3, 4)]),
    rule=MOVES,
)
COPY(
    "flip",
    _matrix((1,)),
    lambda t, n=37, columns=5: call(t(n, columns), (0,)),
    lambda t: call(t(2, 3, 4, 5), (1, 3)),
    rule=MOVES,
)
COPY("roll", _matrix((1, -3), (0, 1)), lambda t: call(t(3, 4), 0, 1), rule=MOVES)
COPY("repeat tile", _matrix((2, 1)), lambda t: call(t(3, 4), (1, 1)), rule=MOVES)
COPY(
    "tril triu",
    lambda t, rows=5, n=37: call(t(rows, n), n - rows),
    lambda t, b=3: call(t(b, 2, 3), 1),
    lambda t: call(t(2, 3, 4, 5)),
    rule=MOVES,
    masks_gradient=True,
)
COPY("rot90 t_copy", _matrix(), rule=MOVES)
COPY(
    "narrow_copy",
    lambda t, rows=5, n=37: call(t(rows, n + 1), 1, 1, n),
    rule=MOVES,
    out_is_optional=True,
)
COPY(
    "slice_scatter",
    lambda t, rows=5, n=9: call(t(rows, 2 * n + 1), t(rows, n), 1, 1, None, 2),
    rule=MOVES,
)
COPY("select_scatter", lambda t, rows=5, n=9: call(t(rows, 3, n), t(rows, n), 1, -1), rule=MOVES)
COPY("diagonal_scatter", lambda t, b=3: call(t(b, 2, 3), t(b, 2), 1, 1, 2), rule=MOVES)
COPY("diag", lambda t, n=37: call(t(n, 3), 1 - n), lambda t: call(t(37), 2))
COPY("block_diag", lambda t, rows=5, n=9: call(t(2, 3), t(rows, n)), rule=MOVES)
COPY("permute_copy", lambda t, b=2, rows=5, n=37: call(t(b, rows, n), (2, 0, 1)), rule=MOVES)
COPY("split_with_sizes_copy", lambda t, rows=5, n=37: call(t(rows, n + 3), (n, 3), 1), rule=EXACT)
COPY("unfold_copy", lambda t, rows=5, n=37: call(t(rows, n + 2), 1, 2, 1), rule=MOVES)
COPY("diag_embed", lambda t, rows=5: call(t(rows, 2)), rule=MOVES)
COPY(
    "constant_pad_nd",
    lambda t, rows=5, n=37: call(t(rows, n), (1, 2), t.number(2.5)),
    lambda t: call(t(3, 4), (0, 0)),
    rule=MOVES,
    tiny_scalars=True,
)
COPY("F.pad.constant", _matrix((2, 1, 0, 1)))
for _mode in ("circular", "reflect", "replicate"):
    COPY(f"F.pad.{_mode}", *_padded(_mode))
define("re*_pad?d", rule=MOVES)
define("re*_pad?d_backward", rule=SCATTERS)
COPY("F.pixel_shuffle", lambda t, b=2, c=3, w=5: call(t(b, 4 * c, 1, w), 2))
COPY(
    "F.pixel_unshuffle",
    lambda t, b=2, c=3, w=5: call(t(b, c, 2, 2 * w), 2),
    reference=_pixel_unshuffle,
)
COPY("F.channel_shuffle", lambda t, b=2, c=3, w=5: call(t(b, 2 * c, 2, w), 2))
COPY("F.unfold", lambda t, b=2, c=3, h=2, w=5: call(t(b, c, h + 1, w + 1), 2))
define("channel_shuffle im2col pixel_shuffle pixel_unshuffle _chunk_cat", rule=MOVES)
define("diagonal_backward select_backward slice_backward", rule=MOVES)
define("alias_copy diagonal_copy expand_copy squeeze_copy transpose_copy", rule=MOVES)
define("unbind_copy unsqueeze_copy view_copy", rule=EXACT)

define("H T broadcast_to chunk diagonal expand expand_as linalg.diagonal mT movedim", is_view=True)
define("narrow permute reshape select slice split split_with_sizes squeeze t", is_view=True)
define("squeeze.multiple transpose unbind unflatten unfold unsqueeze view view_as*", is_view=True)
define("_unsafe_view unsafe_split unsafe_split_with_sizes", rule=Rule(Kind.VIEW))
define("as_strided", is_view=True, reads_storage=True)
define("as_strided.partial_views resize_ resize_as_", reads_storage=True)
define("as_strided_copy as_strided_scatter", rule=EXACT, reads_storage=True)
# The points at which to split stay on the CPU.
define("tensor_split", adjust=lambda call: replace(call, on_host=(1,) * (len(call.tensors) > 1)))
define("broadcast_shapes", takes_device=False)


def _between(start: Any, end: Any, steps: int) -> list[int]:
    """Evenly spaced numbers, truncated. Nothing is rounded, so a whole one stays whole."""
    first, last = (Fraction(torch.as_tensor(x, dtype=torch.float64).item()) for x in (start, end))
    return [int(first + (last - first) * index / max(steps - 1, 1)) for index in range(steps)]


def _linspace(start: Any, end: Any, steps: int, **options: Any) -> Tensor:
    """To integers, torch truncates the ends first."""
    result = torch.linspace(start, end, steps, **options)
    if not is_inexact(result):
        result.copy_(torch.tensor(_between(int(start), int(end), steps), dtype=torch.int64))
    return result


def _with_exact_ends(call: Call, actual: Tensor) -> Tensor | None:
    """Its documentation does not truncate them."""
    if is_inexact(actual):
        return None
    ends = call.args[0], call.args[1], call.argument(2, "steps")
    return (actual == torch.tensor(_between(*ends), dtype=torch.int64)).all().expand(actual.shape)


def _ends_of_its_dtype(call: Call) -> Call:
    """With fractions, the length of an integer range has changed between versions of torch."""
    are_whole = all(x == int(x) for x in leaves((call.args, call.kwargs)) if type(x) is float)
    return call if are_whole else _only_floats(call)


def _only_floats(call: Call) -> Call:
    if not is_inexact(call.kwargs.get("dtype") or torch.float32):
        raise UncheckableError("a rounded float may be truncated to either of two integers")
    return call


FACTORY = Family()
_ROUNDED_CONSTANTS = Rule(holds_constants=True)
_SPACED = {"reference": _linspace, "also_right": _with_exact_ends}
FACTORY(
    "arange",
    lambda t, n=37: call(n, **t.options),
    lambda t, n=37: call(-n, 2 * n, 3, **t.options),
    lambda t: call(far := values.far_integer(t.dtype), far + 37, **t.options),
    rule=_ROUNDED_CONSTANTS,
    adjust=_ends_of_its_dtype,
)
FACTORY(
    "linspace",
    lambda t, n=37: call(1, n, n, **t.options),
    rule=_ROUNDED_CONSTANTS,
    **_SPACED,
)
FACTORY("logspace", lambda t, n=37: call(-2, 2, n, **t.options), adjust=_only_floats)
define("linspace.tensor_overload", **_SPACED)
define("logspace.tensor_overload", adjust=_only_floats)
FACTORY("tril_indices triu_indices", lambda t, rows=5, n=37: call(rows, n, n - rows, **t.options))
FACTORY(
    "new_full",
    lambda t, rows=5, n=37: call(t(2), (rows, n), t.number(2.5)),
    rule=_CONSTANT,
    widens=True,
)
FACTORY("ones zeros", lambda t, rows=5, n=37: call((rows, n), **t.options), rule=EXACT)
FACTORY("full", lambda t, rows=5, n=37: call((rows, n), t.number(2.5), **t.options), **_FULL)
FACTORY(
    "scalar_tensor", lambda t: call(t.number(2.5), **t.options), rule=_CONSTANT, tiny_scalars=True
)
FACTORY(
    "eye",
    lambda t, rows=5, n=37: call(rows, n, **t.options),
    lambda t: call(9, **t.options),
    rule=EXACT,
)
define("new_ones new_zeros", rule=_CREATES)

# They allocate, rearrange or ask about memory, and so have no values to be wrong.
define("empty_like empty_strided", rule=_CREATES, has_values=False, keeps_layout=True)
define("empty empty_permuted new_empty new_empty_strided", rule=_CREATES, has_values=False)
define("_efficientzerotensor resize resize_as set", rule=EXACT, has_values=False)
define("_assert_async _assert_tensor_metadata _has_compatible_shallow_copy_type", has_values=False)
define("_has_same_storage_numel _pin_memory _resize_output _use_*_ctc_loss", has_values=False)
define("is_pinned is_same_size is_set_to record_stream", has_values=False)
