"""The one place that decides whether numbers agree."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import agree, describe_tensor, fetch, widened
from torch_conform.ops.rounding import accumulator, underflow, unit_roundoff
from torch_conform.results import facts

# What two right implementations of one elementwise operation may differ by.
_ULPS_BETWEEN_IMPLEMENTATIONS = 4
NO_ERROR = torch.zeros((), dtype=torch.float64, device="cpu")


@dataclass(frozen=True, eq=False)
class Reference:
    """The true value of a result, and how far from it a right device may be."""

    value: Tensor  # float64, on the CPU
    bound: Tensor  # for each element
    dtype: torch.dtype  # what the device must return
    inputs: str = ""

    @staticmethod
    def exactly(values: Tensor) -> "Reference":
        return Reference(widened(values.detach()), NO_ERROR, values.dtype)

    def __getitem__(self, index: Any) -> "Reference":
        return replace(self, value=self.value[index], bound=self.bound[index])


class Difference(str):
    """Says where two values disagree."""

    #: The worst error over its bound; 0 if they must be the same, or differ in something else.
    times_the_bound = 0.0


def assert_equal(actual: Any, expected: Any, what: str = "", *, exact: bool = False) -> None:
    """Compares on the CPU, through nested lists, tuples and dicts. `what` names the value.

    Shapes and dtypes must match, a sparse tensor is no dense one, and NaN equals NaN. The values
    must be within the bound of a `reference(...)`, within a few units in the last place of a plain
    tensor, or with `exact` the same. Only a Python number, or a list of them, can stand for a value
    of any dtype.
    """
    __tracebackhide__ = True
    if problem := difference(actual, expected, what, exact=exact):
        facts.record_times_the_bound(problem.times_the_bound)
        raise AssertionError(str(problem))


def difference(
    actual: Any, expected: Any, what: str = "", *, exact: bool = False
) -> Difference | None:
    """Describes the first place where the two disagree, or returns None."""
    if isinstance(actual, Reference):
        actual, expected = expected, actual
    problem: str | None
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
    return _reworded(problem, f"{what}: {problem}" if what else problem) if problem else None


def _reworded(problem: str, text: str) -> Difference:
    """The text, with what is known of the problem's size."""
    found = Difference(text)
    found.times_the_bound = getattr(problem, "times_the_bound", 0.0)
    return found


def _is_nan(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _first_difference(
    actual: Any, expected: Any, keys: Sequence[Any], what: str, exact: bool
) -> Difference | None:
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
    layout = expected.layout if isinstance(expected, Tensor) else torch.strided
    if not is_literal and actual.layout is not layout:
        return f"the layout is {actual.layout}, expected {layout}"
    got = _plain(actual)
    wanted = expected
    if not isinstance(expected, Reference):
        wanted = _as_reference(expected, got.dtype if is_literal else expected.dtype, exact)
    if exact:
        rounded = wanted.value.to(wanted.dtype).to(wanted.value.dtype)
        wanted = replace(wanted, value=rounded, bound=NO_ERROR)
    problem: str | None
    if got.shape != wanted.value.shape:
        problem = f"the shape is {list(got.shape)}, expected {list(wanted.value.shape)}"
    elif got.dtype != wanted.dtype:
        problem = f"the dtype is {got.dtype}, expected {wanted.dtype}"
    elif not (problem := _value_difference(got, wanted)):
        return None
    inputs = f"\ninputs: {wanted.inputs}" if wanted.inputs else ""
    result = f"result: {describe_tensor(actual)} on {actual.device}"
    return _reworded(problem, f"{problem}\n{result}{inputs}")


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
    return fetch(tensor).to_dense()


def _as_reference(expected: Tensor, dtype: torch.dtype, exact: bool) -> Reference:
    value = widened(_plain(expected))
    if exact or not (dtype.is_floating_point or dtype.is_complex):
        return Reference(value, NO_ERROR, dtype)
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
    if not worst < torch.inf:
        return text
    found = Difference(f"{text}, {worst:.3g} times the bound of {bound[place].item():.3g}")
    found.times_the_bound = worst
    return found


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
