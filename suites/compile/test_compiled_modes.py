"""Random draws, deterministic mode and autocast hold inside a compiled function."""

from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from torch_conform import (
    assert_equal,
    deterministic_algorithms,
    level,
    parametrize,
    randn,
    reference,
    requires,
    run_tests,
)
from torch_conform.device.target import current_adapter
from torch_conform.execute.compiled import compiled
from torch_conform.oracle.statistics import assert_distributed_as, assert_independent

pytestmark = [level("standard"), requires("compile")]


def uniform(x):
    return x.clamp(0, 1)


def coin(x):
    return 0.75 * (x >= 0).double() + 0.25 * (x >= 1).double()


# Each draws a tensor like the given ones, and has this distribution function.
DRAWS = {
    "rand": (lambda x: torch.rand(x.shape, device=x.device), uniform),
    "rand_like": (torch.rand_like, uniform),
    "randn_like": (torch.randn_like, torch.special.ndtr),
    "randint_like": (lambda x: torch.randint_like(x, 10), lambda x: uniform((x.floor() + 1) / 10)),
    "uniform_": (lambda x: torch.empty_like(x).uniform_(), uniform),
    "bernoulli": (lambda x: torch.bernoulli(x / 4), coin),
    "dropout": (lambda x: F.dropout(x, 0.75) / 4, coin),
}


@pytest.fixture
def ones(device):
    return torch.ones(64, 67).to(device)


@parametrize(run=DRAWS)
def test_draws_differ(run, ones):
    """Two draws in one graph are independent, and so are those of two calls."""
    draw, cdf = run
    function = compiled(lambda x: (draw(x), draw(x)))
    drawn = torch.stack([each.cpu().flatten() for _ in range(2) for each in function(ones)])
    assert_distributed_as(drawn.flatten(), cdf)
    for first, second in torch.combinations(torch.arange(4)):
        assert_independent(torch.stack([drawn[first], drawn[second]], 1).flatten())
    rows = drawn.view(-1, ones.shape[1])
    assert_equal(len(rows.unique(dim=0)), len(rows), "the distinct rows")


@parametrize(run=DRAWS)
def test_one_draw_is_one_value(run, ones):
    """A draw that is used several times, or broadcast, is not drawn again for each use."""

    def uses(x):
        drawn = run[0](x)
        return drawn + 0, drawn.t() * 2, drawn.amax(1), drawn[:1] * x

    drawn, *others = (each.cpu() for each in compiled(uses)(ones))
    assert_equal(others, [drawn.t() * 2, drawn.amax(1), drawn[:1].expand(ones.shape)], exact=True)


def test_the_seed_decides(ones):
    function, drawn = compiled(lambda x: torch.rand_like(x) + F.dropout(x)), []
    for seed in (1, 2, 1):
        torch.default_generator.manual_seed(seed)
        current_adapter().seed(seed)
        drawn.append(function(ones).cpu())
    assert_equal(drawn[2], drawn[0], "a second call with the same seed", exact=True)
    assert not torch.equal(drawn[1], drawn[0]), "two seeds give the same draws"


NOISY = {
    "dropout": F.dropout,
    "noise": lambda x: x * torch.rand_like(x),
    "checkpoint": lambda x: checkpoint(F.dropout, x, use_reentrant=False),
}


@parametrize(function=NOISY)
def test_backward_has_the_same_draw(function, ones):
    """For an input of ones, the gradient of the sum is the result itself."""
    graph, ones = compiled(function), ones.requires_grad_()
    for result in [graph(ones), graph(ones)]:
        assert_equal(torch.autograd.grad(result.sum(), ones)[0], result.detach(), exact=True)


@requires(torch.int64)
@deterministic_algorithms()
def test_deterministic_mode(device):
    """Thousands of terms meet in each element, so a change in their order changes the last bits."""

    def sums(x, index):
        table, places = x.new_zeros(5, 16), index[:, None].expand_as(x)
        put = table.index_put([index], x * 2, accumulate=True)
        return table.index_add(0, index, x), put, table.scatter_add(0, places, x), x.sum(0)

    x, index, function = randn(2**14, 16), torch.randint(5, (2**14,)), compiled(sums)
    first, *later = ([r.cpu() for r in function(x.to(device), index.to(device))] for _ in range(8))
    assert_equal(first, list(reference(sums, x, index)))
    assert_equal(later, [first] * len(later), "later calls", exact=True)


@requires("autocast")
@parametrize(dtype=[torch.bfloat16, torch.float16], entered=["outside", "inside"])
def test_autocast(dtype, entered, device):
    """Each result has the dtype that it has in eager mode, and an exempt region keeps float32."""

    def layers(x, weight):
        with torch.autocast(device.type, dtype) if entered == "inside" else nullcontext():
            low = F.linear(x, weight)
            with torch.autocast(device.type, enabled=False):
                exempt = F.linear(x, weight)
            return low, exempt, low.softmax(1), low + x, F.mse_loss(low, x)

    x, weight = randn(7, 16, dtype=dtype), randn(16, 16, dtype=dtype)
    inputs = x.float().to(device), weight.float().to(device)
    with torch.autocast(device.type, dtype, enabled=entered == "outside"):
        results, eager = compiled(layers)(*inputs), layers(*inputs)
    assert_equal([str(r.dtype) for r in results], [str(r.dtype) for r in eager], "the dtypes")
    assert_equal(results[0], reference(F.linear, x, weight))
    assert_equal(results[1], reference(F.linear, x.float(), weight.float()), "the exempt product")


if __name__ == "__main__":
    run_tests()
