"""The error of an elementwise operator's result, from the errors of its operands."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_conform.oracle import rules
from torch_conform.oracle.rounding import Arithmetic

#: How far off an operand may be. None if it is exact.
Slack = Tensor | float | None


def elementwise_error(
    name: str,
    function: Callable[..., Tensor],
    operands: Sequence[Any],
    slacks: Sequence[Slack],
    result: Tensor,
    arithmetic: Arithmetic,
) -> Tensor | None:
    """`function(*operands)` is `result`, and `name` is its name in the tables of rules."""
    ulps = rules.APPROXIMATE.get(name, 0)
    if ulps > 2:
        # Fast library functions round their argument once while they reduce its range.
        slacks = [
            _total(slack, operand.abs() * arithmetic.accumulator_unit)
            if isinstance(operand, Tensor) and operand.is_floating_point()
            else slack
            for operand, slack in zip(operands, slacks, strict=True)
        ]
    inherited = _inherited(name, function, operands, slacks, result)
    if name in rules.EXACT:
        return None if inherited is None else torch.zeros_like(result).add_(inherited)
    magnitude = result.abs()
    if inherited is not None:
        magnitude.add_(inherited, alpha=1 / arithmetic.scale)
    error = arithmetic.rounding(magnitude)
    if ulps:
        error.add_(magnitude, alpha=2 * ulps * arithmetic.accumulator_unit)
    if name in rules.ABSOLUTE:
        error += 2 * rules.ABSOLUTE[name] * arithmetic.accumulator_unit
    return error if inherited is None else error.add_(inherited)


def lerp_error(
    operands: Sequence[Any], slacks: Sequence[Slack], result: Tensor, arithmetic: Arithmetic
) -> Tensor:
    """Decomposed, `start` would appear twice and its error would grow where it shrinks."""
    start, end, weight = operands
    start_slack, end_slack, weight_slack = (0.0 if slack is None else slack for slack in slacks)
    distance = (end - start).abs() + (start_slack + end_slack) / arithmetic.scale
    inherited: Tensor = weight_slack * distance + abs(1 - weight) * start_slack
    inherited = inherited + abs(weight) * end_slack
    # The difference is rounded, and so is its product with the weight.
    own: Tensor = arithmetic.rounding(distance) * abs(weight)
    own += arithmetic.rounding(distance * abs(weight))
    own = own + arithmetic.rounding(result.abs() + inherited / arithmetic.scale)
    return own.add(inherited)


def _total(*slacks: Any) -> Any:
    present = [slack for slack in slacks if slack is not None]
    return sum(present[1:], present[0]) if present else None


def _inherited(
    name: str,
    function: Callable[..., Tensor],
    operands: Sequence[Any],
    slacks: Sequence[Any],
    result: Tensor,
) -> Any:
    if all(slack is None for slack in slacks):
        return None
    # The commonest operators have closed forms, which are quicker than trying the ends.
    if name in ("add", "sub", "neg") and len(operands) <= 2:
        return _total(*slacks)
    if name == "mul":
        (a, b), (a_slack, b_slack) = operands, slacks
        return _total(
            None if a_slack is None else a_slack * _total(_size(b), b_slack),
            None if b_slack is None else b_slack * _size(a),
        )
    error = _at_ends(name, function, operands, slacks, result)
    return _between_ends(name, operands, slacks, error)


def _size(operand: Any) -> Any:
    return operand.double().abs() if isinstance(operand, Tensor) else abs(operand)


def _at_ends(
    name: str,
    function: Callable[..., Tensor],
    operands: Sequence[Any],
    slacks: Sequence[Any],
    result: Tensor,
) -> Tensor:
    """Moves the operands to the ends of their intervals, and sees what that does."""
    ends = [
        [operand] if slack is None else [operand - slack, operand + slack]
        for operand, slack in zip(operands, slacks, strict=True)
    ]
    if name in rules.DOMAINS:
        ends[0] = [end.clamp_(*rules.DOMAINS[name]) for end in ends[0]]
    if name == "pow" and slacks[1] is not None:
        ends[1].append(operands[1])  # a negative base has a power only where the exponent is whole
    error = torch.zeros_like(result)
    for corner in itertools.product(*ends):
        # NaN is an end outside the function's domain.
        moved = function(*corner).sub_(result).abs_().nan_to_num_(nan=0.0, posinf=torch.inf)
        torch.maximum(error, moved, out=error)
    return error


def _between_ends(name: str, operands: Sequence[Any], slacks: Sequence[Any], error: Tensor) -> Any:
    """Allows for the poles and peaks that an interval may hold."""
    index = 1 if name == "div" else 0
    operand, slack = operands[index], slacks[index]
    if not isinstance(slack, Tensor):
        return error
    if name in ("div", "reciprocal"):
        return error.masked_fill_(slack > operand.abs(), torch.inf)
    if name == "pow":
        # The other end shows no more than 2^exponent - 1 of a fall to zero.
        at_zero = (torch.zeros_like(error) ** operands[1] - operand ** operands[1]).abs_()
        return torch.where(slack > operand.abs(), torch.fmax(error, at_zero), error)
    if name in ("sin", "cos"):
        return error.masked_fill_(slack > 1, 2.0)
    if name == "tan":
        to_pole = (operand.remainder(math.pi) - math.pi / 2).abs_()
        return error.masked_fill_(slack > to_pole, torch.inf)
    return error
