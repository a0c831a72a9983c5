"""A bound for any computation, from how far rounding errors move its float64 result.

`reference()` needs a formula for each kernel. This needs none, so it can judge every operator.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from torch_conform.calls import agree, is_inexact
from torch_conform.ops.rounding import Arithmetic, underflow, unit_roundoff
from torch_conform.ops.rules import OTHER_ULPS
from torch_conform.oracle.compare import NO_ERROR, Reference
from torch_conform.oracle.isolation import BrokenReferenceError, reference_work
from torch_conform.oracle.noise import Lean, Noise

Values = dict[str, Tensor]
#: Makes fresh float64 inputs, and computes the labelled results inside the given context.
Computation = Callable[[AbstractContextManager[object]], Values]

PROBES = 48
MARGIN = 2
# Formulas are slow, so they come last. Every second probe from here on follows them.
_FIRST_FORMULA = 8
_JUST_ROUND = (11, 12)
# No probe can measure it. A power that overflows has an angle of some hundred radians, rounded.
_BESIDE_AN_OVERFLOW = 2**-14


def _least_bound(value: Tensor, arithmetic: Arithmetic) -> Tensor:
    """What no probe shows: a fused kernel's last cast to a subnormal, and any unseen steps."""
    size = _typical(value) if arithmetic.unseen_steps else torch.zeros_like(value.real)
    share = OTHER_ULPS * unit_roundoff(arithmetic.precision)
    return MARGIN * (size * share + underflow(arithmetic.precision))


def _typical(value: Tensor) -> Tensor:
    """The size of each element, or the mean size if that is more."""
    size = value.abs().nan_to_num_(0.0, 0.0)
    return size.clamp_(min=size.mean())


def _is_the_same_infinity(actual: Tensor, value: Tensor) -> Tensor:
    """Beside an infinite part, a NaN may be 0 / 0, which a rounding error makes infinite."""
    got, true = (torch.view_as_real(x.resolve_conj()) for x in (actual, value))
    return value.isinf() & (agree(got, true) | (true.isnan() & got.isinf())).all(-1)


def _overflows_alike(actual: Tensor, value: Tensor, rounded: Tensor) -> Tensor:
    """Beside a part that overflows, the other errs by a share of the modulus, as it does before."""
    got, true, nearest = (torch.view_as_real(x.resolve_conj()) for x in (actual, value, rounded))
    is_near = (got - true).abs() <= value.abs().unsqueeze(-1) * _BESIDE_AN_OVERFLOW
    is_right = torch.where(nearest.isinf(), got == nearest, is_near)
    return rounded.isinf() & value.isfinite() & is_right.all(-1)


class Estimate:
    """The float64 results, and for each element its acceptance set: the values that are right.

    That is an interval round the true value, of MARGIN times the furthest that any probe moves
    it; such an interval on the other side of a jump; and any overflow or index that a probe gave.

    A probe is one run under `Noise`. A further probe can only widen a bound, so probes are run
    only while a result is outside it: most right results need one or none.
    """

    def __init__(self, compute: Computation, arithmetic: Arithmetic) -> None:
        self._compute = reference_work(compute)
        self._arithmetic = arithmetic
        try:
            self.values = self._compute(nullcontext())
        except Exception as error:
            cause = error.__cause__ or error
            raise BrokenReferenceError(f"the float64 reference raised: {cause}") from cause
        self._bounds = {
            label: _least_bound(value, arithmetic)
            for label, value in self.values.items()
            if (arithmetic.fused or arithmetic.unseen_steps) and is_inexact(value)
        }
        # What probes gave that no distance describes: an overflow, or another integer.
        self._alternatives: dict[str, list[Tensor]] = defaultdict(list)
        self._probes = 0

    def reference(self, label: str, actual: Tensor, dtype: torch.dtype) -> Reference:
        """What to compare `actual`, which is on the CPU, with as the result of this label."""
        value = self.values[label]
        rounded = value.to(dtype)
        if actual.shape != value.shape or actual.dtype != dtype or torch.equal(actual, rounded):
            return Reference.exactly(rounded)
        actual, rounded = actual.to(value.dtype), rounded.to(value.dtype)
        # Rounding the true value is always right, even where that overflows.
        settled = agree(actual, rounded)
        if value.is_complex():
            settled |= _is_the_same_infinity(actual, value)
            settled |= _overflows_alike(actual, value, rounded)
        error = (actual != value) if dtype is torch.bool else (actual - value).abs()
        while True:
            for other in self._alternatives[label]:
                settled |= agree(actual, other)
            bound = self._bounds.get(label, NO_ERROR)
            if self._probes == PROBES and self._arithmetic.leniency:
                # In a long input, lenient errors can swamp a value and so hide the ordinary ones.
                self._arithmetic, self._probes = replace(self._arithmetic, leniency=0), 0
            if (settled | (error <= bound)).all():
                return Reference(torch.where(settled, actual, value), bound, dtype)
            if self._probes == PROBES:
                nearest = self._nearest_branch(label, actual, bound)
                return Reference(torch.where(settled, actual, nearest), bound, dtype)
            self._probe()

    @cached_property
    def _by_formula(self) -> Values:
        """The results of torch's formulas. They are NaN where wrong, and then widen no bound."""
        found = {}
        for label, result in self._run(Noise(self._arithmetic, None, by_formula=True)).items():
            if (value := self.values.get(label)) is not None and value.shape == result.shape:
                if is_inexact(value):
                    is_near = (result - value).abs() <= _typical(value) * 2**-20
                    result = result.where(is_near | agree(result, value), math.nan)
                found[label] = result
        return found

    @cached_property
    def _branches(self) -> list[tuple[Values, Values]]:
        """The results without errors, each beside those that lean one way at every jump."""
        return [
            (start, self._run(Noise(self._arithmetic, None, start is not self.values, lean)))
            for start in filter(None, (self.values, self._by_formula))
            for lean in Lean
        ]

    def _nearest_branch(self, label: str, actual: Tensor, bound: Tensor) -> Tensor:
        """The true value or, where `actual` is right for it, that on the other side of a jump."""
        nearest = value = self.values[label]
        for start, leant in self._branches:
            if not (label in leant and leant[label].shape == start[label].shape == value.shape):
                continue
            is_same = agree(leant[label], start[label]) | start[label].isnan()
            other = value.where(is_same, leant[label])
            if not is_inexact(value):
                nearest = torch.where(actual == other, other, nearest)
            else:
                room = bound + MARGIN * self._arithmetic.rounding(other.abs())
                is_a_jump = (other - value).abs() > bound / MARGIN
                nearest = torch.where(is_a_jump & ((other - actual).abs() <= room), actual, nearest)
        return nearest

    def _probe(self) -> None:
        self._probes += 1
        is_its_turn = self._probes >= _FIRST_FORMULA and self._probes % 2 == 0
        by_formula = is_its_turn and bool(self._by_formula)
        undisturbed = self._by_formula if by_formula else self.values
        seed = 0 if self._probes in _JUST_ROUND else self._probes
        disturbed = self._run(noise := Noise(self._arithmetic, seed, by_formula))
        if noise.repeats > self._arithmetic.repeats:
            self._arithmetic = replace(self._arithmetic, repeats=noise.repeats)
        for label in disturbed.keys() & undisturbed.keys() & self.values.keys():
            moved, start = disturbed[label], undisturbed[label]
            if not moved.shape == start.shape == self.values[label].shape:
                continue
            if is_inexact(moved):
                distance = (moved - start).abs()
                jumped = None
                if not distance.sum().isfinite():
                    jumped = ~distance.isfinite() & (noise.may_give_nan | ~moved.isnan())
                bound = distance.nan_to_num_(0.0, 0.0).mul_(MARGIN)
                if self._arithmetic.sum_unit > self._arithmetic.accumulator_unit:
                    bound = bound.fmin(_typical(start) * self._arithmetic.leniency)
                self._bounds[label] = torch.maximum(self._bounds.get(label, bound), bound)
            else:
                jumped = moved != start
            if jumped is not None and (jumped := jumped & ~start.isnan() & (moved != start)).any():
                self._alternatives[label].append(torch.where(jumped, moved, self.values[label]))

    def _run(self, noise: Noise) -> Values:
        try:
            return self._compute(noise)
        except Exception:
            # The noise left the operator's domain, or torch's formula refuses these arguments.
            return {}
