"""Python source for values."""

import base64
import itertools
import math
import zlib
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import fetch

#: A tensor with more elements is not written out.
MOST_ELEMENTS = 64


class NoScriptError(Exception):
    """No short script can say this."""


def literal(value: Any) -> str:
    match value:
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case complex():
            return f"complex({literal(value.real)}, {literal(value.imag)})"
        case torch.device():
            return repr(str(value))
        case list():
            return f"[{', '.join(map(literal, value))}]"
        case tuple():
            items = list(map(literal, value))
            return f"({', '.join(items)}{',' * (len(items) == 1)})"
        case slice():
            return f"slice{literal((value.start, value.stop, value.step))}"
        case bool() | None | str() | torch.dtype() | torch.layout() | torch.memory_format():
            return repr(value)
        case int() | float():
            return repr(+value)  # without any subclass
        case _ if value is ...:
            return "..."
    raise NoScriptError(f"an argument is a {type(value).__name__}")


def tensor_source(values: Tensor, formula: str | None = None) -> str:
    """A contiguous CPU tensor with exactly these values."""
    values = fetch(values).contiguous()
    shape, dtype = literal(list(values.shape)), values.dtype
    if not values.numel():
        return f"torch.empty({shape}, dtype={dtype})"
    if (
        values.numel() > 8
        and not formula
        and len(set(map(repr, numbers := values.flatten().tolist()))) == 1
    ):
        return f"torch.full({shape}, {literal(_shortest(numbers[0], dtype))}, dtype={dtype})"
    if values.numel() <= (8 if formula else MOST_ELEMENTS):
        return f"torch.tensor({literal(_shortest(values.tolist(), dtype))}, dtype={dtype})"
    if formula:
        return f"{formula.format(n=values.numel())}.view({shape}).to({dtype})"
    packed = base64.b64encode(zlib.compress(values.view(-1).view(torch.uint8).numpy().tobytes()))
    unpacked = f"bytearray(zlib.decompress(base64.b64decode({packed.decode()!r})))"
    return f"torch.frombuffer({unpacked}, dtype={dtype}).view({shape})"


def _shortest(value: Any, dtype: torch.dtype) -> Any:
    """With no more digits than it takes to get the same number in the dtype."""
    if isinstance(value, list):
        return [_shortest(item, dtype) for item in value]
    if isinstance(value, complex):
        real = dtype.to_real()
        return complex(_shortest(value.real, real), _shortest(value.imag, real))
    if not isinstance(value, float) or not math.isfinite(value):
        return value
    roundings = (float(f"{value:.{digits}g}") for digits in itertools.count(1))
    return next(short for short in roundings if torch.tensor(short, dtype=dtype).item() == value)
