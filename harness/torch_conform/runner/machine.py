"""The device on this machine: finds it, chooses how to isolate workers, and starts them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from torch_conform.errors import InconclusiveError, UsageError
from torch_conform.options import DeviceChoice
from torch_conform.results.text import first_line
from torch_conform.runner import resources
from torch_conform.runner.idle_workers import IdleWorkers
from torch_conform.runner.launch import CannotForkError, Launcher, Worker, WorkerLost
from torch_conform.runner.stop import Stop
from torch_conform.worker import protocol

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")
# A driver may make it wait for the card, and not refuse it.
_SECONDS_FOR_A_SECOND_PROCESS = 90


@dataclass(frozen=True)
class Limits:
    """The time limits, in seconds."""

    test: float = 300
    importing: float = 600

    @property
    def starting(self) -> float:
        return max(120, self.importing)

    @property
    def exiting(self) -> float:
        return min(max(10, self.test), 60)


@dataclass(frozen=True)
class Setup:
    choice: DeviceChoice
    isolation: str = "auto"
    #: What the fork server should import beyond torch, in order of preference.
    preloads: tuple[tuple[str, ...], ...] = ((),)
    limits: Limits = field(default_factory=Limits)
    directory: Path = field(default_factory=Path.cwd)


@dataclass(frozen=True)
class Seat:
    """The cards on which one worker runs, and its share of the host's cores."""

    cards: tuple[int, ...]
    share_of_cores: float = 1.0


class CardFault(Exception):
    """A fresh process could not use its card."""


class WrongCardFault(CardFault):
    """The visibility variable led a worker to another card than its own."""


class Site(Protocol):
    """Where work runs: this machine, or a cluster of them."""

    cards: list[int]
    report: protocol.DeviceReport
    isolation: str
    notes: list[str]
    #: Whether work sees the controller's own objects, so that idle workers can take some of it.
    is_local: bool
    #: Whether a card serves only one process at a time.
    is_exclusive: bool

    def default_jobs(self) -> int: ...

    def card_name(self, card: int) -> str: ...

    def start_ahead(self, file: str, proceed: protocol.Proceed) -> None:
        """Lets the worker that has listed the file start its device, before its turn comes."""

    def stream(
        self,
        work: "Callable[Concatenate[Machine, Seat, Arguments], Iterator[Item]]",
        seat: Seat,
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Iterator[Item]: ...

    def close(self) -> None: ...


class Machine:
    is_local = True

    def __init__(self, setup: Setup, stop: Stop) -> None:
        """Finds the device, and raises unless at least one of its cards works."""
        self.limits = setup.limits
        self.notes: list[str] = []
        self._setup = setup
        self.stop = stop
        self._choice = setup.choice
        self._pins: dict[int, dict[str, str]] = {}
        self.is_exclusive = False
        self._launcher: Launcher | None = None
        self.idle_workers = IdleWorkers()
        self._cores = resources.cores()
        try:
            self._open()
        except BaseException:
            self.close()
            raise

    def _open(self) -> None:
        if self._choice.name is None:
            self._launch(None)
            name = self._only_answer(protocol.Detect())
            self._choice = replace(self._choice, name=name)
            self.notes.append(f"no --device was given, so this is a run on {name}")
        obstacle = None if self._setup.isolation == "exec" else self._open_forking()
        if obstacle or self._setup.isolation == "exec":
            self._launch(None)
            self._survey_until_a_card_works()
        self.notes += self.report.notes
        if self.is_exclusive:
            self.idle_workers.close()  # a file may take the card when it is imported
            self.notes.append("a card serves one process at a time, so each gets one worker")
        if obstacle and self._setup.isolation == "fork":
            raise UsageError(f"--isolation fork is not safe here, because {obstacle}")
        if obstacle and self._setup.isolation == "auto":
            self.notes.append(f"each worker is a fresh interpreter, which is slower: {obstacle}")

    def _open_forking(self) -> str | None:
        """Starts a fork server from which workers can be forked, or returns why it cannot."""
        for modules in self._setup.preloads:
            try:
                self._launch(protocol.WarmUp(self._choice, modules))
                self._survey_until_a_card_works()
                self._check_pinning()
            except CannotForkError as error:
                obstacle = str(error)
            except CardFault as error:
                obstacle = f"a forked process cannot use the device: {first_line(str(error))}"
            else:
                return None
        return obstacle

    def _check_pinning(self) -> None:
        """Checks that a worker can be pinned to a card other than the first.

        The back end may have counted its cards on import. Then all workers get the first.
        """
        if self._pins[self.cards[-1]] and (len(self._pins) > 1 or self._choice.cards):
            try:
                self.start_worker(protocol.Probe(()), Seat((self.cards[-1],))).close()
            except WrongCardFault:
                raise
            except CardFault:
                pass  # that card's own trouble, for which the scheduler will retire it

    def _launch(self, warm_up: protocol.WarmUp | None) -> None:
        self.close()
        self._launcher = Launcher(warm_up, self._setup.directory, self.limits.starting, self.stop)
        self.isolation = "fork" if warm_up else "exec"

    def _survey_until_a_card_works(self) -> None:
        problems: list[str] = []
        self._pins = {}
        while len(problems) < max(len(self._pins), 1):
            try:
                self._survey(position=len(problems))
            except InconclusiveError as error:
                problems.append(str(error))
                continue
            cards = list(self._pins)
            for card, problem in zip(cards, problems, strict=False):
                self.notes.append(f"{self.card_name(card)} is left out: {first_line(problem)}")
            self.bad_cards, self.cards = cards[: len(problems)], cards[len(problems) :]
            return
        raise (CardFault if self.isolation == "fork" else InconclusiveError)(problems[0])

    def _survey(self, position: int) -> None:
        task = protocol.Survey(position, after_fork=self.isolation == "fork")
        with self._spawn(protocol.Assignment(task, self._choice)) as worker:
            self._pins = self._answer(worker).pins
            self.report: protocol.DeviceReport = self._answer(worker)
            if self.report.identity["type"] == "cpu" or self._can_start_on(position):
                return
        # It refused a second process. If it serves one now, that is its mode and no fault.
        self.is_exclusive = self._can_start_on(position)

    def _can_start_on(self, position: int) -> bool:
        card = list(self._pins)[position]
        with self._spawn(protocol.Assignment(protocol.Probe(()), self._choice, (card,))) as worker:
            try:
                self._answer(worker, min(self.limits.starting, _SECONDS_FOR_A_SECOND_PROCESS))
            except InconclusiveError:
                self.stop.check()
                return False
        return True

    def _only_answer(self, task: protocol.Task) -> Any:
        with self._spawn(protocol.Assignment(task, self._choice)) as worker:
            return self._answer(worker)

    def _answer(self, worker: Worker, limit: float | None = None) -> Any:
        limit = limit or self.limits.starting
        try:
            return worker.receive(limit, f"it did not start within {limit:g} s")
        except WorkerLost as lost:
            evidence = "\n".join(filter(None, [lost.stacks, worker.take_output()[-2000:]]))
            raise InconclusiveError(
                f"the device cannot be used: while torch and its back end started, {lost.cause}"
                f"\n{evidence}".rstrip()
            ) from None

    def _spawn(self, assignment: protocol.Assignment) -> Worker:
        assert self._launcher
        return self._launcher.start_worker(assignment)

    def start_worker(self, task: protocol.Task, seat: Seat) -> Worker:
        """A worker whose device is ready. Raises `CardFault` if it cannot be made so."""
        pins = [self._pins[card] for card in seat.cards]
        pin = {variable: ",".join(each[variable] for each in pins) for variable in pins[0]}
        threads = max(1, int(self._cores * seat.share_of_cores))
        ids = tuple(map(self.report.card_ids.get, seat.cards))
        worker = self._spawn(
            protocol.Assignment(
                task, self._choice, seat.cards, pin, threads, ids, self.is_exclusive
            )
        )
        if self.report.fallback_wording:
            worker.listen_for(self.report.fallback_wording)
        try:
            self._answer(worker)
        except BaseException as error:
            worker.close()
            if isinstance(error, protocol.WrongCardError):
                raise WrongCardFault(str(error)) from None
            if isinstance(error, InconclusiveError) and error is not self.stop.reason:
                raise CardFault(str(error)) from None
            raise
        return worker

    def default_jobs(self) -> int:
        jobs = resources.default_jobs(len(self.cards), self.report.memory)
        return min(jobs, len(self.cards)) if self.is_exclusive else jobs

    def card_name(self, card: int) -> str:
        return f"card {card}"

    def start_ahead(self, file: str, proceed: protocol.Proceed) -> None:
        self.idle_workers.start_device(file, proceed)

    def stream(
        self,
        work: "Callable[Concatenate[Machine, Seat, Arguments], Iterator[Item]]",
        seat: Seat,
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Iterator[Item]:
        return work(self, seat, *args, **kwargs)

    def close(self) -> None:
        self.idle_workers.end_all()
        if self._launcher:
            self._launcher.close()
            self._launcher = None
