"""Makes a race that only the ordering under test can prevent."""

import math
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from torch_conform.device.target import current_target
from torch_conform.oracle.compare import assert_equal, difference
from torch_conform.results import facts
from torch_conform.workloads.fillers import counting

NO_RACE = "passes without the ordering too, so the device ran these streams one after the other"

_DELAY_SECONDS = 0.05
# Far longer than it takes to queue one, so that the host gets ahead of the device.
_PRODUCT_SECONDS = 0.001
_MOST_PRODUCTS = 200  # a driver blocks the host when its queue is full
_POLL_SECONDS = 30
_COUNT = 2**16


def keep_busy(share: float = 1) -> None:
    """Queues that share of about 50 ms of work on the current stream, and does not wait for it."""
    operand, out, count = _busy_work(current_target().device)
    for _ in range(math.ceil(count * share)):
        torch.mm(operand, operand, out=out)


@cache
def _busy_work(device: torch.device) -> tuple[Tensor, Tensor, int]:
    for size in (256, 512, 1024, 2048, 4096):
        operand, out = (torch.ones(size, size).to(device) for _ in range(2))
        seconds = min(_time_product(operand, out) for _ in range(3))
        if seconds >= _PRODUCT_SECONDS:
            break
    return operand, out, min(max(math.ceil(_DELAY_SECONDS / seconds), 8), _MOST_PRODUCTS)


def _time_product(operand: Tensor, out: Tensor) -> float:
    current_target().synchronize()
    start = time.perf_counter()
    torch.mm(operand, operand, out=out)
    current_target().synchronize()
    return time.perf_counter() - start


def poll(is_done: Callable[[], bool]) -> None:
    __tracebackhide__ = True
    deadline = time.monotonic() + _POLL_SECONDS
    while not is_done():
        if time.monotonic() > deadline:
            raise AssertionError(f"query() is still False after {_POLL_SECONDS} s")


class Race:
    """The tensors of a race between a slow write and a read.

    `data` holds zeros until the write gives it `wanted`. What is `seen` must be `wanted`.
    """

    def __init__(self, streams: list[Any], ordered: bool) -> None:
        device = current_target().device
        #: False in the control run, in which the test leaves out the call that it is about.
        self.ordered = ordered
        self.writer, self.reader = streams
        self.wanted = counting(_COUNT)
        self.source = self.wanted.to(device)
        self.data, self.seen = (torch.zeros(_COUNT).to(device) for _ in range(2))
        self.on = current_target().adapter.module.stream

    def write_slowly(self) -> None:
        with self.on(self.writer):
            keep_busy()
            self.data.copy_(self.source)

    def read(self) -> None:
        with self.on(self.reader):
            self.seen.copy_(self.data)


def assert_ordered(scenario: Callable[[Race], object]) -> None:
    """Runs the scenario with and without its ordering, and labels a pass if both were right."""
    __tracebackhide__ = True
    target = current_target()
    _busy_work(target.device)
    streams = [target.adapter.module.Stream() for _ in range(2)]
    # A first run loads kernels and allocates, either of which may wait for the whole device.
    for ordered in (True, False, True):
        race = Race(streams, ordered)
        target.synchronize()
        scenario(race)
        target.synchronize()
        if ordered:
            assert_equal(race.seen, race.wanted, "what was read after the ordering", exact=True)
        elif difference(race.seen, race.wanted, exact=True) is None:
            facts.label(NO_RACE)
