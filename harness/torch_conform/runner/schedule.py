"""Gives jobs to threads and cards: several may share a card, and some must have theirs alone."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from typing_extensions import Self

from torch_conform.errors import InconclusiveError
from torch_conform.results.text import first_line
from torch_conform.runner import resources, supervise
from torch_conform.runner.history import LONG_TEST
from torch_conform.runner.machine import CardFault, Seat, Site
from torch_conform.runner.plan import CardDemand
from torch_conform.runner.stop import POLL_SECONDS, Stop

_MOST_CARD_FAULTS_FOR_A_JOB = 3
# A card takes longer to start than a small file to run, so one would not be enough.
_MOST_JOBS_PREPARED = 2


class Job:
    """A piece of work for the scheduler, which may take several worker processes in turn."""

    demand = CardDemand()

    def prepare(self) -> None:
        """Gets ready without waiting, since its turn is near. It may be called several times."""

    def run(self, seat: Seat) -> None:
        """Does the work in one process. If it raises `CardFault`, it is run again."""
        raise NotImplementedError

    def is_unfinished(self) -> bool:
        """Whether `run` should be called again, in a new process."""
        return False

    def split_off(self) -> Self | None:
        """Gives up part of the work while the job runs, if a part is worth another process."""
        return None


AnyJob = TypeVar("AnyJob", bound=Job)


class FunctionJob(Job):
    """A job that calls one function."""

    def __init__(self, function: Callable[[Seat], None]) -> None:
        self._function = function

    def run(self, seat: Seat) -> None:
        self._function(seat)


class Scheduler:
    def __init__(self, site: Site, slots: int, stop: Stop, note: Callable[[str], None]) -> None:
        self.slots = slots = min(slots, len(site.cards)) if site.is_exclusive else slots
        self._site = site
        self._stop = stop
        self._note = note
        self._cards = list(site.cards)
        self._slots_per_card = math.ceil(slots / len(self._cards))
        spare = resources.workers_in(site.report.memory or 0) - self._slots_per_card
        self._jobs_prepared = max(0, min(spare, _MOST_JOBS_PREPARED))
        self._changed = threading.Condition()
        self._waiting: list[Job] = []
        self._running: dict[Job, Seat] = {}
        self._card_faults: Counter[Job] = Counter()

    def run(self, jobs: Iterable[Job], while_waiting: Callable[[], None] = lambda: None) -> None:
        """Starts the jobs in their order. Returns when all are done, or raises why they stopped."""
        self._waiting = list(jobs)
        threads = [threading.Thread(target=self._fill_slot) for _ in range(self.slots)]
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive():
                thread.join(POLL_SECONDS)
                try:
                    while_waiting()
                except BaseException as error:
                    self._stop.because(error)
        self._stop.check()

    def in_starting_order(self, jobs: Mapping[AnyJob, Sequence[float]]) -> list[AnyJob]:
        """The longest first, by their tests' seconds.

        What needs a card alone goes last, or it would keep the others waiting. But ranks go first
        if there is compiling to do beside them, and the most ranks first, so that the next fit.
        """
        compiles = any(job.demand.mostly_compiles for job in jobs)

        def place(job: AnyJob) -> tuple[int, bool, bool, float]:
            ranks, seconds = job.demand.sharing_ranks, jobs[job]
            early = -ranks if compiles and ranks < self._slots_per_card else 0
            return early, job.demand.alone, max(seconds) < LONG_TEST, -sum(seconds)

        return sorted(jobs, key=place)

    def add(self, jobs: Iterable[Job]) -> None:
        """For a running job to call. These are the next to start, and `run` waits for them too."""
        with self._changed:
            self._waiting[:0] = jobs
            self._changed.notify_all()

    def _fill_slot(self) -> None:
        try:
            while job := self._next_job():
                again = self._attempt(job, self._running[job])
                with self._changed:
                    del self._running[job]
                    if again:
                        self._waiting.insert(0, job)
                    self._changed.notify_all()
        except BaseException as error:
            self._stop.because(error)

    def _attempt(self, job: Job, seat: Seat) -> bool:
        """Returns whether the job must run again."""
        try:
            job.run(seat)
        except CardFault as fault:
            if not sum(self._retire_if_bad(card) for card in seat.cards):
                self._card_faults[job] += 1
            if self._card_faults[job] >= _MOST_CARD_FAULTS_FOR_A_JOB:
                raise InconclusiveError(f"workers keep failing to start: {fault}") from None
            return True
        return job.is_unfinished()

    def _retire_if_bad(self, card: int) -> bool:
        try:
            list(self._site.stream(supervise.probe, Seat((card,)), []))
        except CardFault as fault:
            with self._changed:
                if card in self._cards:
                    self._cards.remove(card)
                    name = self._site.card_name(card)
                    self._note(f"{name} left the rotation: {first_line(str(fault))}")
                if not self._cards:
                    raise InconclusiveError("no working card is left") from None
            return True
        return False

    def _next_job(self) -> Job | None:
        with self._changed:
            while not self._stop.reason:
                # What needs more cards than are left gets no result, and so is reported as not run.
                self._waiting = [
                    j for j in self._waiting if j.demand.fewest_cards <= len(self._cards)
                ]
                if not self._waiting and not self._running:
                    break
                if job := self._first_that_fits() or self._take_from_a_busy_worker():
                    self._prepare_the_next()
                    return job
                self._changed.wait(POLL_SECONDS)
        return None

    def _first_that_fits(self) -> Job | None:
        for job in self._waiting:
            if seat := self._seat_for(job):
                self._waiting.remove(job)
                self._running[job] = seat
                return job
        return None

    def _prepare_the_next(self) -> None:
        following = self._waiting[: self._jobs_prepared]
        if not any(job.demand.alone for job in self._running):
            for job in following:
                if not job.demand.alone:
                    job.prepare()

    def _take_from_a_busy_worker(self) -> Job | None:
        for job in self._running if self._site.is_local else ():
            if (seat := self._seat_for(job)) and (part := job.split_off()):
                self._running[part] = seat
                return part
        return None

    def _seat_for(self, job: Job) -> Seat | None:
        demand = job.demand
        on: dict[int, list[CardDemand]] = {card: [] for card in self._cards}
        for other, seat in self._running.items():
            for card in on.keys() & seat.cards:
                on[card].append(other.demand)
        free = [card for card in self._cards if not on[card] or self._fits(demand, on[card])]
        rest = (each.demand for each in (*self._running, *self._waiting))
        if demand.alone and not any(map(demand.admits, rest)):
            wanted = min(demand.most_cards, len(self._cards))
            share = wanted / min(len(self._cards), max(self.slots, wanted))
            return Seat(tuple(free[:wanted]), share) if len(free) >= wanted else None
        return Seat((min(free, key=lambda card: len(on[card])),), 1 / self.slots) if free else None

    def _fits(self, demand: CardDemand, others: Sequence[CardDemand]) -> bool:
        has_room = sum(each.workers for each in (demand, *others)) <= self._slots_per_card
        return has_room and all(demand.admits(each) and each.admits(demand) for each in others)
