"""Memory is counted and given back, and running out of it is an error that one can recover from."""

import gc
from contextlib import suppress

import psutil
import pytest
import torch

from torch_conform import assert_equal, level, parametrize, requires, run_tests
from torch_conform.device.kernel_trace import recording
from torch_conform.device.target import current_target
from torch_conform.workloads.fillers import counting

pytestmark = level("standard")
counted = requires("memory_stats", whole_card=True)
limited = requires("memory_limit", whole_card=True)

MIB = 2**20


@pytest.fixture
def module(device):
    module = torch.get_device_module(device)
    settle()
    module.empty_cache()
    yield module
    settle()
    module.empty_cache()


def settle():
    gc.collect()
    current_target().synchronize()


def allocate(size, device):
    return torch.empty(size // 4, device=device)


def copies(x):
    x.t().cpu().to(x.device).cpu()


def in_place(x):
    x.add_(x.t().clone()).zero_()[0, 0].item()


def backward(x):
    weight = x.clone().requires_grad_()
    (weight * x).relu().sum().backward()
    weight.grad[0, 0].item()


def abandoned_graph(x):
    (x.clone().requires_grad_() * x).exp()[0, 0].item()


def refused_call(x):
    with suppress(Exception):
        (x.clone() @ x[1:]).cpu()


WORK = [copies, in_place, backward, abandoned_graph, refused_call]


@recording(False)  # the records by which fallbacks are found fragment the heap
def growth(measure, work, device, rounds):
    """After some rounds in which caches and workspaces may fill."""
    x, readings = torch.zeros(1024, 1024).to(device), []
    for count in (4, rounds):
        for _ in range(count):
            work(x)
            current_target().synchronize()
        settle()
        readings.append(measure())
    return readings[1] - readings[0]


@counted
def test_allocated_memory_follows_a_tensors_life(module, device):
    before = module.memory_allocated()
    x = allocate(32 * MIB, device)
    held = module.memory_allocated()
    assert 32 * MIB <= held - before < 64 * MIB
    view = x[1:]
    del x
    assert module.memory_allocated() == held, "a view holds its base's memory, and no more"
    del view
    settle()
    assert module.memory_allocated() == before


@counted
def test_the_peak_stays_until_it_is_reset(module, device):
    module.reset_peak_memory_stats()
    before = module.memory_allocated()
    allocate(32 * MIB, device)
    settle()
    assert module.max_memory_allocated() >= before + 32 * MIB
    module.reset_peak_memory_stats()
    assert module.max_memory_allocated() == before


@counted
def test_empty_cache_returns_what_is_free_and_only_that(module, device):
    kept = counting(1000).to(device)
    before = module.memory_reserved()
    x = allocate(256 * MIB, device)
    assert module.memory_reserved() >= module.memory_allocated() >= x.nbytes
    del x
    settle()
    module.empty_cache()
    assert module.memory_reserved() < before + 128 * MIB
    assert_equal(kept, counting(1000), exact=True)


@counted
@requires("accelerator")
def test_the_accelerator_counts_the_same_memory(module, device):
    x = allocate(32 * MIB, device)
    assert torch.accelerator.memory_allocated() == module.memory_allocated() >= x.nbytes


@counted
@parametrize(work=WORK)
def test_repeated_work_leaks_no_device_memory(module, device, work):
    assert growth(module.memory_allocated, work, device, rounds=10) <= 0


@parametrize(work=WORK)
def test_repeated_work_leaks_no_host_memory(device, work):
    """Keeping one tensor of each round would take 256 MiB. An allocator's slack is far less."""
    grown = growth(lambda: psutil.Process().memory_info().rss, work, device, rounds=64)
    assert grown // MIB < 128


@limited
def test_a_request_for_too_much_raises_and_harms_nothing(module, device):
    kept = counting(1000).to(device)
    free, total = module.mem_get_info()
    assert 0 < free <= total
    with pytest.raises(torch.OutOfMemoryError):
        allocate(64 * total, device)
    assert_equal(kept + kept, counting(1000) * 2, exact=True)


@limited
def test_a_full_card_can_be_used_again(module, device):
    """The second pieces are larger, so the allocator must give up those that it has cached."""
    total = module.mem_get_info()[1]

    def fill(pieces):
        held = []
        with pytest.raises(torch.OutOfMemoryError):
            while len(held) < 4 * pieces:
                held.append(allocate(total // pieces, device))
        share = len(held) / pieces
        held.clear()
        return share

    first = fill(pieces=64)
    settle()
    assert fill(pieces=48) >= first / 2
    settle()
    module.empty_cache()
    assert_equal(counting(1000).to(device) * 2, counting(1000) * 2, exact=True)


if __name__ == "__main__":
    run_tests()
