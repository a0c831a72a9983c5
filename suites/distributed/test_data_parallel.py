"""DistributedDataParallel trains as one process would on all the ranks' batches."""

import contextlib

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from torch_conform import (
    FLOATS,
    MultiRankTestCase,
    case,
    level,
    parametrize,
    randn,
    reference,
    requires,
    run_tests,
)
from torch_conform.testing.checks import to_device

pytestmark = level("standard")

LEARNING_RATE = 0.25
OPTIONS = {
    "default": {},
    "tiny_buckets": {"bucket_cap_mb": 1e-4},
    "gradients_in_buckets": {"gradient_as_bucket_view": True},
    "static_graph": case({"static_graph": True}, requires("staging")),
    "find_unused": case({"find_unused_parameters": True}, requires("staging")),
}


def network(dtype=torch.float32):
    return nn.Sequential(nn.Linear(13, 31), nn.Tanh(), nn.Linear(31, 5)).to(dtype)


def loss(model, x):
    return model(x).square().mean()


def gradients(model):
    return {name: parameter.grad for name, parameter in model.named_parameters()}


def step_in_one_process(model, batches):
    """The gradients and the new weights. `batches` holds a list of micro-batches for each rank."""
    for own in batches:
        for x in own:
            (loss(model, x) / len(batches)).backward()
    weights = {name: p.detach() - LEARNING_RATE * p.grad for name, p in model.named_parameters()}
    return gradients(model), weights


class TestDataParallel(MultiRankTestCase):
    def assert_step_matches(self, parallel, dtype=torch.float32, micro_batches=1):
        model = parallel.module
        batches = [[randn(7, 13, dtype=dtype) for _ in range(micro_batches)] for _ in range(2)]
        before = network(dtype)
        before.load_state_dict(model.state_dict())
        optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE)
        optimizer.zero_grad()
        for x in batches[self.rank]:
            is_last = x is batches[self.rank][-1]
            with contextlib.nullcontext() if is_last else parallel.no_sync():
                loss(parallel, x.to(self.device)).backward()
        optimizer.step()
        actual = gradients(model), dict(model.named_parameters())
        self.assertEqual(actual, reference(step_in_one_process, before, batches))
        replicas = [None, None]
        dist.all_gather_object(replicas, [p.detach().cpu() for p in model.parameters()])
        self.assertEqual(*replicas, "the ranks' weights", exact=True)

    def test_every_rank_starts_from_the_state_of_rank_0(self):
        models = [nn.Sequential(network(), nn.BatchNorm1d(5)) for _ in range(2)]
        for model in models:
            model(randn(7, 13))  # the running statistics now differ too
        parallel = DistributedDataParallel(to_device(models[self.rank]))
        self.assertEqual(parallel.module.state_dict(), models[0].state_dict(), exact=True)

    @parametrize(dtype=[*FLOATS, torch.float64])
    def test_a_step_equals_that_of_one_process(self, dtype):
        self.assert_step_matches(DistributedDataParallel(to_device(network(dtype))), dtype)

    @parametrize(options=OPTIONS)
    def test_later_steps_do_too(self, options):
        parallel = DistributedDataParallel(to_device(network()), **options)
        for _ in range(3):  # the buckets are rebuilt after the first
            self.assert_step_matches(parallel)

    def test_gradients_accumulate_between_synchronisations(self):
        self.assert_step_matches(DistributedDataParallel(to_device(network())), micro_batches=3)

    @requires("staging")
    def test_a_parameter_that_one_rank_does_not_use_still_gets_its_gradient(self):
        class Experts(nn.ModuleList):
            def forward(self, x, expert):
                return self[expert](x).square().mean()

        def in_one_process(model, batches):
            for rank, x in enumerate(batches):
                (model(x, rank) / 2).backward()
            return gradients(model)

        model, batches = Experts(network() for _ in range(3)), [randn(7, 13), randn(7, 13)]
        parallel = DistributedDataParallel(to_device(model), find_unused_parameters=True)
        parallel(batches[self.rank].to(self.device), self.rank).backward()
        self.assertEqual(gradients(parallel.module), reference(in_one_process, model, batches))


if __name__ == "__main__":
    run_tests()
