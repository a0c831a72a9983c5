"""What a block's check covered."""

from collections import Counter
from dataclasses import dataclass, field

from torch_conform.results.text import counted


@dataclass
class Tally:
    """How many calls were checked, checked in part and not checked."""

    #: Calls that were right, by operator.
    checked: Counter[str] = field(default_factory=Counter)
    #: Calls about which nothing is known, by operator and reason.
    unchecked: Counter[tuple[str, str]] = field(default_factory=Counter)
    #: Calls that were checked less strictly than usual, by operator and in what way.
    qualified: Counter[tuple[str, str]] = field(default_factory=Counter)

    def gaps(self) -> list[str]:
        return _lines("not checked", self.unchecked) + _lines("checked in part", self.qualified)

    def __str__(self) -> str:
        calls = counted(self.checked.total(), "call")
        return "\n".join(
            [f"right: {calls} of {counted(len(self.checked), 'operator')}", *self.gaps()]
        )


def _lines(heading: str, calls: Counter[tuple[str, str]]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for (operator, reason), count in sorted(calls.items()):
        by_reason.setdefault(reason, []).append(f"{operator} ({count:,})")
    return [f"{heading}: {', '.join(names)}: {reason}" for reason, names in by_reason.items()]
