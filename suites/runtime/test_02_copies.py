"""Values reach the device, and come back, unchanged."""

import math

import torch

from torch_conform import (
    LAYOUTS,
    Layout,
    assert_equal,
    case,
    level,
    parametrize,
    requires,
    run_tests,
)
from torch_conform.device.target import current_target
from torch_conform.testing.marks import foundation
from torch_conform.workloads.fillers import EACH_DTYPE, any_bits, counting

CPU = torch.device("cpu")
SHAPE = (2, 3, 5, 7)
ROUTES = ["in", "out", "within"]
HOST_MEMORY = ["pageable", case("pinned", requires("pinned_memory"))]
# Small copies are often staged at once, and large ones in pieces.
SIZES = [5000, case(2**20 + 3, level("standard"))]


def ends(route, device):
    return CPU if route == "in" else device, CPU if route == "out" else device


def held_in(host_memory, values):
    return values.pin_memory() if host_memory == "pinned" else values.clone()


@foundation
def test_a_matrix_goes_in_and_comes_out(device):
    moved = counting(37, 129).to(device)
    back = moved.cpu()
    assert (moved.device.type, back.device.type) == (device.type, "cpu")
    assert_equal(back, counting(37, 129), exact=True)


@parametrize(dtype=EACH_DTYPE, route=ROUTES)
def test_to_reads_every_layout(device, dtype, route):
    (start, end), sent = ends(route, device), any_bits(*SHAPE, dtype=dtype)
    for layout in LAYOUTS:
        assert_equal(layout.place(sent, start).to(end, copy=True), sent, layout.value, exact=True)


@parametrize(dtype=EACH_DTYPE, route=ROUTES)
def test_copy_goes_from_every_layout_to_every_layout(device, dtype, route):
    (start, end), sent = ends(route, device), any_bits(*SHAPE, dtype=dtype)
    for read in LAYOUTS:
        for written in LAYOUTS:
            target = written.place(any_bits(*SHAPE, dtype=dtype), end)
            target.copy_(read.place(sent, start))
            assert_equal(target, sent, f"from {read.value} to {written.value}", exact=True)


@parametrize(route=ROUTES)
def test_copy_broadcasts(device, route):
    start, end = ends(route, device)
    for shape in [(), (5,), (3, 1)]:
        target = torch.zeros(3, 5).to(end)
        target.copy_(counting(*shape).to(start))
        assert_equal(target, counting(*shape).expand(3, 5), f"from {list(shape)}", exact=True)


@parametrize(route=ROUTES)
def test_a_view_of_one_element_or_none_can_be_moved(device, route):
    start, end = ends(route, device)
    for index in [(1, 2), (slice(1, 2), 2), (slice(1, 1),), (2, slice(0, 0))]:
        moved = counting(3, 5).to(start)[index].to(end, copy=True)
        assert_equal(moved, counting(3, 5)[index], f"x[{index}]", exact=True)


def test_special_values_survive(device):
    sent = torch.tensor([math.nan, math.inf, -math.inf, -0.0, 0.0, 1e-45])
    back = sent.to(device).cpu()
    assert_equal(back, sent, exact=True)
    assert_equal(back[1:].signbit(), sent[1:].signbit(), "the signs")


@level("standard")
@parametrize(dtype=[torch.uint8, torch.float32])
def test_sizes_round_a_page_and_a_staging_buffer(device, dtype):
    for size in [2**power + step for power in (2, 12, 16, 20) for step in (-1, 0, 1)]:
        sent = torch.randint(1, 256, (size,)).to(dtype)
        assert_equal(sent.to(device), sent, f"{size} elements", exact=True)


@level("standard")
@requires(torch.complex64)
@parametrize(route=ROUTES)
def test_a_lazy_conjugate_or_negation_is_applied(device, route):
    (start, end), sent = ends(route, device), torch.complex(counting(5), counting(5) + 5)
    conjugate = sent.to(start).conj()
    assert_equal(conjugate.to(end, copy=True), sent.conj(), "conj()", exact=True)
    assert_equal(conjugate.imag.to(end, copy=True), -sent.imag, "conj().imag", exact=True)


@parametrize(host_memory=HOST_MEMORY, size=SIZES)
def test_a_blocking_copy_is_done_with_its_source(device, host_memory, size):
    source = held_in(host_memory, counting(size))
    moved = source.to(device, copy=True)
    source.zero_()
    assert_equal(moved, counting(size), exact=True)


@requires("own_memory")
def test_a_copy_on_the_host_shares_nothing_with_the_device(device):
    x = counting(5000).to(device)
    x.cpu().zero_()
    assert_equal(x, counting(5000), "after a write to its copy", exact=True)
    back = x.cpu()
    x.add_(1).cpu()
    assert_equal(back, counting(5000), "the copy, after a write on the device", exact=True)


@parametrize(host_memory=HOST_MEMORY, size=SIZES)
def test_a_non_blocking_copy_outlives_its_source(device, host_memory, size):
    values = counting(size)
    # Each source is freed at once, so the next is likely to get its memory.
    moved = [held_in(host_memory, values + i).to(device, non_blocking=True) for i in range(4)]
    assert_equal(moved, [values + i for i in range(4)], exact=True)


@parametrize(host_memory=HOST_MEMORY, layout=[Layout.CONTIGUOUS, Layout.TRANSPOSED])
def test_a_non_blocking_copy_out_is_there_after_a_synchronise(device, host_memory, layout):
    target = held_in(host_memory, torch.zeros(300, 70))
    target.copy_(layout.place(counting(300, 70), device), non_blocking=True)
    returned = layout.place(counting(300, 70), device).to("cpu", non_blocking=True)
    current_target().synchronize()
    assert_equal([target, returned], [counting(300, 70)] * 2, exact=True)


@requires("pinned_memory")
def test_pinned_memory_says_that_it_is():
    pinned = counting(3, 5).pin_memory()
    assert_equal(pinned, counting(3, 5), exact=True)
    assert [x.is_pinned() for x in (pinned, pinned[1:], counting(3, 5))] == [True, True, False]
    assert pinned.is_cpu


def test_a_gradient_comes_back_through_a_copy(device):
    x = counting(5).requires_grad_()
    x.to(device).backward((counting(5) * 2).to(device))
    assert_equal(x.grad, counting(5) * 2, exact=True)


if __name__ == "__main__":
    run_tests()
