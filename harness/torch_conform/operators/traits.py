"""Says what is unusual about a case, so that triage can find what the failures have in common."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from torch_conform.calls import Call, Form, Gradient, Placement, is_inexact
from torch_conform.calls.float8 import decoded
from torch_conform.ops.triton_kernels import RESULT

_LONG = (65_535, 4096, 1024, 512, 256, 128, 64)
_RANGES: dict[str, Callable[[Tensor], Tensor]] = {
    "near zero": lambda size: size < 0.25,
    "large": lambda size: size > 8,
}
_STRIDED = (Placement.TRANSPOSED, Placement.CHANNELS_LAST, Placement.STEPPED, Placement.PADDED)


def traits_of(call: Call, wrong: Tensor | None = None) -> list[str]:
    """What is unusual, each ending the sentence 'wrong only when ...'. The likeliest first.

    `wrong` marks the elements at which an elementwise function failed. Only those then count.
    """
    tensors = [decoded(tensor.detach()) for tensor in call.tensors]
    suspects = [t[wrong] if wrong is not None and t.shape == wrong.shape else t for t in tensors]
    values = *_values(call, suspects), *_sizes(call), *_forms(call)
    return list(dict.fromkeys((*_layouts(call), *values, *_magnitudes(tensors, suspects))))


def traits_of_kernel(call: Call) -> list[str]:
    """As `traits_of`. A Triton kernel's sizes are its test's, and its results start as NaN."""
    inputs = [x for name, x in call.kwargs.items() if not name.startswith(RESULT)]
    tensors = [decoded(x) for x in inputs if isinstance(x, Tensor)]
    return [*_layouts(call), *_values(call, tensors)]


def _magnitudes(tensors: list[Tensor], suspects: list[Tensor]) -> Iterator[str]:
    for whole, part in zip(tensors[:1], suspects, strict=False):
        for name, holds in _RANGES.items() if is_inexact(whole.dtype) else ():
            # A few elements may all be so by chance.
            if holds(part.abs()).all() and (whole.numel() > 16 or not holds(whole.abs()).all()):
                yield f"the input is {name}"


def _layouts(call: Call) -> Iterator[str]:
    operands = [_oddities(call.placement(i), tensor) for i, tensor in enumerate(call.tensors)]
    outer = _oddities(call.outer)
    if call.form is not Form.FUNCTION:
        target = outer if call.form is Form.OUT else operands[0]
        yield from (f"the target {oddity}" for oddity in target)
    elif call.backward:
        outer += ["is expanded"] * call.gradient.is_expanded
        outer += ["is not finite"] * (call.gradient is Gradient.NOT_FINITE)
        yield from (f"the incoming gradient {oddity}" for oddity in outer)
    for rank in range(2):
        yield from (f"an operand {odd[rank]}" for odd in operands if len(odd) > rank)
        for index, odd in enumerate(operands if len(operands) > 1 else ()):
            yield from (f"operand {index} {oddity}" for oddity in odd[rank : rank + 1])


def _oddities(placement: Placement, tensor: Tensor | None = None) -> list[str]:
    """What is unusual about one layout, the general before the particular."""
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


def _values(call: Call, tensors: list[Tensor]) -> Iterator[str]:
    if any(not tensor.numel() for tensor in tensors):
        yield "an operand is empty"
    for name, test in (("NaN", torch.isnan), ("an infinity", torch.isinf)):
        holders = [index for index, tensor in enumerate(tensors) if test(tensor).any()]
        yield from [f"an operand holds {name}"] * bool(holders)
        yield from (f"operand {index} holds {name}" for index in holders if len(tensors) > 1)
    yield from call.traits


def _sizes(call: Call) -> Iterator[str]:
    longest = max((size for tensor in call.tensors for size in tensor.shape), default=0)
    return (f"a dimension is longer than {size:,}" for size in _LONG if longest > size)


def _forms(call: Call) -> Iterator[str]:
    if call.form is not Form.FUNCTION:
        yield "it is given out=" if call.form is Form.OUT else "it works in place"
