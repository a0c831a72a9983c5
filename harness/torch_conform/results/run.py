"""A run, as its journal's events build it up, and the verdicts that follow from it."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from torch_conform.errors import ExitCode
from torch_conform.results.expectations import Expectations
from torch_conform.results.known import Known, KnownFailure
from torch_conform.results.records import FAILURES, Recurrence, Result, Status, file_of

Event = dict[str, Any]


@dataclass(frozen=True)
class FilePlan:
    names: list[str]  # those of this shard
    digest: str  # of the names in all shards
    #: The checksum of a user's file, and of each module of theirs that it imports.
    sources: dict[str, str]
    #: For a recording: by each test's name, how often the program made its call.
    calls: dict[str, int] = field(default_factory=dict)
    #: How many of its tests `--budget` left out.
    over_budget: int = 0


@dataclass(frozen=True)
class Rerun:
    recurrence: Recurrence
    note: str = ""
    #: The names of the tests of its file after which it was seen to fail again.
    after: Sequence[str] = ()


@dataclass(frozen=True)
class Ending:
    """Why a run stopped early."""

    exit_code: ExitCode
    message: str


@dataclass(frozen=True, slots=True)
class Verdict:
    result: Result
    expected: bool
    known: str = ""  # the reason of the known failure that the result fulfils or contradicts
    rerun: Rerun | None = None
    entry: KnownFailure | None = None
    near_miss: str = ""  # why an entry that names this failure does not excuse it

    @property
    def is_news(self) -> bool:
        """Whether the result is unexpected, and not merely missing."""
        return not self.expected and self.result.status is not Status.NOT_RUN

    @property
    def reason(self) -> str:
        if self.result.status is Status.PASS and not self.expected:
            return f"passed, but is listed as a known failure: {self.known}"
        return self.result.reason


@dataclass
class Run:
    #: The first event: the arguments, the folder that they were given in, and what they selected.
    header: Event = field(default_factory=dict)
    #: What was tested; results belong together only if it is equal.
    identity: dict[str, Any] = field(default_factory=dict)
    #: How: cards, isolation and capabilities, which may differ between shards.
    circumstances: dict[str, Any] = field(default_factory=dict)
    known: Known = field(default_factory=Known)
    plan: dict[str, FilePlan] = field(default_factory=dict)
    results: dict[str, Result] = field(default_factory=dict)
    reruns: dict[str, Rerun] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    ending: Ending | None = None
    expectations: Expectations = field(
        default_factory=lambda: Expectations(Known(), {}, "standard", "")
    )

    def apply(self, event: Event) -> None:
        match event["event"]:
            case "start":
                self.header = event
            case "resume":
                self.ending = None
            case "device":
                self.identity = event["identity"]
            case "circumstances":
                self.circumstances |= event["circumstances"]
            case "known_failures":
                self.judge_by(Known.from_json(event))
            case "plan":
                self.plan[event["file"]] = FilePlan(
                    event["names"],
                    event["digest"],
                    event.get("sources", {}),
                    event.get("calls", {}),
                    event.get("over_budget", 0),
                )
            case "result":
                result = Result.from_json(event["result"])
                first = self.results.get(result.id)
                self.results[result.id] = first.also_failing(result) if first else result
            case "rerun":
                recurrence, after = Recurrence(event["recurrence"]), tuple(event.get("after", ()))
                self.reruns[event["id"]] = Rerun(recurrence, event["note"], after)
            case "note":
                self.notes += [event["text"]] if event["text"] not in self.notes else []
            case "stop":
                self.ending = Ending(ExitCode(event["exit_code"]), event["message"])
            case kind:
                raise ValueError(f"unknown event '{kind}'")

    def snapshot(self) -> "Run":
        """A copy that later events do not change."""
        return Run(**{name: copy(value) for name, value in vars(self).items()})

    def judge_by(self, known: Known) -> None:
        """Sets the known failures by which results are judged.

        They apply as of the day on which the run began, so that its verdicts never change.
        """
        level, day = self.header["selected"]["level"], self.header["started"][:10]
        self.known = known
        self.expectations = Expectations(
            known, self.identity, level, day, self.header.get("directory", "")
        )

    @property
    def files(self) -> list[str]:
        return list(self.header["selected"]["files"])

    @property
    def is_a_sample(self) -> bool:
        """Whether it may lack some tests of an operator, or of a test function, that it has."""
        selected = self.header["selected"]
        return (
            selected["level"] == "smoke"
            or any(selected.get(key) for key in ("dtypes", "pytest_arguments", "shard", "budget"))
            or any(selected["files"].values())
        )

    @property
    def recordings(self) -> list[str]:
        """The files that hold a model's calls."""
        return [file for file in self.files if file in self.plan and self.plan[file].calls]

    def entries_about(self, verdict: Verdict) -> list[KnownFailure]:
        """The known failures that explain a result, or else those that name its test."""
        result, first = verdict.result, [verdict.entry] if verdict.entry else []
        if result.status is Status.PASS:
            return first
        named = [entry for _, entry in self.expectations.naming(result.id)]
        if verdict.entry:
            return first + [entry for entry in named if entry.describes_any(result)]
        return named

    def verdict_on(self, result: Result) -> Verdict:
        if result.status in (Status.SKIP, Status.NOT_RUN):
            return Verdict(result, expected=result.status is Status.SKIP)
        entry, failed = self.expectations.explaining(result), result.status in FAILURES
        known = entry.reason if entry else result.xfail
        expected = bool(known) == failed or bool(entry and entry.is_flaky)
        near_miss = self.expectations.near_miss(result) if failed and not expected else ""
        return Verdict(result, expected, known, self.reruns.get(result.id), entry, near_miss)

    def verdicts(self) -> Iterator[Verdict]:
        """Yields a verdict for each planned test, and for each file or capability at fault."""
        files = dict.fromkeys(self.files)
        missing = self.ending.message.partition("\n")[0] if self.ending else "the run ended first"
        for result in self.results.values():
            if file_of(result.id) not in files:
                yield self.verdict_on(result)
        for file in files:
            fault = self.results.get(file)
            why = "its file could not be run" if fault and not self.ending else missing
            if fault:
                yield self.verdict_on(fault)
            elif file not in self.plan:
                yield self.verdict_on(Result(file, Status.NOT_RUN, missing))
            for name in self.plan[file].names if file in self.plan else ():
                test_id = f"{file}::{name}"
                result = self.results.get(test_id) or Result(test_id, Status.NOT_RUN, why)
                yield self.verdict_on(result)
