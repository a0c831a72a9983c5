"""A tile, which is what Triton calls a tensor, with its casts and operators."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from torch_conform.calls import widened
from torch_conform.ops.tl.element_types import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT1,
    TYPES,
    Array,
    ElementType,
    promoted,
    type_of_literal,
)
from torch_conform.ops.tl.launches import (
    MEANINGS,
    UndefinedError,
    current_launch,
    meaning,
    undefined_where,
)


class Tile:
    """Values as a dtype holds them. Each function of the language is a method too."""

    def __init__(self, values: Any, dtype: ElementType) -> None:
        self.values, self.dtype = dtype.holding(values), dtype

    @staticmethod
    def of(tensor: Tensor) -> "Tile":
        return Tile(widened(tensor.detach()).numpy(), TYPES[tensor.dtype])

    def tensor(self) -> Tensor:
        """In the dtype that stores it."""
        storage = self.dtype.storage
        numbers = storage.holding(self.values).astype(float if storage.is_floating() else np.int64)
        return torch.from_numpy(numbers).to(storage.dtype).contiguous()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def T(self) -> Any:
        return self.trans()

    def to(self, *args: Any, **kwargs: Any) -> "Tile":
        return cast(self, *args, **kwargs)

    def moved(self, move: Callable[[Array], Any]) -> "Tile":
        return Tile(move(self.values), self.dtype)

    def __getitem__(self, index: Any) -> "Tile":
        return self.moved(lambda values: values[index])

    def __getattr__(self, name: str) -> Any:
        if f"tl.{name}" not in MEANINGS:
            raise AttributeError(name)
        return partial(MEANINGS[f"tl.{name}"], self)

    def __iter__(self) -> NoReturn:
        raise UndefinedError("a loop over a tile")

    def __index__(self) -> int:
        return operator.index(self.values.item())

    def __bool__(self) -> bool:
        if self.shape:
            raise UndefinedError("a condition that is no scalar")
        return bool(self.values)


def as_tile(value: Any, dtype: ElementType | None = None) -> Tile:
    """A tile or a Python number, in this dtype if one is given."""
    if isinstance(value, Tile):
        return cast(value, dtype) if dtype else value
    dtype = dtype or type_of_literal(value)
    if not dtype.is_floating() and not dtype.lowest <= operator.index(value) <= dtype.highest:
        raise UndefinedError(f"{value} is no {dtype}")
    return Tile(value, dtype)


def alike(*operands: Any, divides: bool = False) -> list[Tile]:
    """In one dtype and shape. A Python number changes the dtype only if it is of a higher kind."""
    types = [x.dtype for x in operands if isinstance(x, Tile)]
    if divides and len({t.is_int_signed() for t in types if not t.is_floating()}) > 1:
        raise UndefinedError("a quotient of a signed and an unsigned integer")
    literals = [type_of_literal(x) for x in operands if not isinstance(x, Tile)]
    dtype, *others = *types, *(t for t in literals if all(t.kind > own.kind for own in types))
    for other in others:
        dtype = promoted(dtype, other)
    dtype = FLOAT32 if divides and dtype in (FLOAT16, BFLOAT16) else dtype
    arrays = np.broadcast_arrays(*(as_tile(x, dtype).values for x in operands))
    return [Tile(array, dtype) for array in arrays]


def in_float64(function: Callable[..., Tensor], *tiles: Tile) -> Tile:
    """The function's result, rounded once. It runs in torch, where the oracle can disturb it."""
    wide = function(*(torch.from_numpy(tile.values.copy()) for tile in tiles)).numpy()
    return _rounded(wide, tiles[0].dtype, *tiles)


def approximately(function: Callable[..., Tensor], *tiles: Tile) -> Tile:
    """For a function of floats that no compiler promises to round correctly."""
    if current_launch().is_exact:
        raise UndefinedError("an approximate function in a kernel that is judged exactly")
    return in_float64(function, *tiles)


def _rounded(wide: Array, dtype: ElementType, *operands: Tile, towards_zero: bool = False) -> Tile:
    result, launch = Tile(dtype.holding(wide, towards_zero), dtype), current_launch()
    launch.has_rounded |= not np.array_equal(result.values, wide, equal_nan=True)
    # A chip may flush a result before it rounds it.
    sizes = [*((tile, abs(tile.values)) for tile in operands), (result, abs(wide))]
    for tile, size in sizes if launch.is_exact else ():
        # Only float16 and narrower must keep their subnormals.
        if tile.dtype.is_floating() and tile.dtype.smallest_normal <= FLOAT32.smallest_normal:
            is_subnormal = (size < tile.dtype.smallest_normal) & (tile.values != 0)
            undefined_where(is_subnormal, "a subnormal number")
    return result


@meaning("tl.cast")
def cast(
    input: Any, dtype: ElementType, fp_downcast_rounding: str | None = None, bitcast: bool = False
) -> Tile:
    """Integers wrap. A float is truncated to an integer, and rounded to nearest even otherwise."""
    x = as_tile(input)
    values, source = x.values, x.dtype
    if source == dtype:
        return x
    if bitcast:
        return Tile(Tile.of(x.tensor().view(dtype.storage.dtype)).values, dtype)
    if dtype == INT1:
        return Tile(values != 0, INT1)
    if not dtype.is_floating():
        if source.is_floating():
            values = _each(int, np.where(np.isfinite(values), values, 2.0**70))
            outside = (values < dtype.lowest) | (values > dtype.highest)
            undefined_where(outside, "a float outside the integers' range")
        return Tile(values, dtype)
    if not source.is_floating():
        values = _each(float if dtype == FLOAT64 else _rounded_to_odd, values).astype(float)
    if dtype.is_float8:
        undefined_where(abs(values) > dtype.highest, "an overflow in float8, which may saturate")
    return _rounded(values, dtype, x, towards_zero=fp_downcast_rounding == "rtz")


def _each(function: Callable[[Any], Any], values: Array) -> Array:
    return np.array(np.frompyfunc(function, 1, 1)(values), dtype=object)


def _rounded_to_odd(integer: int) -> float:
    """A float64 that rounds to fewer digits as the integer itself does."""
    step = 1 << max(abs(integer).bit_length() - FLOAT64.digits, 0)
    return float((integer // step | (integer % step > 0)) * step)


def _arithmetic(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Tile:
    x, y = alike(a, b)
    if x.dtype == INT1 or x.dtype.is_float8:
        raise UndefinedError(f"arithmetic in {x.dtype}")
    if x.dtype.is_floating():
        return in_float64(function, x, y)
    return Tile(function(x.values, y.values), x.dtype)


def _quotient(a: Any, b: Any) -> Tile:
    x, y = alike(a, b, divides=True)
    dtype = x.dtype if x.dtype.is_floating() else FLOAT32
    return approximately(torch.div, x.to(dtype), y.to(dtype))


def _truncated_quotient(a: Any, b: Any) -> Tile:
    """As in C, and unlike Python and torch."""
    x, y = _integers(a, b, divides=True)
    overflows = (x.values == x.dtype.lowest) & (y.values == -1)
    undefined_where((y.values == 0) | overflows, "a division by zero, or one that overflows")
    size = abs(x.values) // abs(y.values)
    is_negative = (x.values < 0) != (y.values < 0)
    return Tile(size * np.where(is_negative, -1, 1).astype(x.values.dtype), x.dtype)


def _remainder(a: Any, b: Any) -> Tile:
    """It has the dividend's sign."""
    x, y = alike(a, b, divides=True)
    if x.dtype.is_floating():
        return _rounded(np.fmod(x.values, y.values), x.dtype, x, y)
    return Tile(x.values - _truncated_quotient(x, y).values * y.values, x.dtype)


def _integers(a: Any, b: Any, divides: bool = False) -> list[Tile]:
    if (tiles := alike(a, b, divides=divides))[0].dtype.is_floating():
        raise UndefinedError("an operator of integers on floats")
    return tiles


def _bitwise(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Tile:
    x, y = _integers(a, b)
    return Tile(function(x.values, y.values), x.dtype)


def _shifted(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Tile:
    x, y = _integers(a, b)
    undefined_where((y.values < 0) | (y.values >= x.dtype.primitive_bitwidth), "too long a shift")
    return Tile(function(x.values, y.values), x.dtype)


def _compared(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Tile:
    x, y = alike(a, b)
    return Tile(function(x.values, y.values), INT1)


def _define_operator(name: str, function: Callable[[Any, Any], Tile]) -> None:
    @meaning(f"tensor.{name}")
    def method(a: Any, b: Any) -> Any:
        return function(a, b) if isinstance(b, Tile | int | float) else NotImplemented

    setattr(Tile, f"__{name}__", method)
    setattr(Tile, f"__r{name}__", lambda b, a: method(a, b))


for _rule, _names in {
    _arithmetic: "add sub mul",
    _bitwise: "and or xor",
    _shifted: "lshift rshift",
    _compared: "lt le gt ge eq ne",
}.items():
    for _name in _names.split():
        _define_operator(_name, partial(_rule, getattr(operator, f"__{_name}__")))
_define_operator("truediv", _quotient)
_define_operator("floordiv", _truncated_quotient)
_define_operator("mod", _remainder)
for _name in ("neg", "invert"):
    _unary = partial(lambda move, x: x.moved(move), getattr(operator, _name))
    setattr(Tile, f"__{_name}__", meaning(f"tensor.{_name}")(_unary))
