"""Block pointers and tensor descriptors: a block-shaped window on a strided matrix of any rank."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from torch_conform.ops.tl.element_types import INT1, INT64, ElementType
from torch_conform.ops.tl.launches import MEANINGS, meaning
from torch_conform.ops.tl.memory import Pointer, load, store
from torch_conform.ops.tl.tiles import Tile

_PADDING = {"zero": 0, "nan": math.nan}


@dataclass(frozen=True)
class BlockPointer:
    """A window, whose edges are checked only along the axes that a load or store names."""

    base: Pointer
    shape: Sequence[Any]
    strides: Sequence[Any]
    offsets: Sequence[Any]
    block_shape: Sequence[int]
    order: Sequence[int] = ()  # a hint

    @property
    def dtype(self) -> ElementType:
        return self.base.dtype

    def lanes(self, checked: Collection[int]) -> tuple[Pointer, Tile]:
        """The addresses, and which of them lie inside the matrix."""
        indices = np.indices(self.block_shape).T + list(map(int, self.offsets))
        is_inside = (indices >= 0) & (indices < list(map(int, self.shape)))
        offsets = Tile((indices @ list(map(int, self.strides))).T, INT64)
        return self.base + offsets, Tile(is_inside[..., list(checked)].all(-1).T, INT1)

    def read(self, checked: Collection[int], padding: str | None) -> Any:
        return load(*self.lanes(checked), _PADDING.get(padding or ""))

    def write(self, value: Tile, checked: Collection[int]) -> None:
        pointer, mask = self.lanes(checked)
        store(pointer, value, mask)


@meaning("tl.make_block_ptr")
def make_block_ptr(*args: Any, **kwargs: Any) -> BlockPointer:
    return BlockPointer(*args, **kwargs)


@meaning("tl.advance")
def advance(base: BlockPointer, offsets: Sequence[Any]) -> BlockPointer:
    return replace(
        base, offsets=[int(a) + int(b) for a, b in zip(base.offsets, offsets, strict=True)]
    )


@dataclass(frozen=True)
class Descriptor:
    """A window that each access places anew, and whose edges are always checked."""

    window: BlockPointer
    padding: str

    @property
    def dtype(self) -> ElementType:
        return self.window.dtype

    def lanes(self, offsets: Sequence[Any]) -> tuple[Pointer, Tile]:
        return replace(self.window, offsets=offsets).lanes(range(len(offsets)))

    def __getattr__(self, name: str) -> Any:
        if name in ("load", "store"):
            return partial(MEANINGS[f"tl.{name}_tensor_descriptor"], self)
        if not name.startswith("atomic_"):
            raise AttributeError(name)
        return partial(self._update, MEANINGS[f"tl.{name}"])

    def _update(self, atomic: Any, offsets: Sequence[Any], value: Tile) -> None:
        pointer, mask = self.lanes(offsets)
        atomic(pointer, value, mask)


@meaning("tl.make_tensor_descriptor")
def make_tensor_descriptor(
    base: Pointer, shape: Any, strides: Any, block_shape: Any, padding_option: str = "zero"
) -> Descriptor:
    return Descriptor(BlockPointer(base, shape, strides, (), block_shape), padding_option)


@meaning("tl.load_tensor_descriptor")
def load_tensor_descriptor(desc: Descriptor, offsets: Sequence[Any]) -> Any:
    return load(*desc.lanes(offsets), _PADDING[desc.padding])


@meaning("tl.store_tensor_descriptor")
def store_tensor_descriptor(desc: Descriptor, offsets: Sequence[Any], value: Tile) -> None:
    pointer, mask = desc.lanes(offsets)
    store(pointer, value, mask)
