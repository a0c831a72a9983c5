"""Makes a whole kernel of a few lines, by adding the loads before them and the stores after."""

import ast
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_conform.calls import Call, poison
from torch_conform.ops.snippets import names_in, statements
from torch_conform.ops.tl.element_types import INT1, TYPES, ElementType
from torch_conform.ops.tl.launches import ReferenceLaunch, UndefinedError
from torch_conform.ops.tl.tiles import Tile, as_tile
from torch_conform.ops.triton_kernels import RESULT, TritonKernel
from torch_conform.oracle.isolation import BrokenReferenceError
from torch_conform.triton_suite import values

_MOST_ATTEMPTS = 8


def kernel_call(
    text: str,
    note: str = "",
    /,
    *,
    is_exact: bool = True,
    grid: tuple[int, ...] = (1,),
    constants: Mapping[str, Any] = {},
    options: Mapping[str, Any] = {},
    **operands: Any,
) -> Call:
    """The call of a kernel with this text.

    A `Tile` named in capitals is a tensor, which the kernel gets a pointer to. One in lower case is
    loaded first. Numbers are arguments of the launch. If the text ends in an expression other than
    a store, its values are stored to new tensors. Raises `UndefinedError`.
    """
    text, lines, given = textwrap.dedent(text), [], dict(constants)
    for name, operand in operands.items():
        if not isinstance(operand, Tile):
            given[name] = operand
        elif name in names_in(text):
            given[name.upper()] = operand.tensor()
            lines += _pointer_cast(name.upper(), operand.dtype)
            if name.islower():
                lines.append(f"{name} = tl.load({_addresses(name.upper(), operand.shape)})")
    *body, last = statements(text)
    kernel = TritonKernel("", grid, tuple(constants), options)
    kept: list[Any] = []
    is_expression = isinstance(ast.parse(last).body[0], ast.Expr)
    probe = "\n".join([*lines, *body, f"keep(({last}))" if is_expression else last])
    dry_run(kernel._replace(body=probe), given, is_exact, keep=kept.append)
    ending = [last]
    if kept and kept[0] is not None:
        results = kept[0] if isinstance(kept[0], tuple) else kept[:1]
        ending = list(_stores(last, list(map(as_tile, results)), given))
    call = kernel._replace(body="\n".join([*lines, *body, *ending])).call(**given)
    return replace(call, note=note or _named(last))


def dry_run(
    kernel: TritonKernel, operands: Mapping[str, Any], is_exact: bool, **names: Any
) -> ReferenceLaunch:
    """Runs the reference on copies of the operands."""
    copies = {k: x.clone() if isinstance(x, Tensor) else x for k, x in operands.items()}
    try:
        return kernel.reference(copies, is_exact, **names)
    except UndefinedError:
        raise
    except Exception as error:
        raise BrokenReferenceError(f"the reference raised {error!r} for\n{kernel.body}") from error


def _named(statement: str) -> str:
    """On one line, and for several results without their parentheses."""
    is_tuple = isinstance(getattr(ast.parse(statement).body[0], "value", None), ast.Tuple)
    return " ".join((statement[1:-1] if is_tuple else statement).split())


def _stores(expression: str, tiles: Sequence[Tile], operands: dict[str, Any]) -> Iterator[str]:
    names = [f"r{index}" for index in range(len(tiles))] if tiles[1:] else ["r"]
    parts = getattr(ast.parse(expression, mode="eval").body, "elts", ())
    if len(parts) == len(names):  # so that one of them can be shrunk away
        yield from (f"{name} = {ast.unparse(x)}" for name, x in zip(names, parts, strict=True))
    else:
        yield f"{', '.join(names)} = {expression}"
    for name, tile in zip(names, tiles, strict=True):
        # A boolean tensor cannot show an element that was not written.
        dtype, pointer = TYPES[torch.int8] if tile.dtype == INT1 else tile.dtype, RESULT + name[1:]
        operands[pointer] = poison(tile.shape, dtype.storage.dtype)
        if 1 in tile.shape:  # or the store would broadcast a result that lacks the dimension
            yield f"tl.static_assert(len({name}.shape) == {len(tile.shape)}, 'the rank')"
        yield from _pointer_cast(pointer, dtype)
        yield f"tl.store({_addresses(pointer, tile.shape)}, {name})"


def _pointer_cast(name: str, dtype: ElementType) -> list[str]:
    return [f"{name} = {name}.to(tl.pointer_type({dtype}))"] * (dtype.storage != dtype)


def _addresses(pointer: str, shape: Sequence[int]) -> str:
    return f"{pointer} + ({offsets(shape)})" if shape else pointer


def offsets(shape: Sequence[int]) -> str:
    """The text for those of a dense tile. It has each size as a literal, which can be shrunk."""
    text = ""
    for axis, size in enumerate(shape):
        index = ", ".join(":" if each == axis else "None" for each in range(len(shape)))
        along = f"tl.arange(0, {size})" + f"[{index}]" * (len(shape) > 1)
        text = f"({text}) * {size} + {along}" if text else along
    return text


def with_defined_lanes(text: str, note: str, /, **operands: Any) -> Call:
    """As `kernel_call`, but a lane whose result is undefined gets ones for its operands."""
    for _ in range(_MOST_ATTEMPTS):
        try:
            call = kernel_call(text, note, **operands)
        except UndefinedError as error:
            if (lanes := error.lanes) is None:
                raise
            for name, x in operands.items():
                if isinstance(x, Tile) and not name.startswith(RESULT):
                    operands[name] = Tile(np.where(lanes, 1, x.values), x.dtype)
        else:
            tensors = [name for name, x in call.kwargs.items() if isinstance(x, Tensor)]
            inputs = (i for i, name in enumerate(tensors) if not name.startswith(RESULT))
            return replace(call, free=tuple(inputs))
    raise UndefinedError(f"{text} is undefined even for ones")


def elementwise(text: str, note: str = "", /, **operands: Any) -> Iterator[Call]:
    """A call for each kind of values. Operands that are given as dtypes are drawn."""
    dtypes = {name: x for name, x in operands.items() if isinstance(x, torch.dtype)}
    note = note or _named(statements(textwrap.dedent(text))[-1])
    for kind, tiles in values.every_kind(list(dtypes.values())):
        drawn = dict(zip(dtypes, tiles, strict=True))
        call = with_defined_lanes(text, f"{note}: {kind}", **operands | drawn)
        yield call.noted("", f"it is given {kind}")
