"""The table of the Triton language for a device: what its run showed of each function and dtype."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from torch_conform.compat import StrEnum
from torch_conform.results.records import FATAL, Result
from torch_conform.results.subjects import subject_of

#: The facts of a result. One has, by function and dtype, what its kernels showed. The other has the
#: functions that there are, each with the reason why it is not run, or "".
SHOWN, FUNCTIONS = "triton_shown", "triton_functions"
#: That reason, for a function of another version.
NOT_IN_THIS_VERSION = "this version of Triton does not have it"


class Support(StrEnum):
    """What a run says of a function in a dtype. Of two findings, the earlier one here stands."""

    WRONG = "wrong"
    RIGHT = "right"
    REFUSED = "refused"
    ABSENT = "absent"
    UNTESTED = "untested"

    def merged(self, other: "Support") -> "Support":
        return min(self, other, key=list(Support).index)


_WORST_FIRST = (Support.WRONG, Support.REFUSED, Support.UNTESTED, Support.RIGHT, Support.ABSENT)


@dataclass
class LanguageRow:
    """One function, such as tl.sum. One that takes no tile has its finding under the dtype ""."""

    name: str
    why_not: str = ""
    by_dtype: dict[str, Support] = field(default_factory=dict)

    def note(self, dtype: str, support: Support) -> None:
        self.by_dtype[dtype] = support.merged(self.by_dtype.get(dtype, support))

    @property
    def support(self) -> Support:
        found = min(self.by_dtype.values(), key=list(Support).index, default=Support.UNTESTED)
        return Support.ABSENT if self.why_not == NOT_IN_THIS_VERSION else found

    def by_first_dtype(self) -> dict[str, Support]:
        """A cast's findings are for pairs of dtypes. Here their worst stands for the first."""
        row = LanguageRow(self.name)
        for dtypes, support in self.by_dtype.items():
            row.note(dtypes.partition("-")[0], support)
        return row.by_dtype

    def dtypes(self, support: Support) -> list[str]:
        return sorted(name for name, found in self.by_dtype.items() if name and found is support)

    def to_json(self) -> dict[str, Any]:
        fields = {
            "function": self.name,
            "support": self.support,
            **{each.value: self.dtypes(each) for each in Support},
            "why_not": self.why_not,
        }
        return {key: value for key, value in fields.items() if value}


def table_of(results: Iterable[Result]) -> list[LanguageRow]:
    """Every function, the worst first. There are none if no test of the suite ran."""
    rows: dict[str, LanguageRow] = {}
    findings: list[tuple[str, str, Support]] = []
    for result in results:
        for name, why_not in result.facts.get(FUNCTIONS, {}).items():
            rows.setdefault(name, LanguageRow(name, why_not))
        for name, cells in result.facts.get(SHOWN, {}).items():
            findings += [(name, dtype, Support(found)) for dtype, found in cells.items()]
        # A process that died left no facts.
        if result.status in FATAL and (subject := subject_of(result.id)):
            findings.append((subject.op, subject.dtype, Support.WRONG))
    for name, dtype, support in findings:
        if name in rows:
            rows[name].note(dtype, support)
    return sorted(rows.values(), key=lambda row: (_WORST_FIRST.index(row.support), row.name))


def headline(rows: list[LanguageRow]) -> str:
    """The share is of `triton.language` itself, without the operators and `libdevice`."""
    own = [r.support for r in rows if r.name.startswith("tl.") and r.support is not Support.ABSENT]
    judged = sum(support in (Support.RIGHT, Support.WRONG) for support in own)
    counts = ", ".join(f"{n} {each}" for each, n in Counter(r.support for r in rows).items())
    share = judged * 1000 // len(own) / 10
    return f"{judged} of {len(own)} functions judged ({share}%); in the whole table, {counts}"
