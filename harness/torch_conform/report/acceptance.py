"""Works out how a known-failure file must change for a run's results to be as expected."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from torch_conform.report import triage
from torch_conform.results.known import FLAKY, KnownFailure
from torch_conform.results.patterns import has_wildcard, literal, matches_id
from torch_conform.results.records import FAILURES, Recurrence, Result, Status, file_of
from torch_conform.results.run import Run
from torch_conform.results.signature import signature_of
from torch_conform.results.subjects import subject_of


class Patterns:
    """Names sets of a run's tests in few patterns, which match no other test that ran."""

    def __init__(self, run: Run) -> None:
        selected = run.header["selected"]
        # A star would speak for the tests that such a run left out.
        self.may_generalise = not (
            selected["level"] == "smoke"
            or any(selected[key] for key in ("dtypes", "pytest_arguments", "shard"))
            or any(selected["files"].values())
        )
        # `test_a.py` as a pattern would match `sub/test_a.py` too.
        self._ends_of_paths = {
            file.split("/", folders)[-1]
            for file in run.files
            for folders in range(1, file.count("/") + 1)
        }
        self._relatives: dict[str, list[str]] = defaultdict(list)
        for verdict in run.verdicts():
            if verdict.result.status is not Status.SKIP:
                self._relatives[_family(verdict.result.id)].append(verdict.result.id)

    def covering(self, test_ids: Sequence[str]) -> list[str]:
        wanted, patterns = set(test_ids), []
        left = dict.fromkeys(test_ids)
        while left:
            test_id = next(iter(left))
            pattern, covered = literal(test_id), [test_id]
            for general in _generalisations(pattern) if self.may_generalise else ():
                found = self._matched(general, _family(test_id), wanted)
                if len(found) > len(covered):
                    pattern, covered = general, found
            patterns.append("./" * (file_of(test_id) in self._ends_of_paths) + pattern)
            for each in covered:
                left.pop(each, None)
        return patterns

    def _matched(self, pattern: str, family: str, wanted: set[str]) -> list[str]:
        """Nothing, if it matches a test that is not wanted."""
        found = []
        for test_id in filter(partial(matches_id, pattern), self._relatives[family]):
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
        return entry.describes(result)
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
    """One for each cause of the unexpected failures, and another for those of them that flake."""
    verdicts = list(run.verdicts())
    failures = [v.result for v in verdicts if v.is_news and v.result.status in FAILURES]
    passes = [v.result for v in verdicts if v.result.status is Status.PASS]
    for cause in sorted(triage.group(failures, passes), key=lambda cause: -len(cause.failures)):
        by_steadiness = defaultdict(list)
        for failure in cause.failures:
            rerun = run.reruns.get(failure.id)
            by_steadiness[not rerun or rerun.recurrence is Recurrence.STEADY].append(failure)
        for is_steady, group in by_steadiness.items():
            statuses = {str(failure.status) for failure in group}
            reasons = [r for failure in group for r in (failure.reason, *failure.other_failures)]
            entry = replace(
                template,
                patterns=tuple(sorted(patterns.covering([failure.id for failure in group]))),
                statuses=(*([] if is_steady else [FLAKY]), *sorted(statuses)),
                signatures=tuple(sorted(set(map(signature_of, reasons)))),
            )
            yield entry, cause
