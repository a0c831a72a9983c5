"""A run that is saved, loaded and resumed is the run that was never interrupted."""

import io

import pytest
import torch

from torch_conform import FLOATS, TestCase, case, level, parametrize, run_tests
from torch_conform.workloads.optimizers.checked import CheckedOptimizer, parameters
from torch_conform.workloads.optimizers.recipes import FUSED, OPTIMIZERS

# No device is to blame for this, so it is in no device's list of known failures.
LOSES_DIGITS = pytest.mark.xfail(
    reason="load_state_dict casts this optimizer's float32 scalars to the parameter's dtype",
    raises=AssertionError,
    strict=False,
)


def runs():
    for recipe in OPTIMIZERS:
        for dtype in FLOATS:
            marks = [] if recipe in FUSED and dtype is torch.float32 else [level("standard")]
            if recipe.title in ("asgd", "nadam") and dtype is not torch.float32:
                marks.append(LOSES_DIGITS)
            yield case((recipe, dtype), *marks)


def saved_and_loaded(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, map_location="cpu")


def count_steps_in_the_same_place(resumed, original):
    """torch loads ASGD's count of steps onto the CPU, whose `pow` may round another way."""
    if isinstance(original, torch.optim.ASGD):
        for state, earlier in zip(resumed.state.values(), original.state.values(), strict=True):
            state["step"] = state["step"].to(earlier["step"].device)


class TestResume(TestCase):
    @parametrize(run=list(runs()))
    def test_resume(self, run):
        recipe, dtype = run
        original = CheckedOptimizer(recipe, parameters(dtype))
        original.run(steps=2)
        resumed = CheckedOptimizer(
            recipe, [parameter.detach().cpu() for parameter in original.parameters]
        )
        resumed.optimizer.load_state_dict(saved_and_loaded(original.optimizer.state_dict()))
        self.assertEqual(resumed.snapshots(), original.snapshots(), "as loaded", exact=True)

        count_steps_in_the_same_place(resumed.optimizer, original.optimizer)
        gradients = original.gradients()
        resumed.step(gradients)
        original.give(gradients)
        original.optimizer.step()
        self.assertEqual(resumed.snapshots(), original.snapshots(), "a step later", exact=True)


if __name__ == "__main__":
    run_tests()
