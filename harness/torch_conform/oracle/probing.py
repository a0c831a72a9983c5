"""A bound for any computation, from how far rounding errors move its float64 result.

`reference()` needs a rule for each kernel. This needs none, so it can judge every operator.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import torch
from torch import Tensor

from torch_conform.oracle.compare import agree
from torch_conform.oracle.isolation import reference_work
from torch_conform.oracle.noise import Model, Noise
from torch_conform.oracle.noise_rules import OTHER_ULPS
from torch_conform.oracle.products import ByDivision
from torch_conform.oracle.reference import BrokenReferenceError, Reference
from torch_conform.oracle.rounding import underflow, unit_roundoff

#: Makes fresh float64 inputs, and computes the results inside the given context.
Computation = Callable[[AbstractContextManager[object]], list[Tensor]]

PROBES = 48
MARGIN = 2
# Formulas are slow, so they come last. Every second probe from here on follows them.
_FIRST_FORMULA = 8
_JUST_ROUND = (11, 12)
_NO_ERROR = torch.zeros((), dtype=torch.float64)


def _least_bound(value: Tensor, model: Model) -> Tensor:
    """What no probe shows: a fused kernel's last cast to a subnormal, and any unseen steps."""
    share = OTHER_ULPS * unit_roundoff(model.precision) * model.unseen_steps
    return MARGIN * (value.abs().nan_to_num_(0.0, 0.0) * share + underflow(model.precision))


class Estimate:
    """The float64 results, each bounded by MARGIN times the furthest that any probe moves it.

    A probe is one run under `Noise`. A further probe can only widen a bound, so probes are run
    only while a result is outside it: most right results need one or none.
    """

    def __init__(self, compute: Computation, model: Model) -> None:
        self._compute = reference_work(compute)
        self._model = model
        try:
            self.values = self._compute(nullcontext())
        except Exception as error:
            raise BrokenReferenceError(f"the float64 reference raised: {error}") from error
        self._bounds = {
            index: _least_bound(value, model)
            for index, value in enumerate(self.values)
            if (model.fused or model.unseen_steps) and value.dtype in (torch.double, torch.cdouble)
        }
        # What probes gave that no distance describes: an overflow, or another integer.
        self._alternatives: dict[int, list[Tensor]] = {}
        self._by_formula: list[Tensor] | None = None
        self._probes = 0

    def reference(self, index: int, actual: Tensor, dtype: torch.dtype) -> Reference:
        """What to compare `actual`, which is on the CPU, with as the result number `index`."""
        value = self.values[index]
        rounded = value.to(dtype)
        if actual.shape != value.shape or actual.dtype != dtype or torch.equal(actual, rounded):
            return Reference(rounded.to(value.dtype), _NO_ERROR, dtype)
        actual, rounded = actual.to(value.dtype), rounded.to(value.dtype)
        # Rounding the true value is always right, even where that overflows.
        settled = agree(actual, rounded)
        error = (actual != value) if dtype is torch.bool else (actual - value).abs()
        while True:
            for other in self._alternatives.get(index, ()):
                settled |= agree(actual, other)
            bound = self._bounds.get(index, _NO_ERROR)
            if self._probes == PROBES and self._model.lenient:
                # In a long input, lenient errors can swamp a value and so hide the ordinary ones.
                self._model, self._probes = replace(self._model, lenient=False), 0
            if self._probes == PROBES or (settled | (error <= bound)).all():
                return Reference(torch.where(settled, actual, value), bound, dtype)
            self._probe()

    def _probe(self) -> None:
        self._probes += 1
        by_formula = self._probes >= _FIRST_FORMULA and self._probes % 2 == 0
        if by_formula and self._by_formula is None:
            # A formula is measured against itself: where it is wrong, that must not widen a bound.
            self._by_formula = self._run(None, by_formula=True)
        by_formula = by_formula and bool(self._by_formula)
        undisturbed = self._by_formula if by_formula and self._by_formula else self.values
        disturbed = self._run(0 if self._probes in _JUST_ROUND else self._probes, by_formula)
        for index, (moved, start) in enumerate(zip(disturbed, undisturbed, strict=False)):
            if not moved.shape == start.shape == self.values[index].shape:
                continue
            if moved.is_floating_point() or moved.is_complex():
                distance = (moved - start).abs()
                jumped = None if distance.sum().isfinite() else ~distance.isfinite()
                bound = distance.nan_to_num_(0.0, 0.0).mul_(MARGIN)
                self._bounds[index] = torch.maximum(self._bounds.get(index, bound), bound)
            else:
                jumped = moved != start
            if jumped is not None and (jumped := jumped & ~agree(moved, start)).any():
                other = torch.where(jumped, moved, self.values[index])
                self._alternatives.setdefault(index, []).append(other)

    def _run(self, seed: int | None, by_formula: bool) -> list[Tensor]:
        try:
            with ByDivision() if self._model.divides_products else nullcontext():
                return self._compute(Noise(self._model, seed, by_formula))
        except Exception:
            # The noise left the operator's domain, or torch's formula refuses these arguments.
            return []
