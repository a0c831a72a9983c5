"""Streams and events order work. Each race is also run without its ordering, as a control."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from torch_conform import assert_equal, level, requires, run_tests
from torch_conform.workloads.fillers import counting
from torch_conform.workloads.races import assert_ordered, keep_busy, poll

# Another process's work on the card would hide the races.
pytestmark = [level("standard"), requires("streams", whole_card=True)]


@pytest.fixture
def module(device):
    return torch.get_device_module(device)


def assert_orders_a_read(order):
    """`order(race)` comes between a slow write on one stream and a read on another."""
    __tracebackhide__ = True

    def scenario(race):
        race.write_slowly()
        if race.ordered:
            order(race)
        race.read()

    assert_ordered(scenario)


def test_the_current_stream_nests_and_is_restored(module):
    first, outer, inner = module.current_stream(), module.Stream(), module.Stream()
    with module.stream(outer):
        with pytest.raises(KeyError), module.stream(inner):
            assert module.current_stream() == inner != outer
            raise KeyError
        assert module.current_stream() == outer
    assert module.current_stream() == first


def test_each_thread_has_its_own_current_stream(module, device):
    side = module.Stream()
    with module.stream(side), ThreadPoolExecutor(1) as pool:
        assert pool.submit(module.current_stream, device).result() != side


def test_one_stream_runs_its_work_in_order():
    assert_orders_a_read(lambda race: setattr(race, "reader", race.writer))


def test_wait_stream():
    assert_orders_a_read(lambda race: race.reader.wait_stream(race.writer))


def test_stream_synchronize():
    assert_orders_a_read(lambda race: race.writer.synchronize())


def test_stream_query():
    assert_orders_a_read(lambda race: poll(race.writer.query))


def test_the_modules_synchronize_waits_for_every_stream(module):
    assert_orders_a_read(lambda race: module.synchronize())


@requires("accelerator")
def test_the_accelerators_synchronize_waits_for_every_stream():
    assert_orders_a_read(lambda race: torch.accelerator.synchronize())


@requires("events")
def test_wait_event():
    assert_orders_a_read(lambda race: race.reader.wait_event(race.writer.record_event()))


@requires("events")
def test_event_synchronize():
    assert_orders_a_read(lambda race: race.writer.record_event().synchronize())


@requires("events")
def test_event_query():
    assert_orders_a_read(lambda race: poll(race.writer.record_event().query))


@requires("events")
def test_an_event_that_is_recorded_again_marks_the_later_point(module):
    def order(race):
        event = module.Event()
        event.record(race.reader)
        event.synchronize()
        event.record(race.writer)
        race.reader.wait_event(event)

    assert_orders_a_read(order)


@requires("events")
def test_a_wait_is_for_the_record_before_it(module):
    def order(race):
        event = race.writer.record_event()
        race.reader.wait_event(event)
        event.record(module.current_stream())

    assert_orders_a_read(order)


@requires("events")
def test_elapsed_time_is_the_devices_in_milliseconds(module):
    start, end = module.Event(enable_timing=True), module.Event(enable_timing=True)
    keep_busy()
    shares = []
    for _ in range(3):
        module.synchronize()
        began = time.perf_counter()
        start.record()
        keep_busy()
        end.record()
        end.synchronize()
        wall = time.perf_counter() - began
        shares.append(start.elapsed_time(end) / 1000 / wall)
    assert 0.25 < max(shares) < 2, "as a share of the time that the host waited"


def test_reading_on_the_host_waits_for_the_current_stream():
    def scenario(race):
        race.write_slowly()
        with race.on(race.writer if race.ordered else race.reader):
            race.seen = race.data.cpu()

    assert_ordered(scenario)


def test_record_stream_keeps_freed_memory_from_being_used_again(device):
    def scenario(race):
        temporary = race.wanted.to(device)
        with race.on(race.reader):
            keep_busy()
            race.seen.copy_(temporary)
        if race.ordered:
            temporary.record_stream(race.reader)
        del temporary
        race.others = [torch.zeros_like(race.data) for _ in range(8)]

    assert_ordered(scenario)


@requires("pinned_memory")
def test_freed_pinned_memory_is_kept_until_its_copy_has_run():
    def scenario(race):
        source = race.wanted.pin_memory()
        keep_busy()
        race.seen.copy_(source, non_blocking=True)
        if not race.ordered:
            source.zero_()  # what handing it out again would do
        del source
        race.others = [torch.zeros_like(race.wanted).pin_memory() for _ in range(4)]

    assert_ordered(scenario)


@requires("pinned_memory", "events")
def test_an_event_covers_a_non_blocking_copy_out():
    def scenario(race):
        target = torch.zeros_like(race.wanted).pin_memory()
        race.write_slowly()
        with race.on(race.writer):
            target.copy_(race.data, non_blocking=True)
        if race.ordered:
            race.writer.record_event().synchronize()
        race.seen = target.clone()

    assert_ordered(scenario)


def test_backward_hands_a_side_streams_gradient_to_the_caller(module, device):
    side = module.Stream()
    for step in range(3):
        x, scale = counting(5000).to(device).requires_grad_(), (counting(5000) + step).to(device)
        side.wait_stream(module.current_stream())
        with module.stream(side):
            product = x * scale
            product.register_hook(lambda gradient: keep_busy())
            total = product.sum()
        module.current_stream().wait_stream(side)
        total.backward()
        assert_equal(x.grad, counting(5000) + step, exact=True)


if __name__ == "__main__":
    run_tests()
