"""What a person wants to know of a run. The terminal, Markdown and HTML each show it their way."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from typing_extensions import Self

from torch_conform.errors import ExitCode
from torch_conform.report import models, scope, triage
from torch_conform.results import coverage, fallbacks, language
from torch_conform.results.audit import stale_entries
from torch_conform.results.outcome import Outcome
from torch_conform.results.records import FAILURES, Recurrence, Result, Status
from torch_conform.results.run import Verdict
from torch_conform.results.symptoms import labels_but_fallbacks, loosened_bounds

HEADLINES = {
    ExitCode.OK: "PASSED",
    ExitCode.UNEXPECTED: "FAILED",
    ExitCode.INCONCLUSIVE: "INCONCLUSIVE",
    ExitCode.INTERRUPTED: "INTERRUPTED",
}

#: Texts, each with the number of tests that it speaks of, largest first.
Counts = list[tuple[str, int]]


@dataclass(frozen=True)
class Digest:
    outcome: Outcome
    causes: list[triage.Cause]
    tallies: dict[str, Counts]
    stale: list[str]
    fallback_totals: list[fallbacks.Total]
    kernels: list[coverage.KernelCoverage]
    triton_table: list[language.LanguageRow]
    models: list[models.ReplayedModel]
    left_out: list[str]

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        verdicts = outcome.verdicts
        labels = Counter(text for v in verdicts for text in labels_but_fallbacks(v.result))
        totals = fallbacks.totals(verdict.result for verdict in verdicts)
        loosened = Counter(text for v in verdicts for text in loosened_bounds(v.result))
        unchecked: Counter[str] = Counter()
        for verdict in verdicts:
            unchecked.update(verdict.result.facts.get("unchecked_cases", {}))
        missing = triage.missing_operators(verdict.result for verdict in verdicts)
        tallies = {
            "Missing operators": Counter({c.subject: len(c.failures) for c in missing}),
            "Not judged": Counter(
                f"{result.id}: {result.reason}"
                for result in outcome.run.results.values()
                if result.status is Status.NOT_RUN
            ),
            "Flaky": Counter(filter(None, map(_flakiness, verdicts))),
            "Known failures": Counter(
                _known(v) for v in verdicts if v.expected and v.result.status in FAILURES
            ),
            "Skipped": Counter(v.result.reason for v in verdicts if v.result.status is Status.SKIP),
            "Cases that could not be checked": unchecked,
            "Fallbacks": Counter({_fallback_line(total): total.tests for total in totals}),
            "Loosened bounds": loosened,
            "Qualified": labels - loosened,
        }
        return cls(
            outcome,
            triage.causes_of(verdicts, outcome.run.recordings),
            {title: tally.most_common() for title, tally in tallies.items() if tally},
            list(map(str, stale_entries(outcome.run, verdicts))),
            totals,
            coverage.coverage_of(verdict.result for verdict in verdicts),
            language.table_of(verdict.result for verdict in verdicts),
            models.models_of(outcome.run),
            list(scope.left_out(outcome.run)),
        )

    @property
    def cause_numbers(self) -> dict[str, int]:
        """By test, counted from 1."""
        return {r.id: number for number, c in enumerate(self.causes, 1) for r in c.failures}

    def worth_showing(self) -> Iterator[Result]:
        """Those with a long message: each cause's first failure, then its second, and so on."""
        ranked = [(rank, r) for cause in self.causes for rank, r in enumerate(cause.failures)]
        known = (verdict.result for verdict in self.outcome.verdicts if verdict.expected)
        for result in (*(r for _, r in sorted(ranked, key=lambda pair: pair[0])), *known):
            if result.status is not Status.PASS and (result.detail or result.output):
                yield result

    @property
    def headline(self) -> str:
        return HEADLINES[self.outcome.exit_code]

    @property
    def counts(self) -> str:
        counts = self.outcome.counts
        return ", ".join(f"{counts[s]:,} {s}" for s in Status if counts[s]) or "none"


def _fallback_line(total: fallbacks.Total) -> str:
    dtypes = f", in {', '.join(total.dtypes)}" if total.dtypes else ""
    return f"{total.operator} {fallbacks.FELL_BACK}{dtypes}"


def _known(verdict: Verdict) -> str:
    entry = verdict.entry
    details = (entry.owner, entry.link, entry.expires and f"until {entry.expires}") if entry else ()
    return (
        f"{verdict.known} ({', '.join(filter(None, details))})" if any(details) else verdict.known
    )


def _flakiness(verdict: Verdict) -> str:
    if verdict.entry and verdict.entry.is_flaky:
        has_passed = verdict.result.status is Status.PASS
        return f"known as flaky{', and passed' * has_passed}: {_known(verdict)}"
    if verdict.rerun and verdict.rerun.recurrence is not Recurrence.STEADY:
        return f"{verdict.result.id}: {verdict.rerun.recurrence}, {verdict.rerun.note}"
    return ""


def device_line(identity: Mapping[str, Any]) -> str:
    versions = [
        f"{key} {identity[key]}" for key in ("driver", "torch", "triton") if identity.get(key)
    ]
    return f"{identity['name']} ({', '.join([str(identity.get('chip')), *versions])})"


def build_line(identity: Mapping[str, Any]) -> str:
    """Which build of the port it is: each back end's version and checksum, and torch's commit."""
    commit = str(identity.get("torch_commit") or "")[:12]
    builds = {**identity.get("back_ends", {}), "torch commit": commit}
    return ", ".join(f"{name} {build}" for name, build in builds.items() if build)
