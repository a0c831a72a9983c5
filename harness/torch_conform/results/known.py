"""What known-failure files say."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from typing_extensions import Self

from torch_conform.results.conditions import holds
from torch_conform.results.differences import difference_in
from torch_conform.results.patterns import matches
from torch_conform.results.records import FAILURES, SLIGHT, WRAPPED, CaseResult, Result, Status
from torch_conform.results.signature import has_signature, signature_of

FLAKY = "flaky"
STATUSES = (*FAILURES, FLAKY, Status.SKIP)


@dataclass(frozen=True)
class KnownFailure:
    patterns: tuple[str, ...]
    statuses: tuple[str, ...]
    reason: str
    conditions: Mapping[str, str]
    source: str
    signatures: tuple[str, ...] = ()
    link: str = ""
    owner: str = ""
    expires: str = ""  # the last day on which it counts, as YYYY-MM-DD
    level: str = "smoke"  # the lowest at which it counts
    #: From a disabled-tests file: each pattern is `Class::test`, matched as PyTorch does.
    upstream: bool = False
    cases: tuple[str, ...] = ()  # patterns for the only cases of an operator's test that it excuses
    #: The greatest difference between values that it excuses, or 0 for any.
    max_difference: float = 0.0

    @property
    def is_flaky(self) -> bool:
        return FLAKY in self.statuses

    @property
    def never_runs(self) -> bool:
        return Status.SKIP in self.statuses

    @property
    def expects_a_signal(self) -> bool:
        """Whether it is for a crash such as a segfault, and not only for a spoilt card."""
        is_any_crash = not self.signatures
        return Status.CRASH in self.statuses and (is_any_crash or "SIG" in str(self.signatures))

    def applies_to(self, identity: Mapping[str, Any]) -> bool:
        return all(holds(key, wanted, identity) for key, wanted in self.conditions.items())

    def has_expired(self, today: str) -> bool:
        return bool(self.expires) and self.expires < today

    def describes(self, failure: Result) -> bool:
        statuses = set(self.statuses) - {FLAKY} or {Status.FAIL}
        if Status.FAIL in statuses and failure.reason.startswith(WRAPPED):
            statuses.add(Status.UNSUPPORTED)  # which the first release could not see inside it
        return failure.status in statuses and self.matches_reason(failure.reason)

    def describes_any(self, failure: Result) -> bool:
        """Whether it describes the failure or, if the test has several, one of its cases."""
        cases = failure.failed_cases if failure.status is not Status.CRASH else ()
        return any(map(self.describes_case, cases)) if cases else self.describes(failure)

    def describes_case(self, case: CaseResult) -> bool:
        names = [case.name, *[case.name + SLIGHT] * case.is_slight]
        is_named = not self.cases or any(matches(each, x) for each in self.cases for x in names)
        return is_named and self.describes(Result("", Status(case.status), case.reason))

    def stands_for_others(self, case: CaseResult) -> bool:
        """Whether the first release's `accept` wrote it for this case, and saw none of the rest."""
        is_as_written = not self.cases and signature_of(case.reason) in self.signatures
        return is_as_written and self.describes_case(case)

    def matches_reason(self, reason: str) -> bool:
        if self.max_difference and difference_in(reason) > self.max_difference:
            return False
        return not self.signatures or any(has_signature(reason, s) for s in self.signatures)

    def quotes(self, reason: str) -> bool:
        """Whether it signs for two reasons in one text, as the first release's `accept` did."""
        return any(signature_of(reason) in signature.split("; ") for signature in self.signatures)


@dataclass(frozen=True)
class Supported:
    """All that a port in bring-up claims so far. An empty list claims everything."""

    ops: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()

    def has_op(self, name: str) -> bool:
        return not self.ops or any(
            matches(op, name) or name.startswith(f"{op}.") for op in self.ops
        )

    def has_dtype(self, name: str) -> bool:
        return not self.dtypes or name in self.dtypes


@dataclass(frozen=True)
class Known:
    """The contents of any number of files."""

    entries: tuple[KnownFailure, ...] = ()
    supported: Supported = field(default_factory=Supported)
    notes: tuple[str, ...] = ()  # on what could not be understood
    #: Each file that says which devices it is for, with their names.
    devices: tuple[tuple[str, tuple[str, ...]], ...] = ()

    def __add__(self, other: "Known") -> "Known":
        ours, theirs = self.supported, other.supported
        supported = Supported(ours.ops + theirs.ops, ours.dtypes + theirs.dtypes)
        notes, devices = self.notes + other.notes, self.devices + other.devices
        return Known(self.entries + other.entries, supported, notes, devices)

    def of_other_devices(self, name: str) -> list[str]:
        """A sentence for each file that says that it is not for this device."""
        return [
            f"{source} holds the known failures of {' and '.join(names)}, not of {name}"
            for source, names in self.devices
            if name.lower() not in map(str.lower, names)
        ]

    def to_json(self) -> dict[str, Any]:
        return {"entries": list(map(vars, self.entries)), "supported": asdict(self.supported)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        entries = tuple(KnownFailure(**_with_tuples(entry)) for entry in data["entries"])
        return cls(entries, Supported(**_with_tuples(data["supported"])))


def _with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {k: tuple(value) if isinstance(value, list) else value for k, value in fields.items()}
