"""Float64 arithmetic in which every kernel errs, at random, by as much as a device's may."""

import functools
import math
import random
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from torch_conform.oracle import noise_rules as rules
from torch_conform.oracle.calls import COMPOSITE, Operator
from torch_conform.oracle.rounding import accumulator, underflow, unit_roundoff

_WIDE = (torch.float64, torch.complex128)


@functools.cache
def _sign_table() -> Tensor:
    bits = torch.randint(2, (2**20,), generator=torch.Generator().manual_seed(0), device="cpu")
    return bits.double() * 2 - 1


@functools.cache
def _arguments_named(kernel: Operator, *names: str) -> list[int]:
    return [i for i, argument in enumerate(kernel._schema.arguments) if argument.name in names]


@functools.cache
def _written_arguments(kernel: Operator) -> list[int]:
    declared = [a.name for a in kernel._schema.arguments if a.alias_info and a.alias_info.is_write]
    # Batch norm updates its statistics without saying so in its schema.
    return _arguments_named(kernel, *declared, "running_mean", "running_var")


def _wide_tensors(values: Any) -> list[Tensor]:
    if isinstance(values, list | tuple):
        return [tensor for value in values for tensor in _wide_tensors(value)]
    return [values] if isinstance(values, Tensor) and values.dtype in _WIDE else []


@dataclass(frozen=True)
class Model:
    """The arithmetic that a right device may have."""

    precision: torch.dtype
    lenient: bool = False  # in 16 bits, sums may accumulate in 16 bits and `erf` err absolutely
    fused: bool = False  # no step may overflow that would not in the accumulator
    equal_terms: bool = False  # an operand is expanded, so a sum's roundings need not cancel
    unseen_steps: bool = False  # torch takes other steps when no probe is watching
    divides_products: bool = False  # see `products.py`


class Noise(TorchDispatchMode):
    """While active, disturbs float64 kernels as the model allows.

    seed: chooses the sign of each error. With None there are no errors, and with 0 each result is
        just rounded, which keeps equal values equal as random errors do not.
    by_formula: replaces each fused kernel by the steps of its textbook formula.
    """

    def __init__(self, model: Model, seed: int | None, by_formula: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._precision = precision = model.precision
        self._fused = model.fused
        self._equal_terms = model.equal_terms
        self._quiet = seed is None
        self._random = random.Random(seed)
        # Errors of one size could all miss the peak of a function that oscillates.
        self._strength = self._random.uniform(0.5, 1) if seed and seed % 3 == 0 else 1.0
        self._overflows = self._random.random() < 0.5
        self._by_formula = by_formula
        # A float64 reference errs as much as the device does, and 1 + u would round to 1.
        scale = 4 if precision is torch.float64 else 1
        self._unit = unit_roundoff(precision) * scale
        self._wide_unit = unit_roundoff(accumulator(precision)) * scale
        self._sum_unit = self._unit if model.lenient else self._wide_unit
        self._just_rounds = seed == 0
        self._inside: list[str] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes seconds

    def __torch_dispatch__(
        self, func: Operator, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__.removesuffix("_")
        if func.namespace == "prims":
            with self:
                return vars(func)["impl_aten"](*args, **kwargs)
        if self._inside and func.has_kernel_for_dispatch_key(COMPOSITE):
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        inputs = _wide_tensors(args)
        is_real = not any(tensor.is_complex() for tensor in inputs)
        if is_exact(func, name, args, kwargs, is_real):
            if name in rules.STORE_A_SCALAR and not self._quiet:
                args = [self._stored(arg) if type(arg) is float else arg for arg in args]
            return func(*args, **kwargs)
        is_primitive = is_real and name in rules.ULPS and not kwargs.get("rounding_mode")
        if self._by_formula and not is_primitive and self._has_formula(func, name):
            return self._formula(func, name, args, kwargs)
        if self._quiet:
            return func(*args, **kwargs)
        if self._just_rounds:
            result = func(*args, **kwargs)
            for tensor in _wide_tensors(result):
                parts = torch.view_as_real(tensor) if tensor.is_complex() else tensor
                parts.copy_(parts.to(self._range()))
            return result
        if name in rules.SUMS:
            return self._sum(func, name, args, kwargs)
        if is_primitive and kwargs.get("alpha", 1) == 1 and len(args) <= 2:
            result = func(*map(self._scalar, args), **kwargs)
            if name == "erf" and self._sum_unit > self._wide_unit:
                self._cancel(result)
            elif name == "erf" and self._inside:
                self._round(result, rules.FUSED_ERF_ULPS * self._wide_unit)
            roundings = 2 if name == "pow" else 1  # a cube is two products
            return self._round(result, roundings * self._unit + rules.ULPS[name] * self._wide_unit)
        return self._stable(func, name, args, kwargs)

    def _has_formula(self, func: Operator, name: str) -> bool:
        # The formula for cumprod needs a square matrix of the input's length.
        refused = name in self._inside or name in rules.SUMS or name == "cumprod"
        return func in decomposition_table and not refused

    def _formula(self, func: Operator, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        self._inside.append(name)
        try:
            with self:
                return decomposition_table[func](*args, **kwargs)
        finally:
            self._inside.pop()

    def _sum(self, func: Operator, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """Whatever the order of the additions, no partial sum is larger than `partial`."""
        sizes = [a.abs().to(a.dtype) if _wide_tensors(a) else a for a in args]
        magnitude = func(*sizes, **kwargs)
        result = func(*args, **kwargs)
        if result.dtype in _WIDE:
            count = rules.terms(name, args, _wide_tensors(args), [result])
            partial = (magnitude.abs() + result.abs()).nan_to_num_(0.0, 0.0) / 2
            result += self._signs(result) * partial * ((self._growth(count) + 1) * self._sum_unit)
        return self._round(result, self._unit)

    def _growth(self, terms: float) -> float:
        """How a sum's error grows with its length. Equal terms all round the same way."""
        return max(math.sqrt(terms), terms / 8 * self._equal_terms)

    def _stable(self, func: Operator, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """Nearly the right answer, for nearly the given inputs."""
        inputs, written = _wide_tensors(args), _written_arguments(func)
        is_pointwise = rules.is_pointwise(func, name)
        step = self._unit if name in rules.SCATTERED_SUMS else self._sum_unit

        def amount(outputs: list[Tensor]) -> float:
            count = 0 if is_pointwise else rules.terms(name, args, inputs, outputs)
            return self._unit + 2 * self._growth(count) * step

        inward = amount([]) + rules.RECURRENCE_ULPS * self._wide_unit * ("_polynomial_" in name)
        inward += math.sqrt(rules.scattered_taps(name, args)) * self._unit
        inward += self._unit * (name == "round")  # 10^decimals is rounded, and then the product
        if name in ("prod", "cumprod"):
            # Moved further, the factors multiply to 0 in every probe, and no other error shows.
            factors = max(rules.terms(name, args, inputs, []), 1)
            inward = min(inward, max(2 * self._unit, 0.25 / math.sqrt(factors)))
        kept = written + _arguments_named(func, "is_target")  # flags, though they are floats
        moved = [a if i in kept else self._moved(a, inward) for i, a in enumerate(args)]
        if (shifted := rules.shifted_operand(name)) is not None and _wide_tensors(moved[shifted]):
            moved[shifted].add_(self._signs(moved[shifted]), alpha=4 * self._sum_unit)
        result = func(*moved, **{key: self._scalar(value) for key, value in kwargs.items()})
        changed = _wide_tensors([args[index] for index in written if index < len(args)])
        outputs = list({id(t): t for t in (*_wide_tensors(result), *changed)}.values())
        outputs = outputs[:1] if name == "multilabel_margin_loss_forward" else outputs
        outward = amount(outputs)
        for tensor in outputs:
            if name.startswith("igamma"):
                error = rules.exponent_ulps(*args) * self._wide_unit
                tensor.mul_(1 + self._signs(tensor) * error)
            if name == "_softmax_backward_data" and self._fused and tensor.numel():
                # Fused attention finds the term that it subtracts by another sum, which errs apart.
                typical = args[0].abs().nan_to_num_(0.0, 0.0).mean().item()
                tensor.addcmul_(self._signs(tensor), args[1], value=typical * outward)
            if name in rules.SCALE_FIRST:
                tensor.addcmul_(self._signs(tensor), args[0], value=underflow(self._precision))
            if name.startswith(rules.CANCELLING):
                self._cancel(tensor)
            elif not is_pointwise and name not in rules.COMPONENTWISE and tensor.numel():
                self._blur(tensor, name, outward, inputs)
            self._round(
                tensor,
                self._unit + outward + rules.MORE_ULPS.get(name, rules.OTHER_ULPS) * self._sum_unit,
            )
        return result

    def _cancel(self, tensor: Tensor) -> None:
        tensor.add_(self._signs(tensor), alpha=rules.CANCELLING_ULPS * self._wide_unit)

    def _blur(self, tensor: Tensor, name: str, amount: float, inputs: list[Tensor]) -> None:
        """Adds an error that is relative to the whole tensor, not to each element."""
        size = tensor.abs().nan_to_num_(0.0, 0.0)
        # Zeros are mostly there by structure, as in a triangular matrix.
        tensor.addcmul_(self._signs(tensor), size.sign(), value=size.mean().item() * amount)
        if name.startswith(rules.RESAMPLING):
            longest = max(max(t.shape[2:], default=1) for t in (tensor, *inputs))
            error = (longest + rules.CUBIC_ULPS) * self._sum_unit
            tensor.add_(self._signs(tensor), alpha=size.max().item() * error)

    def _moved(self, value: Any, amount: float) -> Any:
        if isinstance(value, Tensor) and value.dtype in _WIDE:
            finite = value.nan_to_num(0.0, 0.0, 0.0)
            return value.clone().addcmul_(finite, self._signs(value), value=amount * self._strength)
        return self._scalar(value)

    def _scalar(self, value: Any) -> Any:
        """A Python number may be rounded to the tensor's dtype."""
        if type(value) is float and math.frexp(value)[0] / self._unit % 1:
            return value * (1 + self._random.choice((-1, 1)) * self._unit)
        return value

    def _stored(self, value: float) -> float:
        return torch.tensor(value, dtype=torch.float64).to(self._precision).item()

    def _round(self, result: Tensor, amount: float) -> Tensor:
        if result.dtype not in _WIDE or not result.numel():
            return result
        dtype = self._range()
        size = result.abs().nan_to_num_(0.0, 0.0)
        result.addcmul_(
            self._signs(result), size.clamp(max=underflow(dtype)).add_(size, alpha=amount)
        )
        # A function such as sinh or i0 may overflow in its last step but one.
        largest = min(torch.finfo(dtype).max, torch.finfo(accumulator(dtype)).max / 32) / (
            1 + amount
        )
        if self._overflows and size.max().item() > largest:
            result[size > largest] *= math.inf
        return result

    def _range(self) -> torch.dtype:
        is_wide = self._fused or not rules.WIDE_INSIDE.isdisjoint(self._inside)
        return accumulator(self._precision) if is_wide else self._precision

    def _signs(self, like: Tensor) -> Tensor:
        if like.is_complex():
            return torch.complex(self._signs(like.real), self._signs(like.real))
        table, count = _sign_table(), like.numel()
        if 2 * count > len(table):
            table = table.repeat(count // len(table) + 2)
        start = self._random.randrange(len(table) - count)
        return table[start : start + count].view(like.shape)


def is_exact(func: Operator, name: str, args: Any, kwargs: dict[str, Any], is_real: bool) -> bool:
    if func.is_view or torch.Tag.inplace_view in func.tags:
        return True
    if name in ("index_put", "_index_put_impl", "put"):
        return not (len(args) > 3 and args[3])  # unless it accumulates
    return (
        name in rules.EXACT
        and (is_real or name not in rules.EXACT_IF_REAL)
        and not any(key in kwargs for key in rules.INEXACT_ARGUMENTS)
    )
