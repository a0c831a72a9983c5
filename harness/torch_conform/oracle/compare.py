"""The one place that decides whether numbers agree."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torch_conform.oracle.inputs import describe_tensor
from torch_conform.oracle.reference import Reference
from torch_conform.oracle.rounding import accumulator, underflow, unit_roundoff, widened
from torch_conform.results import facts

# What two right implementations of one elementwise operation may differ by.
_ULPS_BETWEEN_IMPLEMENTATIONS = 4


def assert_equal(actual: Any, expected: Any, what: str = "", *, exact: bool = False) -> None:
    """Compares on the CPU, through nested lists, tuples and dicts. `what` names the value.

    Shapes and dtypes must match, and NaN equals NaN. The values must be within the bound of a
    `reference(...)`, within a few units in the last place of a plain tensor, or with `exact`
    the same. Only a Python number, or a list of them, can stand for a value of any dtype.
    """
    __tracebackhide__ = True
    if problem := difference(actual, expected, what, exact=exact):
        raise AssertionError(problem)


def difference(actual: Any, expected: Any, what: str = "", *, exact: bool = False) -> str | None:
    """Describes the first place where the two disagree, or returns None."""
    if isinstance(actual, Reference):
        actual, expected = expected, actual
    if isinstance(actual, Tensor) or isinstance(expected, Tensor | Reference):
        problem = _tensor_difference(actual, expected, exact)
    elif isinstance(actual, Mapping) and isinstance(expected, Mapping):
        if actual.keys() == expected.keys():
            return _first_difference(actual, expected, list(expected), what, exact)
        problem = f"the keys are {list(actual)}, expected {list(expected)}"
    elif isinstance(actual, list | tuple) and isinstance(expected, list | tuple):
        if len(actual) == len(expected):
            return _first_difference(actual, expected, range(len(expected)), what, exact)
        problem = f"there are {len(actual)} items, expected {len(expected)}"
    else:
        same = actual == expected or (_is_nan(actual) and _is_nan(expected))
        problem = None if same else f"got {actual!r}, expected {expected!r}"
    return f"{what}: {problem}" if problem and what else problem


def agree(first: Tensor, second: Tensor) -> Tensor:
    """Where the two are equal, or both NaN."""
    return (first == second) | ((first != first) & (second != second))


def identical(first: Tensor, second: Tensor) -> bool:
    """In shape, dtype and values. The sign of a zero and the payload of a NaN do not count."""
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    return torch.equal(first, second) or bool(agree(first, second).all())


def _is_nan(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _first_difference(
    actual: Any, expected: Any, keys: Sequence[Any], what: str, exact: bool
) -> str | None:
    problems = (
        difference(actual[key], expected[key], f"{what}[{key!r}]", exact=exact) for key in keys
    )
    return next(filter(None, problems), None)


def _tensor_difference(actual: Any, expected: Any, exact: bool) -> str | None:
    is_literal = not isinstance(expected, Tensor | Reference)
    try:
        if not isinstance(actual, Tensor):
            actual = _literal(actual, like=expected.dtype).to(expected.dtype)
        elif is_literal:
            expected = _literal(expected, like=actual.dtype)
    except (TypeError, ValueError, RuntimeError):
        return f"got {_brief(actual)}, expected {_brief(expected)}"
    got = _plain(actual)
    wanted = expected
    if not isinstance(expected, Reference):
        wanted = _as_reference(expected, got.dtype if is_literal else expected.dtype, exact)
    if exact:
        rounded = wanted.value.to(wanted.dtype).to(wanted.value.dtype)
        wanted = replace(wanted, value=rounded, bound=torch.zeros(()))
    problem: str | None
    if got.shape != wanted.value.shape:
        problem = f"the shape is {list(got.shape)}, expected {list(wanted.value.shape)}"
    elif got.dtype != wanted.dtype:
        problem = f"the dtype is {got.dtype}, expected {wanted.dtype}"
    elif not (problem := _value_difference(got, wanted)):
        return None
    inputs = f"\ninputs: {wanted.inputs}" if wanted.inputs else ""
    return f"{problem}\nresult: {describe_tensor(actual)} on {actual.device}{inputs}"


def _literal(value: Any, like: torch.dtype) -> Tensor:
    """Python numbers as a tensor, losing none of their digits."""
    natural = torch.as_tensor(value, device="cpu")
    if like.is_complex or natural.is_complex():
        return torch.as_tensor(value, dtype=torch.complex128, device="cpu")
    if like.is_floating_point:
        return torch.as_tensor(value, dtype=torch.float64, device="cpu")
    if not torch.equal(natural.to(like).to(natural.dtype), natural):
        raise ValueError(f"{value} is no {like}")
    return natural.to(like)


def _brief(value: Any) -> str:
    if isinstance(value, Reference):
        return f"a tensor of shape {list(value.value.shape)}"
    return describe_tensor(value) if isinstance(value, Tensor) else repr(value)


def _plain(tensor: Tensor) -> Tensor:
    return tensor.detach().cpu().to_dense().resolve_conj().resolve_neg()


def _as_reference(expected: Tensor, dtype: torch.dtype, exact: bool) -> Reference:
    value = widened(_plain(expected))
    if exact or not (dtype.is_floating_point or dtype.is_complex):
        return Reference(value, torch.zeros(()), dtype)
    real = dtype.to_real()
    relative = 2 * max(
        unit_roundoff(real), _ULPS_BETWEEN_IMPLEMENTATIONS * unit_roundoff(accumulator(real))
    )
    return Reference(value, value.abs() * relative + 2 * underflow(real), dtype)


def _value_difference(got: Tensor, wanted: Reference) -> str | None:
    actual, value = widened(got), wanted.value
    bound = wanted.bound.expand(value.shape)
    share = _share_of_bound(actual, value, bound, got.dtype)
    worst = share.max().item() if share.numel() else 0.0
    if worst <= 1:
        facts.record_bound_used(worst)
        if bound.numel() and bound.max() == torch.inf:
            facts.label("some values were too ill-conditioned to have an error bound")
        return None
    place = tuple(int(index) for index in torch.unravel_index(share.argmax(), share.shape))
    digits = ".9g" if got.is_floating_point() and got.dtype is not torch.float64 else ""
    text = (
        f"{int((share > 1).sum()):,} of {share.numel():,} elements are wrong; worst at "
        f"{list(place)}: got {actual[place].item():{digits}}, "
        f"expected {value[place].item():{digits}}"
    )
    if worst < torch.inf:
        text += f", {worst:.3g} times the bound of {bound[place].item():.3g}"
    return text


def wrong_elements(got: Tensor, wanted: Reference) -> Tensor | None:
    """A mask, or None if the shapes differ."""
    if got.shape != wanted.value.shape:
        return None
    return _share_of_bound(widened(got), wanted.value, wanted.bound, got.dtype) > 1


def _share_of_bound(actual: Tensor, value: Tensor, bound: Tensor, dtype: torch.dtype) -> Tensor:
    """Each element's error over its bound: above 1 is wrong."""
    if not (dtype.is_floating_point or dtype.is_complex):
        return torch.where(actual == value, 0.0, torch.inf)
    share = (actual - value).abs().div_(bound)
    if share.sum().isfinite():
        return share
    same = agree(actual, value)
    share.nan_to_num_(nan=torch.inf, posinf=torch.inf)
    if not actual.is_complex():
        largest = torch.finfo(dtype).max
        overflowed = actual.isinf() & (value * actual.sign() + bound > largest) & value.isfinite()
        same |= overflowed
    return share.masked_fill(same, 0.0)
