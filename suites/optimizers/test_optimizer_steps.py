"""Each optimizer, in each form, takes the steps that its unfused form takes in float64."""

import torch

from torch_conform import FLOATS, TestCase, level, parametrize, run_tests
from torch_conform.workloads.optimizer_recipes import FUSED, OPTIMIZERS, VARIANTS
from torch_conform.workloads.optimizer_trial import Trial, parameters


class TestSteps(TestCase):
    @parametrize(recipe=OPTIMIZERS, dtype=FLOATS)
    def test_first_steps(self, recipe, dtype):
        trial = Trial(recipe, parameters(dtype))
        trial.run(steps=2)
        elements = sum(parameter.numel() for parameter in trial.parameters)
        self.assertGreater(trial.moves_demanded, elements / 2, "the steps are too small to judge")

    @level("standard")
    @parametrize(recipe=OPTIMIZERS + VARIANTS, dtype=FLOATS)
    def test_ten_steps(self, recipe, dtype):
        trial = Trial(recipe, parameters(dtype, [(7, 19)]))
        trial.run(steps=10)
        trial.check_whole_run()

    @level("full")
    @parametrize(recipe=OPTIMIZERS, dtype=[torch.float32])
    def test_two_hundred_steps(self, recipe, dtype):
        trial = Trial(recipe, parameters(dtype, [(7, 19)]))
        trial.run(steps=200)
        trial.check_whole_run()

    @level("standard")
    @parametrize(recipe=OPTIMIZERS, dtype=[torch.float32])
    def test_groups_keep_their_own_scheduled_rates(self, recipe, dtype):
        trial = Trial(recipe, parameters(dtype), groups=[{"lr": 0.05}, {"lr": 0.2}])
        schedule = torch.optim.lr_scheduler.ExponentialLR(trial.optimizer, gamma=0.7)
        for _ in range(3):
            trial.run(steps=1)
            schedule.step()

    @level("standard")
    @parametrize(recipe=FUSED, dtype=[torch.float32])
    def test_the_rate_may_be_a_tensor(self, recipe, dtype):
        rate = torch.tensor(0.2)
        trial = Trial(recipe, parameters(dtype), groups=[{"lr": rate}])
        trial.run(steps=1)
        rate.fill_(0.05)
        trial.run(steps=1)


if __name__ == "__main__":
    run_tests()
