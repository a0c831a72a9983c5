"""Float64 arithmetic in which every kernel errs, at random, by as much as a device's may."""

import math
from enum import Enum
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from torch_conform.calls import leaves, map_leaves
from torch_conform.calls.schema import (
    COMPOSITE,
    CPU_KERNEL,
    Arguments,
    Overload,
    argument_names,
    is_view,
    keys_in_force,
    written_names,
)
from torch_conform.ops import rules
from torch_conform.ops.rounding import Arithmetic, accumulator, unit_roundoff
from torch_conform.ops.rules import Args, Kind, Rule
from torch_conform.ops.spec import OpSpec, kernel_spec
from torch_conform.oracle.random_errors import (
    WIDE,
    RandomErrors,
    change_without_jumps,
    finite,
    size_of,
)

# A formula may use float64's largest number for infinity, which is no typical size.
_STANDS_FOR_INFINITY = 1e300
# Of a sum that is added up in 16 bits. With a probe's other errors, that never excuses a zero.
_MOST_LOST = 1 / 8
_FEW_VALUES = 32


class Lean(Enum):
    """The branch that a run without errors takes where a rounding could take either.

    That is so of a quotient near a whole number, and of a Python number that is compared with.
    """

    UP = 1
    DOWN = -1
    #: Each quotient goes where its own rounding takes it, which in a sum is a third value.
    NEAREST = 0


def _wide_tensors(values: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(values) if isinstance(leaf, Tensor) and leaf.dtype in WIDE]


def _is_data(keyword_argument: Any) -> bool:
    """A tensor of one element is mostly a flag, such as `found_inf`."""
    return isinstance(keyword_argument, Tensor) and keyword_argument.numel() > 1


def _rounded(value: Any, dtype: torch.dtype) -> Any:
    """A Python number as this dtype holds it. Any other value as it is."""
    is_number = type(value) is float
    return torch.tensor(value, dtype=torch.float64).to(dtype).item() if is_number else value


class Noise(TorchDispatchMode):
    """While active, disturbs float64 kernels as their rules and the arithmetic allow.

    seed: chooses the sign of each error. With None there are no errors, and with 0 each result is
        just rounded, which keeps equal values equal as random errors do not.
    by_formula: replaces each fused kernel by the steps of its textbook formula.
    """

    def __init__(
        self,
        arithmetic: Arithmetic,
        seed: int | None,
        by_formula: bool = False,
        lean: Lean | None = None,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._arithmetic, self._seed, self._by_formula = arithmetic, seed, by_formula
        self._unit, self._wide_unit = arithmetic.unit, arithmetic.accumulator_unit
        self._errors = RandomErrors(seed, arithmetic)
        self._lean = lean
        self._inside: list[OpSpec] = []
        #: The most equal terms in any kernel's sum. Only a run that just rounds can count them.
        self.repeats = 0.0

    @property
    def may_give_nan(self) -> bool:
        """Whether a NaN of this run could be a right device's, and not one of random errors."""
        return self._seed == 0 or self._errors.has_overflowed

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes seconds

    def __torch_dispatch__(
        self, func: Overload, types: Any, args: Args = (), kwargs: Arguments | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if any(isinstance(arg, Tensor) and arg.is_meta for arg in args):
            return func(*args, **kwargs)  # autograd asks for the shape of a gradient of zeros
        if func.namespace == "prims":
            with self:
                return vars(func)["impl_aten"](*args, **kwargs)
        if self._inside and func.has_kernel_for_dispatch_key(COMPOSITE):
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        op = kernel_spec(func)
        if op.rule.calls_aten:
            with self:
                return func.redispatch(CPU_KERNEL, *args, **kwargs)
        rule = op.rule.for_call(args, kwargs)
        if is_view(func) or (rule.is_exact and not (self._lean and rule.pointwise)):
            if rule.stores_scalar and self._seed is not None:
                args = [_rounded(arg, self._arithmetic.precision) for arg in args]
            return func(*args, **kwargs)
        if not any(tensor.is_complex() for tensor in _wide_tensors(args)):
            return self._disturbed(func, op, rule, args, kwargs, is_real=True)
        with keys_in_force():
            return self._disturbed(func, op, rule, args, kwargs, is_real=False)

    def _disturbed(
        self, func: Overload, op: OpSpec, rule: Rule, args: Args, kwargs: Arguments, is_real: bool
    ) -> Any:
        is_function = rule.kind is Kind.FUNCTION and is_real
        is_sum = rule.kind is Kind.SUM and not (rule.atomic or rule.normwise)
        # The formula for `cumprod` needs a square matrix of the input's length.
        is_basic = rule.is_exact or is_function or is_sum or rule.steps or rule.kind is Kind.PRODUCT
        if self._by_formula and not is_basic and self._has_formula(func, op):
            return self._formula(func, op, args, kwargs)
        if self._lean and rule.pointwise:
            return self._other_branch(func, rule, args, kwargs)
        if not self._seed:
            result = func(*args, **kwargs)
            if self._seed == 0 and not rule.pointwise:
                self.repeats = max(self.repeats, _repeats(rule, args, result))
            for tensor in _wide_tensors(result) if self._seed == 0 else ():
                parts = torch.view_as_real(tensor) if tensor.is_complex() else tensor
                parts.copy_(parts.to(self._range()))
            return result
        if is_sum:
            return self._sum(func, rule, args, kwargs)
        if is_function and kwargs.get("alpha", 1) == 1 and len(args) <= 2:
            return self._function(func, rule, args, kwargs)
        return self._stable(func, rule, args, kwargs)

    def _has_formula(self, func: Overload, op: OpSpec) -> bool:
        return func in decomposition_table and all(op.name != outer.name for outer in self._inside)

    def _formula(self, func: Overload, op: OpSpec, args: Args, kwargs: Arguments) -> Any:
        self._inside.append(op)
        try:
            with self:
                return decomposition_table[func](*args, **kwargs)
        finally:
            self._inside.pop()

    def _other_branch(self, func: Overload, rule: Rule, args: Args, kwargs: Arguments) -> Any:
        precision = self._arithmetic.precision
        of_numbers = precision if self._lean is Lean.UP else accumulator(precision)
        args = [_rounded(arg, of_numbers) for arg in args]
        if not (self._lean and rule.steps and _wide_tensors(args)) or written_names(func):
            return func(*args, **kwargs)
        if self._lean is Lean.NEAREST and rule.of_quotient:
            quotient = args[0] / args[1]
            return func(quotient.to(precision).to(quotient.dtype), 1, **kwargs)
        x = _wide_tensors(args)[0]

        def at(value: Tensor) -> Any:
            return func(*(value if arg is x else arg for arg in args), **kwargs)

        # At the very place of a step nothing is rounded, so there is no other branch.
        below, above = (
            leaves(at(x.nextafter(x.new_tensor(end))))[0] for end in (-math.inf, math.inf)
        )
        reach = self._lean.value * (2 * self._unit + 4 * self._wide_unit)
        return at(x.where(below != above, x * (1 + reach)))

    def _function(self, func: Overload, rule: Rule, args: Args, kwargs: Arguments) -> Tensor:
        """The right result for the given operands, but for a few units in its last place."""
        result: Tensor = func(*(args if rule.steps else map(self._errors.moved, args)), **kwargs)
        if rule.is_addition and self._arithmetic.contracts and _wide_tensors(args[:1]):
            # A value and its copy have one error here. Of a fused product, only one is rounded.
            self._errors.shift(result, size_of(args[0]) * (result == 0) * self._unit)
        if self._inside and not rule.ulps and result.dtype in WIDE:
            # In a formula, what needs no rounding gets none: it may be a threshold or an index.
            digits = max(self._arithmetic.precision, torch.float32, key=unit_roundoff)
            is_exact = (result.to(digits) == result) | (result.float().round() == result)
            return result.copy_(result.where(is_exact, self._round(result.clone(), self._unit)))
        if rule.short_polynomial and self._arithmetic.sum_unit > self._wide_unit:
            self._errors.shift(result, rules.CANCELLING_ULPS * self._wide_unit)
        elif rule.short_polynomial and self._inside:
            self._round(result, rules.FUSED_POLYNOMIAL_ULPS * self._wide_unit)
        return self._round(result, rule.roundings * self._unit + (rule.ulps or 0) * self._wide_unit)

    def _sum(self, func: Overload, rule: Rule, args: Args, kwargs: Arguments) -> Tensor:
        """Whatever the order of the additions, no partial sum is larger than `partial`."""
        magnitude = func(*(a.abs().to(a.dtype) if _wide_tensors(a) else a for a in args), **kwargs)
        result: Tensor = func(*args, **kwargs)
        if result.dtype in WIDE:
            partial = (magnitude.abs() + result.abs()).nan_to_num_(0.0, 0.0) / 2
            growth = self._growth(rule, _terms(rule, args, [result]))
            self._errors.shift(result, partial * ((growth + 1) * self._arithmetic.sum_unit))
        return self._round(result, self._unit)

    def _growth(self, rule: Rule, terms: float) -> float:
        """How an error grows with the terms. Equal ones, and factors near 1, round the same way."""
        is_biased = self._arithmetic.equal_terms or rule.kind is Kind.PRODUCT
        # Beside a larger term, each repeat may lose half of the sum's last place.
        repeats = min(terms, self._arithmetic.repeats)
        return max(math.sqrt(terms), terms / 8 * is_biased, repeats / 4)

    def _stable(self, func: Overload, rule: Rule, args: Args, kwargs: Arguments) -> Any:
        """Nearly the right result, for nearly the given operands."""
        sum_unit, written = self._arithmetic.sum_unit, written_names(func)
        named = list(zip(argument_names(func), args, strict=False))

        def error(outputs: list[Tensor]) -> float:
            growth = self._growth(rule, 0 if rule.pointwise else _terms(rule, args, outputs))
            if rule.atomic:
                return self._unit + min(2 * growth * self._unit, _MOST_LOST)
            most = 2 * _MOST_LOST if rule.kind is Kind.PRODUCT else math.inf
            return self._unit + min(2 * growth * sum_unit, most)

        operand_unit = self._wide_unit if rule.widens_operands else self._unit
        inward = error([]) - self._unit + operand_unit + rule.operand_ulps * self._wide_unit
        inward += rule.operand_roundings(args) * self._unit if rule.operand_roundings else 0
        inward = 2 * self._wide_unit if rule.kind is Kind.PRODUCT else inward
        kept = (*written, *rule.exact_operands)
        if rule.steps:  # moving both of a quotient's operands could cross a step and come back
            first = next((name for name, arg in named if _wide_tensors(arg)), None)
            kept = (*kept, *(name for name, _ in named if name != first))
        moved = [
            arg if name in kept else self._errors.moved(arg, inward, operand_unit)
            for name, arg in named
        ]
        if rule.exact_integers and _wide_tensors(args[0]):
            moved[0] = args[0].where(args[0].frac() == 0, moved[0])
        if rule.shifted_operand is not None and _wide_tensors(moved[rule.shifted_operand]):
            self._errors.shift(moved[rule.shifted_operand], 4 * sum_unit)
        moved_kwargs = {
            name: self._errors.moved(x, inward * (name not in kept and _is_data(x)), operand_unit)
            for name, x in kwargs.items()
        }
        changed = [arg for name, arg in named if name in written]
        for tensor in _wide_tensors(changed) if rule.updates_in_steps else ():
            self._round(tensor, 2 * sum_unit)
        if rule.pointwise and not written:
            result = self._on_its_branch(func, (args, kwargs), (moved, moved_kwargs))
        else:
            result = func(*moved, **moved_kwargs)
        outputs = list({id(t): t for t in _wide_tensors([result, changed])}.values())
        outward = error(outputs := outputs[: rule.rounded_results])
        ulps = rules.OTHER_ULPS if rule.ulps is None or rule.kind is Kind.FUNCTION else rule.ulps
        for tensor in filter(Tensor.numel, outputs):
            extra = rule.extra and rule.extra(args, tensor, outward, self._arithmetic)
            if rule.absolute_ulps:
                self._errors.shift(tensor, rule.absolute_ulps * self._wide_unit)
            elif not (rule.pointwise or rule.componentwise):
                # An error relative to the whole. Zeros are mostly structure, as in a triangle.
                size = size_of(tensor)
                typical = size.where(size < _STANDS_FOR_INFINITY, 0.0).mean().item()
                self._errors.shift(tensor, size.sign() * (typical * outward))
            if extra is not None:
                self._errors.shift(tensor, extra, per_row=rule.extra_per_row)
            self._round(tensor, self._unit + outward + ulps * sum_unit)
        return result

    def _on_its_branch(self, func: Overload, given: Any, moved: Any) -> Any:
        """The result, off by as much as moving the operands changes it, unless that is a jump."""
        pairs = zip(leaves(given), leaves(moved), strict=True)
        further = iter([y if x is y else y + finite(y - x) for x, y in pairs])
        calls = given, moved, map_leaves(lambda _: next(further), moved)
        result, *others = (func(*args, **kwargs) for args, kwargs in calls)
        for here, near, far in zip(*map(_wide_tensors, (result, *others)), strict=True):
            self._errors.shift(here, change_without_jumps(here, near, far))
        return result

    def _round(self, result: Tensor, amount: float) -> Tensor:
        return self._errors.round(result, amount, self._range())

    def _range(self) -> torch.dtype:
        """The dtype whose range an intermediate result has."""
        is_wide = self._arithmetic.fused or any(op.rule.wide_inside for op in self._inside)
        return accumulator(self._arithmetic.precision) if is_wide else self._arithmetic.precision


def _terms(rule: Rule, args: Args, outputs: list[Tensor]) -> float:
    """How many terms the kernel's longest sum has, or an estimate that is not far too small."""
    inputs = _wide_tensors(args)
    largest = max((tensor.numel() for tensor in inputs), default=1)
    shrinkage = largest / min(filter(None, map(Tensor.numel, outputs)), default=largest or 1)
    if rule.terms:
        return rule.terms(args, shrinkage)
    sizes = [size for tensor in (*inputs, *outputs) for size in tensor.shape]
    sizes += [rule.sweeps * min(tensor.shape[-2:]) ** 2 for tensor in inputs if tensor.dim() > 1]
    return max([shrinkage, *sizes])


def _repeats(rule: Rule, args: Args, result: Any) -> float:
    """How many of a sum's terms are equal, going by the commonest value of each operand."""
    shares = []
    for operand in _wide_tensors(args):
        if operand.numel() > 1 and operand.layout is torch.strided and not operand.is_complex():
            # Adding a zero rounds nothing. In a softmax, -inf gives one.
            counts = operand.isfinite() & ((operand != 0) | (rule.kind is not Kind.SUM))
            each = operand[counts].unique(return_counts=True)[1]
            # If values are few, all repeat, and the bias of each is independent of the others'.
            most = each.double().norm() if len(each) <= _FEW_VALUES else each.max()
            shares.append(float(most) / operand.numel())
    return min(shares) * _terms(rule, args, _wide_tensors(result)) if shares else 0
