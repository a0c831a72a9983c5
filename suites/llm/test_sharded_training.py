"""A block whose weights are divided between two ranks trains as it does whole, on one."""

import torch
import torch.nn.functional as F
from torch import nn

from torch_conform import (
    MultiRankTestCase,
    level,
    parametrize,
    randn,
    reference,
    requires,
    run_tests,
)
from torch_conform.testing.checks import to_device

pytestmark = [level("standard"), requires("device_mesh")]

LEARNING_RATE = 0.25


class Block(nn.Module):
    """Its odd width gives the ranks unequal shards."""

    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down = nn.Linear(13, 22), nn.Linear(13, 22), nn.Linear(22, 13)

    def forward(self, x):
        return x + self.down(F.silu(self.gate(x)) * self.up(x))


def network():
    return nn.Sequential(Block(), Block())


def step_in_one_process(model, batches):
    """The gradients and the new weights."""
    for x in batches:
        (model(x).square().mean() / len(batches)).backward()
    parameters = dict(model.named_parameters())
    gradients = {name: p.grad for name, p in parameters.items()}
    return gradients, {name: p.detach() - LEARNING_RATE * p.grad for name, p in parameters.items()}


def whole(tensors):
    return {name: tensor.full_tensor().detach().cpu() for name, tensor in tensors}


class TestSharded(MultiRankTestCase):
    def mesh(self):
        from torch.distributed.device_mesh import DeviceMesh

        return DeviceMesh.from_group(torch.distributed.group.WORLD, self.device.type)

    def assert_steps_match(self, model, batches_in_a_step):
        optimizer, before = torch.optim.SGD(model.parameters(), LEARNING_RATE), network()
        for _ in range(2):
            before.load_state_dict(whole(model.named_parameters()))
            batches = [randn(7, 13) for _ in range(batches_in_a_step)]
            optimizer.zero_grad()
            model(batches[self.rank % len(batches)].to(self.device)).square().mean().backward()
            gradients = whole((name, p.grad) for name, p in model.named_parameters())
            optimizer.step()
            actual = gradients, whole(model.named_parameters())
            self.assertEqual(actual, reference(step_in_one_process, before, batches))

    @requires("fsdp")
    @parametrize(reshard={"resharded": True, "kept_whole": False})
    def test_fsdp2(self, reshard):
        from torch.distributed.fsdp import fully_shard

        model, mesh = to_device(network()), self.mesh()
        for module in (*model, model):
            fully_shard(module, mesh=mesh, reshard_after_forward=reshard)
        self.assert_steps_match(model, batches_in_a_step=2)

    def test_tensor_parallelism(self):
        from torch.distributed.tensor import parallel

        model, mesh = to_device(network()), self.mesh()
        for block in model:
            styles = {name: parallel.ColwiseParallel() for name in ("gate", "up")}
            parallel.parallelize_module(block, mesh, styles | {"down": parallel.RowwiseParallel()})
        self.assert_steps_match(model, batches_in_a_step=1)


if __name__ == "__main__":
    run_tests()
