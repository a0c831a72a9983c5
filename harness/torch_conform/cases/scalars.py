"""Calls that turn on numbers and dtypes, and on the calls that came before."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from torch_conform.calls import Call, is_inexact, leaves, values
from torch_conform.calls.values import Draw
from torch_conform.cases.source import Calls, CallSource, in_bulk, ordinary
from torch_conform.ops.spec import OpSpec, sizes_of

_OTHER_DTYPES = (torch.float32, torch.float16, torch.int64, torch.int32, torch.uint8, torch.bool)
# Without `accumulate`, the result at a repeated index is not defined.
_NOT_OPTIONS = ("accumulate", "device", "requires_grad")
_ON_HOST = "a 0-dim CPU operand at an offset", "an argument is a 0-dim CPU operand"
_SCALAR = "an argument is a Python scalar"


def takes_scalars(op: OpSpec) -> bool:
    return len(op.domains) == 2 or op.takes_value


def _argument(kind: str) -> tuple[str, str]:
    """The note and the trait of a call with an argument of this kind."""
    return kind, f"an argument is {kind}"


def _numbers(plain: Call, kind: type[float]) -> Iterator[tuple[int, Any]]:
    for position, value in enumerate(leaves((plain.args, plain.kwargs))):
        if type(value) is kind and math.isfinite(value):
            yield position, value


def _with_leaf(plain: Call, position: int, value: Any) -> Call:
    counter = itertools.count()
    return plain.mapped(lambda leaf: value if next(counter) == position else leaf)


def wide_integers(source: CallSource) -> Calls:
    """Past the digits of float16, float32, int32 and float64, and at the edge of the dtype."""
    width = torch.iinfo(source.dtype).max.bit_length()
    for bits in sorted({width - 1, *(bits for bits in (11, 24, 32, 53) if bits < width)}):
        for recipe in source.recipes:
            yield from source.made(recipe, values.past(bits))
    for plain in ordinary(source):
        for position, _ in _numbers(plain, values.Number):
            wide = values.far_integer(source.dtype)
            yield _with_leaf(plain, position, wide).noted(*_argument("a wide scalar"))


def scalars_and_mixed_dtypes(source: CallSource) -> Calls:
    """An operand as a Python number, a 0-dim tensor and a tensor of another dtype."""
    if len(source.op.domains) == 2:
        yield from _second_operands(source, next(ordinary(source)))
        return
    for plain in ordinary(source):
        for position, value in (*_numbers(plain, values.Number), *_numbers(plain, float)):
            yield _with_leaf(plain, position, value + 1 / 3).noted(
                "a fraction as the scalar", "an argument is a fraction"
            )
        for index in plain.free if source.op.takes_host_scalars else ():
            if not plain.tensors[index].dim():
                inside = plain.with_tensor(index, Draw(source.dtype)(4)[2])
                yield replace(inside, on_host=(index,)).noted(*_ON_HOST)


def _second_operands(source: CallSource, plain: Call) -> Calls:
    op, dtype = source.op, source.dtype
    left, right = op.operand_domains(dtype)
    first, second, *rest = plain.args

    def with_operands(*operands: Any) -> Call:
        return Call((*operands, *rest), plain.kwargs)

    numbers = [2, 3, 0.5, 2.0, 1, 0, True, *([-1, -2, -3, -0.5, -2.5] if dtype.is_signed else [])]
    # A narrower dtype may round this one first, which would change a comparison.
    numbers += [1 / 3] if dtype is torch.float64 else []
    # A loss scale, which float16 cannot hold.
    numbers += [2.0**17] if op.takes_loss_scale else []
    for number in numbers:
        if right.holds(number):
            yield with_operands(first, number).noted("a Python scalar", _SCALAR)
        if left.holds(number) and number in (2, -2.5):
            yield with_operands(number, second).noted("a Python scalar first", _SCALAR)
    for bits in {torch.int64: (24, 53), torch.int32: (24,)}.get(dtype, ()):
        if right.holds(2**bits):
            near = Draw(dtype, style=values.past(bits))(*first.shape, domain=left)
            yield with_operands(near, 2**bits + 1).noted(*_argument("a wide Python scalar"))
    for other in dict.fromkeys((dtype, torch.float32, torch.int32)):
        held = Draw(other)(4, domain=right)
        if is_inexact(dtype) and not dtype.is_complex:
            held = held.to(dtype).to(other)  # so that rounding it first does not matter
        yield with_operands(first, held[2].clone()).noted(*_argument("a 0-dim operand"))
        if op.takes_host_scalars:
            yield replace(with_operands(first, held[2]), on_host=(1,)).noted(*_ON_HOST)
    yield with_operands(Draw(dtype)(domain=left), second).noted("a 0-dim first operand")
    for other in _OTHER_DTYPES:
        if other is not dtype:
            mixed = with_operands(first, Draw(other)(*first.shape, domain=right))
            yield mixed.noted("mixed dtypes", "the dtypes are mixed")


def wider_dtype(source: CallSource) -> Calls:
    wider = torch.float32 if source.dtype.itemsize == 2 else torch.float64
    for plain in ordinary(source):
        yield plain.with_keywords(dtype=wider).noted(f"dtype={wider}")


def long_scalars(source: CallSource) -> Calls:
    """With digits that only float64 holds, which a kernel's float32 argument would drop."""
    is_wanted = source.dtype is torch.float64 and _may_change_scalars(source)
    for plain in ordinary(source) if is_wanted else ():
        for position, value in _numbers(plain, float):
            yield _with_leaf(plain, position, value * (1 + 2**-26)).noted("a scalar of 53 bits")


def _may_change_scalars(source: CallSource) -> bool:
    return bool(source.recipes) and not source.op.fixed_scalars


def nearby(source: CallSource) -> Calls:
    """Calls that a cache with too coarse a key would take for the one before."""
    for number, plain in enumerate(ordinary(source)):
        yield plain
        if number == 0 and len(source.op.domains) == 2:
            plain = replace(plain, args=(plain.args[0], 2.5, *plain.args[2:]))
        has_scalars = _may_change_scalars(source)
        for position, value in _numbers(plain, float) if has_scalars else ():
            yield from _nearby_scalars(source, plain, position, value)
            yield _with_leaf(plain, position, 2 * value + 0.125).noted("after another scalar")
        for position, value in _numbers(plain, int) if has_scalars and plain.tensors else ():
            for other in {value + 1, -value} - {value}:
                yield _with_leaf(plain, position, other).noted(f"{other} after {value}")
    for recipe in source.recipes:
        yield from (again.noted("new values") for _ in range(2) for again in source.made(recipe))
        if len(sizes := sizes_of(recipe)) > 1:
            # As many elements, in another shape.
            yield from source.made(recipe, **dict(zip(sizes, [*sizes.values()][::-1], strict=True)))
    for turned in (True, False, False):
        yield from (again.noted("new values") for again in in_bulk(source, turned))
    yield from _with_each_option(source)
    if not source.recipes:
        again = replace(source, seed=source.seed + 1)
        yield from (sample.noted("new values") for sample in reversed([*ordinary(again)]))


def _with_each_option(source: CallSource) -> Calls:
    """One large call, under each flag and mode that torch's small samples pass by keyword."""
    options = {
        (keyword, value)
        for sample in (source.samples(32) if source.recipes else ())
        for keyword, value in sample.kwargs.items()
        if isinstance(value, bool | str) and keyword not in _NOT_OPTIONS
    }
    for plain in in_bulk(source):
        for keyword, value in sorted(options):
            changed = plain.with_keywords(**{keyword: value})
            yield changed.noted(f"{keyword}={value!r} after another option")


def _nearby_scalars(source: CallSource, plain: Call, position: int, value: float) -> Calls:
    for factor in (1, 1 + 2**-8, 1 + 2**-16):
        near = torch.tensor(value * factor, dtype=source.dtype).item()
        yield _with_leaf(plain, position, near).noted(f"{near!r} after a nearby scalar")
    if source.op.tiny_scalars or (source.op.family and source.op.family.tiny_scalars):
        # Beside ordinary values, a tiny scalar would be lost in rounding.
        small = plain.with_tensors(
            (t.detach() * 2.0**-23).requires_grad_(t.requires_grad) if i in plain.free else t
            for i, t in enumerate(plain.tensors)
        )
        for near in (0.0, 2.0**-23, 2.0**-22):
            yield _with_leaf(small, position, near).noted(f"{near!r} after a nearby scalar")
