"""Small models train as they do in float64. A failure names the first operator that is wrong."""

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from torch_conform import TestCase, case, level, parametrize, randn, requires, run_tests
from torch_conform.workloads.models import MLP, MODELS, ConvNet
from torch_conform.workloads.training import Training

AUTOCAST = requires("autocast")
HALVES = [torch.bfloat16, case(torch.float16, level("full"))]
REENTRANT = {"plain": False, "reentrant": case(True, level("full"))}


class TestFloat32(TestCase):
    @parametrize(
        model={
            name: model if model in (MLP, ConvNet) else case(model, level("standard"))
            for name, model in MODELS.items()
        }
    )
    def test_each_step(self, model):
        Training(model).check_each_step()

    @level("standard")
    @parametrize(model=MODELS)
    def test_each_operator(self, model):
        Training(model).check_each_operator()

    @level("standard")
    @parametrize(model=MODELS, steps=[3, case(12, level("full"))])
    def test_whole_run(self, model, steps):
        Training(model).check_whole_run(steps)


@level("standard")
@AUTOCAST
class TestAutocast(TestCase):
    @parametrize(model=MODELS, dtype=HALVES)
    def test_each_step(self, model, dtype):
        Training(model, autocast=dtype).check_each_step(2)

    @parametrize(model=MODELS, dtype=HALVES)
    def test_each_operator(self, model, dtype):
        Training(model, autocast=dtype).check_each_operator()


@level("standard")
class TestAccumulation(TestCase):
    @parametrize(model=MODELS)
    def test_three_micro_batches(self, model):
        Training(model, micro_batches=3).check_each_step(1)

    @level("full")
    @AUTOCAST
    @parametrize(model=MODELS, dtype=[torch.bfloat16])
    def test_with_autocast_and_a_checkpoint(self, model, dtype):
        training = Training(model, micro_batches=3, autocast=dtype, reentrant_checkpoint=False)
        training.check_each_step(1)
        training.check_each_operator()


@level("standard")
class TestCheckpoint(TestCase):
    @parametrize(model=MODELS, reentrant=REENTRANT)
    def test_each_step(self, model, reentrant):
        Training(model, reentrant_checkpoint=reentrant).check_each_step(2)

    @parametrize(reentrant={"plain": False, "reentrant": True})
    def test_dropout_draws_the_same_mask_again(self, reentrant):
        x = (randn(37, 19).abs() + 1).to(self.device).requires_grad_()
        dropped = checkpoint(F.dropout, x, 0.5, use_reentrant=reentrant)
        dropped.sum().backward()
        kept = dropped.detach().cpu() != 0
        self.assertTrue(0.3 < kept.float().mean() < 0.7, "about half should be kept")
        self.assertEqual(x.grad, kept * 2.0)


@level("standard")
class TestChannelsLast(TestCase):
    @parametrize(
        dtype=[torch.float32, case(torch.float16, AUTOCAST), case(torch.bfloat16, AUTOCAST)]
    )
    def test_steps_and_operators(self, dtype):
        autocast = None if dtype is torch.float32 else dtype
        training = Training(ConvNet, channels_last=True, autocast=autocast)
        training.check_each_step(2)
        training.check_each_operator()


if __name__ == "__main__":
    run_tests()
