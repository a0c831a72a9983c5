"""Random operators, by replay and by statistics. A right device fails a check once in 10^9."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.special import ndtr

from torch_conform import FLOATS, assert_equal, case, level, parametrize, requires, run_tests
from torch_conform.calls import Placement, poison
from torch_conform.execute.memory import place
from torch_conform.oracle.statistics import assert_distributed_as, assert_independent
from torch_conform.testing import coverage

pytestmark = level("standard")

COUNT = 2**17 - 3
WEIGHTS = torch.tensor([0.0, 0.125, 0.0, 0.5, 0.375, 0.0])


def uniform(low, high):
    return lambda x: ((x - low) / (high - low)).clamp(0, 1)


def normal(mean, std):
    return lambda x: ndtr((x - mean) / std)


def integers(low, high):
    return lambda x: uniform(low, high)(x.floor() + 1)


def either(low, high, chance_of_low):
    return lambda x: (
        (x >= low).double() * chance_of_low + (x >= high).double() * (1 - chance_of_low)
    )


def weighted(x):
    return ((x[:, None] >= torch.arange(len(WEIGHTS))) * WEIGHTS.double()).sum(1)


def binomial(count):
    """With a chance of one half."""
    chances = torch.tensor([math.comb(count, k) / 2**count for k in range(count + 1)]).double()
    return lambda x: ((x[:, None] >= torch.arange(count + 1)) * chances).sum(1)


def written(draw):
    """What `draw` leaves in its tensor, whatever it returns."""
    return lambda x: (draw(x), x)[1]


def filled(x, value):
    return torch.full(x.shape, value, dtype=x.dtype).to(x.device)


def kept(dropout, x, *shape):
    batch = filled(x, 3).view(len(x) if x.dim() > 1 else 1, *shape)
    return (dropout(batch, 0.25, training=True).cpu() > 0).to(x.dtype)


def like(x):
    return {"size": x.shape, "dtype": x.dtype, "device": x.device}


KEPT = either(0, 1, 0.25)
# Each draws for, or into, a poisoned tensor.
IN_PLACE = {
    "uniform": (lambda x: x.uniform_(-3, 5), uniform(-3, 5)),
    "normal.in_place": (lambda x: x.normal_(2, 3), normal(2, 3)),
    "bernoulli": (lambda x: x.bernoulli_(0.25), either(0, 1, 0.75)),
    "exponential": (lambda x: x.exponential_(0.5), lambda x: -(-x.clamp(min=0) / 2).expm1()),
    "geometric": (lambda x: x.geometric_(0.5), lambda x: 1 - 0.5 ** x.floor().clamp(min=0)),
    "cauchy": (lambda x: x.cauchy_(1, 2), lambda x: ((x - 1) / 2).atan() / math.pi + 0.5),
    "log_normal": (lambda x: x.log_normal_(1, 0.5), lambda x: normal(1, 0.5)(x.clamp(min=0).log())),
    "randint_like": (lambda x: x.random_(-5, 12), integers(-5, 12)),
}
FUNCTIONS = {
    "rand": (lambda x: torch.rand(**like(x)), uniform(0, 1)),
    "rand_like": (torch.rand_like, uniform(0, 1)),
    "randn": (lambda x: torch.randn(**like(x)), normal(0, 1)),
    "randn_like": (torch.randn_like, normal(0, 1)),
    "randint": (lambda x: torch.randint(-5, 12, **like(x)), integers(-5, 12)),
    "normal": (lambda x: torch.normal(filled(x, 2), filled(x, 3)), normal(2, 3)),
    "normal.expanded": (lambda x: torch.normal(filled(x[:1], 2).expand_as(x), 3.0), normal(2, 3)),
    "normal.number_mean": (lambda x: torch.normal(2.0, filled(x, 3)), normal(2, 3)),
    "bernoulli.tensor": (lambda x: torch.bernoulli(filled(x, 0.25)), either(0, 1, 0.75)),
    "poisson": (
        lambda x: torch.poisson(filled(x, 4)),
        lambda x: torch.special.gammaincc((x.floor() + 1).clamp(min=0), torch.tensor(4.0)),
    ),
    "multinomial": (lambda x: WEIGHTS.to(x).multinomial(x.numel(), replacement=True), weighted),
    "nn.functional.dropout": (lambda x: F.dropout(filled(x, 3), 0.25), either(0, 4, 0.25)),
    "nn.functional.dropout2d": (lambda x: kept(F.dropout2d, x, -1, 1, 1), KEPT),
    "nn.functional.dropout3d": (lambda x: kept(F.dropout3d, x, -1, 1, 1, 1), KEPT),
    "nn.functional.alpha_dropout": (lambda x: kept(F.alpha_dropout, x, -1), KEPT),
    "nn.functional.feature_alpha_dropout": (
        lambda x: kept(F.feature_alpha_dropout, x, -1, 1),
        KEPT,
    ),
    "nn.functional.rrelu": (lambda x: F.rrelu(filled(x, -4), 0.25, 1, True), uniform(-4, -1)),
}
OTHER_FORMS = {
    "bernoulli.out": (
        written(lambda x: torch.bernoulli(filled(x, 0.25), out=x)),
        either(0, 1, 0.75),
    ),
    "bernoulli.chances": (lambda x: x.bernoulli_(filled(x, 0.25)), either(0, 1, 0.75)),
    "normal.out": (
        written(lambda x: torch.normal(filled(x, 2), filled(x, 3), out=x)),
        normal(2, 3),
    ),
    "normal.number_std_out": (
        written(lambda x: torch.normal(filled(x, 2), 3, out=x)),
        normal(2, 3),
    ),
    "normal.number_mean_out": (
        written(lambda x: torch.normal(2, filled(x, 3), out=x)),
        normal(2, 3),
    ),
    "randint_like.from_zero": (lambda x: x.random_(12), integers(0, 12)),
    "randint_like.whole_range": (lambda x: x.to(torch.uint8).random_(), integers(0, 256)),
    "multinomial.out": (
        lambda x: torch.multinomial(WEIGHTS.to(x), len(x), True, out=filled(x, 9).long()),
        weighted,
    ),
    "randperm.first": (
        lambda x: torch.randperm(8 * len(x), device=x.device).cpu()[: len(x)],
        integers(0, 8 * COUNT),
    ),
    "binomial": (lambda x: torch.binomial(filled(x, 40), filled(x, 0.5)), binomial(40)),
    "_standard_gamma": (
        lambda x: torch._standard_gamma(filled(x, 2.5)),
        lambda x: torch.special.gammainc(torch.tensor(2.5), x.clamp(min=0)),
    ),
    "_sample_dirichlet": (
        lambda x: torch._sample_dirichlet(filled(x[:, None].expand(-1, 3), 1)).cpu()[:, 0],
        lambda x: 1 - (1 - x.clamp(0, 1)) ** 2,
    ),
}
INTEGRAL = ("bernoulli", "geometric", "randint_like")
RARE = {
    "bernoulli": lambda x: x.bernoulli_(0.001),
    "bernoulli.tensor": lambda x: torch.bernoulli(filled(x, 0.001)),
    "nn.functional.dropout": lambda x: F.dropout(filled(x, 3), 0.001).cpu() == 0,
    "poisson": lambda x: torch.poisson(filled(x, 0.001)),
    "rand": lambda x: torch.rand(**like(x)).cpu() < 0.001,
}


def op(name):
    return pytest.mark.conform_op(name)


def named(table):
    return [
        case(
            entry,
            op(name),
            op(name if name.startswith("nn.") else name.partition(".")[0]),
            id=name,
        )
        for name, entry in table.items()
    ]


EVERY = named(IN_PLACE | FUNCTIONS)


def drawn(draw, count, dtype, device):
    x = poison((count,), dtype).to(device)
    with coverage.watched(device):
        draws = draw(x)
    return draws.cpu().flatten()


@parametrize(dtype=[*FLOATS, torch.float64])
@parametrize(entry=EVERY)
def test_distribution(entry, dtype, device):
    """Over two calls, so that a call which repeats the one before shows as a correlation."""
    draw, cdf = entry
    with coverage.judged():
        draws = torch.cat([drawn(draw, COUNT, dtype, device) for _ in range(2)])
        assert_distributed_as(draws, cdf)
        assert_independent(draws)


@parametrize(entry=named(OTHER_FORMS))
def test_distribution_in_other_forms(entry, device):
    """With `out=`, and from the kernels that only `torch.distributions` calls."""
    draw, cdf = entry
    with coverage.judged():
        assert_distributed_as(drawn(draw, COUNT, torch.float32, device), cdf)


@parametrize(dtype=FLOATS)
@parametrize(entry=EVERY)
def test_seed_controls_the_draws(entry, dtype, device):
    def some_calls(seed):
        torch.manual_seed(seed)
        return [drawn(entry[0], count, dtype, device) for count in (201, 201, 2**14, 2**14)]

    seed = int(torch.randint(2**31, ()))
    first, again, other = some_calls(seed), some_calls(seed), some_calls(seed + 1)
    assert_equal(again, first, "the draws after the same seed", exact=True)
    for one, next_one in (first[:2], first[2:]):  # a round size may have a kernel of its own
        assert not torch.equal(one, next_one), "two successive calls gave the same draws"
    assert not torch.equal(first[0], other[0]), "two seeds gave the same draws"


@parametrize(dtype=[torch.int64, torch.int32])
@parametrize(entry=named({name: IN_PLACE[name] for name in INTEGRAL}))
def test_distribution_of_integers(entry, dtype, device):
    assert_distributed_as(drawn(entry[0], COUNT, dtype, device), entry[1])


@parametrize(entry=EVERY)
def test_many_dimensions(entry, device):
    draw, cdf = entry
    draws = draw(poison((3, 2, 5, 7, 9, 33), torch.float32).to(device)).cpu()
    assert_distributed_as(draws, cdf)
    assert_independent(draws)


@parametrize(event=named(RARE))
def test_rare_events_keep_their_chance(event, device):
    """The mean is 131, and by Chernoff's bound either limit is passed less than once in 10^9."""
    assert 55 < drawn(event, COUNT, torch.float32, device).count_nonzero() < 220


@parametrize(placement=[Placement.TRANSPOSED, Placement.STEPPED, Placement.OFFSET])
@parametrize(entry=named(IN_PLACE))
def test_fills_a_view_and_nothing_else(entry, placement, device):
    draw, cdf = entry
    target = place(poison((65, 63), torch.float32), placement, device)
    draw(target.tensor)
    assert_distributed_as(target.read(), cdf)
    assert target.stray_writes() == 0


@op("rand")
@parametrize(dtype=FLOATS)
def test_rand_is_never_rounded_up_to_one(dtype, device):
    assert torch.rand(COUNT, dtype=dtype, device=device).cpu().max() < 1


@op("randint")
@op("randint_like")
@parametrize(dtype=[torch.int64], limit=[3 * 2**29, 2**40])
def test_wide_integers_are_random_in_every_digit(dtype, limit, device):
    draws = torch.randint(-limit, limit, (COUNT,), dtype=dtype, device=device).cpu()
    assert_distributed_as(draws, integers(-limit, limit))
    assert_distributed_as(draws % 16, integers(0, 16))


@op("bernoulli")
@parametrize(dtype=FLOATS)
def test_certain_outcomes_are_certain(dtype, device):
    chances = (torch.arange(COUNT) % 2).to(dtype)
    assert_equal(chances.to(device).bernoulli(), chances, exact=True)


@op("multinomial")
@parametrize(dtype=FLOATS, replacement=[True, False], categories=[6, 1025])
def test_multinomial_never_picks_a_zero_weight(dtype, replacement, categories, device):
    weights = torch.rand(500, categories).add(0.1).to(dtype)
    weights[:, ::2] = weights[:, -1] = 0
    picks = (
        weights.to(device).multinomial(200 if replacement else categories // 3, replacement).cpu()
    )
    assert weights.gather(1, picks).min() > 0
    assert replacement or picks.sort().values.diff().all()


@op("multinomial")
def test_multinomial_without_replacement_follows_the_weights(device):
    picks = WEIGHTS.repeat(2**15, 1).to(device).multinomial(2)
    assert_distributed_as(picks.cpu()[:, 0], weighted)


@op("randperm")
@parametrize(size=[1, 33, 2**16 + 67])
def test_randperm_is_a_permutation(size, device):
    assert_equal(torch.randperm(size, device=device).cpu().sort().values, torch.arange(size))


@op("randperm")
def test_randperm_is_shuffled_by_the_seed(device):
    torch.manual_seed(seed := int(torch.randint(2**31, ())))
    first, second = (torch.randperm(COUNT, device=device).cpu() for _ in range(2))
    # The inequality holds for draws without replacement too.
    assert_distributed_as(first[: COUNT // 8], integers(0, COUNT))
    assert not torch.equal(first, second)
    torch.manual_seed(seed)
    assert_equal(torch.randperm(COUNT, device=device), first)


@op("nn.functional.dropout")
@parametrize(dtype=FLOATS)
def test_dropout_sends_gradients_through_what_it_kept(dtype, device):
    x = torch.ones(33, 65, dtype=dtype).to(device).requires_grad_()
    y = F.dropout(x, 0.5)
    y.backward(torch.ones(33, 65, dtype=dtype).to(device))
    assert_equal(x.grad, y.detach().cpu(), exact=True)


@op("randn")
@requires("generator")
def test_a_generator_has_a_stream_of_its_own(device):
    def draw(**generator):
        return torch.randn(1001, device=device, **generator).cpu()

    torch.manual_seed(1)
    undisturbed = draw()
    torch.manual_seed(1)
    first = draw(generator=torch.Generator(device).manual_seed(2))
    assert_equal(draw(), undisturbed, "the default stream", exact=True)
    assert_equal(draw(generator=torch.Generator(device).manual_seed(2)), first, exact=True)


if __name__ == "__main__":
    run_tests()
