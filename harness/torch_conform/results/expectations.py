"""What the known failures say of each test, on one device and one day."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from torch_conform.options import LEVELS
from torch_conform.results.disabled_tests import NameIndex
from torch_conform.results.known import Known, KnownFailure
from torch_conform.results.moves import on_device
from torch_conform.results.patterns import PatternIndex, spellings_in
from torch_conform.results.records import CaseResult, Result, Status
from torch_conform.results.subjects import DTYPES, missing_kernel, operators_for, subject_of

_UNDECLARED = KnownFailure(
    (), (Status.UNSUPPORTED,), "needs an operator that is not declared as supported", {}, ""
)


class Expectations:
    def __init__(
        self, known: Known, identity: Mapping[str, Any], level: str, today: str, directory: str = ""
    ) -> None:
        """`directory` is the one that the tests' ids are relative to."""
        self._device_type = identity.get("type", "")
        self.today = today
        self._supported = known.supported
        #: Those whose conditions hold, expired or not.
        self.entries = [
            entry
            for entry in known.entries
            if entry.applies_to(identity) and LEVELS.index(entry.level) <= LEVELS.index(level)
        ]
        self._ours = PatternIndex(
            (spelling, (pattern, entry))
            for entry in self.entries
            for pattern in (() if entry.upstream else entry.patterns)
            for spelling in spellings_in(directory, on_device(pattern, self._device_type))
        )
        upstream = (entry for entry in self.entries if entry.upstream)
        self.upstream = NameIndex(upstream, self._device_type)
        #: The plan asks about every test, and then each report does.
        self._named: dict[str, tuple[tuple[str, KnownFailure], ...]] = {}

    def naming(self, test_id: str) -> tuple[tuple[str, KnownFailure], ...]:
        """Each pattern that matches the id, with its entry."""
        if test_id not in self._named:
            ours = self._ours.find(on_device(test_id, self._device_type))
            self._named[test_id] = (*(named for _, named in ours), *self.upstream.find(test_id))
        return self._named[test_id]

    def _in_force(self, test_id: str) -> list[KnownFailure]:
        return [entry for _, entry in self.naming(test_id) if not entry.has_expired(self.today)]

    def why_not_run(self, test_id: str, ops: Iterable[str] = (), needs: Iterable[str] = ()) -> str:
        """`ops` are the test's names for its operator, and `needs` its capabilities."""
        for entry in self._in_force(test_id):
            if entry.never_runs:
                return f"never run: {entry.reason}"
        if ops and not any(map(self._supported.has_op, ops)):
            return "its operator is not declared as supported"
        for name in needs:
            if name in DTYPES and not self._supported.has_dtype(name):
                return f"{name} is not declared as supported"
        return ""

    def expects_a_signal(self, test_id: str) -> bool:
        return any(entry.expects_a_signal for entry in self._in_force(test_id))

    def explaining(self, result: Result) -> KnownFailure | None:
        """The entry that this result fulfils or, for a pass, contradicts."""
        if result.status is Status.PASS:
            entries = [entry for entry in self._in_force(result.id) if not entry.never_runs]
            return max(entries, key=lambda entry: entry.is_flaky, default=None)
        return None if self._unexplained(result) else self._describing(result)

    def _describing(self, failure: Result) -> KnownFailure | None:
        found = next((e for e in self._in_force(failure.id) if e.describes_any(failure)), None)
        return found or (_UNDECLARED if self._lacks_an_undeclared_operator(failure) else None)

    def _unexplained(self, failure: Result) -> list[str]:
        """Of a test that failed in several ways, the further reasons that no entry has."""
        entries = [entry for entry in self._in_force(failure.id) if not entry.never_runs]
        return [case.reason for case in self.unexplained_cases(failure)] + [
            reason
            for reason in failure.other_failures
            if not any(entry.matches_reason(reason) or entry.quotes(reason) for entry in entries)
            and not self._lacks_an_undeclared_operator(replace(failure, reason=reason))
        ]

    def unexplained_cases(self, failure: Result) -> list[CaseResult]:
        """The failed cases of an operator's test that no entry excuses."""
        entries, cases = self._in_force(failure.id), failure.failed_cases
        recorded = [case for case in cases if any(e.stands_for_others(case) for e in entries)]
        return [
            case
            for case in cases
            if not any(entry.describes_case(case) for entry in entries)
            and not any(_could_hide(first, case) for first in recorded)
        ]

    def near_miss(self, failure: Result) -> str:
        """Why an entry that names this failure does not excuse it."""
        if (entry := self._describing(failure)) and (others := self._unexplained(failure)):
            return f"beside its known failure ({entry.reason}), it fails with: {others[0]}"
        for _, entry in self.naming(failure.id):
            if entry.has_expired(self.today):
                return f"its known failure expired on {entry.expires}: {entry.reason}"
            return f"it fails in another way than its known failure: {entry.reason}"
        return ""

    def _lacks_an_undeclared_operator(self, result: Result) -> bool:
        """The test of a declared operator has no such excuse, whichever kernel it lacks."""
        kernel = missing_kernel(result.reason) if result.status is Status.UNSUPPORTED else None
        if not kernel or "::" not in kernel or not self._supported.ops or subject_of(result.id):
            return False
        return not any(map(self._supported.has_op, operators_for(kernel)))


def _could_hide(recorded: CaseResult, other: CaseResult) -> bool:
    """Whether the other case may be the recorded defect again, and so nothing new."""
    is_no_worse = (
        recorded.status in (Status.FAIL, other.status) and recorded.is_slight <= other.is_slight
    )
    return is_no_worse and recorded.is_shared <= other.is_shared
