"""The few lines that end a run in the terminal."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch_conform.errors import ExitCode
from torch_conform.results.outcome import Outcome
from torch_conform.results.records import Status
from torch_conform.results.run import Verdict

_MOST_FAILURES = 40
_MOST_REASONS = 8
_HEADLINES = {
    ExitCode.OK: "PASSED",
    ExitCode.UNEXPECTED: "FAILED",
    ExitCode.INCONCLUSIVE: "INCONCLUSIVE",
    ExitCode.INTERRUPTED: "INTERRUPTED",
}


def device_line(identity: Mapping[str, Any]) -> str:
    versions = [
        f"{key} {identity[key]}" for key in ("driver", "torch", "triton") if identity.get(key)
    ]
    return f"{identity['name']} ({', '.join([str(identity.get('chip')), *versions])})"


def failure_line(verdict: Verdict) -> str:
    status, rerun = verdict.result.status, verdict.rerun
    line = f"{status.upper():<7} {verdict.result.id}: {verdict.reason}"
    return f"{line} [{', '.join(filter(None, (rerun.recurrence, rerun.note)))}]" if rerun else line


def lines(outcome: Outcome, folder: Path) -> Iterator[str]:
    run, verdicts = outcome.run, outcome.verdicts
    news = [verdict for verdict in verdicts if verdict.is_news]
    if news:
        yield from _section(
            "Unexpected", [failure_line(v) for v in news[:_MOST_FAILURES]], len(news)
        )
    yield from _tally(
        "Known failures", Counter(v.known for v in verdicts if v.expected and v.known)
    )
    skips = Counter(v.result.reason for v in verdicts if v.result.status is Status.SKIP)
    yield from _tally("Skipped", skips)
    labels = Counter(text for v in verdicts for text in v.result.facts.get("labels", ()))
    yield from _tally("Qualified", labels)
    if run.notes:
        yield from _section("Notes", run.notes, len(run.notes))
    yield ""
    if run.identity:
        yield f"Device: {device_line(run.identity)}"
        counts = [
            f"{outcome.counts[status]:,} {status}" for status in Status if outcome.counts[status]
        ]
        yield f"Tests:  {', '.join(counts) or 'none'}"
    yield f"Report: {folder}"
    if run.identity and not outcome.complete:
        yield f"Resume: torch-conform run --resume {shlex.quote(str(folder))}"
    yield f"{_HEADLINES[outcome.exit_code]}: {outcome.conclusion}"


def _tally(title: str, reasons: Counter[str]) -> Iterator[str]:
    if reasons:
        rows = [f"{count:>6,}  {reason}" for reason, count in reasons.most_common(_MOST_REASONS)]
        yield from _section(title, rows, len(reasons))


def _section(title: str, rows: list[str], total: int) -> Iterator[str]:
    yield f"\n{title}:"
    yield from (f"  {row}" for row in rows)
    if total > len(rows):
        yield f"  ... and {total - len(rows):,} more, in results.json"
