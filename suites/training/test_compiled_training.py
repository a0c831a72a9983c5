"""Compiled models train as eager ones do in float64."""

import torch

from torch_conform import TestCase, case, level, parametrize, requires, run_tests
from torch_conform.device.target import current_target
from torch_conform.workloads.models import MLP, MODELS, ConvNet
from torch_conform.workloads.training import Training

pytestmark = level("standard")


def only_at_full_but(*standard):
    """Compiling takes seconds for each model."""
    return {n: m if m in standard else case(m, level("full")) for n, m in MODELS.items()}


class TestCapture(TestCase):
    """Dynamo and AOTAutograd, with the device's own eager operators."""

    @parametrize(model=only_at_full_but(ConvNet))
    def test_each_step(self, model):
        Training(model, compiler="aot_eager").check_each_step(2)


@requires("compile")
class TestBackend(TestCase):
    """The back end that the adapter names, such as Inductor."""

    def training(self, model, **mode):
        return Training(model, compiler=current_target().adapter.compile_backend, **mode)

    @parametrize(model=only_at_full_but(MLP))
    def test_each_step(self, model):
        self.training(model).check_each_step()

    @level("full")
    @requires("autocast")
    @parametrize(model=MODELS, dtype=[torch.bfloat16])
    def test_under_autocast(self, model, dtype):
        self.training(model, autocast=dtype).check_each_step(2)

    @level("full")
    def test_channels_last_with_accumulation(self):
        self.training(ConvNet, channels_last=True, micro_batches=3).check_each_step(2)


if __name__ == "__main__":
    run_tests()
