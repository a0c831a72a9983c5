"""Random numbers: the Philox 4x32 and 4x64 generators of Salmon et al. (SC11), bit for bit."""

import math
from typing import Any

import torch

from torch_conform.ops.tl.element_types import FLOAT32, INT32, INT64, UINT32, UINT64
from torch_conform.ops.tl.elementwise import maximum
from torch_conform.ops.tl.launches import meaning
from torch_conform.ops.tl.tiles import Tile, alike, approximately, as_tile, in_float64

_ROUNDS = 10
#: By width: the two multipliers, and the two numbers that the key grows by in each round.
_CONSTANTS = {
    32: (0xD2511F53, 0xCD9E8D57, 0x9E3779B9, 0xBB67AE85),
    64: (0xD2E7470EE14C6C93, 0xCA5A826395121157, 0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B),
}
_BELOW_ONE = {32: 1 - 2**-24, 64: 1 - 2**-23}
_LEAST_UNIFORM = 1e-7  # so that a normal number is finite


@meaning("tl.philox_impl")
def philox_impl(
    c0: Tile, c1: Any, c2: Any, c3: Any, k0: Any, k1: Any, n_rounds: int = _ROUNDS
) -> Any:
    count = 2**c0.dtype.primitive_bitwidth
    first, second, *growth = _CONSTANTS[c0.dtype.primitive_bitwidth]
    a, b, c, d, *key = (x.values.astype(object) for x in alike(c0, c1, c2, c3, k0, k1))
    for done in range(n_rounds):
        keys = [(word + done * step) % count for word, step in zip(key, growth, strict=True)]
        p, q = a * first, c * second
        a, b, c, d = q // count ^ b ^ keys[0], q % count, p // count ^ d ^ keys[1], p % count
    return tuple(Tile(word, c0.dtype) for word in (a, b, c, d))


@meaning("tl.philox")
def philox(seed: Any, c0: Any, c1: Any, c2: Any, c3: Any, n_rounds: int = _ROUNDS) -> Any:
    """The key is the seed's 64 bits, with the low word first."""
    bits = as_tile(c0).dtype.primitive_bitwidth
    dtype, key = UINT32 if bits == 32 else UINT64, as_tile(seed).to(UINT64).values
    words = [Tile(as_tile(word).values, dtype) for word in (c0, c1, c2, c3)]
    low, high = Tile(key, dtype), Tile(key >> bits, dtype)
    return philox_impl(words[0], words[1], words[2], words[3], low, high, n_rounds)


@meaning("tl.randint4x")
def randint4x(seed: Any, offset: Tile, n_rounds: int = _ROUNDS) -> Any:
    """The counter is the offset, with the low word first."""
    high = offset.values >> 32 if offset.dtype.primitive_bitwidth > 32 else 0
    return philox(seed, offset.to(UINT32), Tile(high, UINT32), 0, 0, n_rounds)


@meaning("tl.randint")
def randint(seed: Any, offset: Tile, n_rounds: int = _ROUNDS) -> Any:
    return randint4x(seed, offset, n_rounds)[0]


@meaning("tl.uint_to_uniform_float")
def uint_to_uniform_float(x: Tile) -> Tile:
    """All but the top bit, inverted if that is set, and scaled so that the largest is below 1."""
    bits = x.dtype.primitive_bitwidth
    signed = x.to(INT32 if bits == 32 else INT64)
    size = maximum(signed, signed.moved(lambda values: ~values)).to(FLOAT32)
    return in_float64(lambda values: values * math.ldexp(_BELOW_ONE[bits], 1 - bits), size)


@meaning("tl.rand4x")
def rand4x(seed: Any, offsets: Tile, n_rounds: int = _ROUNDS) -> Any:
    return tuple(map(uint_to_uniform_float, randint4x(seed, offsets, n_rounds)))


@meaning("tl.rand")
def rand(seed: Any, offset: Tile, n_rounds: int = _ROUNDS) -> Any:
    return rand4x(seed, offset, n_rounds)[0]


@meaning("tl.pair_uniform_to_normal")
def pair_uniform_to_normal(u1: Tile, u2: Tile) -> tuple[Tile, ...]:
    """The Box-Muller transform."""
    radius = approximately(lambda u: (-2 * u.log()).sqrt(), maximum(u1, _LEAST_UNIFORM))
    angle = in_float64(lambda u: u * math.tau, u2)
    parts = (approximately(function, angle) for function in (torch.cos, torch.sin))
    return tuple(in_float64(torch.mul, radius, part) for part in parts)


@meaning("tl.randn4x")
def randn4x(seed: Any, offset: Tile, n_rounds: int = _ROUNDS) -> Any:
    a, b, c, d = rand4x(seed, offset, n_rounds)
    return *pair_uniform_to_normal(a, b), *pair_uniform_to_normal(c, d)


@meaning("tl.randn")
def randn(seed: Any, offset: Tile, n_rounds: int = _ROUNDS) -> Any:
    return randn4x(seed, offset, n_rounds)[0]
