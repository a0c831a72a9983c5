"""The hostile inputs that turn on numbers and dtypes, and on the calls that came before."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from torch_conform.operators import values
from torch_conform.operators.calls import Call, leaves, names
from torch_conform.operators.catalog import Operator
from torch_conform.operators.families import elementwise, family_of, layers
from torch_conform.operators.families.family import sizes_of
from torch_conform.operators.hostile import Calls, Subject, in_bulk, ordinary
from torch_conform.operators.values import Draw, is_inexact

_SCALE = names("div.no_rounding_mode mul true_divide")
_FILL = names("clamp copy_ fill full full_like masked_fill where")
# An operand may be a 0-dim tensor on the CPU, whatever the device of the others.
_TAKE_HOST_SCALARS = _SCALE | names(
    """
    add bitwise_and bitwise_or bitwise_xor copy_ div.floor_rounding div.trunc_rounding eq fill
    floor_divide fmod ge gt le lt masked_fill maximum minimum ne pow remainder sub where
    """
)
# Beside the elementwise operators, their scalars may be zero or tiny.
_ZERO_IS_ORDINARY = names(
    "addmm addmv baddbmm constant_pad_nd full full_like index_add index_fill scalar_tensor scatter"
)
_WITH_TINY_SCALARS = (elementwise.ELEMENTWISE, layers.NORMALISATION)
_OTHER_DTYPES = (torch.float32, torch.float16, torch.int64, torch.int32, torch.uint8, torch.bool)
# Without `accumulate`, the result at a repeated index is not defined.
_NOT_OPTIONS = ("accumulate", "device", "requires_grad")
_ON_HOST = "a 0-dim CPU operand at an offset"


def takes_scalars(op: Operator) -> bool:
    return len(op.domains) == 2 or op.name in _FILL


def _numbers(plain: Call, kind: type[float]) -> Iterator[tuple[int, Any]]:
    for position, value in enumerate(leaves((plain.args, plain.kwargs))):
        if type(value) is kind and math.isfinite(value):
            yield position, value


def _with_leaf(plain: Call, position: int, value: Any) -> Call:
    counter = itertools.count()
    return plain.mapped(lambda leaf: value if next(counter) == position else leaf)


def wide_integers(subject: Subject) -> Calls:
    """Past the digits of float16, float32, int32 and float64, and at the edge of the dtype."""
    width = torch.iinfo(subject.dtype).max.bit_length()
    for bits in sorted({width - 1, *(bits for bits in (11, 24, 32, 53) if bits < width)}):
        for recipe in subject.recipes:
            yield from subject.made(recipe, values.past(bits))
    for plain in ordinary(subject):
        for position, _ in _numbers(plain, values.Number):
            wide = values.far_integer(subject.dtype)
            yield _with_leaf(plain, position, wide).noted("a wide scalar")


def scalars_and_mixed_dtypes(subject: Subject) -> Calls:
    """An operand as a Python number, a 0-dim tensor and a tensor of another dtype."""
    if len(subject.op.domains) == 2:
        yield from _second_operands(subject, next(ordinary(subject)))
        return
    for plain in ordinary(subject):
        for position, value in (*_numbers(plain, values.Number), *_numbers(plain, float)):
            yield _with_leaf(plain, position, value + 1 / 3).noted("a fraction as the scalar")
        for index in plain.free if subject.op.name in _TAKE_HOST_SCALARS else ():
            if not plain.tensors[index].dim():
                inside = plain.with_tensor(index, Draw(subject.dtype)(4)[2])
                yield replace(inside, on_host=(index,)).noted(_ON_HOST)


def _second_operands(subject: Subject, plain: Call) -> Calls:
    op, dtype = subject.op, subject.dtype
    left, right = elementwise.domains(op, dtype)
    first, second, *rest = plain.args

    def with_operands(note: str, *operands: Any, on_host: tuple[int, ...] = ()) -> Call:
        return Call((*operands, *rest), plain.kwargs, note, on_host=on_host)

    numbers = [2, 3, 0.5, 2.0, 1, 0, True, *([-1, -2, -3, -0.5, -2.5] if dtype.is_signed else [])]
    # A narrower dtype may round this one first, which would change a comparison.
    numbers += [1 / 3] if dtype is torch.float64 else []
    # A loss scale, which float16 cannot hold.
    numbers += [2.0**17] if op.name in _SCALE else []
    for number in numbers:
        if right.holds(number):
            yield with_operands("a Python scalar", first, number)
        if left.holds(number) and number in (2, -2.5):
            yield with_operands("a Python scalar first", number, second)
    for bits in {torch.int64: (24, 53), torch.int32: (24,)}.get(dtype, ()):
        if right.holds(2**bits):
            near = Draw(dtype, style=values.past(bits))(*first.shape, domain=left)
            yield with_operands("a wide Python scalar", near, 2**bits + 1)
    for other in dict.fromkeys((dtype, torch.float32, torch.int32)):
        held = Draw(other)(4, domain=right)
        if is_inexact(dtype) and not dtype.is_complex:
            held = held.to(dtype).to(other)  # so that rounding it first does not matter
        yield with_operands("a 0-dim operand", first, held[2].clone())
        if op.name in _TAKE_HOST_SCALARS:
            yield with_operands(_ON_HOST, first, held[2], on_host=(1,))
    yield with_operands("a 0-dim first operand", Draw(dtype)(domain=left), second)
    for other in _OTHER_DTYPES:
        if other is not dtype:
            yield with_operands("mixed dtypes", first, Draw(other)(*first.shape, domain=right))


def wider_dtype(subject: Subject) -> Calls:
    wider = torch.float32 if subject.dtype.itemsize == 2 else torch.float64
    for plain in ordinary(subject):
        yield replace(plain, kwargs={**plain.kwargs, "dtype": wider}).noted(f"dtype={wider}")


def long_scalars(subject: Subject) -> Calls:
    """With digits that only float64 holds, which a kernel's float32 argument would drop."""
    is_wanted = subject.dtype is torch.float64 and _may_change_scalars(subject)
    for plain in ordinary(subject) if is_wanted else ():
        for position, value in _numbers(plain, float):
            yield _with_leaf(plain, position, value * (1 + 2**-26)).noted("a scalar of 53 bits")


def _may_change_scalars(subject: Subject) -> bool:
    # Back ends differ on a scale factor that disagrees with the size that it rounds to.
    return bool(subject.recipes) and "interpolate" not in subject.op.name


def nearby(subject: Subject) -> Calls:
    """Calls that a cache with too coarse a key would take for the one before."""
    for number, plain in enumerate(ordinary(subject)):
        yield plain
        if number == 0 and len(subject.op.domains) == 2:
            plain = replace(plain, args=(plain.args[0], 2.5, *plain.args[2:]))
        has_scalars = _may_change_scalars(subject)
        for position, value in _numbers(plain, float) if has_scalars else ():
            yield from _nearby_scalars(subject, plain, position, value)
            yield _with_leaf(plain, position, 2 * value + 0.125).noted("after another scalar")
        for position, value in _numbers(plain, int) if has_scalars and plain.tensors else ():
            for other in {value + 1, -value} - {value}:
                yield _with_leaf(plain, position, other).noted(f"{other} after {value}")
    for recipe in subject.recipes:
        yield from (again.noted("new values") for _ in range(2) for again in subject.made(recipe))
        if len(sizes := sizes_of(recipe)) > 1:
            # As many elements, in another shape.
            yield from subject.made(
                recipe, **dict(zip(sizes, [*sizes.values()][::-1], strict=True))
            )
    for turned in (True, False, False):
        yield from (again.noted("new values") for again in in_bulk(subject, turned))
    yield from _with_each_option(subject)
    if not subject.recipes:
        again = replace(subject, seed=subject.seed + 1)
        yield from (sample.noted("new values") for sample in reversed([*ordinary(again)]))


def _with_each_option(subject: Subject) -> Calls:
    """One large call, under each flag and mode that torch's small samples pass by keyword."""
    options = {
        (keyword, value)
        for sample in (subject.samples(32) if subject.recipes else ())
        for keyword, value in sample.kwargs.items()
        if isinstance(value, bool | str) and keyword not in _NOT_OPTIONS
    }
    for plain in in_bulk(subject):
        for keyword, value in sorted(options):
            changed = replace(plain, kwargs={**plain.kwargs, keyword: value})
            yield changed.noted(f"{keyword}={value!r} after another option")


def _nearby_scalars(subject: Subject, plain: Call, position: int, value: float) -> Calls:
    for factor in (1, 1 + 2**-8, 1 + 2**-16):
        near = torch.tensor(value * factor, dtype=subject.dtype).item()
        yield _with_leaf(plain, position, near).noted(f"{near!r} after a nearby scalar")
    if subject.op.name in _ZERO_IS_ORDINARY or family_of(subject.op) in _WITH_TINY_SCALARS:
        # Beside ordinary values, a tiny scalar would be lost in rounding.
        small = plain.with_tensors(
            (t.detach() * 2.0**-23).requires_grad_(t.requires_grad) if i in plain.free else t
            for i, t in enumerate(plain.tensors)
        )
        for near in (0.0, 2.0**-23, 2.0**-22):
            yield _with_leaf(small, position, near).noted(f"{near!r} after a nearby scalar")
