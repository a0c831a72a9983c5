"""What an optimizer should do to one parameter: its unfused form, run in float64."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torch_conform.ops.rounding import unit_roundoff
from torch_conform.oracle.compare import Reference, assert_equal
from torch_conform.oracle.reference import reference
from torch_conform.workloads.optimizers.recipes import OptimizerRecipe

#: A parameter, under the key "parameter", and its state. All on the CPU.
Snapshot = dict[str, Tensor]

#: State that is one float32 number for a whole parameter.
COUNTERS = ("step", "eta", "mu", "mu_product")
# A device may work out coefficients such as 1 - beta**step in float32, with an approximate power.
_COEFFICIENT_ERROR = 8 * unit_roundoff(torch.float32)


def expected_after(
    recipe: OptimizerRecipe,
    options: Mapping[str, Any],
    before: Snapshot,
    gradients: Sequence[Tensor],
) -> dict[str, Reference]:
    """The parameter and its state after one step for each gradient. `options` are its group's."""
    counters = {key: value.clone() for key, value in before.items() if key in COUNTERS}
    tensors = {key: value for key, value in before.items() if key not in COUNTERS}

    def run(state: Snapshot, gradients: Sequence[Tensor]) -> Snapshot:
        parameter = state.pop("parameter")
        optimizer = replace(recipe, form="single").build([{**options, "params": [parameter]}])
        optimizer.state[parameter].update(state | counters)
        for gradient in gradients:
            parameter.grad = gradient
            optimizer.step()
        return {"parameter": parameter, **optimizer.state[parameter]}

    dtype = before["parameter"].dtype
    after = reference(run, tensors, list(gradients), precision=recipe.precision(dtype))
    # Subtracting a decay rate from 1 magnifies the error that it has as a float32 number.
    rates = (*options.get("betas", ()), options.get("rho", 0), options.get("alpha", 0))
    relative = _COEFFICIENT_ERROR / (1 - max(rates))
    expected = {}
    for key, value in after.items():
        if key in COUNTERS:
            bound = value.double().abs() * _COEFFICIENT_ERROR * len(gradients)
            expected[key] = Reference(value.double(), bound, value.dtype)
        else:
            change = (value.value - before.get(key, 0)).abs()
            largest = change.max().item() if change.numel() else 0.0
            bound = value.bound + relative * largest
            if key == "ax":
                # Where the unfused ASGD copies p, the foreach form computes ax + 1 * (p - ax).
                bound = bound + unit_roundoff(dtype) * (change + value.value.abs())
            expected[key] = replace(value, bound=bound, dtype=dtype)
    return expected


def must_move(before: Tensor, expected: Reference) -> Tensor:
    """The elements whose update is too large to have been rounded away."""
    return (expected.value - before.double()).abs() > expected.bound


def assert_stepped(
    before: Snapshot, after: Snapshot, expected: Mapping[str, Reference], what: str
) -> None:
    __tracebackhide__ = True
    due = must_move(before["parameter"], expected["parameter"])
    stuck = due & (after["parameter"] == before["parameter"])
    if stuck.any():
        raise AssertionError(
            f"{what}: {int(stuck.sum()):,} of {stuck.numel():,} elements should have moved and "
            f"did not; the first is at {stuck.nonzero()[0].tolist()}"
        )
    assert_equal(after, expected, what)
