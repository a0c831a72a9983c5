"""What changed between two runs."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from textwrap import shorten

from torch_conform.report import triage
from torch_conform.report.digest import device_line
from torch_conform.report.summary import section
from torch_conform.results.fallbacks import fallbacks_of, listed, totals
from torch_conform.results.merge import each_difference
from torch_conform.results.moves import current_id, on_device
from torch_conform.results.outcome import Outcome
from torch_conform.results.records import CAPABILITY, FAILURES, Result, Status, file_of
from torch_conform.results.run import Run, Verdict
from torch_conform.results.signature import signature_of
from torch_conform.results.text import counted

# Less than this is the scatter of a kernel that adds in no fixed order.
_TIMES_THE_ERROR = 2
_LEAST_GROWTH = 0.2
_SEVERITY = (Status.UNSUPPORTED, Status.FAIL, Status.TIMEOUT, Status.CRASH)


class Change(Enum):
    """A kind of change between runs, with its title and whether it is for the worse."""

    NEW_FAILURE = "New failures", True
    WORSE_FAILURE = "Failures that changed for the worse", True
    PASS_TO_SKIP = "Passes that became skips", True
    VANISHED = "Vanished tests", True
    NOT_RUN = "Tests that did not run", True
    LESS_ACCURATE = "Less accurate, inside the bound", True
    FALLS_BACK = "Passes that now fall back to the CPU", True
    CHANGED_FAILURE = "Changed failures", False
    FAILURE_TO_SKIP = "Failures that became skips", False
    FIX = "Fixes", False
    NEW_TEST = "New tests", False
    NOW_RUNS = "Tests that now run, and pass", False

    def __init__(self, title: str, is_worse: bool) -> None:
        self.title, self.is_worse = title, is_worse


@dataclass(frozen=True)
class Pair:
    old: Verdict | None
    new: Verdict | None

    @property
    def latest(self) -> Result:
        verdict = self.new or self.old
        assert verdict
        return verdict.result


class Comparison:
    def __init__(self, old: Outcome, new: Outcome) -> None:
        self.old, self.new = old, new
        self._same_inputs = all(
            old.run.header["selected"][key] == new.run.header["selected"][key]
            for key in ("seed", "level")
        )
        self._same_device = all(
            old.run.identity.get(key) == new.run.identity.get(key) for key in ("name", "chip")
        )
        before, after = map(_by_current_id, (old, new))
        self.changes: dict[Change, list[Pair]] = defaultdict(list)
        for test_id in before | after:
            pair = Pair(before.get(test_id), after.get(test_id))
            if change := self._change(pair, new.run):
                self.changes[change].append(pair)

    @property
    def worse(self) -> int:
        return sum(len(pairs) for change, pairs in self.changes.items() if change.is_worse)

    def _change(self, pair: Pair, new_run: Run) -> Change | None:
        if pair.new is None:
            # A fault of a file or a capability has an entry only while it lasts.
            gone = current_id(pair.latest.id)
            was_a_fault = gone in map(current_id, new_run.plan) or gone.startswith(CAPABILITY)
            if was_a_fault and self.new.complete:
                return Change.FIX if pair.latest.status in FAILURES else None
            return Change.VANISHED
        was, now = pair.old and pair.old.result.status, pair.new.result.status
        if pair.new.expected and pair.new.entry and pair.new.entry.is_flaky:
            return None
        if now in FAILURES:
            is_old = pair.old and was in FAILURES
            return _of_failure(pair.old, pair.new) if pair.old and is_old else Change.NEW_FAILURE
        if now is Status.NOT_RUN:
            return None if was is Status.NOT_RUN else Change.NOT_RUN
        if pair.old is None:
            return Change.NEW_TEST
        if was in FAILURES:
            return Change.FIX if now is Status.PASS else Change.FAILURE_TO_SKIP
        if was is not Status.PASS:
            return Change.NOW_RUNS if now is Status.PASS else None
        if now is Status.SKIP:
            return Change.PASS_TO_SKIP
        return self._of_pass(pair.old.result, pair.new.result)

    def _of_pass(self, old: Result, new: Result) -> Change | None:
        # By the whole run: the first release labelled only the first test of each process.
        for operator, dtypes in fallbacks_of(new).items():
            before = self._fallbacks_before.get(operator)
            if before is None or (before and not set(dtypes) <= set(before)):
                return Change.FALLS_BACK
        return Change.LESS_ACCURATE if self.compares_accuracy and _error_grew(old, new) else None

    @cached_property
    def _fallbacks_before(self) -> dict[str, list[str]]:
        return {total.operator: total.dtypes for total in totals(self.old.run.results.values())}

    @property
    def compares_accuracy(self) -> bool:
        return self._same_inputs and self._same_device

    @property
    def conclusion(self) -> str:
        if self.worse:
            return f"WORSE: {counted(self.worse, 'test')} got worse"
        return f"NO WORSE{'' if self.changes else ': nothing changed'}"

    @property
    def differences(self) -> list[str]:
        """Those of the two environments."""
        old, new = self.old.run, self.new.run
        return list(each_difference(_environment(old, new), _environment(new, old)))

    @staticmethod
    def title(side: Outcome) -> str:
        device = device_line(side.run.identity) if side.run.identity else "no device"
        return f"{device}, {side.run.header['started']}"

    @cached_property
    def causes(self) -> dict[Change, list[triage.Cause]]:
        """Of the failures that are new, or gone. The largest comes first."""
        sides = {Change.NEW_FAILURE: self.new, Change.FIX: self.old}
        return {change: self._causes_of(change, side) for change, side in sides.items()}

    def _causes_of(self, change: Change, side: Outcome) -> list[triage.Cause]:
        ids = {pair.latest.id for pair in self.changes.get(change, ())}
        if len(ids) < 2:
            return []
        failures = [v.result for v in side.verdicts if v.result.id in ids]
        passes = [v.result for v in side.verdicts if v.result.status is Status.PASS]
        return sorted(triage.group(failures, passes), key=lambda cause: -len(cause.failures))

    def side_by_side(self) -> list[tuple[str, ...]]:
        """Each folder of tests, with its counts in the two runs."""
        sides = [_by_folder(side) for side in (self.old, self.new)]
        return [
            (folder, *(_counts(side.get(folder, Counter())) for side in sides))
            for folder in sorted(sides[0] | sides[1])
        ]

    def lines(self, most: int) -> Iterator[str]:
        """For the terminal, up to the conclusion."""
        yield f"Old: {self.title(self.old)}"
        yield f"New: {self.title(self.new)}"
        yield from section("In the new environment", self.differences, most)
        if not self._same_device:
            names = (side.run.identity.get("name", "") for side in (self.old, self.new))
            rows = [("", *names), *self.side_by_side()]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            yield "\nSide by side:"
            yield from ("  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        for change in Change:
            pairs = self.changes.get(change, [])
            texts = [f"* {cause}" for cause in self.causes.get(change, ())]
            texts += [
                f"{pair.latest.id}: {described(pair.old, change)} -> {described(pair.new, change)}"
                for pair in pairs
            ]
            yield from section(f"{change.title} ({len(pairs):,})", texts, most)
        if not self.compares_accuracy:
            yield "\nAccuracy is compared only on one device, with one seed and level."


def _by_current_id(outcome: Outcome) -> dict[str, Verdict]:
    device_type = outcome.run.identity.get("type", "")
    return {on_device(current_id(v.result.id), device_type): v for v in outcome.verdicts}


def _of_failure(old: Verdict, new: Verdict) -> Change | None:
    was, now = old.result, new.result
    if was.status is now.status and signature_of(was.reason) == signature_of(now.reason):
        return None
    is_graver = _SEVERITY.index(now.status) > _SEVERITY.index(was.status)
    is_worse = is_graver or (old.expected and not new.expected)
    return Change.WORSE_FAILURE if is_worse else Change.CHANGED_FAILURE


def _measure(result: Result) -> str:
    """Returns the name of the fact by which this result's accuracy is compared.

    An operator's share of its bound is only an upper estimate, so its own error is used.
    """
    return "mean_ulps" if "mean_ulps" in result.facts else "bound_used"


def _error_grew(old: Result, new: Result) -> bool:
    was, now = (result.facts.get(_measure(new), 0) for result in (old, new))
    return bool(now > _TIMES_THE_ERROR * was and now - was > _LEAST_GROWTH)


def described(verdict: Verdict | None, change: Change) -> str:
    if verdict is None:
        return "absent"
    result = verdict.result
    if change is Change.LESS_ACCURATE:
        error = result.facts.get(_measure(result), 0)
        return f"{error} ULPs" if "mean_ulps" in result.facts else f"{error:.0%} of its bound"
    remark = shorten(result.reason or listed(fallbacks_of(result)), 140, placeholder=" ...")
    return f"{result.status} ({remark})" if remark else result.status


def _environment(run: Run, other: Run) -> dict[str, object]:
    """A run probes only the capabilities that its tests need, so only those of both are kept."""
    ours, theirs = (each.circumstances.get("capabilities", {}) for each in (run, other))
    capabilities = {name: found for name, found in ours.items() if name in theirs}
    selected = {key: value for key, value in run.header["selected"].items() if key != "files"}
    return {**run.identity, **run.circumstances, **selected, "capabilities": capabilities}


def _by_folder(outcome: Outcome) -> dict[str, Counter[Status]]:
    counts: dict[str, Counter[Status]] = defaultdict(Counter)
    for verdict in outcome.verdicts:
        counts[file_of(verdict.result.id).rpartition("/")[0] or "."][verdict.result.status] += 1
    return counts


def _counts(counts: Counter[Status]) -> str:
    return ", ".join(f"{counts[status]:,} {status}" for status in Status if counts[status]) or "-"
