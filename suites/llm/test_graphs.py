"""A captured graph, replayed, does what its calls would do now."""

import torch
import torch.nn.functional as F
from torch import bfloat16

from torch_conform import assert_equal, level, randn, reference, requires, run_tests
from torch_conform.device.target import current_adapter
from torch_conform.execute.graphs import Replayed, captured
from torch_conform.operators import plan
from torch_conform.operators.choices import try_choices
from torch_conform.operators.scorecard import Scorecard
from torch_conform.ops.distributions import bernoulli
from torch_conform.ops.llm import attention, decoding, layers, products
from torch_conform.oracle.statistics import assert_distributed_as, assert_independent

pytestmark = [level("standard"), requires("graphs")]
pytest_generate_tests = plan.generate_for_programs

# None of these waits for the host, which a graph cannot do.
CAPTURED = [
    *(attention.SDPA[0], products.SCALED, decoding.DECODING),
    *(layers.NORM, layers.ROTARY, layers.GATED, layers.CACHE, layers.LOSS),
]


@plan.for_each_program(CAPTURED, (bfloat16,))
def test_new_inputs(request, planned, device):
    """A replay reads the values that its operands hold now, and none from the capture."""
    try_choices(Scorecard(plan.source_of(request, planned), Replayed(device)), together=False)


def test_state_carries_over_and_scratch_does_not(device):
    """A counter advances with each replay, and a buffer of zeros is cleared each time."""
    position, cache = torch.zeros(1, dtype=torch.int64).to(device), torch.zeros(9, 5).to(device)

    def step():
        row = torch.zeros(1, 5, device=device).add_(position + 1)
        cache.index_copy_(0, position, row)
        position.add_(1)

    graph, _ = captured(step)
    position.zero_()
    cache.zero_()
    for _ in range(7):
        graph.replay()
    wanted = torch.tensor([1.0, 2, 3, 4, 5, 6, 7, 0, 0]).view(-1, 1).expand(9, 5)
    assert_equal(cache, wanted, "the cache after seven replays", exact=True)


def test_each_replay_draws_anew_from_the_seed(device):
    ones = torch.ones(4096).to(device)
    graph, masks = captured(lambda: (F.dropout(ones, 0.5) > 0, torch.rand_like(ones) < 0.5))

    def draws(seed):
        torch.default_generator.manual_seed(seed)
        current_adapter().seed(seed)
        found = []
        for _ in range(3):
            graph.replay()
            found += [*(mask.cpu() for mask in masks), (torch.rand_like(ones) < 0.5).cpu()]
        return torch.cat(found).long()

    first, again, other = draws(1), draws(1), draws(2)
    assert_equal(again, first, "the draws after the same seed", exact=True)
    assert_distributed_as(first, bernoulli(0.5))
    assert_independent(torch.cat([first, other]))


def chain(x):
    for _ in range(4):
        x = (x + 1).flip(0) * 2
    return x


def test_a_graph_keeps_its_memory(device):
    """What the capture freed is still the graph's, so a replay spoils no tensor made since."""
    x = torch.zeros(2**16).to(device)
    graph, result = captured(lambda: chain(x))
    bystanders = [torch.full((2**16,), 7.0, device=device) for _ in range(16)]
    values = torch.randint(99, x.shape).float()
    x.copy_(values)
    graph.replay()
    assert_equal(result, chain(values), "the graph's result", exact=True)
    assert_equal(bystanders, [torch.full((2**16,), 7.0)] * 16, "the later tensors", exact=True)


def test_graphs_share_a_pool(device):
    """The second may reuse the first one's scratch memory, but not its result."""
    x = torch.zeros(2**16).to(device)
    first, middle = captured(lambda: chain(x))
    second, result = captured(lambda: chain(middle), pool=first.pool())
    for _ in range(2):
        values = torch.randint(99, x.shape).float()
        x.copy_(values)
        first.replay()
        second.replay()
        assert_equal([middle, result], [chain(values), chain(chain(values))], exact=True)


def test_a_training_step(device):
    """The backward pass is captured too, though autograd runs it on a thread of its own."""

    def gradients(x, *weights):
        weights = [weight.detach().requires_grad_() for weight in weights]
        loss = (F.silu(x @ weights[0]) @ weights[1]).square().mean()
        return torch.autograd.grad(loss, weights)

    shapes = (21, 19), (19, 67), (67, 5)
    operands = [torch.zeros(shape).to(device) for shape in shapes]
    graph, found = captured(lambda: gradients(*operands))
    for _ in range(2):
        values = [randn(*shape) for shape in shapes]
        for operand, value in zip(operands, values, strict=True):
            operand.copy_(value)
        graph.replay()
        assert_equal(found, reference(gradients, *values))


if __name__ == "__main__":
    run_tests()
