"""Pointers, loads, stores and atomics. An access outside a tensor, or a race, is undefined."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from torch_conform.ops.tl.element_types import INT1, INT64, Array, ElementType
from torch_conform.ops.tl.elementwise import maximum, minimum
from torch_conform.ops.tl.launches import (
    MEANINGS,
    UndefinedError,
    current_launch,
    meaning,
    undefined_where,
)
from torch_conform.ops.tl.tiles import Tile, as_tile

_NEVER = -1
#: What a lane holds that the language leaves unspecified. No kernel may depend on it.
_UNSPECIFIED = 0x5B


class Buffer:
    """The elements of a tensor, and who wrote each."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.elements = tensor, Tile.of(tensor).moved(np.ravel)
        self.is_written = False
        # The program that last stored to each, and how many barriers had been passed by then.
        self._writers = np.full(tensor.numel(), _NEVER)
        self._barriers = np.zeros(tensor.numel(), dtype=int)

    def access(self, places: Array, stores: bool = False) -> None:
        """Raises unless the running program may touch these elements."""
        launch = current_launch()
        if ((places < 0) | (places >= len(self._writers))).any():
            raise UndefinedError("an access outside the tensor")
        program, writers = np.ravel_multi_index(launch.program, launch.grid), self._writers[places]
        is_ordered = (writers == program) & (self._barriers[places] < launch.barriers)
        if ((writers != _NEVER) & ~is_ordered).any():
            raise UndefinedError("a race with an earlier store")
        if stores:
            self._writers[places], self._barriers[places] = program, launch.barriers

    def write(self, places: Array, values: Array) -> None:
        self.elements.values[places] = self.elements.dtype.holding(values)
        self.is_written = True

    def write_back(self) -> None:
        if self.is_written:
            self.tensor.copy_(self.elements.tensor().view(self.tensor.shape))


@dataclass(frozen=True)
class Pointer:
    """One address or a tile of them, as offsets into a buffer."""

    buffer: Buffer
    dtype: ElementType  # of what it points to
    offsets: Array

    def __add__(self, offset: Any) -> "Pointer":
        if (tile := as_tile(offset)).dtype.kind != INT64.kind:
            raise UndefinedError("an offset that is no integer")
        return replace(self, offsets=np.asarray(self.offsets + tile.values.astype(int)))

    __radd__ = __add__

    def __sub__(self, offset: Any) -> "Pointer":
        return self + as_tile(offset).moved(np.negative)

    def __getitem__(self, index: Any) -> "Pointer":
        return replace(self, offsets=self.offsets[index])

    def to(self, dtype: ElementType) -> "Pointer":
        """`tl.pointer_type` is the identity here."""
        if dtype.storage != self.dtype.storage:
            raise UndefinedError("a pointer to other bits than its tensor has")
        return replace(self, dtype=dtype)

    def lanes(self, mask: Any, *operands: Any) -> tuple[Array, ...]:
        """The offsets, which of them are active, and the operands in the same shape and dtype."""
        if mask is not None and as_tile(mask).dtype != INT1:
            raise UndefinedError("a mask that is not boolean")
        active = as_tile(True if mask is None else mask).values.astype(bool)
        given = [active, *(as_tile(x).to(self.dtype).values for x in operands)]
        return self.offsets, *(np.broadcast_to(x, self.offsets.shape) for x in given)


@meaning("tl.load")
def load(pointer: Any, mask: Any = None, other: Any = None, **options: Any) -> Any:
    """`cache_modifier`, `eviction_policy` and `volatile` change no value."""
    if not isinstance(pointer, Pointer):
        return pointer.read(options.get("boundary_check", ()), options.get("padding_option"))
    places, active, filler = pointer.lanes(mask, _UNSPECIFIED if other is None else other)
    pointer.buffer.access(places[active])
    values = filler.copy()
    values[active] = pointer.buffer.elements.values[places[active]]
    return Tile(values, pointer.dtype)


@meaning("tl.store")
def store(pointer: Any, value: Any, mask: Any = None, **options: Any) -> None:
    """The value is cast to the pointer's dtype."""
    if not isinstance(pointer, Pointer):
        pointer.write(value, options.get("boundary_check", ()))
        return
    places, active, values = pointer.lanes(mask, value)
    pointer.buffer.access(places[active], stores=True)
    pointer.buffer.write(places[active], values[active])
    kept, sent = (
        pointer.dtype.holding(pointer.buffer.elements.values[places[active]]),
        values[active],
    )
    if ((kept != sent) & (sent == sent)).any():
        raise UndefinedError("two lanes store different values to one place")


def _atomic(
    update: Callable[[Tile, Tile], Tile],
    pointer: Pointer,
    val: Any,
    mask: Any = None,
    sem: str | None = None,
    scope: str | None = None,
) -> Tile:
    """Returns what each lane found. Lanes that collide may do so in any order."""
    places, active, values = (x.ravel() for x in pointer.lanes(mask, val))
    pointer.buffer.access(places[active])
    found, waiting = np.full_like(values, _UNSPECIFIED), np.flatnonzero(active)
    while len(waiting):
        first = np.unique(places[waiting], return_index=True)[1]
        lanes, waiting = waiting[first], np.delete(waiting, first)
        found[lanes] = pointer.buffer.elements.values[places[lanes]]
        new = update(Tile(found[lanes], pointer.dtype), Tile(values[lanes], pointer.dtype))
        pointer.buffer.write(places[lanes], new.values)
    return Tile(found.reshape(pointer.offsets.shape), pointer.dtype)


def _atomic_extreme(pick: Callable[..., Tile], old: Tile, new: Tile) -> Tile:
    undefined_where((old.values != old.values) | (new.values != new.values), "an atomic's NaN")
    return pick(old, new)


_UPDATES: dict[str, Callable[[Tile, Tile], Tile]] = {
    **{name: MEANINGS[f"tensor.{name}"] for name in ("add", "and", "or", "xor")},
    "max": partial(_atomic_extreme, maximum),
    "min": partial(_atomic_extreme, minimum),
    "xchg": lambda old, new: new,
}
for _name, _update in _UPDATES.items():
    meaning(f"tl.atomic_{_name}")(partial(_atomic, _update))


@meaning("tl.atomic_cas")
def atomic_cas(pointer: Pointer, cmp: Tile, val: Tile, **ordering: Any) -> Any:
    """It compares bits. No two lanes may share a place."""
    found = load(pointer)
    bits = (x.tensor().flatten().view(INT1.dtype).numpy().view(np.uint8) for x in (found, cmp))
    same = np.equal(*bits).reshape(*found.shape, -1).all(-1)
    _atomic(lambda old, new: new, pointer, val, Tile(same, INT1))
    return found


@meaning("tl.atomic_load")
def atomic_load(pointer: Pointer, mask: Any = None, **ordering: Any) -> Any:
    return load(pointer, mask)


@meaning("tl.atomic_store")
def atomic_store(pointer: Pointer, val: Any, mask: Any = None, **ordering: Any) -> None:
    store(pointer, val, mask)


@meaning("tl.atomic_poll")
def atomic_poll(pointer: Pointer, expected_value: Any, timeout_ns: int, **ordering: Any) -> Any:
    """Nothing else runs, so a lane that does not find its value at once runs out of time."""
    return load(pointer) == expected_value
