"""The device's module, such as `torch.cuda`, and `torch.accelerator`, which libraries call."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from torch_conform import assert_equal, requires, run_tests
from torch_conform.workloads.fillers import counting


@pytest.fixture
def module(device):
    return torch.get_device_module(device)


@requires("device_module")
def test_the_module_counts_the_cards(module, devices):
    assert module.is_available()
    assert module.device_count() >= len(devices)


@requires("device_module")
def test_the_module_can_synchronise(module, device):
    doubled = counting(5).to(device) * 2
    module.synchronize()
    assert_equal(doubled, counting(5) * 2, exact=True)


@requires("device_properties")
def test_the_card_has_a_name_and_a_size(module, device):
    properties = module.get_device_properties(device.index)
    assert properties.name == module.get_device_name(device.index) != ""
    assert properties.total_memory > 0


@requires("current_device")
def test_a_device_without_a_number_is_the_current_card(module, device):
    assert module.current_device() == device.index
    assert torch.ones(2, device=device.type).device == device
    assert counting(2).to(device.type).device == device


@requires("current_device")
def test_a_card_that_is_not_there_is_refused(module, device):
    missing = module.device_count()
    with pytest.raises((RuntimeError, ValueError, AssertionError)), module.device(missing):
        torch.ones(2, device=f"{device.type}:{missing}").cpu()
    assert module.current_device() == device.index


def test_moving_a_tensor_to_where_it_is_returns_it(device):
    x = counting(5).to(device)
    assert x.to(device) is x
    assert x.to(x.device) is x


def test_another_thread_can_use_the_device(device):
    x = counting(5).to(device)
    with ThreadPoolExecutor(1) as pool:
        total = pool.submit(lambda: (x + counting(5).to(device)).cpu()).result()
    assert_equal(total, counting(5) * 2, exact=True)


@requires("accelerator", "device_module")
def test_the_accelerator_agrees_with_the_module(module, device):
    assert torch.accelerator.is_available()
    assert torch.accelerator.device_count() == module.device_count()
    assert torch.accelerator.current_device_index() == device.index
    assert torch.get_device_module() is module


@requires("accelerator")
def test_the_accelerator_can_select_and_synchronise(device):
    with torch.accelerator.device_index(device.index):
        doubled = counting(5).to(torch.accelerator.current_accelerator()) * 2
        torch.accelerator.synchronize()
    assert doubled.device == device
    assert_equal(doubled, counting(5) * 2, exact=True)


@requires("accelerator", "streams")
def test_the_accelerator_and_the_module_share_their_current_stream(module, device):
    before, side = torch.accelerator.current_stream(), torch.Stream(device)
    torch.accelerator.set_stream(side)
    try:
        assert module.current_stream().stream_id == side.stream_id != before.stream_id
    finally:
        torch.accelerator.set_stream(before)


if __name__ == "__main__":
    run_tests()
