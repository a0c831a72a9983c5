"""Running error analysis: beside each float64 tensor, how far a device may be from it."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from torch_conform.calls import leaves, map_tensors
from torch_conform.calls.schema import (
    COMPOSITE,
    CPU_KERNEL,
    Arguments,
    Overload,
    by_name,
    is_composite,
    is_view,
    name_of,
    tensors_of,
    written_names,
)
from torch_conform.ops.rounding import Arithmetic
from torch_conform.ops.rules import Args, Kind, Rule
from torch_conform.ops.spec import kernel_spec
from torch_conform.oracle.propagation import elementwise_error, stable_errors, summation_error


class NoErrorRuleError(Exception):
    """The reference did something whose error the oracle cannot bound."""


class ErrorTracker(TorchDispatchMode):
    """While active, bounds the error of a device that rounds each result to `precision`.

    Errors are kept by storage, so views and in-place writes need no rules of their own.
    """

    def __init__(self, precision: torch.dtype, chain: int | None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._arithmetic = Arithmetic(precision, magnification=2.0**20)
        self._chain = chain
        self._errors: WeakKeyDictionary[torch.UntypedStorage, Tensor] = WeakKeyDictionary()
        self._dtypes: WeakKeyDictionary[torch.UntypedStorage, torch.dtype] = WeakKeyDictionary()
        self._decomposing: list[Overload] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes seconds

    def error(self, tensor: Tensor) -> Tensor:
        return self._error(tensor) / self._arithmetic.scale

    def dtype(self, tensor: Tensor) -> torch.dtype:
        """The dtype that this tensor has on the device."""
        return self._dtypes.get(tensor.untyped_storage(), self._arithmetic.precision)

    def stands_for(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        self._dtypes[tensor.untyped_storage()] = dtype
        return tensor

    def _has_error(self, value: object) -> bool:
        return isinstance(value, Tensor) and value.untyped_storage() in self._errors

    def _error(self, tensor: Tensor) -> Tensor:
        errors = self._errors.get(tensor.untyped_storage())
        if errors is None:
            return torch.zeros((), dtype=torch.float64).expand(tensor.shape)
        return errors.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def _operand_error(self, operand: Any) -> Tensor | float | None:
        if isinstance(operand, float):
            return self._arithmetic.scalar_error(operand) or None
        return self._error(operand) if self._has_error(operand) else None

    def _store(self, tensor: Tensor, error: Tensor) -> None:
        """Takes `error` over: nothing else may use it afterwards."""
        if not error.sum().item() < torch.inf:
            # Infinity and NaN must be matched exactly. A number that came of them may be anything.
            error = error.nan_to_num(torch.inf, torch.inf).where(tensor.isfinite(), 0.0)
        storage = tensor.untyped_storage()
        lie_alike = (tensor.shape, tensor.stride()) == (error.shape, error.stride())
        if lie_alike and all(x.untyped_storage().nbytes() == x.nbytes for x in (tensor, error)):
            self._errors[storage] = error
            return
        if storage not in self._errors:
            self._errors[storage] = torch.zeros(storage.nbytes() // 8, dtype=torch.float64)
        self._error(tensor).copy_(error)

    def __torch_dispatch__(
        self, func: Overload, types: Any, args: Args = (), kwargs: Arguments | None = None
    ) -> Any:
        kwargs = kwargs or {}
        rule, is_cast = kernel_spec(func).rule, func is torch.ops.aten._to_copy.default
        tracks = any(map(_is_tracked, leaves((args, kwargs))))
        if rule.holds_constants and not (tracks and is_cast):
            return self._constant(func(*args, **kwargs))
        if not tracks:
            return func(*args, **kwargs)
        if func.namespace not in ("aten", "prims"):
            return self._custom(func, args, kwargs)
        if func.namespace == "prims":
            return self._decompose(func, vars(func)["impl_aten"], args, kwargs)
        # Before views: `reshape` and its like are declared as views, but may copy.
        if is_composite(func):
            return self._decompose(func, partial(func._op_dk, COMPOSITE), args, kwargs)
        if is_view(func) or rule.kind in (Kind.VIEW, Kind.CREATES):
            return func(*args, **kwargs)
        if func.overloadpacket.__name__.endswith("_") or "out" in kwargs:
            return self._write(func, args, kwargs)
        dtype = kwargs.get("dtype") or torch.float64
        if is_cast:
            return self._cast(args[0], dtype) if dtype.is_floating_point else args[0].to(dtype)
        if dtype.is_floating_point and dtype is not torch.float64:
            args = [self._cast(args[0], dtype), *args[1:]]
            wide = self._compute(func, rule, args, kwargs | {"dtype": torch.float64})
            return self._cast(wide, dtype)
        return self._compute(func, rule, args, kwargs)

    def _compute(self, func: Overload, rule: Rule, args: Args, kwargs: Arguments) -> Any:
        # A narrower tensor is a constant that the function made or closed over.
        args = _map_floats(Tensor.double, args)
        rule = rule.for_call(args, kwargs)
        if rule.formula:
            result = self._decompose(func, rule.formula, args, kwargs)
            if result is not NotImplemented:
                return result
        if rule.pointwise and (rule.kind is Kind.PIECEWISE or rule.ulps is not None or rule.error):
            return self._elementwise(func, rule, args, kwargs)
        by_kind = {Kind.MOVES: self._move, Kind.SELECTS: self._select, Kind.SUM: self._sum}
        if rule.kind in by_kind:
            return by_kind[rule.kind](func, rule, args, kwargs)
        if not func._schema.is_mutable:
            result = func(
                *(_map_floats(Tensor.clone, args) if written_names(func) else args), **kwargs
            )
            if not any(map(_is_tracked, leaves(result))):
                return result  # a comparison, an index or a Python number
        if func in decomposition_table and func not in self._decomposing:
            return self._decompose(func, decomposition_table[func], args, kwargs)
        raise NoErrorRuleError(f"the oracle has no error rule for {func}: see ops/rules.py")

    def _decompose(
        self, func: Overload, into: Callable[..., Any], args: Args, kwargs: Arguments
    ) -> Any:
        self._decomposing.append(func)
        try:
            with self:
                return into(*args, **kwargs)
        finally:
            self._decomposing.pop()

    def _custom(self, func: Overload, args: Args, kwargs: Arguments) -> Any:
        """A custom operator errs as the ATen operators that it calls do, or as a stable kernel."""
        has_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key(func.name(), "CPU")
        if not has_kernel or func.is_view:
            return func(*args, **kwargs)
        written = [*tensors_of(by_name(func, args, kwargs), written_names(func)).values()]
        before = [tensor.clone() for tensor in written]

        def outputs(change: Callable[[Tensor], Tensor]) -> list[Any]:
            changed = {
                tensor: change(tensor)
                for tensor in leaves((args, kwargs))
                if torch.is_tensor(tensor)
            }
            some_args, some_kwargs = map_tensors(changed.__getitem__, (args, kwargs))
            return [*leaves(func(*some_args, **some_kwargs)), *map(changed.get, written)]

        errors = stable_errors(outputs, self._error, self._arithmetic)
        try:
            result = self._decompose(func, partial(func.redispatch, CPU_KERNEL), args, kwargs)
        except NoErrorRuleError:
            for tensor, values in zip(written, before, strict=True):
                tensor.copy_(values)
            result = func(*args, **kwargs)
        for index, tensor in enumerate([*leaves(result), *written]):
            if _is_tracked(tensor):
                self._store(tensor, torch.maximum(errors[index], self._error(tensor)))
        return result

    def _write(self, func: Overload, args: Args, kwargs: Arguments) -> Tensor:
        """An in-place or `out=` call: its functional form, then a copy."""
        is_out, is_copy = "out" in kwargs, func.overloadpacket is torch.ops.aten.copy_
        target: Tensor = kwargs.pop("out") if is_out else args[0]
        with self:
            result = args[1] if is_copy else getattr(torch.ops.aten, name_of(func))(*args, **kwargs)
        if is_out and target.shape != result.shape:
            self._errors.pop(target.resize_(result.shape).untyped_storage(), None)
        if _is_tracked(target):
            if not _is_tracked(result) or self.dtype(target) != self.dtype(result):
                result = self._cast(result, self.dtype(target))
            elif is_copy:
                result = self._cast(result, torch.float64)  # `_store` takes its errors over
            self._store(target.copy_(result), self._error(result))
            return target
        if target.is_floating_point():
            raise NoErrorRuleError(
                f"{func} writes to a {target.dtype} tensor, which would lose digits: "
                "make that tensor from an input, with zeros_like or new_zeros"
            )
        return target.copy_(result)

    def _constant(self, result: Any) -> Any:
        """Numbers that the device is given, and may have to round."""
        precision = self._arithmetic.precision
        if _is_tracked(result) and (inexact := result.to(precision) != result).any():
            self._store(result, self._arithmetic.rounding(result.abs()).where(inexact, 0.0))
        return result

    def _cast(self, source: Tensor, dtype: torch.dtype) -> Tensor:
        """The values stay float64, and gain the error of rounding to `dtype`."""
        result = source.to(torch.float64, copy=True)
        own_dtype = self.dtype(source) if _is_tracked(source) else torch.float64
        if dtype is torch.float64:
            dtype = own_dtype  # the function sees every tensor as float64, so this is only a copy
        new, old = torch.finfo(dtype), torch.finfo(own_dtype)
        if new.eps > old.eps or new.max < old.max:
            magnitude = result.abs().add_(self._error(source), alpha=1 / self._arithmetic.scale)
            self._store(
                result, self._arithmetic.rounding(magnitude, dtype).add_(self._error(source))
            )
        elif self._has_error(source):
            self._store(result, self._error(source).clone())
        return self.stands_for(result, dtype)

    def _elementwise(self, func: Overload, rule: Rule, args: Args, kwargs: Arguments) -> Tensor:
        function, errors = partial(func, **kwargs), list(map(self._operand_error, args))
        result: Tensor = function(*args)
        error = elementwise_error(rule, function, args, errors, result, self._arithmetic)
        if error is not None:
            self._store(result, error)
        return result

    def _move(self, func: Overload, rule: Rule, args: Args, kwargs: Arguments) -> Any:
        result, errors = func(*args, **kwargs), _map_floats(self._error, args)
        for index, (value, declared) in enumerate(zip(args, func._schema.arguments, strict=False)):
            if isinstance(value, int | float) and str(declared.type) in ("number", "Tensor"):
                errors[index] = self._arithmetic.scalar_error(value)  # a fill value
        if any(map(self._has_error, leaves(args))) or any(isinstance(e, float) for e in errors):
            self._store(result, func(*errors, **kwargs))
        return result

    def _select(self, func: Overload, rule: Rule, args: Args, kwargs: Arguments) -> Any:
        result = func(*args, **kwargs)
        if self._has_error(args[0]):
            ends = args[0] - self._error(args[0]), args[0] + self._error(args[0])
            low, high = (leaves(func(end, *args[1:], **kwargs)) for end in ends)
            for value, least, most in zip(leaves(result), low, high, strict=True):
                if _is_tracked(value):
                    self._store(value, torch.maximum(most - value, value - least))
        return result

    def _sum(self, func: Overload, rule: Rule, args: Args, kwargs: Arguments) -> Any:
        def applied_to(transform: Callable[[Tensor], Tensor]) -> list[Any]:
            return leaves(func(*_map_floats(transform, args), **kwargs))

        arithmetic = self._arithmetic
        unit = arithmetic.unit if rule.atomic else arithmetic.accumulator_unit
        result = func(*args, **kwargs)
        widest = magnitudes = applied_to(torch.abs)
        if any(map(self._has_error, leaves(args))):
            widest = applied_to(lambda value: value.abs().add_(self._error(value)))
        # Zeros are added exactly, so they do not count as terms.
        counts = applied_to(lambda value: value.sign().abs_())
        for total, magnitude, square, count, wide in zip(
            leaves(result), magnitudes, applied_to(torch.square), counts, widest, strict=True
        ):
            if not _is_tracked(total):
                continue
            error = summation_error(total, magnitude, square, count, self._chain).mul_(unit)
            if rule.of_products:
                error.add_(magnitude, alpha=unit)  # each product is rounded too
            error += wide - magnitude
            if unit != arithmetic.unit or rule.of_products:
                error += arithmetic.rounding(total.abs().add_(error, alpha=1 / arithmetic.scale))
            self._store(total, error)
        return result


def _is_tracked(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype is torch.float64


def _map_floats(function: Callable[[Tensor], Tensor], args: Args) -> list[Any]:
    return list(map_tensors(lambda x: function(x) if x.is_floating_point() else x, args))
