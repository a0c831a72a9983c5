"""Judges a whole run, from the verdicts on its tests."""

from collections import Counter
from dataclasses import dataclass

from typing_extensions import Self

from torch_conform.errors import ExitCode
from torch_conform.results import fallbacks
from torch_conform.results.records import NO_REFERENCE, Result, Status, file_of
from torch_conform.results.run import Run, Verdict
from torch_conform.results.text import counted


@dataclass(frozen=True)
class Outcome:
    """A judged run, which holds all that the reports are made from."""

    run: Run
    verdicts: list[Verdict]
    counts: Counter[Status]
    exit_code: ExitCode
    conclusion: str

    @classmethod
    def of(cls, run: Run) -> Self:
        run = run.snapshot()  # reports are also written while results still come in
        verdicts = list(run.verdicts())
        counts = Counter(verdict.result.status for verdict in verdicts)
        return cls(run, verdicts, counts, *_conclude(run, verdicts, counts))

    @property
    def complete(self) -> bool:
        return not self.counts[Status.NOT_RUN]

    @property
    def can_be_continued(self) -> bool:
        return any(verdict.result.id not in self.run.results for verdict in self.verdicts)


def _conclude(run: Run, verdicts: list[Verdict], counts: Counter[Status]) -> tuple[ExitCode, str]:
    if run.ending and run.ending.exit_code is ExitCode.INTERRUPTED:
        return ExitCode.INTERRUPTED, run.ending.message
    if unexpected := sum(verdict.is_news for verdict in verdicts):
        stopped = f"; then {run.ending.message}" if run.ending else ""
        return ExitCode.UNEXPECTED, counted(unexpected, "unexpected result") + stopped
    if run.ending:
        return ExitCode.INCONCLUSIVE, run.ending.message
    unjudged = sum(result.status is Status.NOT_RUN for result in run.results.values())
    if unjudged and unjudged == counts[Status.NOT_RUN]:
        return ExitCode.INCONCLUSIVE, f"for {counted(unjudged, 'test')}, {NO_REFERENCE}"
    if counts[Status.NOT_RUN]:
        return ExitCode.INCONCLUSIVE, f"{counted(counts[Status.NOT_RUN], 'test')} did not run"
    if not verdicts:
        return ExitCode.INCONCLUSIVE, "no test was selected"
    if counts[Status.SKIP] == len(verdicts):
        return ExitCode.INCONCLUSIVE, "every test was skipped"
    files = set(run.files)
    if not any(_is_a_test_that_ran(verdict.result, files) for verdict in verdicts):
        return ExitCode.INCONCLUSIVE, "no test ran"
    if run.header["selected"]["no_fallback"] and _might_have_missed_fallbacks(run):
        return ExitCode.INCONCLUSIVE, fallbacks.refusal(fallbacks.NEVER_HEARD)
    return ExitCode.OK, "every result is as expected"


def _might_have_missed_fallbacks(run: Run) -> bool:
    visible = run.circumstances.get("capabilities", {}).get(fallbacks.VISIBLE)
    return visible == fallbacks.NEVER_HEARD and not fallbacks.totals(run.results.values())


def _is_a_test_that_ran(result: Result, files: set[str]) -> bool:
    return (
        result.status is not Status.SKIP and result.id not in files and file_of(result.id) in files
    )
