"""Seeds, random states and generators. The operator suite checks the distributions."""

import pytest
import torch
import torch.nn.functional as F

from torch_conform import assert_equal, case, level, parametrize, requires, run_tests
from torch_conform.device.target import current_adapter, current_target

COUNT = 256
STANDARD = level("standard")
DRAWS = {
    "rand": lambda device: torch.rand(COUNT, device=device),
    "normal_": lambda device: torch.zeros(COUNT).to(device).normal_(),
    "dropout": lambda device: F.dropout(torch.ones(COUNT).to(device)),
    "randn": case(lambda device: torch.randn(COUNT, device=device), STANDARD),
    "randint": case(lambda device: torch.randint(100, (COUNT,), device=device), STANDARD),
    "randperm": case(lambda device: torch.randperm(COUNT, device=device), STANDARD),
    "bernoulli": case(lambda device: torch.full((COUNT,), 0.5).to(device).bernoulli(), STANDARD),
}


@pytest.fixture
def random():
    return current_adapter().random_module


def reseed(seed):
    """In the adapter's way too, so that a deaf `torch.manual_seed` fails only its own test."""
    torch.manual_seed(seed)
    current_adapter().seed(seed)


def seeded(device, seed):
    return torch.Generator(device).manual_seed(seed)


def rand(generator):
    return torch.rand(COUNT, device=generator.device, generator=generator).cpu()


@parametrize(draw=DRAWS)
def test_a_seed_gives_the_same_draws_again(device, draw):
    def after(seed):
        torch.manual_seed(seed)
        return [draw(device).cpu() for _ in range(2)]

    assert_equal(after(1), after(1), "after torch.manual_seed(1) twice", exact=True)


@parametrize(draw=DRAWS)
def test_another_seed_or_another_call_gives_other_draws(device, draw):
    reseed(1)
    first, second = draw(device).cpu(), draw(device).cpu()
    reseed(2)
    assert not first.equal(second), "two calls in a row"
    assert not first.equal(draw(device).cpu()), "seeds 1 and 2"


@parametrize(draw=DRAWS)
def test_a_draw_is_fixed_when_it_is_made(device, draw):
    """However late it is read, and however often."""
    reseed(1)
    wanted = draw(device).cpu()
    reseed(1)
    x = draw(device)
    reseed(2)
    seen = {"a copy": x.clone().cpu(), "the tensor": x.cpu()}
    current_target().synchronize()
    seen["after a synchronise"] = x.cpu()
    assert_equal(seen, dict.fromkeys(seen, wanted), exact=True)


@requires("rng_state")
@parametrize(draw=DRAWS)
def test_a_saved_state_resumes_the_draws(device, random, draw):
    draw(device).cpu()
    state = random.get_rng_state()
    wanted = draw(device).cpu()
    for _ in range(2):
        random.set_rng_state(state)
        assert_equal(draw(device), wanted, exact=True)


@requires("rng_state", "own_memory")
def test_fork_rng_leaves_no_trace(device):
    reseed(1)
    wanted = [torch.rand(COUNT, device=device).cpu() for _ in range(3)]
    reseed(1)
    first = torch.rand(COUNT, device=device).cpu()
    with torch.random.fork_rng([device], device_type=device.type):
        reseed(2)
        torch.rand(COUNT, device=device).cpu()
    later = [torch.rand(COUNT, device=device).cpu() for _ in range(2)]
    assert_equal([first, *later], wanted, exact=True)


@requires("rng_state", "own_memory")
@parametrize(draw=DRAWS)
def test_the_device_leaves_the_cpus_random_state_alone(device, draw):
    """Or the order of a data loader would depend on the model."""
    before = torch.get_rng_state()
    draw(device).cpu()
    assert torch.get_rng_state().equal(before)


@requires("generator")
def test_generators_are_independent_of_each_other(device):
    alone, one, other = seeded(device, 1), seeded(device, 1), seeded(device, 2)
    assert (one.device.type, one.initial_seed()) == (device.type, 1)
    first, between, second = rand(one), rand(other), rand(one)
    assert_equal([first, second], [rand(alone), rand(alone)], exact=True)
    assert not first.equal(second), "two calls in a row"
    assert not first.equal(between), "seeds 1 and 2"


@requires("generator")
def test_a_generator_leaves_the_default_one_alone(device):
    reseed(1)
    wanted = torch.rand(COUNT, device=device).cpu()
    reseed(1)
    rand(seeded(device, 2))
    assert_equal(torch.rand(COUNT, device=device), wanted, exact=True)


@requires("generator")
def test_a_generators_state_moves_to_another(device):
    generator, heir = seeded(device, 1), torch.Generator(device)
    rand(generator)
    heir.set_state(generator.get_state())
    assert_equal(rand(heir), rand(generator), exact=True)


if __name__ == "__main__":
    run_tests()
