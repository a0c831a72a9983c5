"""Draws well-defined kernels from the seed. The reference vets each statement as it is drawn.

Every value is a small whole number, so a kernel has one exact result however it is compiled.
"""

import ast
import random
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch

from torch_conform.calls import Call
from torch_conform.kernels import triton_names
from torch_conform.ops.snippets import names_in
from torch_conform.ops.tl.element_types import INT1, INT32, TYPES
from torch_conform.ops.tl.launches import ReferenceLaunch, UndefinedError
from torch_conform.ops.tl.tiles import Tile
from torch_conform.ops.triton_kernels import TritonKernel, as_argument, reference_scope
from torch_conform.triton_suite import values
from torch_conform.triton_suite.calls import dry_run, kernel_call, offsets

_MOST_ELEMENTS, _LARGEST_VALUE, _ATTEMPTS = 2**13, 2**14, 30
#: Loads reach so far to each side of the middle of a tensor.
_REACH = 2**14
#: Triton compiles apart for multiples of 16.
_ARGUMENTS = {"aligned": (0, 16, -32, 64), "odd": (3, -5, 7, 37)}
_CONSTANTS = {
    "c": (1, 2, 3, 4, 8, 16, 17, 32, 64, -1, -8, -32, -61, -64),
    "divisor": (2, 3, 4, 6, 8, 16, 32, -4),
    "shift": (1, 2, 3, 5),
    "small": (2, 3, -1, -2),
    "comparison": ("<", "<=", ">", ">=", "==", "!="),
    "argument": tuple(_ARGUMENTS),
    "axis": (0, 1),
    "reduction": ("sum", "sum", "max", "min"),
    "flag": (False, True),
}
# In these, a and b are tiles of one dtype, m is a mask, and the other names are of _CONSTANTS.
_OF_INDICES = (
    *("{a} + {c}", "{c} - {a}", "{a} * {c}", "{a} + {b}", "{a} - {b}", "{a} + {argument}", "-{a}"),
    *("{a} // {divisor}", "{a} % {divisor}", "({a} + {c}) // {divisor}", "({a} + {c}) % {divisor}"),
    *("{a} >> {shift}", "{a} << {shift}", "{a} & {c}", "{a} | {c}", "{a} ^ {c}", "{a} ^ {b}"),
    *("tl.minimum({a}, {c})", "tl.maximum({a}, {b})", "tl.abs({a})", "tl.where({m}, {a}, {b})"),
    *("{a} {comparison} {c}", "{a} {comparison} {b}", "{a} {comparison} {argument}", "{m} & ~{n}"),
    *("{a}.to(tl.int8).to(tl.int32)", "{a}.to(tl.uint8).to(tl.int32)", "{a} + {m}.to(tl.int32)"),
    *("({a}.to(tl.int64) * 2**31 >> 30).to(tl.int32)", "{a} + tl.program_id(0) * {c}"),
)
_OF_TILES = (
    *("{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} * {small}", "{a} {comparison} {b}"),
    *("tl.where({m}, {a}, {b})", "tl.maximum({a}, {b})", "{a}.to({dtype})", "{a}.to({dtype})"),
    *("tl.trans({a})", "tl.trans({a})", "tl.reshape({a}, {size}, {rest})", "tl.flip({a}, 1)"),
    *("tl.{reduction}({a}, {axis}, keep_dims=True)", "tl.argmax({a}, {axis}, keep_dims=True)"),
    *("{a} - tl.expand_dims(tl.{reduction}({a}, {axis}), {axis})", "{a} + tl.max({b})"),
    *("tl.cumsum({a}, {axis}, reverse={flag})", "tl.interleave({a}, {b})"),
    *(
        "tl.split(tl.reshape({a}, {rows}, {columns} // 2, 2))[{axis}]",
        "tl.sum(tl.join({a}, {b}), 2)",
    ),
    "{a}.reshape(2, {rows} // 2, {columns}).permute(1, 2, 0).reshape({rows}, {columns})",
    *("tl.dot({a}, {b})", "tl.dot({a}, tl.trans({b}))", "tl.dot(tl.trans({a}), {b})") * 2,
)
_LOOP_OPTIONS = {"num_stages": (1, 2, 3, 4), "loop_unroll_factor": (2, 3), "flatten": (True,)}
_LOOP_OPTIONS |= {"disable_licm": (True,), "disallow_acc_multi_buffer": (True,)}


class KernelDraft:
    """The lines of a kernel so far, and the values that its names have in the first step."""

    def __init__(self, dtypes: Sequence[torch.dtype]) -> None:
        self.dtypes, self.lines = dtypes, list[str]()
        self.operands: dict[str, Any] = {k: random.choice(x) for k, x in _ARGUMENTS.items()}
        self.sizes = random.choices((16, 32, 64), k=2)
        #: Those that are in scope.
        self.tiles: dict[str, Tile] = {}
        self._scope = reference_scope() | {k: as_argument(x) for k, x in self.operands.items()}
        self._expressions: dict[str, str] = {}
        self._indent, self._names, self._indices = "", 0, list[str]()

    def new_name(self, start: str) -> str:
        self._names += 1
        return f"{start}{self._names}"

    def pointer(self, tile: Tile) -> str:
        self.operands[name := self.new_name("X")] = tile
        self._scope[name] = as_argument(tile.tensor())
        return name

    def assign(self, expression: str) -> str | None:
        """Adds the statement and returns its name, unless its value is undefined or too large."""
        with suppress(UndefinedError, ValueError, IndexError), (run := ReferenceLaunch()).running():
            tile = eval(expression, self._scope)
            is_small = (
                tile.values.size <= _MOST_ELEMENTS and np.abs(tile.values).max() < _LARGEST_VALUE
            )
            if is_small and not run.has_rounded:
                name = self.new_name("v")
                self._scope[name] = self.tiles[name] = tile
                self.lines.append(f"{self._indent}{name} = {expression}")
                self._expressions[name] = expression
                return name
        return None

    def recent(self, is_wanted: Callable[[Tile], bool]) -> str:
        """A name, and more likely a late one, so that the statements form chains."""
        names = [name for name, tile in self.tiles.items() if is_wanted(tile)]
        return random.choices(names, range(1, len(names) + 1))[0] if names else ""

    def grow(self, templates: Sequence[str], count: int) -> None:
        for _ in range(count):
            for _ in range(_ATTEMPTS):
                if (text := self._filled(random.choice(templates))) and self.assign(text):
                    break

    def _filled(self, template: str) -> str | None:
        first = self.tiles[a := self.recent(lambda tile: tile.dtype != INT1)]
        holes: dict[str, Any] = {key: random.choice(each) for key, each in _CONSTANTS.items()}
        holes |= {"a": a, "b": self.recent(lambda tile: tile.dtype == first.dtype)}
        holes |= {key: self.recent(lambda tile: tile.dtype == INT1) for key in "mn"}
        holes |= {"dtype": TYPES[random.choice(self.dtypes)], "size": random.choice(self.sizes)}
        holes |= {"rows": first.shape[0], "columns": first.shape[-1]}
        holes["rest"] = first.values.size // holes["size"]
        # Versions differ in which functions widen a narrow operand.
        text, is_narrow = template.format(**holes), first.dtype.primitive_bitwidth < 32
        is_ambiguous = is_narrow and "sum(" in text
        is_slow = "flip" in template and first.values.size > 512  # in the interpreter
        if is_ambiguous or is_slow or (not holes["m"] and "{m}" in template):
            return None
        may_widen = is_narrow and re.search(r"tl\.(max|min|flip)", text)
        return f"({text}).to({first.dtype})" if may_widen else text

    def load(self) -> None:
        """A tile in rows or columns, masked or not. In a loop, each step loads another."""
        dtype, (rows, columns) = random.choice(self.dtypes), random.choices(self.sizes, k=2)
        pointer = self.pointer(values.small(dtype, 2 * _REACH, limit=2))
        row, column = f"tl.arange(0, {rows})[:, None]", f"tl.arange(0, {columns})[None, :]"
        place = random.choice([offsets((rows, columns)), f"{row} + {column} * {rows}"])
        place += "".join(f" + {index} * {random.choice((16, 128, 512))}" for index in self._indices)
        place += random.choice(("", "", " + aligned", " + odd"))
        step = "".join(f" + {index}" for index in self._indices[-1:])
        mask = random.choice(("", f", {row}{step} < 13, 0", f", {column} < aligned, 1"))
        self.assign(f"tl.load({pointer} + {_REACH} + ({place}){mask})")

    @contextmanager
    def loop(self) -> Iterator[None]:
        """The block draws its body. Some of the body's values are then accumulated."""
        index, start, outside = self.new_name("k"), len(self.lines), dict(self.tiles)
        bounds = random.choice(("5", "9", "0, 12, 3", "4, 0, -1", "odd % 8", "2, odd % 8", "1"))
        keys = [key for key in _LOOP_OPTIONS if random.random() < 0.25]
        options = [f"{key}={random.choice(_LOOP_OPTIONS[key])}" for key in keys]
        options = [
            x for key, x in zip(keys, options, strict=True) if triton_names.takes("tl.range", key)
        ]
        self.lines.append(
            f"{self._indent}for {index} in tl.range({', '.join([bounds, *options])}):"
        )
        self._scope[index], indent = Tile(1, INT32), self._indent
        self._indent, self._indices = indent + "    ", [*self._indices, index]
        yield
        made = [name for name, x in self.tiles.items() if name not in outside and x.dtype != INT1]
        for name in dict.fromkeys([*made[-1:], *random.sample(made, min(len(made), 2))]):
            tile, total = self.tiles[name], self.new_name("total")
            dtype = TYPES[torch.float32] if tile.dtype.is_floating() else INT32
            self.lines.insert(start, f"{indent}{total} = tl.zeros({tile.shape}, {dtype})")
            self.lines += self._accumulation(total, name, index)
            self._scope[total] = outside[total] = Tile(tile.values, dtype)
        self.tiles, self._indent, self._indices = outside, indent, self._indices[:-1]

    def _accumulation(self, total: str, name: str, index: str) -> list[str]:
        forms = [[f"{total} += {name}"], [f"{total} = {name} - {total}"]]
        forms += [[f"if {index} % 2 == 1:", f"    {total} += {name}"]]
        if (expression := self._expressions.get(name, "")).startswith("tl.dot("):
            dtype = self.tiles[name].dtype
            forms += [[f"{total} = {expression[:-1]}, {total}, out_dtype={dtype})"]] * 3
        return [self._indent + each for each in random.choice(forms)]

    def call(self, results: Sequence[str], **launch: Any) -> Call | None:
        """None if a later step or program is undefined, or rounds."""
        with suppress(UndefinedError):
            call = kernel_call(
                "\n".join([*self.lines, ", ".join(results)]), **self.operands, **launch
            )
            if not dry_run(TritonKernel(*call.args), call.kwargs, is_exact=True).has_rounded:
                return call
        return None

    def unused(self) -> list[str]:
        """The names that no statement reads, and the accumulators."""
        read = names_in("\n".join(self.lines), kind=ast.Load)
        return [name for name in self.tiles if name not in read or name.startswith("total")]

    def launch_options(self) -> dict[str, int]:
        """Few warps take long to compile for large tiles."""
        warps = random.choice((4, 4, 8) if max(self.sizes) > 32 else (1, 2, 4, 8))
        return {"num_warps": warps, "num_stages": random.randint(1, 4)}


def index_arithmetic(dtypes: Sequence[torch.dtype]) -> Call | None:
    """Arithmetic on `tl.arange`, whose results are values, offsets and masks."""
    draft = KernelDraft(dtypes)
    shape = random.choice([(128,), (512,), (1024,), (8, 64), (32, 32)])
    for axis, size in enumerate(shape):
        draft.assign(
            f"tl.arange(0, {size})" + ("", "[:, None]", "[None, :]")[(axis + 1) * (len(shape) - 1)]
        )
    if shape[1:]:
        draft.assign(offsets(shape))
    draft.grow(_OF_INDICES, random.randint(4, 12))
    loaded = []
    for dtype in random.choices(dtypes, k=2):
        pointer = draft.pointer(values.small(dtype, 2 * _REACH, limit=99))
        index = draft.recent(lambda tile: tile.dtype == INT32)
        mask = draft.recent(lambda tile: tile.dtype == INT1)
        place = f"{pointer} + {_REACH} + {index}"
        if not (mask and draft.assign(f"tl.load({place}, {mask}, 5)")):
            draft.assign(f"tl.load({place})")
        loaded.append(draft.tiles.popitem()[0])
    return draft.call(
        [*loaded, *draft.unused()], options={"num_warps": random.choice((1, 1, 2, 4))}
    )


def tile_programs(dtypes: Sequence[torch.dtype]) -> Call | None:
    """Products, reductions, scans and changes of shape, each of which has layouts of its own."""
    draft = KernelDraft(dtypes)
    for _ in range(random.randint(2, 3)):
        draft.load()
    draft.grow(_OF_TILES, random.randint(4, 10))
    return draft.call(draft.unused(), options=draft.launch_options())


def loops(dtypes: Sequence[torch.dtype]) -> Call | None:
    """The same in loops and nests, which load tiles for several consumers and may have no steps."""
    draft = KernelDraft(dtypes)
    draft.load()
    with draft.loop():
        draft.load()
        draft.grow(_OF_TILES, random.randint(1, 3))
        if random.random() < 0.3:
            with draft.loop():
                draft.load()
                draft.grow(_OF_TILES, 2)
        else:
            draft.load()
            draft.grow(_OF_TILES[-3:], 1)
            draft.grow(_OF_TILES, random.randint(0, 3))
    draft.grow(_OF_TILES, random.randint(0, 2))
    return draft.call(draft.unused(), options=draft.launch_options())


FAMILIES = {"indices": index_arithmetic, "tiles": tile_programs, "loops": loops}
