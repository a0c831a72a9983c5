"""Running error analysis: beside each float64 tensor, how far a device may be from it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from torch_conform.oracle import rules
from torch_conform.oracle.rounding import accumulator, summation_error, underflow, unit_roundoff

Operator = torch._ops.OpOverload
Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
# float64 cannot resolve its own rounding errors, so those are tracked this much larger.
_FLOAT64_MAGNIFICATION = 2.0**20


class NoErrorRuleError(Exception):
    """The reference used an operator whose error the oracle cannot bound."""


def _is_tracked(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype is torch.float64


def _map_tracked(function: Callable[[Tensor], Any], tree: Any) -> Any:
    return tree_map(lambda value: function(value) if _is_tracked(value) else value, tree)


class ErrorTracker(TorchDispatchMode):
    """While active, bounds the error of a device that rounds each result to `precision`.

    Errors are kept by storage, so views and in-place writes need no rules of their own.
    """

    def __init__(self, precision: torch.dtype, chain: int | None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._precision = precision
        self._chain = chain
        self._scale = _FLOAT64_MAGNIFICATION if precision is torch.float64 else 1.0
        # In float64 the reference errs as much as the device does.
        doubling = 2 if precision is torch.float64 else 1
        self._unit = unit_roundoff(precision) * self._scale * doubling
        self._wide_unit = unit_roundoff(accumulator(precision)) * self._scale * doubling
        self._errors = WeakIdKeyDictionary()
        self._dtypes = WeakIdKeyDictionary()
        self._decomposing: list[Operator] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes seconds

    def error(self, tensor: Tensor) -> Tensor:
        return self._error(tensor) / self._scale

    def dtype(self, tensor: Tensor) -> torch.dtype:
        """The dtype that this tensor has on the device."""
        dtype: torch.dtype = self._dtypes.get(tensor.untyped_storage(), self._precision)
        return dtype

    def stands_for(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        self._dtypes[tensor.untyped_storage()] = dtype
        return tensor

    def _has_error(self, value: object) -> bool:
        return isinstance(value, Tensor) and value.untyped_storage() in self._errors

    def _error(self, tensor: Tensor) -> Tensor:
        if not self._has_error(tensor):
            return torch.zeros((), dtype=torch.float64).expand(tensor.shape)
        errors: Tensor = self._errors[tensor.untyped_storage()]
        return errors.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def _store(self, tensor: Tensor, error: Tensor) -> None:
        storage = tensor.untyped_storage()
        if storage not in self._errors:
            self._errors[storage] = torch.zeros(storage.nbytes() // 8, dtype=torch.float64)
        self._error(tensor).copy_(error).nan_to_num_(nan=0.0, posinf=torch.inf)

    def _store_all(self, results: Any, errors: Any) -> Any:
        for result, error in zip(tree_leaves(results), tree_leaves(errors), strict=True):
            if _is_tracked(result):
                self._store(result, error)
        return results

    def _rounding(self, value: Tensor) -> Tensor:
        return value.abs().mul_(self._unit).add_(underflow(self._precision) * self._scale)

    def __torch_dispatch__(
        self, func: Operator, types: Any, args: Arguments = (), kwargs: Keywords | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__
        if func.namespace not in ("aten", "prims") or not any(
            map(_is_tracked, tree_leaves((args, kwargs)))
        ):
            return func(*args, **kwargs)
        if func.namespace == "prims":
            return self._decompose(func, vars(func)["impl_aten"], args, kwargs)
        # Before views: `reshape` and its like are declared as views, but may copy.
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE):
            return self._decompose(func, partial(func._op_dk, _COMPOSITE), args, kwargs)
        if func.is_view or torch.Tag.inplace_view in func.tags or name in rules.CREATIONS:
            return func(*args, **kwargs)
        if name.endswith("_") or "out" in kwargs:
            return self._write(func, args, kwargs)
        if name == "_to_copy" and kwargs.get("dtype", torch.float64).is_floating_point:
            return self._cast(args[0], kwargs.get("dtype", torch.float64))
        if name in ("add", "sub") and kwargs.get("alpha", 1) != 1:
            with self:
                return func.overloadpacket(args[0], args[1] * kwargs["alpha"])
        if name in rules.DECOMPOSITIONS:
            return self._decompose(func, rules.DECOMPOSITIONS[name], args, kwargs)
        if rule := self._rule_for(name):
            return rule(func, args, kwargs)
        return self._by_torch_decomposition(func, args, kwargs)

    def _rule_for(self, name: str) -> Callable[[Operator, Arguments, Keywords], Any] | None:
        if name in rules.MOVES:
            return self._move
        if name in rules.EXTREMA:
            return self._extremum
        if name in rules.SUMS:
            return self._sum
        if name in rules.EXACT or name in rules.CORRECTLY_ROUNDED or name in rules.APPROXIMATE:
            return self._elementwise
        return self._lerp if name == "lerp" else None

    def _by_torch_decomposition(self, func: Operator, args: Arguments, kwargs: Keywords) -> Any:
        if not func._schema.is_mutable:
            # Some operators update an argument without saying so, so they get copies.
            probe_args, probe_kwargs = tree_map_only(Tensor, Tensor.clone, (args, kwargs))
            result = func(*probe_args, **probe_kwargs)
            if not any(map(_is_tracked, tree_leaves(result))):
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
        target: Tensor = kwargs.pop("out") if "out" in kwargs else args[0]
        if name == "copy":
            result = args[1]
            narrows = _is_tracked(target) and self.dtype(target) != self._precision
            if narrows and _is_tracked(result):
                result = self._cast(result, self.dtype(target))
        else:
            with self:
                result = getattr(torch.ops.aten, name)(*args, **kwargs)
        if _is_tracked(target):
            self._store(target, self._error(result).clone())
        return target.copy_(result)

    def _cast(self, source: Tensor, dtype: torch.dtype) -> Tensor:
        """The values stay float64, and gain the error of rounding to `dtype`."""
        result = source.clone()
        rounding = source.abs() * unit_roundoff(dtype) + underflow(dtype)
        widens = torch.promote_types(self.dtype(source), dtype) is dtype
        self._store(result, self._error(source) + (0 if widens else rounding * self._scale))
        return self.stands_for(result, dtype)

    def _move(self, func: Operator, args: Arguments, kwargs: Keywords) -> Any:
        result = func(*args, **kwargs)
        fills = [index for index, arg in enumerate(args) if _is_scalar_argument(func, index, arg)]
        exact_fill = [0 if index in fills else arg for index, arg in enumerate(args)]
        floats_as_errors = tree_map(
            lambda value: (
                self._error(value).contiguous()
                if isinstance(value, Tensor) and value.is_floating_point()
                else value
            ),
            exact_fill,
        )
        errors = func(*floats_as_errors, **kwargs)
        if any(args[index] not in (0, 1, -1) for index in fills) and _is_tracked(result):
            # A fill value is rounded to the tensor's dtype.
            filled = func(*_map_tracked(torch.zeros_like, args), **kwargs)
            errors = errors + filled.abs() * self._unit
        return self._store_all(result, errors)

    def _extremum(self, func: Operator, args: Arguments, kwargs: Keywords) -> Any:
        largest = getattr(torch.ops.aten, rules.EXTREMA[func.overloadpacket.__name__])
        errors = largest(*_map_tracked(self._error, args), **kwargs)
        return self._store_all(func(*args, **kwargs), errors)

    def _sum(self, func: Operator, args: Arguments, kwargs: Keywords) -> Any:
        def applied_to(transform: Callable[[Tensor], Tensor]) -> list[Any]:
            return tree_leaves(func(*_map_tracked(transform, args), **kwargs))

        result = func(*args, **kwargs)
        totals, magnitudes = tree_leaves(result), applied_to(torch.abs)
        squares = applied_to(torch.square)
        plain_sum = func.overloadpacket is torch.ops.aten.sum
        if plain_sum:
            counts = [torch.tensor(args[0].numel() / max(result.numel(), 1), dtype=torch.float64)]
        else:
            counts = applied_to(torch.ones_like)
        if any(map(self._has_error, args)):
            widest = applied_to(lambda value: value.abs() + self._error(value))
        else:
            widest = magnitudes
        for total, magnitude, square, count, wide in zip(
            totals, magnitudes, squares, counts, widest, strict=True
        ):
            if _is_tracked(total):
                own = summation_error(total, magnitude, square, count, self._chain)
                if not plain_sum:
                    own += magnitude  # each product is rounded too
                self._store(total, wide - magnitude + own * self._wide_unit + self._rounding(total))
        return result

    def _elementwise(self, func: Operator, args: Arguments, kwargs: Keywords) -> Tensor:
        """Moves each operand to both ends of its interval, and sees what that does."""
        name = func.overloadpacket.__name__
        result: Tensor = func(*args, **kwargs)
        error = torch.zeros_like(result) if name in rules.EXACT else self._rounding(result)
        ulps = rules.APPROXIMATE.get(name, 0)
        if ulps:
            error += result.abs() * (2 * ulps * self._wide_unit)
        for index, operand in enumerate(args):
            slack = self._slack(operand, reduced=ulps > 2)
            if slack is None:
                continue
            moved = [
                (func(*args[:index], end, *args[index + 1 :], **kwargs) - result).abs_()
                for end in (operand + slack, operand - slack)
            ]
            # NaN is an end outside the function's domain.
            error += torch.fmax(*moved).nan_to_num_(nan=0.0, posinf=torch.inf)
            if (name, index) in (("div", 1), ("reciprocal", 0), ("rsqrt", 0)):
                error.masked_fill_(torch.as_tensor(slack > abs(operand)), torch.inf)
        self._store(result, error)
        return result

    def _slack(self, operand: Any, reduced: bool) -> Any:
        """How far off an operand may be, or None if it is exact."""
        if isinstance(operand, float):
            as_stored = torch.tensor(operand, dtype=torch.float64).to(self._precision).item()
            return None if as_stored == operand else abs(operand) * self._unit
        slack = self._error(operand) if self._has_error(operand) else None
        if reduced and _is_tracked(operand):
            # Fast library functions round their argument once while they reduce its range.
            return operand.abs() * self._wide_unit + (0 if slack is None else slack)
        return slack

    def _lerp(self, func: Operator, args: Arguments, kwargs: Keywords) -> Tensor:
        """Decomposed, `start` would appear twice and its error would grow where it shrinks."""
        start, end, weight = args
        result: Tensor = func(*args, **kwargs)
        inherited = abs(1 - weight) * self._error(start) + abs(weight) * self._error(end)
        distance = (end - start).abs()
        if self._has_error(weight):
            inherited = inherited + self._error(weight) * distance
        # The difference, the weight and their product are each rounded.
        own = 3 * self._rounding(distance * abs(weight)) + self._rounding(result)
        self._store(result, inherited + own)
        return result


def _is_scalar_argument(func: Operator, index: int, value: object) -> bool:
    declared = func._schema.arguments[index].type
    return isinstance(value, int | float) and declared.kind() in ("NumberType", "TensorType")
