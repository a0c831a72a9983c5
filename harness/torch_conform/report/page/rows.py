"""A run's tests as the page's scripts get them: a short row each, which `scripts/data.js` reads."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

from torch_conform.report.command_lines import CommandLines
from torch_conform.report.digest import Digest
from torch_conform.report.page.marks import LEGEND, Mark, abbreviated, mark_of
from torch_conform.report.scope import suite_of
from torch_conform.results.coverage import REACHED
from torch_conform.results.fallbacks import FELL_BACK, fallbacks_of, listed
from torch_conform.results.known import KnownFailure
from torch_conform.results.records import FAILURES, Result, Status
from torch_conform.results.run import Verdict
from torch_conform.results.subjects import DTYPES, dtype_of, subject_of
from torch_conform.results.symptoms import labels_but_fallbacks, times_the_bound
from torch_conform.results.text import counted

# Of the distinct lines of all messages. It keeps the page quick to open.
_CHARACTERS_OF_DETAIL = 24 * 2**20
# Stands for the test's id in a command, so that most tests share one.
_THE_ID = "\0"

T = TypeVar("T", bound=Hashable)


class _Numbered(dict[T, int], Generic[T]):
    """Numbers each value when it is first looked up, so that the page holds it once."""

    def __missing__(self, value: T) -> int:
        return self.setdefault(value, len(self))


class Rows:
    def __init__(self, digest: Digest) -> None:
        self._digest, self._run = digest, digest.outcome.run
        self._commands = CommandLines(self._run)
        self._texts: _Numbered[str] = _Numbered({"": 0})
        self._lists: _Numbered[tuple[int, ...]] = _Numbered({(): 0})
        self._entry_numbers: _Numbered[tuple[str, ...]] = _Numbered()
        self._cause_of = digest.cause_numbers
        #: How many long messages the page has no room for.
        self.messages_cut = 0
        self._details = self._number_the_details()
        self.by_suite: dict[str, Counter[Mark]] = defaultdict(Counter)
        self.tests_by_entry: Counter[int] = Counter()
        #: Of those, the failures that it excuses. A flaky entry speaks of passes too.
        self.excused_by_entry: Counter[int] = Counter()
        self._rows = list(map(self._row, digest.outcome.verdicts))

    @property
    def entries(self) -> list[dict[str, str]]:
        """The known failures that speak of a test, in the order of their numbers."""
        keys = ("kind", "reason", "owner", "link", "expires")
        return [dict(zip(keys, values, strict=True)) for values in self._entry_numbers]

    def entries_by_use(self) -> list[int]:
        """Their numbers. Those that excuse the most come first."""
        named = [number for number, _ in self.tests_by_entry.most_common()]
        return sorted(named, key=lambda number: -self.excused_by_entry[number])

    def to_json(self) -> dict[str, Any]:
        return {
            "rows": self._rows,
            "texts": list(self._texts),
            "lists": list(self._lists),
            "entries": self.entries,
            "dtypes": {dtype: abbreviated(dtype) for dtype in DTYPES},
            "marks": LEGEND,
        }

    def _row(self, verdict: Verdict) -> tuple[object, ...]:
        result, text = verdict.result, self._texts
        head, _, name = result.id.rpartition("::")
        subject, mark, suite = (
            subject_of(result.id),
            mark_of(verdict),
            suite_of(result.id, self._run),
        )
        entries = [self._entry_numbers[_shown(e)] for e in self._run.entries_about(verdict)]
        if verdict.known and not verdict.entry:
            entries.append(self._entry_numbers["xfail in its source", verdict.known, "", "", ""])
        self.by_suite[suite][mark] += 1
        self.tests_by_entry.update(set(entries))
        has_failed = result.status in FAILURES
        self.excused_by_entry.update(set(entries) if has_failed and verdict.expected else ())
        return (
            text[head],
            name,
            text[suite],
            text[result.status],
            text[mark],
            text[verdict.reason],
            text[_remarks(verdict)],
            text[subject.op if subject else ""],
            text[subject.dtype if subject else dtype_of(name)],
            times_the_bound(result) if has_failed else result.facts.get("bound_used", 0),
            self._cause_of.get(result.id, 0),
            text[self._commands.repeat(verdict).replace(shlex.quote(result.id), _THE_ID)],
            self._lists[tuple(dict.fromkeys(entries))],
            self._lists[tuple(text[operator] for operator in fallbacks_of(result))],
            self._lists[tuple(text[kernel] for kernel in _kernels(result))],
            self._details.get(result.id, 0),
        )

    def _number_the_details(self) -> dict[str, int]:
        """Line by line, since stacks have most of their lines in common."""
        details, room = {}, _CHARACTERS_OF_DETAIL
        for result in self._digest.worth_showing():
            lines = "\n\n".join(filter(None, (result.detail, result.output))).split("\n")
            size = sum(len(line) for line in lines if line not in self._texts) + 4 * len(lines)
            if size > room:
                lines, size = ["The whole message is in results.json."], 0
                self.messages_cut += 1
            room -= size
            details[result.id] = self._lists[tuple(self._texts[line] for line in lines)]
        return details


def _shown(entry: KnownFailure) -> tuple[str, ...]:
    kind = "never run" if entry.never_runs else "flaky" if entry.is_flaky else "known failure"
    return kind, entry.reason, entry.owner, entry.link, entry.expires


def _kernels(result: Result) -> list[str]:
    """Those that the test reached, without their overloads."""
    names = {name.partition(".")[0] for name in result.facts.get(REACHED, ())}
    return sorted(names.union(f"aten::{name}" for name in result.facts.get("kernels", ())))


def _remarks(verdict: Verdict) -> str:
    result, rerun = verdict.result, verdict.rerun
    remarks = [verdict.near_miss, *(f"also: {reason}" for reason in result.other_failures)]
    if rerun:
        remarks.append(f"run again: {', '.join(filter(None, (rerun.recurrence, rerun.note)))}")
    if fallbacks := fallbacks_of(result):
        remarks.append(f"{listed(fallbacks)} {FELL_BACK}")
    remarks += labels_but_fallbacks(result)
    if result.status is not Status.SKIP:
        unchecked = result.facts.get("unchecked_cases", {}).items()
        remarks += (f"{counted(n, 'case')} not checked: {why}" for why, n in unchecked)
    return "; ".join(filter(None, remarks))
