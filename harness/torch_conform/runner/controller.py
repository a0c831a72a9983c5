"""A run from start to end: find the device, list the tests, probe, run, and run failures again."""

import json
import math
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from functools import partial
from statistics import fmean

from torch_conform.errors import InconclusiveError, UsageError
from torch_conform.report.digest import device_line
from torch_conform.report.progress import Progress
from torch_conform.results import fallbacks, known_files, sources
from torch_conform.results.journal import Journal
from torch_conform.results.merge import differences
from torch_conform.results.records import CAPABILITY, FAILURES, Result, Status
from torch_conform.results.run import Rerun
from torch_conform.results.subjects import DTYPES
from torch_conform.results.text import counted
from torch_conform.runner import budget, plan, rerun, supervise
from torch_conform.runner.batch import BatchJob, FileRunner
from torch_conform.runner.history import LISTING, PROCESS, STARTING, History
from torch_conform.runner.machine import Machine, Seat, Site
from torch_conform.runner.probes import Probes
from torch_conform.runner.recorder import Recorder
from torch_conform.runner.request import Request
from torch_conform.runner.schedule import FunctionJob, Scheduler
from torch_conform.runner.stop import Stop
from torch_conform.worker import protocol

# Failures are run again only until this many times the budget has passed.
_BUDGET_WITH_RERUNS = 1.15


def execute_run(
    request: Request, journal: Journal, progress: Progress, stop: Stop, list_only: bool = False
) -> None:
    """Carries out what the journal does not hold yet, for a new run and a resumed one alike."""
    started = time.monotonic()
    with closing(_open_site(request, stop)) as site:
        controller = _Controller(request, journal, progress, site, stop, started)
        controller.record_device()
        files = controller.list_tests(will_run=not list_only)
        if not list_only:
            controller.run_tests(files)


def _open_site(request: Request, stop: Stop) -> Site:
    if request.scheduler is None:
        return Machine(request.setup, stop)
    from torch_conform.runner.cluster import Cluster

    return Cluster(request.scheduler, request.setup, request.files, stop)


class _Controller:
    def __init__(
        self,
        request: Request,
        journal: Journal,
        progress: Progress,
        site: Site,
        stop: Stop,
        started: float,
    ) -> None:
        self._started = started
        self._request = request
        self._journal = journal
        self._run = journal.run
        self._progress = progress
        self._site = site
        self._recorder = Recorder(journal, progress)
        slots = request.jobs or site.default_jobs()
        self._scheduler = Scheduler(site, slots, stop, self._recorder.note)
        self._probes = Probes(site, self._scheduler)
        self._history = History(site.report.identity["name"], request.filter.selection.level)
        #: The seconds that the runner's own steps took.
        self._steps: dict[str, float] = {}
        self._overheads: dict[str, list[float]] = defaultdict(list)

    def record_device(self) -> None:
        site = self._site
        identity = json.loads(json.dumps(site.report.identity, default=str))
        if self._run.identity and (difference := differences(self._run.identity, identity)):
            raise UsageError(f"cannot resume on another device or build: {difference}")
        known = known_files.parse_all(site.report.known_failures) + self._request.known
        self._journal.add("device", identity=identity)
        self._journal.add("known_failures", **known.to_json())
        circumstances = {"cards": len(site.cards), "isolation": site.isolation}
        self._journal.add("circumstances", circumstances=circumstances)
        self._progress.say(f"Device: {device_line(identity)}")
        for text in (*site.notes, *known.notes, *known.of_other_devices(identity["name"])):
            self._recorder.note(text)

    def list_tests(self, will_run: bool) -> list[plan.ListedFile]:
        """Each file with those of its tests that are planned, and have no result yet."""
        listed: dict[str, tuple[plan.ListedFile, protocol.Listing]] = {}
        # A budget's plan needs every file's tests. Any other is recorded file by file.
        needs_all = self._request.budget is not None

        def list_one(file: protocol.SourceFile, seat: Seat) -> None:
            started = time.monotonic()
            listing = self._listing(file, seat)
            seconds = self._steps[LISTING.format(file.id)] = time.monotonic() - started
            shard = self._request.shard
            tests = [t for t in listing.tests if plan.in_shard(f"{file.id}::{t.name}", shard)]
            whole = plan.ListedFile(file, tests, listing.digest, seconds)
            listed[file.id] = whole, listing
            if not needs_all:
                self._record_plan(whole, listing)
            if will_run and (not needs_all or budget.probes_ahead(self._scheduler.slots)):
                self._start_slow_probes(whole)

        if not self._run.plan:
            self._recorder.tick()  # now, since reports with a line for each test take seconds
        self._steps[STARTING] = time.monotonic() - self._started
        files = [file for file in self._request.files if not self._is_done(file.id)]
        slowest_first = sorted(
            files, key=lambda f: -self._history.seconds_for_step(LISTING.format(f.id))
        )
        self._scheduler.run(FunctionJob(partial(list_one, file)) for file in slowest_first)
        if needs_all:
            self._record_the_budgets_plan([listed[file.id] for file in files])
        return [self._left_to_run(listed[file.id][0]) for file in files]

    def _start_slow_probes(self, file: plan.ListedFile) -> None:
        """They need not wait until every file is listed."""
        groups = {
            group
            for test in file.tests
            for group in map(plan.probe_group, test.needs.capabilities)
            if group and not self._excuse(file, test)
        }
        self._probes.start(groups)

    def _listing(self, file: protocol.SourceFile, seat: Seat) -> protocol.Listing:
        if why := self._run.expectations.why_not_run(file.id):
            return protocol.Listing([], protocol.digest_of([]), Result(file.id, Status.SKIP, why))
        task = protocol.OpenFile(file, self._request.filter, planning=True)
        listing: protocol.Listing
        (listing,) = self._site.stream(supervise.list_tests, seat, task)
        return listing

    def _is_done(self, file: str) -> bool:
        planned = self._run.plan.get(file)
        return bool(planned and all(f"{file}::{n}" in self._run.results for n in planned.names))

    def _record_the_budgets_plan(
        self, listed: list[tuple[plan.ListedFile, protocol.Listing]]
    ) -> None:
        assert self._request.budget
        chosen: set[str] = set()
        if any(file.source.id not in self._run.plan for file, _ in listed):
            workers, cards = self._scheduler.slots, len(self._site.cards)
            files = [file for file, _ in listed]
            choice = budget.choose(files, self._request.budget, self._history, workers, cards)
            self._recorder.note(choice.statement)
            chosen = choice.ids
        for file, listing in listed:
            tests = [test for test in file.tests if f"{file.source.id}::{test.name}" in chosen]
            self._record_plan(replace(file, tests=tests), listing, len(file.tests) - len(tests))

    def _record_plan(
        self, file: plan.ListedFile, listing: protocol.Listing, over_budget: int = 0
    ) -> None:
        """A resumed run keeps the plan that it has."""
        source = file.source
        earlier = self._run.plan.get(source.id)
        if earlier and earlier.digest != listing.digest:
            raise UsageError(f"cannot resume: {source.id} no longer has the same tests")
        if listing.fault:
            self._recorder.record(listing.fault)
        if not earlier:
            code = [] if source.shipped else listing.sources or [source.id]
            self._journal.add(
                "plan",
                file=source.id,
                names=[test.name for test in file.tests],
                digest=listing.digest,
                sources=sources.checksums(code, self._request.setup.directory),
                calls={test.name: test.calls for test in file.tests if test.calls},
                over_budget=over_budget,
            )
        self._recorder.max_failures = max(self._recorder.max_failures, listing.max_failures)

    def _left_to_run(self, file: plan.ListedFile) -> plan.ListedFile:
        name, done = file.source.id, self._run.results
        left = {each for each in self._run.plan[name].names if f"{name}::{each}" not in done}
        return replace(file, tests=[test for test in file.tests if test.name in left])

    def run_tests(self, files: list[plan.ListedFile]) -> None:
        started = time.monotonic()
        total = sum(len(file.tests) for file in files)
        self._progress.say(
            f"Running {counted(total, 'test')} from "
            f"{counted(sum(bool(file.tests) for file in files), 'file')} on "
            f"{counted(len(self._site.cards), 'card')} with "
            f"{counted(self._scheduler.slots, 'worker')}"
        )
        self._progress.start(total)
        self._recorder.show_progress()
        files = [self._with_known_failures(file) for file in files]
        probed = self._probe(files)
        first, rest = plan.foundations_apart(files)
        # Every other test waits for these, and would wait for a report too.
        self._scheduler.run(self._batches(first, probed), self._recorder.show_progress)
        broken = [] if self._request.keep_going else self._broken_foundations()
        if not broken:
            self._scheduler.run(self._batches(rest, probed), self._recorder.tick)
        self._steps |= {step: fmean(each) for step, each in self._overheads.items() if each}
        # A run with a budget leaves the times as they are, so that its plan can be repeated.
        self._history.save(self._run, self._steps, with_times=not self._request.budget)
        deadline = rerun.deadline_after(time.monotonic() - started)
        if self._request.budget:
            deadline = min(deadline, self._started + _BUDGET_WITH_RERUNS * self._request.budget)
        self._diagnose_failures(deadline)
        if broken and (left := sum(len(file.tests) for file in rest)):
            raise InconclusiveError(
                f"{counted(left, 'test')} did not run, because they all stand on {broken[0]}. "
                "Fix that first, or give --keep-going"
            )

    def _with_known_failures(self, file: plan.ListedFile) -> plan.ListedFile:
        """Skips the tests that the known failures say not to run, and marks those that crash."""
        left = []
        for test in file.tests:
            test_id = f"{file.source.id}::{test.name}"
            if why := self._excuse(file, test):
                self._recorder.record(Result(test_id, Status.SKIP, why))
            # A user's tests may depend on the process that they share.
            elif file.source.shipped and self._run.expectations.expects_a_signal(test_id):
                left.append(test._replace(damages_memory=True))
            else:
                left.append(test)
        return replace(file, tests=left)

    def _excuse(self, file: plan.ListedFile, test: protocol.PlannedTest) -> str:
        test_id = f"{file.source.id}::{test.name}"
        return self._run.expectations.why_not_run(test_id, test.ops, test.needs.capabilities)

    def _broken_foundations(self) -> list[str]:
        return [
            result.id
            for result in self._run.results.values()
            if result.facts.get("foundation")
            and result.status in FAILURES
            and self._run.verdict_on(result).is_news
        ]

    def _batches(
        self, files: list[plan.ListedFile], probed: dict[str, str | None]
    ) -> list[BatchJob]:
        cards, slots = len(self._site.cards) if self._site.is_local else 1, self._scheduler.slots
        batches: dict[BatchJob, list[float]] = {}
        estimates = [self._estimates_for(file) for file in files]
        in_all = sum(seconds for each in estimates for seconds in each.values())
        for file, estimate in zip(files, estimates, strict=True):
            seconds_for = estimate.__getitem__
            # A user's tests may depend on the process that they share, and have only guessed times.
            of_the_run = in_all if file.source.shipped else math.inf
            for demand, tests in plan.parts_of(file.tests, cards, slots, seconds_for, of_the_run):
                overheads = self._overheads[PROCESS.format(file.source.id)]
                runner = FileRunner(
                    self._site, file, self._request.filter, probed, demand, overheads
                )
                batch = BatchJob(runner, tests, self._recorder.record)
                batches[batch] = list(map(seconds_for, tests))
        return self._scheduler.in_starting_order(batches)

    def _estimates_for(self, file: plan.ListedFile) -> dict[protocol.PlannedTest, float]:
        seconds_for = self._history.seconds_for_test
        return {test: seconds_for(f"{file.source.id}::{test.name}") for test in file.tests}

    def _probe(self, files: list[plan.ListedFile]) -> dict[str, str | None]:
        report = self._site.report
        needs = {test.needs for file in files for test in file.tests}
        wanted = {name for each in needs for name in each.capabilities} | {*report.declared}
        # An operator's test may ask for any dtype, and a probe's fallback must not be the test's.
        wanted |= {*DTYPES} if report.fallback_wording else set()
        wanted |= {fallbacks.VISIBLE} if self._request.filter.selection.no_fallback else set()
        names = [name for name in report.capabilities if name in wanted]
        probed = self._probes.find(names)
        self._steps |= self._probes.steps
        known = self._run.circumstances.get("capabilities", {})
        found = {name: why_not or True for name, why_not in probed.items()}
        self._journal.add("circumstances", circumstances={"capabilities": known | found})
        why = self._request.filter.selection.no_fallback and probed[fallbacks.VISIBLE]
        if why and why != fallbacks.NEVER_HEARD:
            raise InconclusiveError(fallbacks.refusal(why))
        for name in report.declared:
            if probed[name]:
                reason = f"the device must have {name}, but {probed[name]}"
                self._recorder.record(Result(CAPABILITY + name, Status.FAIL, reason))
        return probed

    def _diagnose_failures(self, deadline: float) -> None:
        executed = {result.id: executed for result, executed in self._recorder.failures}
        failures = [result for result, _ in self._recorder.failures]
        chosen = rerun.most_telling(failures, self._request.reruns)
        if chosen:
            self._progress.say(f"Running {counted(len(chosen), 'failure')} again")

        def record(test_id: str, finding: Rerun) -> None:
            self._journal.add("rerun", id=test_id, **vars(finding))

        self._scheduler.run(
            rerun.Diagnosis(executed[r.id], self._run.results, deadline, partial(record, r.id))
            for r in chosen
        )
