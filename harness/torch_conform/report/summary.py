"""The few lines that end a run in the terminal."""

import shlex
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from pathlib import Path

from torch_conform.report.digest import Digest, device_line
from torch_conform.results import coverage, language
from torch_conform.results.records import Status
from torch_conform.results.run import Verdict
from torch_conform.results.symptoms import CPU_ONLY

_MOST_FAILURES = 40
_MOST_CAUSES = 15
_MOST_REASONS = 8


class Saved(Enum):
    """What the run's folder holds at the end."""

    ALL = auto()
    PART_OF_THE_JOURNAL = auto()
    OLD_REPORTS = auto()
    NOTHING = auto()


def failure_line(verdict: Verdict) -> str:
    status, rerun = verdict.result.status, verdict.rerun
    remarks = [*((rerun.recurrence, rerun.note) if rerun else ()), verdict.near_miss]
    remarks += ["before any use of the device"] * (CPU_ONLY in verdict.result.facts)
    line = f"{status.upper():<7} {verdict.result.id}: {verdict.reason}"
    return f"{line} [{', '.join(filter(None, remarks))}]" if any(remarks) else line


def lines(digest: Digest, folder: Path, saved: Saved = Saved.ALL) -> Iterator[str]:
    outcome, run = digest.outcome, digest.outcome.run
    news = [verdict for verdict in outcome.verdicts if verdict.is_news]
    # Past a screenful, the causes say more than the failures do.
    most = _MOST_FAILURES if len(news) <= _MOST_FAILURES else _MOST_REASONS
    yield from section("Unexpected", list(map(failure_line, news)), most)
    for title, tally in digest.tallies.items():
        yield from section(title, [f"{count:>6,}  {text}" for text, count in tally], _MOST_REASONS)
    yield from section("Stale known failures", digest.stale, _MOST_REASONS)
    yield from section("Notes", run.notes, len(run.notes))
    if len(news) > 1:
        causes = [f"{number}. {cause}" for number, cause in enumerate(digest.causes, 1)]
        yield from section("Likely causes", causes, _MOST_CAUSES)
    for model in digest.models:
        yield f"\nModel {model}"
        yield from (f"  {count:>6,}  {text}" for text, count in model.blockers[:_MOST_REASONS])
        if len(model.blockers) > _MOST_REASONS:
            yield f"  ... and {len(model.blockers) - _MOST_REASONS:,} more"
    yield ""
    if run.identity:
        yield f"Device: {device_line(run.identity)}"
        yield f"Tests:  {digest.counts}"
    command = shlex.join(["torch-conform", "coverage", str(folder)])
    if digest.kernels and saved is Saved.ALL:
        yield f"Kernels: {coverage.headline(digest.kernels)}; see {command}"
    if digest.triton_table and saved is Saved.ALL:
        yield f"Triton: {language.headline(digest.triton_table)}; see {command}"
    yield from _next_steps(digest, folder, saved)
    yield f"{digest.headline}: {outcome.conclusion}"


def _next_steps(digest: Digest, folder: Path, saved: Saved) -> Iterator[str]:
    if saved is Saved.NOTHING:
        yield f"Report: none. Whatever is in {folder} now is not of this run; start a new one"
        return
    if saved is Saved.OLD_REPORTS:
        yield f"Report: not written. Any reports in {folder} are old, and do not show this verdict"
    else:
        yield f"Report: {folder / 'report.html'}"
    examples = (cause.failures[0] for cause in digest.causes if not cause.is_missing_operator)
    if example := next((e for e in examples if e.status is not Status.PASS), None):
        yield f"Repro:  {shlex.join(['torch-conform', 'repro', str(folder), example.id])}"
    if saved is not Saved.ALL or (digest.outcome.run.identity and digest.outcome.can_be_continued):
        yield f"Resume: torch-conform run --resume {shlex.quote(str(folder))}"


def section(title: str, rows: Sequence[str], most: int) -> Iterator[str]:
    if rows:
        yield f"\n{title}:"
        yield from (f"  {row}" for row in rows[:most])
    if len(rows) > most:
        yield f"  ... and {len(rows) - most:,} more"
