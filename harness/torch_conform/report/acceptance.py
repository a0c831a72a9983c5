"""Works out how a known-failure file must change for a run's results to be as expected."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from torch_conform.report import triage
from torch_conform.results.differences import difference_in
from torch_conform.results.known import FLAKY, KnownFailure
from torch_conform.results.patterns import (
    has_wildcard,
    keys_of_id,
    keys_of_pattern,
    literal,
    matches,
    matches_id,
)
from torch_conform.results.records import FAILURES, Recurrence, Result, Status, file_of
from torch_conform.results.run import Run
from torch_conform.results.signature import signature_of
from torch_conform.results.subjects import subject_of


class Patterns:
    """Names sets of a run's tests in few patterns, which match no other test that ran."""

    def __init__(self, run: Run) -> None:
        # A star would speak for the tests that such a run left out.
        self.may_generalise = not run.is_a_sample
        # `test_a.py` as a pattern would match `sub/test_a.py` too.
        self._ends_of_paths = {
            file.split("/", folders)[-1]
            for file in run.files
            for folders in range(1, file.count("/") + 1)
        }
        #: By family and key, so that a pattern is tried only on ids that it may match.
        self._relatives: dict[tuple[str, str], list[str]] = defaultdict(list)
        for result in (v.result for v in run.verdicts() if v.result.status is not Status.SKIP):
            family = _family(result.id)
            for key in keys_of_id(result.id):
                self._relatives[family, key].append(result.id)

    def covering(self, test_ids: Sequence[str]) -> list[str]:
        wanted, patterns, done = set(test_ids), [], set[str]()
        matched = cache(partial(self._matched, wanted=wanted))
        for test_id in (each for each in test_ids if each not in done):
            pattern, covered = literal(test_id), [test_id]
            for general in _generalisations(pattern) if self.may_generalise else ():
                found = matched(general, _family(test_id))
                if len(found) > len(covered):
                    pattern, covered = general, found
            patterns.append("./" * (file_of(test_id) in self._ends_of_paths) + pattern)
            done.update(covered)
        return patterns

    def _matched(self, pattern: str, family: str, wanted: set[str]) -> list[str]:
        """Nothing, if it matches a test that is not wanted."""
        found = []
        lists = (self._relatives.get((family, key), []) for key in keys_of_pattern(pattern))
        fewest = min(lists, key=len)
        for test_id in filter(partial(matches_id, pattern), fewest):
            if test_id not in wanted:
                return []
            found.append(test_id)
        return found


def _family(test_id: str) -> str:
    """No generalisation of an id matches outside its family."""
    test, _, parameters = test_id.partition("[")
    return parameters.partition("-")[0].removesuffix("]") if subject_of(test_id) else test


def _generalisations(test_id: str) -> Iterator[str]:
    test, bracket, parameters = test_id.removesuffix("]").partition("[")
    if subject := subject_of(test_id):
        direction = "-backward" * subject.backward
        for owner in (test, f"{test.partition('::')[0]}::*"):
            yield f"{owner}[{subject.op}-*]"
            yield from [f"{owner}[{subject.op}-*-backward]"] * subject.backward
        yield f"{owner}[{subject.op}-{subject.dtype}{direction}]"
        yield f"{owner}[{subject.op}-{subject.dtype}*]"
    elif bracket:
        names = parameters.split("-")
        yield f"{test}[*]"
        for index in range(len(names)):
            before, after = "*-" * bool(index), "-*" * (index < len(names) - 1)
            yield f"{test}[{before}{names[index]}{after}]"
            yield f"{test}[{'-'.join([*names[:index], '*', *names[index + 1 :]])}]"


def outdated(
    run: Run, entries: Sequence[KnownFailure], patterns: Patterns
) -> dict[int, dict[str, list[str]]]:
    """By entry: each pattern that names a test which it should not, and what may replace it."""
    numbers = {id(entry): number for number, entry in enumerate(entries) if not entry.never_runs}
    named: dict[tuple[int, str], list[Result]] = defaultdict(list)
    for verdict in run.verdicts():
        for pattern, entry in run.expectations.naming(verdict.result.id):
            if id(entry) in numbers and verdict.result.status is not Status.SKIP:
                named[numbers[id(entry)], pattern].append(verdict.result)
    changes: dict[int, dict[str, list[str]]] = defaultdict(dict)
    for (number, pattern), results in named.items():
        kept = [r.id for r in results if _still_names(entries[number], r)]
        if len(kept) < len(results) and _is_seen_whole(run, pattern, patterns):
            changes[number][pattern] = patterns.covering(kept)
    return dict(changes)


def _still_names(entry: KnownFailure, result: Result) -> bool:
    if result.status in FAILURES:
        return entry.describes_any(result)
    return result.status is Status.NOT_RUN or entry.is_flaky


def _is_seen_whole(run: Run, pattern: str, patterns: Patterns) -> bool:
    """Otherwise, replacing it would drop failures that this run left out."""
    if not has_wildcard(pattern):
        return True
    file, _, test = pattern.partition("::")
    first = test.partition("[")[2].partition("-")[0]
    return (
        patterns.may_generalise
        and (not run.header["selected"]["ops"] or (bool(first) and "*" not in first))
        and (not run.header["arguments"]["targets"] or "*" not in file)
    )


def new_entries(
    run: Run, template: KnownFailure, patterns: Patterns
) -> Iterator[tuple[KnownFailure, triage.Cause]]:
    """One for each cause of the unexpected failures.

    Those that flake get their own, and so do those whose values are off by another magnitude.
    """
    verdicts = list(run.verdicts())
    failures = [v.result for v in verdicts if v.is_news and v.result.status in FAILURES]
    passes = [v.result for v in verdicts if v.result.status is Status.PASS]
    for cause in sorted(triage.group(failures, passes), key=lambda cause: -len(cause.failures)):
        alike = defaultdict(list)
        for failure in cause.failures:
            rerun = run.reruns.get(failure.id)
            is_steady = not rerun or rerun.recurrence is Recurrence.STEADY
            alike[is_steady, _ceiling(failure)].append(failure)
        for (is_steady, ceiling), group in alike.items():
            cases = [case for failure in group for case in failure.failed_cases]
            statuses = {str(f.status) for f in group} | {str(case.status) for case in cases}
            whole = [f for f in group if not f.failed_cases or f.status is Status.CRASH]
            reasons = [f.reason for f in whole] + [r for f in group for r in f.other_failures]
            reasons += [case.reason.removeprefix(f"{case.name}: ") for case in cases]
            entry = replace(
                template,
                patterns=tuple(sorted(patterns.covering([failure.id for failure in group]))),
                statuses=(*([] if is_steady else [FLAKY]), *sorted(statuses)),
                signatures=tuple(sorted(set(map(signature_of, reasons)))),
                cases=_fewest({case.pattern for case in cases}),
                max_difference=ceiling,
            )
            yield entry, cause


def _ceiling(failure: Result) -> float:
    """The power of ten that is 2 to 20 times its greatest difference: seeds need some room."""
    size = max(map(difference_in, (failure.reason, *failure.other_failures)))
    return float(f"1e{math.ceil(math.log10(2 * size))}") if 0 < size < 1e300 else 0.0


def _fewest(patterns: set[str]) -> tuple[str, ...]:
    """Without the patterns that another one covers."""
    general = [pattern for pattern in patterns if "*" in pattern]
    kept = (p for p in patterns if not any(p != other and matches(other, p) for other in general))
    return tuple(sorted(kept))
