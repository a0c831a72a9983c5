"""A call's arguments as JSON, with no tensor's values, and tensors that are made to fit."""

import math
from dataclasses import dataclass, replace
from decimal import ROUND_DOWN, Context
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import TensorSpec
from torch_conform.calls.float8 import FORMATS

MOST_ELEMENTS = 2**40
MOST_DIMENSIONS = 64
# An offset matters for its alignment alone, and a model's slices have thousands.
_ALIGNMENT = 16
# A prime, so that no row repeats another.
_DISTINCT_VALUES = 1_000_003
_ONE_DIGIT = Context(prec=1, rounding=ROUND_DOWN)
_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)


class NotDataError(Exception):
    """An argument cannot be written down."""


def written(value: Any, device_type: str, with_ranges: bool) -> Any:
    """`device_type` is where the call ran. Any other place is the host."""
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else {"float": str(value)}
        case complex():
            return {"complex": str(value)}
        case list() | tuple():
            return [written(each, device_type, with_ranges) for each in value]
        case torch.device():
            return {"device": "device" if value.type == device_type else "host"}
        case torch.Generator():
            return None
        case Tensor():
            return _written_tensor(value, device_type, with_ranges)
        case _ if isinstance(value, _CONSTANTS):
            return {"torch": str(value).removeprefix("torch.")}
    raise NotDataError(f"an argument is a {type(value).__name__}")


def _written_tensor(tensor: Tensor, device_type: str, with_range: bool) -> dict[str, Any]:
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        raise NotDataError("an operand is sparse, nested or quantized")
    fields: dict[str, Any] = {"dtype": str(tensor.dtype).removeprefix("torch.")}
    fields["shape"] = list(tensor.shape)
    optional = {
        "strides": not tensor.is_contiguous() and list(tensor.stride()),
        "offset": tensor.storage_offset() % _ALIGNMENT,
        "host": tensor.device.type != device_type,
        "range": with_range and _range(tensor),
    }
    return fields | {name: value for name, value in optional.items() if value}


def _range(tensor: Tensor) -> list[Any] | None:
    """To one digit, so that it tells nothing of the data. Towards 0, so an index stays valid."""
    if tensor.is_meta or not tensor.numel() or tensor.is_complex() or tensor.dtype is torch.bool:
        return None
    try:
        ends = [end.item() for end in (tensor.amin(), tensor.amax())]
    except RuntimeError:  # the device has no such kernel for the dtype
        return None
    if any(map(math.isnan, ends)):
        return None
    return [written(type(end)(_ONE_DIGIT.create_decimal(end)), "", False) for end in ends]


@dataclass(frozen=True)
class Operand:
    """A recorded tensor."""

    spec: TensorSpec
    is_on_host: bool = False
    ends: tuple[float, float] | None = None  # of its values

    @property
    def nbytes(self) -> int:
        return max(self.spec.end, math.prod(self.spec.shape)) * self.spec.dtype.itemsize

    def made(self) -> Tensor:
        """On the CPU, as a view of a buffer that is full of such values."""
        distinct = self._values(min(self.spec.end, _DISTINCT_VALUES)).to(self.spec.dtype)
        buffer = torch.empty(self.spec.end, dtype=self.spec.dtype)
        for part in buffer.split(len(distinct)):
            part.copy_(distinct[: len(part)])
        return self.spec.view(buffer)

    def _values(self, count: int) -> Tensor:
        dtype = self.spec.dtype
        if dtype is torch.bool:
            return torch.rand(count) < 0.7
        if not (dtype.is_floating_point or dtype.is_complex):
            low, high = map(int, self.ends or (1, 9))
            return torch.randint(low, high + 1, (count,))
        if not self.ends or dtype in FORMATS:
            return torch.randn(count, dtype=torch.promote_types(torch.float32, _wide(dtype)))
        least, most = self.ends
        if math.isinf(least) or least < -1e4 < 0 <= most < 1e3:  # an additive mask
            return torch.where(torch.rand(count) < 0.7, min(max(most, 0.0), 1.0), least)
        most = most if math.isfinite(most) else abs(least) + 1
        share = torch.rand(count) if least >= 0 else (torch.randn(count) / 6 + 0.5).clamp(0, 1)
        return least * (1 - share.double()) + most * share.double()


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in FORMATS else dtype


@dataclass(frozen=True)
class Place:
    """A recorded device."""

    is_host: bool


def read(value: Any) -> Any:
    """With an `Operand` for each tensor, and a `Place` for each device. May raise `ValueError`."""
    match value:
        case list():
            return list(map(read, value))
        case {"float": str(text)}:
            return float(text)
        case {"complex": str(text)}:
            return complex(text)
        case {"device": "device" | "host" as place}:
            return Place(place == "host")
        case {"torch": str(name)}:
            return _constant(name, _CONSTANTS)
        case {"dtype": str(name), "shape": list(shape)}:
            return _operand(_constant(name, torch.dtype), shape, value)
        case dict():
            raise ValueError(f"{str(value)[:80]} is no tensor, device or constant")
    return value


def _constant(name: str, kinds: Any) -> Any:
    if not isinstance(found := vars(torch).get(name), kinds):
        raise ValueError(f"torch {torch.__version__} has no dtype or format called '{name}'")
    return found


def _operand(dtype: torch.dtype, shape: list[Any], fields: dict[str, Any]) -> Operand:
    strides, offset = fields.get("strides", shape), fields.get("offset", 0)
    if not isinstance(strides, list) or len(strides) != len(shape) or len(shape) > MOST_DIMENSIONS:
        raise ValueError(f"a tensor has a stride for each of at most {MOST_DIMENSIONS} dimensions")
    if not all(type(each) is int and each >= 0 for each in (*shape, *strides, offset)):
        raise ValueError("a tensor's sizes, strides and offset are whole numbers from 0 up")
    spec = TensorSpec(dtype, tuple(shape), tuple(strides), offset)
    if "strides" not in fields:
        dense = (math.prod(max(n, 1) for n in shape[dim + 1 :]) for dim in range(len(shape)))
        spec = replace(spec, strides=tuple(dense))
    if max(spec.end, math.prod(shape)) > MOST_ELEMENTS:
        raise ValueError("a tensor has more than 2^40 elements")
    match read(fields.get("range")):
        case None:
            return Operand(spec, bool(fields.get("host")))
        case [int() | float() as low, int() | float() as high] if low <= high:
            return Operand(spec, bool(fields.get("host")), (low, high))
    raise ValueError("a tensor's range is its least value and then its greatest")
