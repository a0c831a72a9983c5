"""The portable part of `libdevice`: what both NVIDIA's and AMD's back ends define."""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from torch_conform.ops.tl.element_types import FLOAT32, INT1, INT32, INT64, ElementType
from torch_conform.ops.tl.elementwise import absolute, fast_exp, fdiv, fma
from torch_conform.ops.tl.launches import meaning, undefined_where
from torch_conform.ops.tl.tiles import Tile, alike, approximately, in_float64

_AS_IN_TORCH = """acos acosh asin asinh atan atan2 atanh cos cosh erf erfc erfinv exp exp2 expm1
    hypot lgamma log log10 log1p log2 pow rsqrt sin sinh sqrt tan tanh"""


def _bessel(name: str, x: Tensor) -> Tensor:
    """The C library's value, as torch's has only seven digits. The oracle disturbs torch's."""
    in_torch, in_c = getattr(torch.special, f"bessel_{name}"), getattr(ctypes.CDLL(None), name)
    in_c.restype, in_c.argtypes = ctypes.c_double, [ctypes.c_double]
    disturbed = in_torch(x).numpy()
    with _disable_current_modes():
        error = np.nan_to_num(disturbed - in_torch(x).numpy(), posinf=0, neginf=0)
    return torch.from_numpy(np.vectorize(in_c)(x.numpy()) + error)


APPROXIMATE: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in _AS_IN_TORCH.split()},
    **{name: partial(_bessel, name) for name in ("j0", "j1", "y0", "y1")},
    # torch's own give NaN for an infinity.
    "cyl_bessel_i0": lambda x: torch.special.i0(x).where(x.isfinite(), x.abs()),
    "cyl_bessel_i1": lambda x: torch.special.i1(x).where(x.isfinite(), x),
    "erfcx": torch.special.erfcx,
    "fast_expf": fast_exp,
}
ROUNDED_ONCE: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in ("ceil", "copysign", "floor", "trunc")},
    **dict.fromkeys(("nearbyint", "rint"), torch.round),
    "round": lambda x: torch.where(x.frac().abs() == 0.5, x + x.frac(), x.round()),
    "fmod": lambda x, y: torch.from_numpy(np.fmod(x.numpy(), y.numpy())),
}


def _of_floats(evaluate: Callable[..., Tile], function: Callable[..., Any], *args: Any) -> Tile:
    return evaluate(function, *alike(*args))


def _counted(function: Callable[[Any], Any], dtype: ElementType, x: Tile) -> Tile:
    return Tile(np.frompyfunc(function, 1, 1)(x.values), dtype)


for _evaluate, _table in ((approximately, APPROXIMATE), (in_float64, ROUNDED_ONCE)):
    for _name, _function in _table.items():
        meaning(f"libdevice.{_name}")(partial(_of_floats, _evaluate, _function))
meaning("libdevice.abs")(absolute)
meaning("libdevice.fma")(fma)
meaning("libdevice.fast_dividef")(partial(fdiv, approx=True))
for _name, _test in {"isinf": np.isinf, "isnan": np.isnan, "signbit": np.signbit}.items():
    meaning(f"libdevice.{_name}")(partial(_counted, lambda x, test=_test: int(test(x)), INT1))
for _name in ("finitef", "isfinited"):
    meaning(f"libdevice.{_name}")(partial(_counted, lambda x: int(np.isfinite(x)), INT1))


@meaning("libdevice.clz")
def clz(x: Tile) -> Tile:
    bits = x.dtype.primitive_bitwidth
    return _counted(lambda n: bits - (n % 2**bits).bit_length(), INT32, x)


@meaning("libdevice.popc")
def popc(x: Tile) -> Tile:
    return _counted(lambda n: (n % 2**x.dtype.primitive_bitwidth).bit_count(), INT32, x)


@meaning("libdevice.ilogb")
def ilogb(x: Tile) -> Tile:
    undefined_where(~np.isfinite(x.values) | (x.values == 0), "the exponent of 0, NaN or infinity")
    return Tile(np.frexp(x.values)[1] - 1, INT32)


@meaning("libdevice.ldexp")
def ldexp(x: Tile, exponent: Tile) -> Tile:
    return in_float64(lambda t: torch.tensor(np.ldexp(t.numpy(), exponent.values.astype(int))), x)


@meaning("libdevice.llrint")
def llrint(x: Tile) -> Tile:
    return x.moved(np.rint).to(INT64)


@meaning("libdevice.nextafter")
def nextafter(x: Tile, y: Tile) -> Tile:
    own = torch.float32 if x.dtype == FLOAT32 else torch.float64
    stepped = torch.nextafter(x.tensor().to(own), y.tensor().to(own)).numpy()
    return in_float64(lambda _: torch.from_numpy(stepped.astype(float)), x)
