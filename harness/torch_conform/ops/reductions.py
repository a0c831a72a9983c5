"""Reductions, scans and sorts: a row, a column and the whole tensor are three kernels."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import Call, UncheckableError, call, is_inexact, leaves, values
from torch_conform.calls.values import Domain, Draw
from torch_conform.ops import properties
from torch_conform.ops.operands import LARGEST_EXPONENT, real_part_within
from torch_conform.ops.properties import Named, chosen
from torch_conform.ops.rounding import LENIENT
from torch_conform.ops.rules import EXACT, SELECTS, Kind, Rule, exact_for
from torch_conform.ops.spec import NAN, Family, Recipe, define

_STRAINS = (values.large_mean, values.wide_spread, values.tiny, values.huge, values.negative)
_LONG_STRAINS = (values.one_sign, values.large_mean)


def _along(*args: Any, **kwargs: Any) -> list[Recipe]:
    return [
        lambda t, rows=5, n=37: call(t(rows, n), *args, dim=1, **kwargs),
        lambda t, n=37, columns=5: call(t(n, columns), *args, dim=0, **kwargs),
        lambda t: call(t(2, 3, 4, 5), *args, dim=1, **kwargs),
    ]


_WHOLE: list[Recipe] = [lambda t, n=37: call(t(n)), lambda t: call(t(2, 3, 4, 5))]
_BY_POSITION: list[Recipe] = [
    lambda t, rows=5, n=37: call(t(rows, n), 1),
    lambda t, n=37, columns=5: call(t(n, columns), 0),
    lambda t: call(t(2, 3, 4, 5), 1),
]
_EVERY_WAY: list[Recipe] = [
    *_along(),
    *_WHOLE,
    lambda t: call(t(3, 4, 5, 6), dim=(0, 2), keepdim=True),
    lambda t, n=9: call(t(n, 2, 2), dim=(0, 2)),
    lambda t: call(t(2, 3, 2, 3, 2, 3), dim=(1, 3, 4)),
]


def _needles(rows: int, n: int) -> Tensor:
    """One true element in every other row, each in another column."""
    row = torch.arange(rows)[:, None]
    return (torch.arange(n) == n - 1 - row) & (row % 2 == 0)


def _last_only(n: int) -> Tensor:
    return torch.arange(n) == n - 1


def _factors(t: Draw, *shape: int) -> Tensor:
    """Numbers whose product stays in range."""
    drawn = t(*shape, domain=Domain(0.99, 1.01)) if t.dtype.is_floating_point else t(*shape)
    if t.dtype.is_complex:
        drawn.detach().sgn_()
    return drawn


def _mean(x: Tensor, dim: list[int] | None = None, keepdim: bool = False, **_: Any) -> Tensor:
    total = x.sum(dim, keepdim=keepdim)
    return total / (x.numel() // max(total.numel(), 1))


def _var_mean(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    """Two passes: the cancellation of the one-pass formula is not a legitimate error."""
    mean = _mean(x, dim, keepdim=True)
    deviation = x - mean
    squares = (deviation * deviation).sum(dim, keepdim=keepdim)
    count = x.numel() // max(mean.numel(), 1) - (1 if correction is None else correction)
    return squares / max(count, 0), mean.reshape(squares.shape)


def _without_ties(call: Call) -> Call:
    """Makes the elements differ: which of several equal ones gets the gradient is not defined."""
    tensor = call.tensors[0]
    ranks = torch.randperm(tensor.numel()).view(tensor.shape) - tensor.numel() // 2
    if not torch.equal(ranks.to(tensor.dtype).long(), ranks):
        raise UncheckableError("the dtype has too few values to avoid ties")
    return call.with_tensor(0, ranks.to(tensor.dtype))


def _always_tied(call: Call) -> Call:
    raise UncheckableError("any tied element may get the gradient; kthvalue has the formula")


def no_empty_integers(call: Call) -> Call:
    """Their median is NaN cast to an integer, and their softmax skips its check of the dtype."""
    if not (call.tensors[0].numel() or is_inexact(call.tensors[0])):
        raise UncheckableError("no result is defined for an empty tensor of integers")
    return call


def _any_branch(call: Call, results: list[Tensor]) -> Named | None:
    """A complex logarithm is defined only up to whole turns."""
    (log,) = results
    return {"its size": log.real, "its phase": (1j * log.imag).exp()} if log.is_complex() else None


def _with_a_spread(call: Call) -> Call:
    """A standard deviation has a kink at 0, where a result's rounding decides its gradient."""
    x, dim = call.tensors[0], call.argument(1, "dim")
    is_whole = dim in (None, (), []) or isinstance(dim, bool)
    reduced = (d for d in range(x.dim()) if is_whole or {d, d - x.dim()} & {*leaves(dim)})
    strides = [x.stride(d) for d in reduced if x.size(d) > 1]
    if strides and not any(strides):
        raise UncheckableError("the deviation of equal values has no gradient")
    return call


def _shrinkage(args: Any, shrinkage: float) -> float:
    return shrinkage


REDUCTION = Family((*_STRAINS, values.halves), _LONG_STRAINS, two_passes=True)
_SUMS, _MULTIPLIES = Rule(Kind.SUM, terms=_shrinkage), Rule(Kind.PRODUCT, componentwise=True)
_PRODUCT = {"rule": _MULTIPLIES, "takes_dtype": True, "leniency": LENIENT, "divides_gradient": True}
# `op_db` says that `sum` and its like have no `out=`, because without `dim` they do not.
REDUCTION("sum", *_EVERY_WAY, rule=_SUMS, takes_dtype=True, has_out=True)
REDUCTION("nansum", *_EVERY_WAY, rule=_SUMS, takes_dtype=True, leniency=LENIENT)
REDUCTION(
    "mean", *_EVERY_WAY, rule=Rule(Kind.SUM, terms=_shrinkage, formula=_mean), takes_dtype=True
)
REDUCTION("nanmean", *_EVERY_WAY, leniency=LENIENT)
REDUCTION(
    "prod",
    lambda t, rows=5, n=37: call(_factors(t, rows, n), 1),
    lambda t, n=37: call(_factors(t, n)),
    has_out=True,
    **_PRODUCT,
)
# Of equal elements, torch promises the first for `argmax`, `max` and their like.
REDUCTION("amax amin", *_EVERY_WAY, rule=SELECTS)
REDUCTION("aminmax", *_along(), *_WHOLE, rule=SELECTS)
REDUCTION("argmax argmin", *_along(), *_WHOLE, rule=EXACT)
REDUCTION("max.reduction_with_dim min.reduction_with_dim logsumexp", *_along())
REDUCTION("max.reduction_no_dim min.reduction_no_dim", *_WHOLE)
define("max min", rule=SELECTS)
REDUCTION("count_nonzero", *_along(), *_WHOLE, rule=EXACT, style=values.few)
REDUCTION(
    "all any",
    lambda t, rows=5, n=37: call(_needles(rows, n).to(t.dtype), 1),
    lambda t, rows=5, n=37: call((~_needles(rows, n)).to(t.dtype), 1),
    lambda t: call(_needles(5, 37).T.contiguous().to(t.dtype), 0),
    lambda t: call((~_needles(5, 37)).T.contiguous().to(t.dtype), 0),
    *_along(),
    lambda t, n=37: call(_last_only(n).to(t.dtype)),
    lambda t, n=37: call((~_last_only(n)).to(t.dtype)),
    rule=EXACT,
)
_NORM = Rule(wide_inside=True, variant=exact_for(1, math.inf, -math.inf))
_NORMS = [*_along(), *_WHOLE, _along(1)[0], _along(math.inf)[0]]
REDUCTION("linalg.vector_norm", *_NORMS, takes_dtype=True, unseen_complex_gradient=True)
REDUCTION("norm", *_NORMS, rule=_NORM, unseen_complex_gradient=True)
define("linalg.norm norm.inf", unseen_complex_gradient=True)
define("linalg_vector_norm", rule=replace(_NORM, componentwise=True))
REDUCTION(
    "_segment_reduce.lengths",
    lambda t, n=37, width=3: call(
        t(n + 2, width), "sum", lengths=torch.tensor([2, 0, n]), initial=0
    ),
    leniency=LENIENT,
)
define("segment_reduce", rule=Rule(variant=exact_for(1, "max", "min")))
define("_segment_reduce_backward", rule=Rule(exact_operands=("output", "data")))
REDUCTION("dist", lambda t, n=37: call(t(n), t(n)), unseen_complex_gradient=True)
REDUCTION("trace", lambda t, n=37: call(t(n, 3)), lambda t: call(t(131, 131)))
REDUCTION(
    "allclose equal",
    lambda t, n=37: call(x := t(n), x.detach().clone()),
    lambda t, n=37: call(torch.zeros(n, dtype=t.dtype), _last_only(n).to(t.dtype)),
    rule=EXACT,
)
define("hash_tensor", in_own_dtype=True)
define("masked.cumprod", promotes=1, leniency=LENIENT, divides_gradient=True)
define("masked.prod", promotes=1, divides_gradient=True)
define("masked.cumsum", promotes=1, leniency=LENIENT)
define("masked.median", promotes=1, adjust_backward=_without_ties)
define("masked.norm masked.normalize", promotes=1, unseen_complex_gradient=True)
define("masked.*", promotes=1)

# Whether the mean of an infinity is inf or NaN depends on the algorithm.
SPREAD = Family((*_STRAINS, values.small_spread), _LONG_STRAINS, specials=NAN, two_passes=True)
_SPREADS = [*_along(), *_WHOLE, _along(correction=0)[2]]
_ONE_RESULT: dict[str, Any] = {"wide_inside": True, "componentwise": True}
SPREAD("var", *_SPREADS, rule=Rule(formula=lambda *a, **k: _var_mean(*a, **k)[0], **_ONE_RESULT))
_ROOT_OF_VARIANCE = Rule(formula=lambda *a, **k: torch.var(*a, **k).sqrt(), **_ONE_RESULT)
SPREAD("std", *_SPREADS, rule=_ROOT_OF_VARIANCE, adjust_backward=_with_a_spread)
SPREAD("var_mean", *_SPREADS, rule=Rule(formula=_var_mean, wide_inside=True))
SPREAD("std_mean", *_SPREADS, rule=Rule(wide_inside=True), adjust_backward=_with_a_spread)

SCAN = Family(
    (values.wide_spread, values.tiny, values.negative, values.halves),
    (values.one_sign,),
    two_passes=True,
)
_SCANS = [*_BY_POSITION, lambda t, n=37: call(t(n), 0)]
_CHOOSES = {"rule": SELECTS, "adjust_backward": _without_ties}
SCAN("cummax cummin", *_SCANS, properties=chosen(1), **_CHOOSES)
SCAN("cumsum", *_SCANS, rule=Rule(Kind.SUM), takes_dtype=True, leniency=LENIENT)
_NEAR_TERMS = real_part_within(LARGEST_EXPONENT / 2)
SCAN("logcumsumexp", *_SCANS, properties=_any_branch, adjust=_NEAR_TERMS, leniency=LENIENT)
define("_logcumsumexp cumulative_trapezoid", leniency=LENIENT)
SCAN(
    "cumprod",
    lambda t, rows=5, n=37: call(_factors(t, rows, n), 1),
    lambda t, n=37, columns=5: call(_factors(t, n, columns), 0),
    unrolls_gradient=True,
    **_PRODUCT,
)
SCAN("diff", *_along())

SORT = Family(
    (values.halves, values.negative, values.near_one, values.every_magnitude), (values.halves,)
)
_SORTS = [*_BY_POSITION, _along(stable=True, descending=True)[0]]
SORT("sort", *_SORTS, properties=chosen(1, distinct=True), **_CHOOSES)
SORT("argsort", *_SORTS, rule=SELECTS, properties=chosen(1, distinct=True))
SORT("msort", lambda t, n=37, columns=5: call(t(n, columns)), adjust_backward=_without_ties)
SORT(
    "topk",
    lambda t, rows=5, n=37: call(t(rows, n), min(n, 5), 1),
    lambda t, n=37, columns=5: call(t(n, columns), (n + 1) // 2, 0, False),
    properties=properties.topk,
    **_CHOOSES,
)
SORT(
    "kthvalue",
    lambda t, rows=5, n=37: call(t(rows, n), (n + 1) // 2, 1),
    properties=chosen(2),
    **_CHOOSES,
)
SORT(
    "median nanmedian",
    *_BY_POSITION,
    *_WHOLE,
    properties=chosen(1),
    adjust=no_empty_integers,
    has_out=True,
    **_CHOOSES,
)

# NaN is not equal to itself, nor in order, so these leave its place open.
SEARCH = Family((values.halves, values.near_one), specials=())
SEARCH(
    "mode", _BY_POSITION[0], rule=EXACT, properties=properties.mode, adjust_backward=_always_tied
)
SEARCH("quantile nanquantile", _along(0.25)[0], adjust_backward=_without_ties)
SEARCH(
    "unique unique_consecutive",
    lambda t, n=37: call(t(n), return_inverse=True, return_counts=True),
    rule=EXACT,
)
define("_unique2 unique_dim unique_dim_consecutive", rule=EXACT)
SEARCH(
    "searchsorted",
    lambda t, n=37, queries=5: call(t.ascending(n), t(queries)),
    lambda t: call(t.ascending(3, 9), t(3, 20), right=True),
    rule=EXACT,
)
SEARCH("bucketize", lambda t, queries=37, n=5: call(t(queries), t.ascending(n)), rule=EXACT)
SEARCH(
    "isin",
    lambda t, n=37, members=5: call(
        *(t.index(2 * members + 1, k).to(t.dtype) for k in (n, members))
    ),
    lambda t, n=37, members=5: call(t(n), t(members)),
    rule=EXACT,
)
SEARCH("bincount", lambda t, n=37, bins=5: call(t.index(bins, n).to(t.dtype)))
SEARCH(
    "histc",
    lambda t, n=37: call(t.index(8, n).to(t.dtype) + 0.5, 8, 0, 8),
    lambda t: call(t.index(64, 999).to(t.dtype) + 0.5, 64, 0, 64),
    rule=Rule(exact_integers=True),
)
define("_histogramdd_from_bin_cts histogram", rule=Rule(ulps=256))  # they subtract a bin's edges


def _in_a_grid(t: values.Draw, bins: object) -> Call:
    """In torch's samples, every point is outside the edges that are given."""
    points = t.index(4, 37, 2).to(t.dtype) + 0.5
    return call(points, bins, weight=t.between(0.5, 2, 37, constant=True))


define(
    "histogramdd",
    recipes=(
        lambda t: _in_a_grid(t, [torch.arange(n, dtype=t.dtype) for n in (4, 5)]),
        lambda t: _in_a_grid(t, (2, 4)),
    ),
)
