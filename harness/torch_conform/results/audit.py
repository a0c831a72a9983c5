"""Finds the known failures that are out of date."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch_conform.errors import did_you_mean
from torch_conform.results.known import KnownFailure, Supported
from torch_conform.results.moves import current_id
from torch_conform.results.patterns import matches_id
from torch_conform.results.records import Status
from torch_conform.results.run import Run, Verdict
from torch_conform.results.subjects import OPERATOR_FILE, subject_of
from torch_conform.results.text import counted


@dataclass(frozen=True)
class Stale:
    source: str
    problem: str

    def __str__(self) -> str:
        return f"{self.source}: {self.problem}"


def stale_entries(run: Run, verdicts: Sequence[Verdict]) -> Iterator[Stale]:
    expectations = run.expectations
    used = {pattern for v in verdicts for pattern, _ in expectations.naming(v.result.id)}
    passing = Counter(
        v.entry.source
        for v in verdicts
        if v.entry and v.result.status is Status.PASS and not v.expected
    )
    for entry in (entry for entry in expectations.entries if not entry.upstream):
        owner = f" (owner: {entry.owner})" if entry.owner else ""
        if entry.has_expired(expectations.today):
            yield Stale(entry.source, f"expired on {entry.expires}{owner}")
        if count := passing[entry.source]:
            yield Stale(entry.source, f"names {counted(count, 'test')} that passed{owner}")
        for pattern in entry.patterns:
            if pattern not in used and _would_have_met(run, pattern):
                yield Stale(entry.source, f"matches no test: {pattern}{owner}")
    yield from _unknown_operators(run, verdicts)
    yield from _unmatched_upstream(expectations.entries, used, verdicts, run)


def _unknown_operators(run: Run, verdicts: Sequence[Verdict]) -> Iterator[Stale]:
    if not run.known.supported.ops or OPERATOR_FILE not in run.plan or _is_narrowed(run):
        return
    tested = {subject.op for v in verdicts if (subject := subject_of(v.result.id))}
    for name in run.known.supported.ops:
        if not any(map(Supported((name,)).has_op, tested)):
            yield Stale(
                "[supported]", f"no operator is called '{name}'.{did_you_mean(name, tested)}"
            )


def _is_narrowed(run: Run) -> bool:
    selected = run.header["selected"]
    return run.is_a_sample or bool(selected["ops"]) or run.plan.keys() != selected["files"].keys()


def _would_have_met(run: Run, pattern: str) -> bool:
    """Whether a test that the pattern matches, if there is one, had to be in this run."""
    file, separator, _ = pattern.partition("::")
    if _is_narrowed(run) or (not separator and pattern.endswith(".py")):
        return False
    if not run.header["arguments"]["targets"]:
        return "test_recorded[" not in pattern  # a recording is replayed only if it is named
    # A pattern may give the whole path of one of the run's files, or a roundabout one.
    spelt_otherwise = os.path.relpath(Path(run.header["directory"], file), run.header["directory"])
    return "*" not in file and (
        current_id(spelt_otherwise) in run.files
        or any(matches_id(file, each) for each in run.files)
    )


def _unmatched_upstream(
    entries: Sequence[KnownFailure], used: set[str], verdicts: Sequence[Verdict], run: Run
) -> Iterator[Stale]:
    """Yields the entries of disabled-tests lists that match no test.

    They name no file, so only those of a class that ran can be judged.
    """
    upstream = [entry for entry in entries if entry.upstream]
    if not upstream or _is_narrowed(run):
        return
    names = run.expectations.upstream
    classes = {v.result.id.split("::")[1] for v in verdicts if "::" in v.result.id}
    for entry in upstream:
        for pattern in entry.patterns:
            if pattern not in used and names.on_this_device(pattern).partition("::")[0] in classes:
                yield Stale(entry.source, f"matches no test: {pattern}")
