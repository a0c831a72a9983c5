"""Two cards in one process. The first is current, and work on the second must not mind."""

import io

import pytest
import torch

from torch_conform import LAYOUTS, assert_equal, level, parametrize, requires, run_tests
from torch_conform.workloads.fillers import counting
from torch_conform.workloads.races import keep_busy

pytestmark = [level("standard"), requires("current_device", cards=2)]


@pytest.fixture
def module(device):
    return torch.get_device_module(device)


@pytest.fixture
def other(devices):
    return devices[1]


def test_selecting_a_card_decides_where_tensors_go(module, device, other):
    with module.device(other.index):
        assert module.current_device() == other.index
        assert torch.ones(2, device=device.type).device == other
    assert torch.ones(2, device=device.type).device == device


def test_the_current_card_is_restored_after_an_exception(module, device, other):
    with pytest.raises(KeyError), module.device(other.index):
        raise KeyError
    assert module.current_device() == device.index


def test_work_stays_on_its_operands_card(module, device, other):
    x = counting(3, 3).to(other)
    product = x @ x + x
    assert (product.device, module.current_device()) == (other, device.index)
    assert_equal(product, counting(3, 3) @ counting(3, 3) + counting(3, 3), exact=True)


@parametrize(layout=LAYOUTS)
def test_a_copy_goes_between_cards_both_ways(device, other, layout):
    there = layout.place(counting(5, 6, 700), device).to(other)
    back = layout.place(torch.zeros(5, 6, 700), device).copy_(there)
    assert (there.device, back.device) == (other, device)
    assert_equal([there, back], [counting(5, 6, 700)] * 2, exact=True)


def test_a_copy_between_cards_waits_for_its_source(device, other):
    for step in range(3):
        x, values = torch.zeros(5000).to(device), (counting(5000) + step).to(device)
        keep_busy()
        x.copy_(values)
        assert_equal(x.to(other, non_blocking=True), counting(5000) + step, exact=True)


def test_operands_on_two_cards_are_refused(device, other):
    x, y = counting(3).to(device), counting(3).to(other)
    with pytest.raises(RuntimeError):
        (x + y).cpu()


def test_a_gradient_crosses_cards(device, other):
    x = counting(3).to(device).requires_grad_()
    x.to(other).backward((counting(3) * 2).to(other))
    assert x.grad.device == device
    assert_equal(x.grad, counting(3) * 2, exact=True)


def test_each_card_has_a_random_state_of_its_own(device, other):
    torch.manual_seed(1)
    alone = torch.rand(64, device=other).cpu()
    torch.manual_seed(1)
    torch.rand(64, device=device).cpu()
    assert_equal(torch.rand(64, device=other), alone, exact=True)


@requires("serialization")
def test_a_checkpoint_returns_to_its_card_or_to_the_one_named(device, other):
    torch.save(counting(3).to(other), file := io.BytesIO())
    for location, card in [(None, other), (device, device)]:
        loaded = torch.load(io.BytesIO(file.getvalue()), map_location=location)
        assert loaded.device == card
        assert_equal(loaded, counting(3), exact=True)


if __name__ == "__main__":
    run_tests()
