"""Says what is unusual about a case, so that triage can find what the failures have in common."""

import re
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from torch_conform.operators.arrangement import Case, Form
from torch_conform.operators.calls import Gradient
from torch_conform.operators.memory import Placement
from torch_conform.operators.values import is_inexact

_LONG = (65_535, 4096, 1024, 512, 256, 128, 64)
_RANGES: dict[str, Callable[[Tensor], Tensor]] = {
    "near zero": lambda size: size < 0.25,
    "large": lambda size: size > 8,
}
_STRIDED = (Placement.TRANSPOSED, Placement.CHANNELS_LAST, Placement.STEPPED, Placement.PADDED)
_NOTED = re.compile(
    r"a (?:wide )?Python scalar|a wide scalar|a 0-dim CPU operand|a 0-dim operand|a fraction"
)


def traits_of(case: Case, wrong: Tensor | None = None) -> list[str]:
    """Each ends the sentence 'wrong only when ...'. The likeliest causes come first.

    `wrong` marks the elements at which an elementwise function failed. Only those then count.
    """
    tensors = [tensor.detach() for tensor in case.call.tensors]
    suspects = [t[wrong] if wrong is not None and t.shape == wrong.shape else t for t in tensors]
    values = *_values(case, suspects), *_sizes(case), *_forms(case)
    return list(dict.fromkeys((*_layouts(case), *values, *_magnitudes(tensors, suspects))))


def _magnitudes(tensors: list[Tensor], suspects: list[Tensor]) -> Iterator[str]:
    for whole, part in zip(tensors[:1], suspects, strict=False):
        for name, holds in _RANGES.items() if is_inexact(whole.dtype) else ():
            if holds(part.abs()).all() and not holds(whole.abs()).all():
                yield f"the input is {name}"


def _layouts(case: Case) -> Iterator[str]:
    arrangement, tensors = case.arrangement, case.call.tensors
    operands = [
        _oddities(arrangement.operands.get(index, Placement.AS_GIVEN), tensor)
        for index, tensor in enumerate(tensors)
    ]
    outer = _oddities(arrangement.outer)
    if arrangement.form is not Form.FUNCTION:
        target = outer if arrangement.form is Form.OUT else operands[0]
        yield from (f"the target {oddity}" for oddity in target)
    elif case.backward:
        outer += ["is expanded"] * case.call.gradient.is_expanded
        outer += ["is not finite"] * (case.call.gradient is Gradient.NOT_FINITE)
        yield from (f"the incoming gradient {oddity}" for oddity in outer)
    for rank in range(2):
        yield from (f"an operand {odd[rank]}" for odd in operands if len(odd) > rank)
        for index, odd in enumerate(operands if len(operands) > 1 else ()):
            yield from (f"operand {index} {oddity}" for oddity in odd[rank : rank + 1])


def _oddities(placement: Placement, tensor: Tensor | None = None) -> list[str]:
    """The general before the particular."""
    if placement in _STRIDED:
        return ["is not contiguous", f"is {placement.value}".replace("is with", "has")]
    if placement is Placement.CONJUGATED:
        return [f"is {placement.value}"]
    if placement is not Placement.AS_GIVEN:
        return ["starts at an offset", *["is unaligned"] * (placement is Placement.OFFSET)]
    if tensor is None or not tensor.numel():
        return []
    if not tensor.is_contiguous():
        return ["is not contiguous", *["is expanded"] * (0 in tensor.stride())]
    return ["starts at an offset"] if tensor.storage_offset() else []


def _values(case: Case, tensors: list[Tensor]) -> Iterator[str]:
    if any(not tensor.numel() for tensor in tensors):
        yield "an operand is empty"
    for name, test in (("NaN", torch.isnan), ("an infinity", torch.isinf)):
        holders = [index for index, tensor in enumerate(tensors) if test(tensor).any()]
        yield from [f"an operand holds {name}"] * bool(holders)
        yield from (f"operand {index} holds {name}" for index in holders if len(tensors) > 1)
    if noted := _NOTED.search(case.call.note):
        yield f"an argument is {noted[0]}"
    if indices := re.search(r"indices: (\w+)", case.call.note):
        yield f"the indices are {indices[1]}"
    if "mixed dtypes" in case.call.note:
        yield "the dtypes are mixed"
    if style := re.search(r"values: ([^,]+)", case.call.note):
        yield f"the values are of the kind '{style[1]}'"


def _sizes(case: Case) -> Iterator[str]:
    longest = max((size for tensor in case.call.tensors for size in tensor.shape), default=0)
    return (f"a dimension is longer than {size:,}" for size in _LONG if longest > size)


def _forms(case: Case) -> Iterator[str]:
    if case.arrangement.form is not Form.FUNCTION:
        yield "it is given out=" if case.arrangement.form is Form.OUT else "it works in place"
