"""Factorisations, solvers and Fourier transforms."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from torch_conform.calls import Call, call, values
from torch_conform.ops.properties import Named
from torch_conform.ops.rounding import Arithmetic
from torch_conform.ops.rules import EXACT, Args, Rule
from torch_conform.ops.spec import Family, Properties, define


def _gram(columns: Tensor) -> Tensor:
    """Ones where the columns are orthonormal. Zeros would have no scale for their bound."""
    return columns.detach().mH @ columns.detach() + 1


def _svd(returns_v: bool) -> Properties:
    def properties(call: Call, results: list[Tensor]) -> Named:
        u, s, v = results
        if call.kwargs.get("compute_uv") is False and not returns_v:
            return {"S": s}
        v, rank = v if returns_v else v.mH, s.shape[-1]
        product = u[..., :rank] * s.unsqueeze(-2) @ v[..., :rank].mH
        return {"S": s, "U S Vh": product, "U^H U + 1": _gram(u), "Vh V + 1": _gram(v)}

    return properties


def _eigh(call: Call, results: list[Tensor]) -> Named:
    values, q = results
    if call.kwargs.get("compute_v") is False:
        return {"L": values}
    return {"L": values, "Q L Q^H": q * values.unsqueeze(-2) @ q.mH, "Q^H Q + 1": _gram(q)}


def _eig(call: Call, results: list[Tensor]) -> Named:
    values, *vectors = results  # in any order
    found = {"the real parts": values.real.sort().values}
    found |= {"the imaginary parts": values.imag.sort().values, "their product": values.prod(-1)}
    for v in vectors:
        found["V L V^-1"] = v * values.unsqueeze(-2) @ torch.linalg.inv_ex(v).inverse
        found["the vectors' lengths"] = torch.linalg.vector_norm(v, dim=-2)
    return found


def _qr(call: Call, results: list[Tensor]) -> Named:
    q, r = results
    return ({"Q R": q @ r, "Q^H Q + 1": _gram(q)} if q.dim() > 1 else {}) | {"|R|": r.abs()}


def _lu(call: Call, results: list[Tensor]) -> Named:
    """Pivots that tie, or nearly, may be taken in either order."""
    p, lower, upper = results
    product = p @ lower @ upper if p.numel() else lower @ upper
    found = {"P L U": product, "L's upper part": lower.triu(), "U's lower part": upper.tril(-1)}
    if p.numel():  # it permutes if it is orthogonal, and each of its rows adds up to 1 either way
        found |= {"P^H P + 1": _gram(p), "P's row sums": p.sum(-1) + 2 * p.abs().sum(-1)}
    return found


def _lu_factor(call: Call, results: list[Tensor]) -> Named:
    factors, pivots, *info = results
    own_rows = torch.arange(1, pivots.shape[-1] + 1, dtype=pivots.dtype)
    inside = pivots.clamp(min=own_rows).clamp(max=factors.shape[-2])
    found = {"P L U": _lu(call, list(torch.lu_unpack(factors, inside)))["P L U"]}
    found["whether each pivot is in range"] = pivots == inside
    return found | dict(zip(["info"], info, strict=False))


def _common_driver(call: Call) -> Call:
    """Asks for the one driver of `lstsq` that is not the CPU's alone."""
    return call.mapped(lambda leaf: "gels" if isinstance(leaf, str) else leaf)


def _has_one_dimension(call: Call) -> bool:
    sizes, dims = call.argument(1, "s"), call.argument(2, "dim")
    given = dims if dims is not None else sizes if sizes is not None else call.tensors[0].shape
    return isinstance(given, int) or len(given) == 1


_FACTORISES = Rule(sweeps=1)
_JACOBI = Rule(sweeps=8)  # accelerators prefer Jacobi's method, which rotates each pair so often

SOLVER = Family(specials=())
SOLVER(
    "cholesky_inverse linalg.cholesky linalg.det linalg.inv linalg.slogdet logdet",
    lambda t, b=3: call(t.dominant(b, 2)),
    lambda t: call(t.dominant(2, 65)),
)
_MATRICES = [lambda t: call(t.dominant(2, 33))]
SOLVER("linalg.eigvalsh linalg.svdvals", *_MATRICES)
SOLVER("linalg.lu_factor", *_MATRICES, properties=_lu_factor)
SOLVER("linalg.qr", *_MATRICES, properties=_qr)
SOLVER(
    "cholesky_solve triangular_solve",
    lambda t, b=3, n=4: call(t(b, 2, n), t.dominant(b, 2)),
    lambda t: call(t(65, 3), t.dominant(65)),
)
SOLVER(
    "linalg.solve",
    lambda t, b=3, n=4: call(t.dominant(b, 2), t(b, 2, n)),
    lambda t: call(t.dominant(65), t(65, 3)),
)
SOLVER(
    "linalg.solve_triangular",
    lambda t, b=3, n=4: call(t.dominant(b, 2), t(b, 2, n), upper=True),
    lambda t: call(t.dominant(65), t(65, 3), upper=False),
)
define("svd", properties=_svd(returns_v=True))
define("linalg.svd _linalg_svd", properties=_svd(returns_v=False), rule=_JACOBI)
# An SVD's error is relative to the norm, and Householder's method gathers it in a few elements.
define(
    "linalg_pinv",
    rule=replace(_JACOBI, extra=lambda _, result, relative, __: result.abs().amax() * relative),
)
define("linalg.eigh _linalg_eigh", properties=_eigh, rule=_JACOBI)
define("linalg.eig linalg_eig linalg.eigvals *linalg_eigvals", properties=_eig, rule=_FACTORISES)
define("qr linalg_qr", properties=_qr, rule=_FACTORISES)
define("linalg.lu linalg_lu", properties=_lu, rule=_FACTORISES)
define("lu linalg.lu_factor_ex linalg_lu_factor_ex", properties=_lu_factor, rule=_FACTORISES)
define("lu_unpack", rule=EXACT)
define(
    "linalg.lstsq",
    adjust=_common_driver,
    public_results=1,  # the rest depend on the driver
    properties=lambda call, results: {"the solution": results[0]},
)
define("linalg.lstsq.*", adjust=_common_driver)
# Its singular values are 1 and 0, and the default that tells them apart depends on the dtype.
define("linalg.pinv.singular", reference=lambda a, b: torch.linalg.pinv(a @ b.mT, rtol=2**-8))
define("linalg.tensorinv linalg.tensorsolve", expandable=False)
define("geqrf", not_replayed="its result is not unique")
define(
    "linalg_ldl_factor_ex linalg_lstsq", not_replayed="its result is not unique", rule=_FACTORISES
)
define("_linalg_det _linalg_solve_ex", public_results=1, rule=_FACTORISES)
define("_linalg_slogdet", public_results=2, rule=_FACTORISES)
define("_linalg_check_errors", has_values=False)
define("*linalg_*", rule=_FACTORISES)


def _of_the_peak(args: Args, result: Tensor, _: float, arithmetic: Arithmetic) -> Tensor:
    """Each stage's factors are rounded, so a signal's peak leaks, and with no errors to cancel.

    Doubled, this is the bound in Higham's "Accuracy and Stability", 24.1: 7 roundings a stage.
    """
    x, dims = args[:2]
    stages = math.log2(math.prod(max(x.shape[dim], result.shape[dim]) for dim in dims))
    peak = result.abs().nan_to_num_(0.0, 0.0).amax(dims, keepdim=True)
    return peak * (3.5 * stages * arithmetic.accumulator_unit)


def _of_any_signal(args: Args, result: Tensor, error: float, arithmetic: Arithmetic) -> Tensor:
    """Two real signals may share one complex transform, so even one of zeros has errors."""
    shared = (result == 0) * (result.abs().nan_to_num_(0.0, 0.0).mean() * error)
    return shared + _of_the_peak(args, result, error, arithmetic)


define("_fft_c2c", rule=Rule(extra=_of_the_peak))
define("_fft_r2c _fft_c2r", rule=Rule(extra=_of_any_signal))
SPECTRAL = Family(styles=(values.tiny, values.large_mean), specials=())
SPECTRAL(
    "fft.fft fft.ifft fft.rfft",
    lambda t, rows=3, n=16: call(t(rows, n)),
    lambda t: call(t(2, 67)),  # a prime length takes another algorithm
)
SPECTRAL("fft.irfft", lambda t, rows=3: call(t(rows, 3)))
SPECTRAL("fft.fft2 fft.rfft2", lambda t, b=2: call(t(b, 2, 2)), lambda t: call(t(2, 12, 17)))
define("fft.ihfft2 fft.ihfftn", out_is_broken=_has_one_dimension)
