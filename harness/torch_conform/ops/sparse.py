"""The common sparse operators. Each takes dense operands, and makes them sparse on the device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import Call, call
from torch_conform.calls.values import Draw
from torch_conform.ops.spec import Family, OpSpec, Recipe

_FAMILY = Family(specials=(), multiplies_matrices=True)
_DTYPES = frozenset((torch.float32, torch.float64))
_FORMATS: dict[str, Callable[[Tensor], Tensor]] = {
    "coo": Tensor.to_sparse,
    "csr": Tensor.to_sparse_csr,
    "csc": Tensor.to_sparse_csc,
    "bsr": lambda x: x.to_sparse_bsr((2, 2)),
    "bsc": lambda x: x.to_sparse_bsc((2, 2)),
    "hybrid": lambda x: x.to_sparse(1),
    # Each element comes twice, in halves.
    "uncoalesced": lambda x: torch.sparse_coo_tensor(
        (s := x.to_sparse()).indices().repeat(1, 2), s.values().repeat(2) / 2, x.shape
    ),
}

SPARSE: list[OpSpec] = []


def _in_halves(x: Tensor) -> Tensor:
    return x / 2 + x / 2


def _define(name: str, formats: str, function: Callable[..., Tensor], recipe: Recipe) -> None:
    """`function` takes the conversion to sparse first. Without it, it is its own reference."""

    def dense(convert: Callable[[Tensor], Tensor], *operands: Any) -> Tensor:
        return function(convert, *operands).to_dense()

    SPARSE.extend(
        OpSpec(
            f"sparse.{name}.{each}",
            partial(dense, _FORMATS[each]),
            f"sparse.{name}",
            reference=partial(dense, _in_halves if each == "uncoalesced" else Tensor.clone),
            family=_FAMILY,
            recipes=[recipe],
            dtypes=_DTYPES,
            usual_dtypes=_DTYPES,
        )
        for each in formats.split()
    )


def _one(t: Draw, rows: int = 3, n: int = 9) -> Call:
    return call(t.sparse(2 * rows, 2 * n))


def _two(t: Draw, rows: int = 5, n: int = 19) -> Call:
    return call(t.sparse(rows, n), t.sparse(rows, n))


_define("to_dense", " ".join(_FORMATS), lambda sparse, x: sparse(x), _one)
_define("neg", "coo csr uncoalesced", lambda sparse, x: -sparse(x), _one)
_define("tanh", "coo csr uncoalesced", lambda sparse, x: sparse(x).tanh(), _one)
_define("scale", "coo csr", lambda sparse, x: sparse(x) * 2.5, _one)
_define("t", "coo csr", lambda sparse, x: sparse(x).t(), _one)
_define("sum", "coo uncoalesced", lambda sparse, x: sparse(x).sum(1), _one)
_define("cat", "coo", lambda sparse, x, y: torch.cat([sparse(x), sparse(y)], 1), _two)
_define("add", "coo csr uncoalesced", lambda sparse, x, y: sparse(x) + sparse(y), _two)
_define("add_to_dense", "coo csr uncoalesced", lambda sparse, x, y: y.add(sparse(x), alpha=3), _two)
_define("mul", "coo csr", lambda sparse, x, y: sparse(x) * sparse(y), _two)
_define(
    "mm",
    "coo csr csc uncoalesced",
    lambda sparse, x, y: sparse(x) @ y,
    lambda t, m=5, k=19, n=7: call(t.sparse(m, k), t(k, n)),
)
_define(
    "mv",
    "coo csr",
    lambda sparse, x, y: sparse(x) @ y,
    lambda t, m=5, k=19: call(t.sparse(m, k), t(k)),
)
_define(
    "addmm",
    "coo csr",
    lambda sparse, bias, x, y: torch.addmm(bias, sparse(x), y, beta=0.5, alpha=2),
    lambda t, m=5, k=19, n=7: call(t(m, n), t.sparse(m, k), t(k, n)),
)
_define(
    "index_select",
    "coo",
    lambda sparse, x, index: sparse(x).index_select(0, index),
    lambda t, rows=5, n=19: call(t.sparse(rows, n), t.index(rows, 7)),
)
