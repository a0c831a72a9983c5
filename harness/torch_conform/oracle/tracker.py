"""Running error analysis: beside each float64 tensor, how far a device may be from it."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from torch_conform.oracle import rules
from torch_conform.oracle.calls import (
    COMPOSITE,
    Arguments,
    Keywords,
    Operator,
    accumulates,
    fills_its_storage,
    flat,
    holds,
    is_composite,
    is_tracked,
    is_view,
    lie_alike,
    map_floats,
)
from torch_conform.oracle.elementwise import Slack, elementwise_error, lerp_error
from torch_conform.oracle.rounding import Arithmetic, summation_error


class NoErrorRuleError(Exception):
    """The reference did something whose error the oracle cannot bound."""


class ErrorTracker(TorchDispatchMode):
    """While active, bounds the error of a device that rounds each result to `precision`.

    Errors are kept by storage, so views and in-place writes need no rules of their own.
    """

    def __init__(self, precision: torch.dtype, chain: int | None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._arithmetic = Arithmetic(precision)
        self._chain = chain
        self._errors: WeakKeyDictionary[torch.UntypedStorage, Tensor] = WeakKeyDictionary()
        self._dtypes: WeakKeyDictionary[torch.UntypedStorage, torch.dtype] = WeakKeyDictionary()
        self._decomposing: list[Operator] = []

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

    def _slack(self, operand: Any) -> Slack:
        if isinstance(operand, float):
            return self._arithmetic.scalar_error(operand) or None
        return self._error(operand) if self._has_error(operand) else None

    def _store(self, tensor: Tensor, error: Tensor) -> None:
        """Takes `error` over: nothing else may use it afterwards."""
        if not error.sum().item() < torch.inf:
            # Infinity and NaN must be matched exactly. A number that came of them may be anything.
            error = error.nan_to_num(torch.inf, torch.inf).where(tensor.isfinite(), 0.0)
        storage = tensor.untyped_storage()
        if fills_its_storage(tensor) and fills_its_storage(error) and lie_alike(tensor, error):
            self._errors[storage] = error
            return
        if storage not in self._errors:
            self._errors[storage] = torch.zeros(storage.nbytes() // 8, dtype=torch.float64)
        self._error(tensor).copy_(error)

    def __torch_dispatch__(
        self, func: Operator, types: Any, args: Arguments = (), kwargs: Keywords | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__
        tracks = any(map(is_tracked, flat((*args, *kwargs.values()))))
        if name in rules.CONSTANTS and not (tracks and name == "_to_copy"):
            return self._constant(func, args, kwargs)
        if func.namespace not in ("aten", "prims") or not tracks:
            return func(*args, **kwargs)
        if func.namespace == "prims":
            return self._decompose(func, vars(func)["impl_aten"], args, kwargs)
        # Before views: `reshape` and its like are declared as views, but may copy.
        if is_composite(func):
            return self._decompose(func, partial(func._op_dk, COMPOSITE), args, kwargs)
        if is_view(func) or name in rules.CREATIONS:
            return func(*args, **kwargs)
        if name.endswith("_") or "out" in kwargs:
            return self._write(func, args, kwargs)
        dtype = kwargs.get("dtype") or torch.float64
        if name == "_to_copy":
            return self._cast(args[0], dtype) if dtype.is_floating_point else args[0].to(dtype)
        if dtype.is_floating_point and dtype is not torch.float64:
            args = [self._cast(args[0], dtype), *args[1:]]
            wide = self._compute(func, args, kwargs | {"dtype": torch.float64})
            return self._cast(wide, dtype)
        return self._compute(func, args, kwargs)

    def _compute(self, func: Operator, args: Arguments, kwargs: Keywords) -> Any:
        name = func.overloadpacket.__name__
        # A narrower tensor is a constant that the function made or closed over.
        args = map_floats(Tensor.double, args)
        if name in rules.DECOMPOSITIONS:
            result = self._decompose(func, rules.DECOMPOSITIONS[name], args, kwargs)
            if result is not NotImplemented:
                return result
        if name in rules.ELEMENTWISE or name == "lerp":
            return self._elementwise(func, args, kwargs)
        if name in rules.MOVES and not accumulates(name, args, kwargs):
            return self._move(func, args, kwargs)
        if name in rules.SUMS or name in rules.PRODUCT_SUMS or name in rules.SCATTERED_SUMS:
            return self._sum(func, args, kwargs)
        if name in rules.SELECTIONS:
            return self._select(func, args, kwargs)
        if not func._schema.is_mutable:
            # Batch norm updates its running statistics without saying so, so it gets copies.
            result = func(*(map_floats(Tensor.clone, args) if "norm" in name else args), **kwargs)
            if not any(map(is_tracked, flat([result]))):
                return result  # a comparison, an index or a Python number
        if func in decomposition_table and func not in self._decomposing:
            return self._decompose(func, decomposition_table[func], args, kwargs)
        raise NoErrorRuleError(f"the oracle has no error rule for {func}: see oracle/rules.py")

    def _decompose(
        self, func: Operator, into: Callable[..., Any], args: Arguments, kwargs: Keywords
    ) -> Any:
        self._decomposing.append(func)
        try:
            with self:
                return into(*args, **kwargs)
        finally:
            self._decomposing.pop()

    def _write(self, func: Operator, args: Arguments, kwargs: Keywords) -> Tensor:
        """An in-place or `out=` call: its functional form, then a copy."""
        name = func.overloadpacket.__name__.removesuffix("_")
        is_out = "out" in kwargs
        target: Tensor = kwargs.pop("out") if is_out else args[0]
        if name == "copy":
            result = args[1]
        else:
            with self:
                result = getattr(torch.ops.aten, name)(*args, **kwargs)
        if is_out and target.shape != result.shape:
            self._errors.pop(target.resize_(result.shape).untyped_storage(), None)
        if is_tracked(target):
            if not is_tracked(result) or self.dtype(target) != self.dtype(result):
                result = self._cast(result, self.dtype(target))
            elif name == "copy":
                result = self._cast(result, torch.float64)  # `_store` takes its errors over
            target.copy_(result)
            self._store(target, self._error(result))
            return target
        if target.is_floating_point():
            raise NoErrorRuleError(
                f"{func} writes to a {target.dtype} tensor, which would lose digits: "
                "make that tensor from an input, with zeros_like or new_zeros"
            )
        return target.copy_(result)

    def _constant(self, func: Operator, args: Arguments, kwargs: Keywords) -> Any:
        result = func(*args, **kwargs)
        if is_tracked(result) and (error := self._arithmetic.constant_error(result)).any():
            self._store(result, error)
        return result

    def _cast(self, source: Tensor, dtype: torch.dtype) -> Tensor:
        """The values stay float64, and gain the error of rounding to `dtype`."""
        result = source.to(torch.float64, copy=True)
        own_dtype = self.dtype(source) if is_tracked(source) else torch.float64
        if dtype is torch.float64:
            dtype = own_dtype  # the function sees every tensor as float64, so this is only a copy
        if holds(dtype, own_dtype):
            if self._has_error(source):
                self._store(result, self._error(source).clone())
        else:
            magnitude = result.abs().add_(self._error(source), alpha=1 / self._arithmetic.scale)
            rounding = self._arithmetic.rounding(magnitude, dtype)
            self._store(result, rounding.add_(self._error(source)))
        return self.stands_for(result, dtype)

    def _elementwise(self, func: Operator, args: Arguments, kwargs: Keywords) -> Tensor:
        name = func.overloadpacket.__name__
        result: Tensor = func(*args, **kwargs)
        slacks = list(map(self._slack, args))
        if name == "lerp":
            self._store(result, lerp_error(args, slacks, result, self._arithmetic))
            return result
        function = partial(func, **kwargs)
        error = elementwise_error(name, function, args, slacks, result, self._arithmetic)
        if error is not None:
            self._store(result, error)
        return result

    def _move(self, func: Operator, args: Arguments, kwargs: Keywords) -> Tensor:
        result: Tensor = func(*args, **kwargs)
        errors = map_floats(self._error, args)
        for index, (value, declared) in enumerate(zip(args, func._schema.arguments, strict=False)):
            if isinstance(value, int | float) and str(declared.type) in ("number", "Tensor"):
                errors[index] = self._arithmetic.scalar_error(value)  # a fill value
        if any(map(self._has_error, flat(args))) or any(isinstance(e, float) for e in errors):
            self._store(result, func(*errors, **kwargs))
        return result

    def _select(self, func: Operator, args: Arguments, kwargs: Keywords) -> Any:
        result = func(*args, **kwargs)
        if self._has_error(args[0]):
            slack = self._error(args[0])
            low, high = (
                func(end, *args[1:], **kwargs) for end in (args[0] - slack, args[0] + slack)
            )
            for value, least, most in zip(*(flat([r]) for r in (result, low, high)), strict=True):
                if is_tracked(value):
                    self._store(value, torch.maximum(most - value, value - least))
        return result

    def _sum(self, func: Operator, args: Arguments, kwargs: Keywords) -> Any:
        def applied_to(transform: Callable[[Tensor], Tensor]) -> list[Any]:
            return flat([func(*map_floats(transform, args), **kwargs)])

        name, arithmetic = func.overloadpacket.__name__, self._arithmetic
        unit = arithmetic.unit if name in rules.SCATTERED_SUMS else arithmetic.accumulator_unit
        result = func(*args, **kwargs)
        magnitudes = applied_to(torch.abs)
        widest = magnitudes
        if any(map(self._has_error, flat(args))):
            widest = applied_to(lambda value: value.abs().add_(self._error(value)))
        # Zeros are added exactly, so they do not count as terms.
        counts = applied_to(lambda value: value.sign().abs_())
        for total, magnitude, square, count, wide in zip(
            flat([result]), magnitudes, applied_to(torch.square), counts, widest, strict=True
        ):
            if not is_tracked(total):
                continue
            error = summation_error(total, magnitude, square, count, self._chain).mul_(unit)
            if name in rules.PRODUCT_SUMS:
                error.add_(magnitude, alpha=unit)  # each product is rounded too
            error += wide - magnitude
            if unit != arithmetic.unit or name in rules.PRODUCT_SUMS:
                error += arithmetic.rounding(total.abs().add_(error, alpha=1 / arithmetic.scale))
            self._store(total, error)
        return result
