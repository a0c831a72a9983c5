"""Scaled gradients are unscaled, and a step that finds an infinity or a NaN changes nothing."""

import math

import torch

from torch_conform import FLOATS, TestCase, case, level, parametrize, requires, run_tests
from torch_conform.workloads.optimizers.checked import CheckedOptimizer, parameters
from torch_conform.workloads.optimizers.recipes import FUSED, OPTIMIZERS

SCALED = [r if r.title == "adamw" else case(r, level("standard")) for r in OPTIMIZERS]
NO_STEP = [None, None]


def scaled_step(checked, scaler, gradients):
    checked.optimizer.zero_grad()
    pairs = zip(checked.parameters, gradients, strict=True)
    scaler.scale(sum((p * gradient.to(p.device)).sum() for p, gradient in pairs)).backward()
    scaler.step(checked.optimizer)
    scaler.update()


class TestScaling(TestCase):
    @requires("inf_nan")
    @parametrize(recipe=SCALED, dtype=[torch.float32])
    def test_grad_scaler(self, recipe, dtype):
        checked = CheckedOptimizer(recipe, parameters(dtype))
        scaler = torch.amp.GradScaler(self.device.type, init_scale=1024, growth_interval=2)
        # Each row: a value, the parameter and the element that it spoils, and the scale afterwards.
        for spoiler, which, where, scale in [
            (None, 0, 0, 1024),
            (math.inf, 0, 0, 512),
            (math.nan, 1, -1, 256),
            (-math.inf, 0, 70, 128),
            (None, 0, 0, 128),
            (None, 0, 0, 256),
        ]:
            gradients = checked.gradients()
            if spoiler is not None:
                gradients[which].view(-1)[where] = spoiler
            with checked.expecting(gradients if spoiler is None else NO_STEP):
                scaled_step(checked, scaler, gradients)
            self.assertEqual(scaler.get_scale(), scale)

    @level("standard")
    @parametrize(recipe=FUSED, dtype=FLOATS)
    def test_a_fused_step_unscales_and_skips_by_itself(self, recipe, dtype):
        checked = CheckedOptimizer(recipe, parameters(dtype))
        checked.optimizer.grad_scale = torch.tensor(64.0).to(self.device)
        for found_inf in (0.0, 1.0, 0.0):
            checked.optimizer.found_inf = torch.tensor(found_inf).to(self.device)
            gradients = checked.gradients()
            checked.give([gradient * 64 for gradient in gradients])
            with checked.expecting(NO_STEP if found_inf else gradients):
                checked.optimizer.step()


if __name__ == "__main__":
    run_tests()
