"""A run from start to end: find the device, list the tests, probe, run, and run failures again."""

import json
import time
from contextlib import closing
from dataclasses import replace
from functools import partial

from torch_conform.errors import InconclusiveError, UsageError
from torch_conform.report.digest import device_line
from torch_conform.report.progress import Progress
from torch_conform.results import fallbacks, known_files, sources
from torch_conform.results.journal import Journal
from torch_conform.results.known import Known
from torch_conform.results.merge import differences
from torch_conform.results.records import FAILURES, Result, Status
from torch_conform.results.run import Rerun
from torch_conform.results.subjects import DTYPES
from torch_conform.results.text import counted
from torch_conform.runner import plan, rerun, supervise
from torch_conform.runner.batch import Batch, FileRunner
from torch_conform.runner.history import History
from torch_conform.runner.machine import Machine, Seat, Site
from torch_conform.runner.recorder import Recorder
from torch_conform.runner.request import Request
from torch_conform.runner.schedule import Call, Scheduler
from torch_conform.runner.stop import Stop
from torch_conform.worker import protocol


def conduct(
    request: Request, journal: Journal, progress: Progress, stop: Stop, list_only: bool = False
) -> None:
    """Does what the journal does not hold yet, so a new run and a resumed one go the same way."""
    with closing(_open_site(request, stop)) as site:
        controller = _Controller(request, journal, progress, site, stop)
        controller.record_device()
        files = controller.list_tests()
        if not list_only:
            controller.run_tests(files)


def probe_capabilities(site: Site, scheduler: Scheduler, names: list[str]) -> dict[str, str | None]:
    found: dict[str, str | None] = {}

    def probe(group: list[str], seat: Seat) -> None:
        found.update(site.stream(supervise.probe, seat, group))

    # Compiling takes seconds, and the rest next to nothing.
    apart = [[name for name in names if name.startswith(kind)] for kind in ("compile", "triton")]
    # A back end may announce only the first fallback of a process.
    apart.append([name for name in names if name == fallbacks.VISIBLE])
    others = [name for name in names if not any(name in group for group in apart)]
    scheduler.run(Call(partial(probe, group)) for group in (*apart, others) if group)
    return {name: found[name] for name in names}


def _open_site(request: Request, stop: Stop) -> Site:
    if request.scheduler is None:
        return Machine(request.setup, stop)
    from torch_conform.runner.cluster import Cluster

    return Cluster(request.scheduler, request.setup, request.files, stop)


class _Controller:
    def __init__(
        self, request: Request, journal: Journal, progress: Progress, site: Site, stop: Stop
    ) -> None:
        self._request = request
        self._journal = journal
        self._run = journal.run
        self._progress = progress
        self._site = site
        self._recorder = Recorder(journal, progress)
        slots = request.jobs or site.default_jobs()
        self._scheduler = Scheduler(site, slots, stop, self._recorder.note)

    def record_device(self) -> None:
        site = self._site
        identity = json.loads(json.dumps(site.report.identity, default=str))
        if self._run.identity and (difference := differences(self._run.identity, identity)):
            raise UsageError(f"cannot resume on another device or build: {difference}")
        own = site.report.known_failures
        known = (known_files.parse(own[1], own[0]) if own else Known()) + self._request.known
        self._journal.add("device", identity=identity)
        self._journal.add("known_failures", **known.to_json())
        circumstances = {"cards": len(site.cards), "isolation": site.isolation}
        self._journal.add("circumstances", circumstances=circumstances)
        self._progress.say(f"Device: {device_line(identity)}")
        for text in (*site.notes, *known.notes, *known.of_other_devices(identity["name"])):
            self._recorder.note(text)

    def list_tests(self) -> list[plan.ListedFile]:
        """Each file with those of its tests that have no result yet."""
        listed: dict[str, plan.ListedFile] = {}

        def list_one(file: protocol.SourceFile, seat: Seat) -> None:
            started = time.monotonic()
            task = protocol.OpenFile(file, self._request.filter, planning=True)
            if why := self._run.expectations.why_not_run(file.id):
                skipped = Result(file.id, Status.SKIP, why)
                listing = protocol.Listing([], protocol.digest_of([]), skipped)
            else:
                (listing,) = self._site.stream(supervise.list_tests, seat, task)
            left = self._record_plan(file, listing)
            listed[file.id] = plan.ListedFile(
                file, left, listing.digest, time.monotonic() - started
            )

        files = [file for file in self._request.files if not self._is_done(file.id)]
        self._scheduler.run(Call(partial(list_one, file)) for file in files)
        return [listed[file.id] for file in files]

    def _is_done(self, file: str) -> bool:
        planned = self._run.plan.get(file)
        return bool(planned and all(f"{file}::{n}" in self._run.results for n in planned.names))

    def _record_plan(
        self, file: protocol.SourceFile, listing: protocol.Listing
    ) -> list[protocol.PlannedTest]:
        earlier = self._run.plan.get(file.id)
        if earlier and earlier.digest != listing.digest:
            raise UsageError(f"cannot resume: {file.id} no longer has the same tests")
        ids = {f"{file.id}::{test.name}": test for test in listing.tests}
        ours = {id: test for id, test in ids.items() if plan.in_shard(id, self._request.shard)}
        if listing.fault:
            self._recorder.record(listing.fault)
        if not earlier:
            names = [test.name for test in ours.values()]
            code = [] if file.shipped else listing.sources or [file.id]
            self._journal.add(
                "plan",
                file=file.id,
                names=names,
                digest=listing.digest,
                sources=sources.checksums(code, self._request.setup.directory),
            )
        self._recorder.max_failures = max(self._recorder.max_failures, listing.max_failures)
        return [test for id, test in ours.items() if id not in self._run.results]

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
        self._recorder.tick()
        history = History(self._run.identity["name"])
        files = [self._without_the_excused(file) for file in files]
        probed = self._probe(files)
        first, rest = plan.foundations_apart(files)
        self._scheduler.run(self._batches(first, history, probed), self._recorder.tick)
        broken = [] if self._request.keep_going else self._broken_foundations()
        if not broken:
            self._scheduler.run(self._batches(rest, history, probed), self._recorder.tick)
        history.save(self._run)
        self._diagnose_failures(rerun.deadline_after(time.monotonic() - started))
        if broken and (left := sum(len(file.tests) for file in rest)):
            raise InconclusiveError(
                f"{counted(left, 'test')} did not run, because they all stand on {broken[0]}. "
                "Fix that first, or give --keep-going"
            )

    def _without_the_excused(self, file: plan.ListedFile) -> plan.ListedFile:
        """Skips the tests that the known failures say not to run."""
        left = []
        for test in file.tests:
            test_id = f"{file.source.id}::{test.name}"
            if why := self._run.expectations.why_not_run(
                test_id, test.ops, test.needs.capabilities
            ):
                self._recorder.record(Result(test_id, Status.SKIP, why))
            else:
                left.append(test)
        return replace(file, tests=left)

    def _broken_foundations(self) -> list[str]:
        return [
            result.id
            for result in self._run.results.values()
            if result.facts.get("foundation")
            and result.status in FAILURES
            and self._run.verdict_on(result).is_news
        ]

    def _batches(
        self, files: list[plan.ListedFile], history: History, probed: dict[str, str | None]
    ) -> list[Batch]:
        ranked = []
        for file in files:
            pace = history.seconds_per_test(file.source.id)
            cards = len(self._site.cards) if self._site.is_local else 1
            for placement, tests in plan.parts_of(file.tests, cards, self._scheduler.slots):
                runner = FileRunner(self._site, file, self._request.filter, probed, placement)
                # What needs a card alone goes last, or it would keep the others waiting.
                rank = placement.alone, -pace * len(tests)
                ranked.append((rank, Batch(runner, tests, self._recorder.record)))
        return [batch for _, batch in sorted(ranked, key=lambda pair: pair[0])]

    def _probe(self, files: list[plan.ListedFile]) -> dict[str, str | None]:
        report = self._site.report
        needs = {test.needs for file in files for test in file.tests}
        wanted = {name for each in needs for name in each.capabilities} | {*report.declared}
        # An operator's test may ask for any dtype, and a probe's fallback must not be the test's.
        wanted |= {*DTYPES} if report.fallback_wording else set()
        wanted |= {fallbacks.VISIBLE} if self._request.filter.selection.no_fallback else set()
        names = [name for name in report.capabilities if name in wanted]
        probed = probe_capabilities(self._site, self._scheduler, names)
        known = self._run.circumstances.get("capabilities", {})
        found = {name: why_not or True for name, why_not in probed.items()}
        self._journal.add("circumstances", circumstances={"capabilities": known | found})
        why = self._request.filter.selection.no_fallback and probed[fallbacks.VISIBLE]
        if why and why != fallbacks.NEVER_HEARD:
            raise InconclusiveError(fallbacks.refusal(why))
        for name in report.declared:
            if probed[name]:
                reason = f"the device must have {name}, but {probed[name]}"
                self._recorder.record(Result(f"capability::{name}", Status.FAIL, reason))
        return probed

    def _diagnose_failures(self, deadline: float) -> None:
        executions = {result.id: execution for result, execution in self._recorder.failures}
        failures = [result for result, _ in self._recorder.failures]
        chosen = rerun.most_telling(failures, self._request.reruns)
        if chosen:
            self._progress.say(f"Running {counted(len(chosen), 'failure')} again")

        def record(test_id: str, finding: Rerun) -> None:
            self._journal.add("rerun", id=test_id, **vars(finding))

        self._scheduler.run(
            rerun.Diagnosis(executions[r.id], self._run.results, deadline, partial(record, r.id))
            for r in chosen
        )
