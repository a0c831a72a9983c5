"""The records that travel from workers, through the journal, to the reports."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

from typing_extensions import Self

from torch_conform.compat import StrEnum
from torch_conform.results.signature import signature_of


class Status(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    UNSUPPORTED = "unsupported"
    CRASH = "crash"
    TIMEOUT = "timeout"
    SKIP = "skip"
    NOT_RUN = "not_run"


FAILURES = (Status.FAIL, Status.UNSUPPORTED, Status.CRASH, Status.TIMEOUT)
#: The failures after which the test's process is gone, or of no more use.
FATAL = (Status.CRASH, Status.TIMEOUT)
#: Begins the reason of a test that has no verdict, though the run came to it.
NO_REFERENCE = "the reference on the CPU failed, which says nothing of the device"
#: Begins the reason of an error that PyTorch's test base has wrapped in another.
WRAPPED = "Exception: "
#: Begins the id of a capability that the device must have, and lacks.
CAPABILITY = "capability::"
#: A pattern for cases may end with this, to name only those that lose digits.
SLIGHT = " (loses digits)"
#: `repro` names a folder in this variable, where an operator's test then saves each case.
CASES_VARIABLE = "TORCH_CONFORM_CASES"


class CaseResult(NamedTuple):
    """One failed case of an operator's test."""

    number: int  # in the order in which the cases were tried
    name: str
    pattern: str  # for the names of the cases that it stands for
    status: Status
    reason: str
    is_slight: bool  # it only loses digits
    is_shared: bool  # torch's own CPU kernel is wrong here too


class Recurrence(StrEnum):
    """What running a failed test again showed."""

    STEADY = "steady"
    FLAKY = "flaky"
    ORDER = "only after other tests"


@dataclass(slots=True)
class Result:
    id: str
    status: Status
    reason: str = ""  # one line
    seconds: float = 0.0
    detail: str = ""  # the whole message and the stack
    output: str = ""  # the head and tail of what was printed
    xfail: str = ""  # why the test's own source expects it to fail
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def other_failures(self) -> list[str]:
        """Further reasons, each to be excused by itself: of subtests, tear-downs or threads."""
        return list(self.facts.get("other_failures", ()))

    @property
    def failed_cases(self) -> list[CaseResult]:
        """Of an operator's test, with the one that `reason` describes first."""
        return [CaseResult(**case) for case in self.facts.get("failed_cases", ())]

    def also_failing(self, later: "Result") -> "Result":
        """With the new reasons of a later fault of the same file. Itself, if there are none."""
        if "::" in self.id or self.status not in FAILURES or later.status not in FAILURES:
            return self
        seen = set(map(signature_of, (self.reason, *self.other_failures)))
        new = [r for r in (later.reason, *later.other_failures) if signature_of(r) not in seen]
        facts = self.facts | {"other_failures": self.other_failures + new}
        return replace(self, facts=facts) if new else self

    def to_json(self) -> dict[str, Any]:
        """Leaves out what is empty: most results are a bare pass."""
        return {name: value for name in _RESULT_FIELDS if (value := getattr(self, name))}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(**{**data, "status": Status(data["status"])})


_RESULT_FIELDS = [each.name for each in fields(Result)]


@dataclass(frozen=True, slots=True)
class Needs:
    """What a test asks of the device."""

    capabilities: tuple[str, ...] = ()
    cards: int = 1  # skipped with fewer
    ranks: int = 1  # a card each where there are enough, else they share
    memory_gb: float = 0
    whole_card: bool = False
    foundation: bool = False  # runs first: if it fails, little else can work


def file_of(test_id: str) -> str:
    return test_id.partition("::")[0]


def function_of(test_id: str) -> str:
    """The id without its parameters."""
    return test_id.partition("[")[0]
