"""Each optimizer, in each form, takes the steps that its unfused form takes in float64."""

import torch

from torch_conform import FLOATS, TestCase, level, parametrize, run_tests
from torch_conform.workloads.optimizers.checked import CheckedOptimizer, parameters
from torch_conform.workloads.optimizers.recipes import FUSED, OPTIMIZERS, VARIANTS


class TestSteps(TestCase):
    @parametrize(recipe=OPTIMIZERS, dtype=FLOATS)
    def test_first_steps(self, recipe, dtype):
        checked = CheckedOptimizer(recipe, parameters(dtype))
        checked.run(steps=2)
        elements = sum(parameter.numel() for parameter in checked.parameters)
        self.assertGreater(checked.moves_demanded, elements / 2, "the steps are too small to judge")

    @level("standard")
    @parametrize(recipe=OPTIMIZERS + VARIANTS, dtype=FLOATS)
    def test_ten_steps(self, recipe, dtype):
        checked = CheckedOptimizer(recipe, parameters(dtype, [(7, 19)]))
        checked.run(steps=10)
        checked.check_whole_run()

    @level("full")
    @parametrize(recipe=OPTIMIZERS, dtype=[torch.float32])
    def test_two_hundred_steps(self, recipe, dtype):
        checked = CheckedOptimizer(recipe, parameters(dtype, [(7, 19)]))
        checked.run(steps=200)
        checked.check_whole_run()

    @level("standard")
    @parametrize(recipe=OPTIMIZERS, dtype=[torch.float32])
    def test_groups_keep_their_own_scheduled_rates(self, recipe, dtype):
        checked = CheckedOptimizer(recipe, parameters(dtype), groups=[{"lr": 0.05}, {"lr": 0.2}])
        schedule = torch.optim.lr_scheduler.ExponentialLR(checked.optimizer, gamma=0.7)
        for _ in range(3):
            checked.run(steps=1)
            schedule.step()

    @level("standard")
    @parametrize(recipe=FUSED, dtype=[torch.float32])
    def test_the_rate_may_be_a_tensor(self, recipe, dtype):
        rate = torch.tensor(0.2)
        checked = CheckedOptimizer(recipe, parameters(dtype), groups=[{"lr": rate}])
        checked.run(steps=1)
        rate.fill_(0.05)
        checked.run(steps=1)


if __name__ == "__main__":
    run_tests()
