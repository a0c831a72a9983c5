"""Reductions, scans and sorts: a row, a column and the whole tensor are three kernels."""

from typing import Any

import torch

from torch_conform.operators import values
from torch_conform.operators.calls import call
from torch_conform.operators.families.family import NAN, Family, Recipe
from torch_conform.operators.values import Domain

_NEAR_ONE = Domain(0.99, 1.01)
_STRAINS = (values.large_mean, values.wide_spread, values.tiny, values.huge, values.negative)


def _along(*args: Any, **kwargs: Any) -> list[Recipe]:
    return [
        lambda t, rows=5, n=37: call(t(rows, n), *args, dim=1, **kwargs),
        lambda t, n=37, columns=5: call(t(n, columns), *args, dim=0, **kwargs),
        lambda t: call(t(2, 3, 4, 5), *args, dim=1, **kwargs),
    ]


def _whole(*args: Any) -> list[Recipe]:
    return [lambda t, n=37: call(t(n), *args), lambda t: call(t(2, 3, 4, 5), *args)]


def _with_dim(*args: Any) -> list[Recipe]:
    """The dimension by position, where the judges look for it."""
    return [
        lambda t, rows=5, n=37: call(t(rows, n), *args, 1),
        lambda t, n=37, columns=5: call(t(n, columns), *args, 0),
        lambda t: call(t(2, 3, 4, 5), *args, 1),
    ]


def _among(t: values.Draw, choices: int, count: int) -> Any:
    return t.index(choices, count).to(t.dtype)


def _needles(t: values.Draw, rows: int, n: int) -> Any:
    """One true element in every other row, each in another column."""
    row = t.positions(rows)[:, None]
    return (t.positions(n) == n - 1 - row) & (row % 2 == 0)


def _product(t: values.Draw, *shape: int) -> Any:
    """Numbers whose product stays in range."""
    drawn = t(*shape, domain=_NEAR_ONE) if t.dtype.is_floating_point else t(*shape)
    if t.dtype.is_complex:
        drawn.detach().sgn_()
    return drawn


REDUCTION = Family(
    styles=(*_STRAINS, values.halves),
    long_styles=(values.one_sign, values.large_mean),
    recipes={
        "amax amin mean nanmean nansum sum": [
            *_along(),
            *_whole(),
            lambda t: call(t(3, 4, 5, 6), dim=(0, 2), keepdim=True),
            lambda t, n=9: call(t(n, 2, 2), dim=(0, 2)),
            lambda t: call(t(2, 3, 2, 3, 2, 3), dim=(1, 3, 4)),
        ],
        "aminmax argmax argmin count_nonzero": _along() + _whole(),
        "all any": [
            lambda t, rows=5, n=37: call(_needles(t, rows, n).to(t.dtype), 1),
            lambda t, rows=5, n=37: call((~_needles(t, rows, n)).to(t.dtype), 1),
            lambda t: call(_needles(t, 5, 37).T.contiguous().to(t.dtype), 0),
            lambda t: call((~_needles(t, 5, 37)).T.contiguous().to(t.dtype), 0),
            *_along(),
            # One element decides, and it is the last.
            lambda t, n=37: call((t.positions(n) == n - 1).to(t.dtype)),
            lambda t, n=37: call((t.positions(n) != n - 1).to(t.dtype)),
        ],
        "max.reduction_with_dim min.reduction_with_dim": _along(),
        "max.reduction_no_dim min.reduction_no_dim": _whole(),
        "linalg.vector_norm norm": [
            *_along(),
            *_whole(),
            *_along(1)[:1],
            *_along(float("inf"))[:1],
        ],
        "logsumexp": _along(),
        "prod": [
            lambda t, rows=5, n=37: call(_product(t, rows, n), 1),
            lambda t, n=37: call(_product(t, n)),
        ],
        "_segment_reduce.lengths": [
            lambda t, n=37, width=3: call(
                t(n + 2, width), "sum", lengths=torch.tensor([2, 0, n]), initial=0
            )
        ],
        "dist": [lambda t, n=37: call(t(n), t(n))],
        "trace": [lambda t, n=37: call(t(n, 3)), lambda t: call(t(131, 131))],
        "equal allclose": [
            lambda t, n=37: call(x := t(n), x.detach().clone()),
            lambda t, n=37: call(
                t.positions(n).mul(0).to(t.dtype), (t.positions(n) == n - 1).to(t.dtype)
            ),
        ],
    },
)

# Whether the mean of an infinity is inf or NaN depends on the algorithm.
SPREAD = Family(
    styles=(*_STRAINS, values.small_spread),
    long_styles=(values.one_sign, values.large_mean),
    specials=NAN,
    recipes={"std std_mean var var_mean": [*_along(), *_whole(), *_along(correction=0)[2:]]},
)

SCAN = Family(
    styles=(values.wide_spread, values.tiny, values.negative, values.halves),
    long_styles=(values.one_sign,),
    recipes={
        "cummax cummin cumsum logcumsumexp": [*_with_dim(), lambda t, n=37: call(t(n), 0)],
        "cumprod": [
            lambda t, rows=5, n=37: call(_product(t, rows, n), 1),
            lambda t, n=37, columns=5: call(_product(t, n, columns), 0),
        ],
        "diff": _along(),
    },
)

SORT = Family(
    styles=(values.halves, values.negative, values.near_one, values.every_magnitude),
    long_styles=(values.halves,),
    recipes={
        "argsort sort": [*_with_dim(), *_along(stable=True, descending=True)[:1]],
        "msort": [lambda t, n=37, columns=5: call(t(n, columns))],
        "topk": [
            lambda t, rows=5, n=37: call(t(rows, n), min(n, 5), 1),
            lambda t, n=37, columns=5: call(t(n, columns), (n + 1) // 2, 0, False),
        ],
        "kthvalue": [lambda t, rows=5, n=37: call(t(rows, n), (n + 1) // 2, 1)],
        "median nanmedian": [*_with_dim(), *_whole()],
    },
)

# NaN is not equal to itself, nor in order, so these leave its place open.
SEARCH = Family(
    styles=(values.halves, values.near_one),
    specials=(),
    recipes={
        "mode": _with_dim()[:1],
        "quantile nanquantile": _along(0.25)[:1],
        "unique unique_consecutive": [
            lambda t, n=37: call(t(n), return_inverse=True, return_counts=True)
        ],
        "searchsorted": [
            lambda t, n=37, queries=5: call(t.ascending(n), t(queries)),
            lambda t: call(t.ascending(3, 9), t(3, 20), right=True),
        ],
        "bucketize": [lambda t, queries=37, n=5: call(t(queries), t.ascending(n))],
        "isin": [
            lambda t, n=37, members=5: call(*(_among(t, 2 * members + 1, k) for k in (n, members))),
            lambda t, n=37, members=5: call(t(n), t(members)),
        ],
        "bincount": [lambda t, n=37, bins=5: call(t.index(bins, n).to(t.dtype))],
        "histc": [
            lambda t, n=37: call(t.index(8, n).to(t.dtype) + 0.5, 8, 0, 8),
            lambda t: call(t.index(64, 999).to(t.dtype) + 0.5, 64, 0, 64),
        ],
    },
)
