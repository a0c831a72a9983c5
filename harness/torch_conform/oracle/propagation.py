"""The error of one kernel, from the errors of its operands."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import is_inexact
from torch_conform.ops.elementwise import total
from torch_conform.ops.rounding import Arithmetic
from torch_conform.ops.rules import OTHER_ULPS, POLYNOMIAL_ULPS, Args, Rule
from torch_conform.oracle.random_errors import RandomErrors, change_without_jumps

_PROBES = 16


def elementwise_error(
    rule: Rule,
    function: Callable[..., Tensor],
    operands: Args,
    errors: Args,
    result: Tensor,
    arithmetic: Arithmetic,
) -> Tensor | None:
    """`function(*operands)` is `result`. The error of an exact operand, or result, is None."""
    if rule.error:
        return rule.error(operands, errors, result, arithmetic)
    ulps, unit = rule.ulps or 0, arithmetic.accumulator_unit
    if ulps > 2:
        # Fast library functions round their argument once while they reduce its range.
        errors = [
            total(error, x.abs() * unit)
            if isinstance(x, Tensor) and x.is_floating_point()
            else error
            for x, error in zip(operands, errors, strict=True)
        ]
    inherited = _inherited(rule, function, operands, errors, result)
    if rule.is_exact:
        return None if inherited is None else torch.zeros_like(result).add_(inherited)
    magnitude = result.abs()
    if inherited is not None:
        magnitude.add_(inherited, alpha=1 / arithmetic.scale)
    error = arithmetic.rounding(magnitude)
    if ulps:
        error.add_(magnitude, alpha=2 * ulps * unit)
    if rule.short_polynomial:
        error += 2 * POLYNOMIAL_ULPS * unit
    return error if inherited is None else error.add_(inherited)


def _inherited(
    rule: Rule, function: Callable[..., Tensor], operands: Args, errors: Args, result: Tensor
) -> Any:
    """Moves the operands to the ends of their intervals, and sees what that does."""
    if all(error is None for error in errors):
        return None
    if rule.inherits and len(operands) <= 2:
        return rule.inherits(operands, errors)
    pairs = zip(operands, errors, strict=True)
    ends = [[x] if error is None else [x - error, x + error] for x, error in pairs]
    if rule.domain:
        ends[0] = [end.clamp_(*rule.domain) for end in ends[0]]
    furthest = torch.zeros_like(result)
    for corner in itertools.product(*ends):
        # NaN is an end outside the function's domain.
        moved = function(*corner).sub_(result).abs_().nan_to_num_(nan=0.0, posinf=torch.inf)
        torch.maximum(furthest, moved, out=furthest)
    return rule.between_ends(operands, errors, furthest) if rule.between_ends else furthest


def stable_errors(
    outputs: Callable[[Callable[[Tensor], Tensor]], list[Any]],
    error_of: Callable[[Tensor], Tensor],
    arithmetic: Arithmetic,
) -> dict[int, Tensor]:
    """For each output of a kernel that cannot be looked into: twice what a few probes move it.

    `outputs` calls the kernel on what the given function makes of each operand.
    """

    def moved(seed: int, steps: int) -> list[Any]:
        errors = RandomErrors(seed, arithmetic)

        def change(given: Tensor) -> Tensor:
            if (x := given.clone()).is_floating_point():
                errors.shift(x, steps * (error_of(given) + arithmetic.rounding(x.abs())))
            return x

        return outputs(change)

    results, own = outputs(Tensor.clone), arithmetic.unit + OTHER_ULPS * arithmetic.accumulator_unit
    furthest = {index: torch.zeros_like(x) for index, x in enumerate(results) if is_inexact(x)}
    for seed in range(_PROBES):
        near, far = moved(seed, 1), moved(seed, 2)
        for index, most in furthest.items():
            if near[index].shape == far[index].shape == most.shape:
                torch.maximum(
                    most, change_without_jumps(results[index], near[index], far[index]), out=most
                )
    return {index: 2 * (most + own * results[index].abs()) for index, most in furthest.items()}


def summation_error(
    total: Tensor, magnitude: Tensor, squares: Tensor, terms: Tensor, chain: int | None
) -> Tensor:
    """A bound on a sum's error, in unit roundoffs, from Σx, Σ|x|, Σx² and the number of terms.

    With `chain=None` it holds for every order of addition. Otherwise the program is known to add at
    most `chain` terms one after another and to combine such runs pairwise, on unordered data.
    """
    additions = (terms - 1).clamp(min=0)
    if chain is not None:
        additions = torch.minimum(additions, chain + terms.clamp(min=1).log2())
    largest_partial = (magnitude + total.abs()) / 2
    worst_case = additions * largest_partial
    # Independent rounding errors grow as a square root. These are eight standard deviations.
    if chain is None:
        likely = (2 * additions.sqrt() + 2) * largest_partial
    else:
        likely = 3.4 * (additions * (squares / 2 + total.square() / 3)).sqrt()
    # Terms that differ by little more than the sum's last place all round the same way.
    spread = (terms * squares - total.square()).clamp(min=0).sqrt()
    all_equal = spread <= (additions * 2.0**-22).clamp(2.0**-10, 2.0**-4) * total.abs()
    return torch.where(all_equal, worst_case, torch.minimum(likely, worst_case))
