"""Other values for an operator's arguments, by the names that all of torch gives them.

Nothing here knows an operator. A value may be invalid for one, and then the CPU refuses the call.
"""

import math
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import Call
from torch_conform.calls.values import Draw
from torch_conform.cases.parameters import Parameter
from torch_conform.ops.spec import OpSpec


@dataclass(frozen=True)
class Slot:
    """One parameter of a call, for which a value is to be drawn."""

    op: OpSpec
    call: Call
    parameters: dict[str, Parameter]
    name: str
    draw: Draw
    random: random.Random

    def __getitem__(self, name: str) -> Any:
        return self.parameters[name].value_in(self.call) if name in self.parameters else None

    @property
    def value(self) -> Any:
        return self[self.name]

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the first operand."""
        return tuple(self.call.tensors[0].shape) if self.call.tensors else (5, 5)

    @property
    def space(self) -> tuple[int, ...]:
        """The sizes of the spatial dimensions, which come last."""
        named = re.search(r"([123])d", self.op.name)
        count = self.parameters[self.name].length or (named and int(named[1]))
        return self.shape[-count:] if count else self.shape[2:]

    @property
    def extent(self) -> int:
        """The size of the dimension that the operator works along."""
        dim = self["dim"] if type(self["dim"]) is int else -1
        return self.shape[dim] if -len(self.shape) <= dim < len(self.shape) else 1

    @property
    def takes_a_list(self) -> bool:
        return "List" in self.parameters[self.name].type or isinstance(self.value, list | tuple)

    def pick(self, *options: Any) -> Any:
        """One of these, and not the value that the call has."""
        return self.random.choice([each for each in options if each != self.value] or options)

    def whole(self, low: int, high: int) -> int:
        return self.random.randint(low, max(low, high))

    def for_each_axis(self, name: str) -> list[int]:
        value = self[name] or 1
        return [*value, *value, *value] if isinstance(value, list | tuple) else [value] * 3


#: Gives the argument's new value or, in a dict, those of several arguments.
Option = Callable[[Slot], Any]


def _one_of(*options: Any) -> Option:
    return lambda s: s.pick(*options)


def _wholes(low: int, high: int) -> Option:
    """One for each spatial dimension, so that a kernel which mixes two up is wrong."""
    return lambda s: tuple(s.whole(low, high) for _ in s.space)


def _number(s: Slot) -> float:
    """These are exact in every float, so a comparison with one has a single answer."""
    return s.draw.number(s.pick(-2.5, -1.0, -0.375, 0.0, 0.25, 1.0, 1.5, 3.0))


def _positive(s: Slot) -> float:
    return float(s.pick(0.125, 0.375, 0.75, 1.5, 3.0))


def _dim(s: Slot) -> int | tuple[int, ...]:
    rank = max(len(s.shape), 1)
    dims = [dim - rank * s.whole(0, 1) for dim in s.random.sample(range(rank), rank)]
    if not s.takes_a_list:
        return dims[0]
    partner = s["shifts"] or s["s"]
    return tuple(dims[: len(partner) if isinstance(partner, tuple) else s.whole(1, rank)])


def _padding(s: Slot) -> tuple[int, ...] | str:
    if "groups" not in s.parameters:  # a pool's may be half of its window at most
        sizes = s.for_each_axis("kernel_size")
        return tuple(s.whole(0, size // 2) for size, _ in zip(sizes, s.space, strict=False))
    return "same" if s.whole(0, 5) == 0 else tuple(s.whole(0, 3) for _ in s.space)


def _output_padding(s: Slot) -> tuple[int, ...]:
    return tuple(
        s.whole(0, n - 1) for n, _ in zip(s.for_each_axis("stride"), s.space, strict=False)
    )


def _groups(s: Slot) -> Any:
    """A convolution gets that many times the channels."""
    x, weight, count = s.call.tensors[0], s["weight"], s.pick(2, 3, 4)
    if weight is None or s.value != 1 or x.dim() != weight.dim():
        return count
    bias = None if s["bias"] is None else s.draw(count * len(s["bias"]))
    return {
        next(iter(s.parameters)): s.draw(len(x), count * x.shape[1], *x.shape[2:]),
        "weight": s.draw(count * len(weight), *weight.shape[1:]),
        "bias": bias,
        "groups": count,
    }


def _any_shape(s: Slot) -> Sequence[int]:
    """A shape that an optional operand may have: one size, or the first operand's last few."""
    tails = [s.shape[start:] for start in range(len(s.shape))]
    return s.random.choice([(), *zip(s.shape), *tails, *[s.shape[1:2]] * 2])


def _weight(s: Slot) -> Any:
    if "groups" in s.parameters:  # a convolution's window
        return s.draw(*s.value.shape[:2], *(s.whole(1, 5) for _ in s.value.shape[2:]))
    if not s.parameters[s.name].is_optional and "Optional" not in s.parameters[s.name].type:
        return s.value if torch.is_tensor(s.value) else _number(s)
    if s.value is not None:
        return None
    if "reduction" in s.parameters or s.name == "weights":
        return s.draw.between(0.25, 2, *_any_shape(s), constant=True)
    return s.draw(*(s["normalized_shape"] or s.shape[1:2]))


def _bias(s: Slot) -> Tensor | None:
    if s.value is not None:
        return None
    weight = s["weight"]
    sizes = [s.shape[1:2], *([] if weight is None else [weight.shape, *zip(weight.shape[:2])])]
    return s.draw(*(s["normalized_shape"] or s.random.choice(sizes)))


def _edge(s: Slot) -> Tensor:
    shape = list(s.shape)
    shape[s["dim"] if shape else slice(0)] = s.whole(1, 3) if shape else []  # type: ignore[index, assignment]
    return s.draw(*shape)


def _output_size(s: Slot) -> Any:
    sizes = tuple(s.whole(1, 2 * size + 1) for size in s.space)
    return {s.name: sizes} | dict.fromkeys({"scale_factor"} & s.parameters.keys())


def _size(s: Slot) -> Any:
    return _output_size(s) if "scale_factor" in s.parameters else s.whole(1, s.extent + 2)


def _scale_factor(s: Slot) -> dict[str, Any]:
    factors = (0.3, 0.5, 0.7, 1.1, 1.25, 4 / 3, 1.5, 1.7, 2.3, 3.0)
    return {"scale_factor": tuple(s.random.choice(factors) for _ in s.space), "size": None}


def _norm_order(s: Slot) -> float:
    if "margin" in s.parameters:
        return int(s.pick(1, 2))
    if "training" in s.parameters:  # a probability
        return float(s.pick(0.0, 0.25, 1.0))
    return float(s.pick(0.5, 1, 1.5, 2, 3, math.inf))


def _pad(s: Slot) -> tuple[int, ...]:
    """A negative one cuts, which has no meaning where the ends wrap round."""
    return tuple(s.whole(0 if s["mode"] == "circular" else -1, 3) for _ in s.value)


def _each(option: Callable[[Slot], int]) -> Option:
    return lambda s: (
        tuple(option(s) for _ in s.value) if isinstance(s.value, list | tuple) else option(s)
    )


def _dtype(s: Slot) -> torch.dtype:
    """Any for a result that is made from numbers. An operand is only widened."""
    if not s.call.tensors or s.op.name.endswith("_like") or s.op.name.startswith("new_"):
        others = (torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int32)
        return s.random.choice(others)
    if not s.draw.dtype.is_floating_point or not s.op.takes_dtype:
        return s.draw.dtype
    return torch.float32 if s.draw.dtype.itemsize == 2 else torch.float64


def _bound_of_a_range(s: Slot) -> Any:
    """Of another type than the result, too."""
    if s.call.tensors:
        return s.whole(-s.extent - 1, s.extent + 1)
    return s.pick(s.whole(-9, 9), s.whole(-90, 90) / 10, s.whole(-36, 36) / 4)


def _step(s: Slot) -> float:
    return s.whole(1, 4) if s.call.tensors else float(s.pick(2, -3, 0.25, -1.5))


def _output_mask(s: Slot) -> list[bool]:
    return [bool(s.whole(0, 1)) for _ in s.value]


def _mask(s: Slot) -> Tensor:
    """For attention: one that broadcasts, of either kind, and that leaves each query a key."""
    shape = [size if s.whole(0, 2) else 1 for size in s.shape[:-1]]
    mask = s.draw.mask(*shape, s["key"].shape[-2])
    mask[..., 0] = True
    return mask if s.whole(0, 1) else s.draw.between(-2, 2, *mask.shape).where(mask, -math.inf)


_PADDING_MODES = ("zeros", "border", "reflection")
_OPTIONS: dict[str, Option] = {
    "dim dims dim0 dim1 dim2 dimension start_dim end_dim source destination": _dim,
    "kernel_size": _wholes(1, 5),
    "stride": _wholes(1, 4),
    "dilation": _wholes(1, 3),
    "padding": _padding,
    "output_padding": _output_padding,
    "groups": _groups,
    "output_size": _output_size,
    "size": _size,
    "scale_factor": _scale_factor,
    "pad": _pad,
    "weight weights pos_weight": _weight,
    "bias": _bias,
    "prepend append": _edge,
    "attn_mask": _mask,
    "per_sample_weights": lambda s: s.draw(*s.call.tensors[1].shape),
    "alpha beta value fill_value min max min_val max_val threshold negative_slope": _number,
    "nan posinf neginf": _number,
    "lambd delta margin maxnorm max_norm scale dx": _positive,
    "eps label_smoothing momentum q": _one_of(2**-10, 0.125, 0.375),
    "p ord norm_type": _norm_order,
    "correction": _one_of(0, 2, 0.5),
    "divisor_override num_groups upscale_factor downscale_factor chunks": lambda s: s.whole(1, 6),
    "diagonal offset shifts": _each(lambda s: s.whole(-max(s.shape[-2:]), max(s.shape[-2:]))),
    "decimals": _one_of(-1, 0, 1, 2),
    "k length": lambda s: s.whole(0, s.extent),
    "n steps bins minlength num_classes": lambda s: s.pick(1, 2, 3, s.whole(4, 2 * s.extent + 9)),
    "s": lambda s: tuple(s.whole(1, 2 * size) for size in s.shape[-2:]),
    "repeats": _each(lambda s: s.whole(0, 3)),
    "start end": _bound_of_a_range,
    "step": _step,
    "ignore_index padding_idx": lambda s: s.whole(-1, min(s.shape[:2]) - 1),
    "reduction": lambda s: s.pick(*(range(3) if type(s.value) is int else ("none", "mean", "sum"))),
    "mode": _one_of("sum", "mean", "max", "bilinear", "nearest", "bicubic"),
    "padding_mode": lambda s: s.pick(*(range(3) if type(s.value) is int else _PADDING_MODES)),
    "interpolation_mode": _one_of(0, 1, 2),
    "approximate": _one_of("none", "tanh"),
    "interpolation": _one_of("linear", "lower", "higher", "midpoint", "nearest"),
    "norm": _one_of("forward", "backward", "ortho"),
    "side": _one_of("left", "right"),
    "align_corners recompute_scale_factor": lambda s: not s.value,
    "dtype": _dtype,
    "memory_format": _one_of(torch.contiguous_format, torch.channels_last, torch.channels_last_3d),
    "output_mask": _output_mask,
}
_BY_NAME = {name: option for names, option in _OPTIONS.items() for name in names.split()}
# Flags that promise something of the operands, or that are not about the result's values.
_FIXED_FLAGS = re.compile(
    "assume_unique|hermitian|pivot|check_errors|sparse.*|inplace|requires_grad|non_blocking|copy"
    "|pin_memory|implicit|unsafe|half_to_float|compute_.*|unpack_.*|return_complex|is_result"
)
# A variant, such as pad.reflect, is defined by these.
_OF_A_VARIANT = ("mode", "n", "ord", "p")
# A sample's matrix may be triangular, or its index in range, only with the arguments that it has.
_OF_ANY_SAMPLE = re.compile("dim|keepdim|reduction|margin|swap|norm|s|offset|diagonal|correction")


def option_for(op: OpSpec, parameter: Parameter, call: Call) -> Option | None:
    """How to draw another value for this parameter, if it may have one."""
    name, value = parameter.name, parameter.value_in(call)
    is_fixed = name in op.fixed_arguments.split() or _FIXED_FLAGS.fullmatch(name)
    if is_fixed or (name in _OF_A_VARIANT and op.name.startswith(f"{op.base_name}.")):
        return None
    if not op.family and not _OF_ANY_SAMPLE.fullmatch(name):
        return None
    if torch.is_tensor(value) and name not in ("weight", "bias"):
        return None
    if name in _BY_NAME:
        return _BY_NAME[name]
    if isinstance(value, bool):
        return lambda s: not s.value
    return _positive if isinstance(value, float) and parameter.is_optional else None


def with_option(slot: Slot, option: Option) -> Call:
    """The call with the argument changed, and a note that says how."""
    drawn, call = option(slot), slot.call
    for name, value in (drawn if isinstance(drawn, dict) else {slot.name: drawn}).items():
        call = slot.parameters[name].set_in(call, value)
    free = [*(slot.call.tensors[index] for index in slot.call.free), *slot.draw.free]
    places = [i for i, tensor in enumerate(call.tensors) if any(tensor is each for each in free)]
    value = slot.parameters[slot.name].value_in(call)
    shown = list(value.shape) if torch.is_tensor(value) else value
    note = f"{slot.name}={shown!r}".replace(" ", "").replace("torch.", "")
    return replace(call, free=tuple(places)).noted(note, f"it is given {slot.name}=")
