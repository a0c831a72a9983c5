"""The work that a machine does. Each function watches one worker, and yields what it learns.

Whatever happens to the worker becomes a result here, for the test or the file that caused it.
"""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

from torch_conform.errors import InconclusiveError
from torch_conform.results.records import NO_REFERENCE, Result, Status
from torch_conform.results.text import first_line, head_and_tail
from torch_conform.runner.capture import (
    crashed_in_the_collector,
    crashed_in_the_reference,
    last_place_in,
)
from torch_conform.runner.launch import Worker, WorkerLost
from torch_conform.runner.machine import Machine, Seat
from torch_conform.worker import protocol


def probe(
    machine: Machine, seat: Seat, capabilities: list[str]
) -> Iterator[tuple[str, str | None]]:
    """Yields each capability with why it is missing, or None. Given none, it checks the card."""
    left, limit = deque(capabilities), machine.limits.starting
    while True:
        with machine.start_worker(protocol.Probe(tuple(left)), seat) as worker:
            answers = 0
            try:
                while left:
                    why_not = worker.receive(limit, f"it did not finish within {limit:g} s")
                    answers += 1
                    yield left.popleft(), why_not
            except WorkerLost as lost:
                # A worker leaves by itself once a failed probe has spoilt the device.
                if lost.exit_code != 0 or not answers:
                    yield left.popleft(), f"its probe failed: {lost.cause}"
        if not left:
            return


def list_tests(machine: Machine, seat: Seat, task: protocol.OpenFile) -> Iterator[protocol.Listing]:
    idle = machine.idle_workers
    listing = _list_and_wait(machine, seat, task)
    if listing.fault and listing.fault.status is Status.FAIL and idle.end_all():
        # An idle worker may have held what this one needs, such as a port.
        listing = _list_and_wait(machine, seat, task)
        if not listing.fault:
            idle.close()
    yield listing


def _list_and_wait(machine: Machine, seat: Seat, task: protocol.OpenFile) -> protocol.Listing:
    with ExitStack() as stack:
        worker = stack.enter_context(machine.start_worker(task, seat))
        listing = _await_listing(machine, worker, task.file)
        can_wait = listing.tests and not listing.fault and not listing.holds_the_device
        if can_wait and machine.idle_workers.keep(task.file.id, seat, worker):
            stack.pop_all()
    return listing


def run_tests(
    machine: Machine,
    seat: Seat,
    task: protocol.OpenFile,
    digest: str,
    proceed: protocol.Proceed,
    queue: deque[protocol.PlannedTest],
) -> Iterator[Result]:
    """Runs tests from the left of `queue` for as long as one process lasts.

    Others may take tests from its right meanwhile. One that is taken here but never finished gets
    no result, and is for the caller to run again.
    """
    file = task.file
    if worker := machine.idle_workers.take(file.id, seat):
        with worker:
            # If this fails, the card or the file is at fault. A new worker will tell which.
            if not _proceed(machine, worker, file, proceed):
                yield from _run_queue(machine, worker, file, queue)
                return
    with machine.start_worker(task, seat) as worker:
        listing = _await_listing(machine, worker, file)
        if listing.fault and listing.digest != digest:
            yield listing.fault
        elif fault := _proceed(machine, worker, file, proceed):
            yield fault
        else:
            if listing.digest != digest:
                yield Result(file.id, Status.FAIL, "it has other tests each time it is imported")
            yield from _run_queue(machine, worker, file, queue)


def _proceed(
    machine: Machine, worker: Worker, file: protocol.SourceFile, proceed: protocol.Proceed
) -> Result | None:
    """Tells the worker to go on to its tests, and returns the fault if it cannot."""
    worker.proceed(proceed)
    try:
        worker.receive(machine.limits.starting, "the device did not answer")
    except WorkerLost as lost:
        return _result_of(lost, file.id, file, worker, "after the file was imported, ")
    except InconclusiveError as error:
        machine.stop.check()
        return Result(file.id, Status.CRASH, first_line(f"after the file was imported, {error}"))
    worker.take_output()
    return None


def limit_for(test: protocol.PlannedTest, file: protocol.SourceFile, usual: float) -> float:
    """A test's own limit. A shipped test's is only its least, as a user cannot edit that."""
    own = test.timeout or usual
    return max(own, usual) if file.shipped else own


def _run_queue(
    machine: Machine, worker: Worker, file: protocol.SourceFile, queue: deque[protocol.PlannedTest]
) -> Iterator[Result]:
    test = _take(queue)
    while test:
        # Damage that did not crash this test could crash any later one.
        following = None if test.damages_memory else _take(queue)
        step = protocol.TestStep(
            test.name,
            following.name if following else None,
            limit_for(test, file, machine.limits.test),
        )
        finished = _run_one(machine, worker, file, step, test.damages_memory)
        if finished.spent:
            # If the card was reset, a next file's first test would take the blame.
            machine.idle_workers.end_those_on_a_card()
        if finished.fault:
            yield finished.fault
        if (finished.is_last or not following) and not (finished.spent or test.damages_memory):
            # Before the last result, so that a run killed now cannot forget a fault at exit.
            yield from _await_exit(machine, worker, file)
        yield finished.result
        test = None if finished.spent or finished.is_last else following


def _take(queue: deque[protocol.PlannedTest]) -> protocol.PlannedTest | None:
    try:
        return queue.popleft()
    except IndexError:
        return None


def _await_listing(machine: Machine, worker: Worker, file: protocol.SourceFile) -> protocol.Listing:
    limit = machine.limits.importing
    try:
        listing: protocol.Listing = worker.receive(limit, f"no end after {limit:g} s")
    except WorkerLost as lost:
        fault = _result_of(lost, file.id, file, worker, "while the file was imported, ")
        return protocol.Listing([], protocol.digest_of([]), fault)
    if listing.fault:
        return replace(listing, fault=replace(listing.fault, output=worker.take_output()))
    return listing


def _run_one(
    machine: Machine,
    worker: Worker,
    file: protocol.SourceFile,
    step: protocol.TestStep,
    damages_memory: bool,
) -> protocol.Finished:
    worker.send(step)
    can_blame_the_reference = machine.report.identity["type"] != "cpu" and not damages_memory
    started = time.monotonic()
    remaining, on_the_clock, first_failure = step.timeout, True, ""
    while True:
        limit = step.timeout if on_the_clock else machine.limits.starting
        waited_from = time.monotonic()
        try:
            message = worker.receive(
                remaining if on_the_clock else limit, f"no end after {limit:g} s"
            )
        except WorkerLost as lost:
            result = _result_of(lost, f"{file.id}::{step.name}", file, worker)
            if first_failure:
                result.reason = first_line(f"{result.reason}, after failing with: {first_failure}")
            elif can_blame_the_reference and crashed_in_the_reference(lost.stacks):
                result.status, result.reason = Status.NOT_RUN, f"{NO_REFERENCE}: {result.reason}"
            result.seconds = round(time.monotonic() - started, 4)
            return protocol.Finished(result, spent=True)
        remaining -= (time.monotonic() - waited_from) * on_the_clock
        match message:
            case protocol.Clock(running):
                on_the_clock = running
            case protocol.Failing(reason):
                first_failure = first_failure or reason
            case protocol.Finished(result):
                result.output = worker.take_output()
                return message


def _await_exit(machine: Machine, worker: Worker, file: protocol.SourceFile) -> Iterator[Result]:
    worker.send(None)
    limit = machine.limits.exiting
    try:
        while True:
            message = worker.receive(limit, f"no end after {limit:g} s")
            if isinstance(message, protocol.Failing):
                reason = first_line(f"after its tests had ended, {message.reason}")
                yield Result(file.id, Status.FAIL, reason, detail=head_and_tail(message.reason))
    except WorkerLost as lost:
        if lost.exit_code != 0:
            yield _result_of(lost, file.id, file, worker, "at exit, after its tests had ended, ")
        elif output := worker.take_output():
            yield Result(file.id, Status.PASS, output=output)  # for the log alone


def _result_of(
    lost: WorkerLost, id: str, file: protocol.SourceFile, worker: Worker, when: str = ""
) -> Result:
    reason = when + lost.cause + last_place_in(lost.stacks, file.path.name)
    if crashed_in_the_collector(lost.stacks):
        reason += ", in Python's garbage collector: an earlier call may have damaged memory"
    return Result(
        id, lost.status, first_line(reason), detail=lost.stacks, output=worker.take_output()
    )
