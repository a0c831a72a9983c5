"""Chooses what each round of `explore` tries, and keeps its distinct findings."""

import random
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from torch_conform.results.coverage import REACHED
from torch_conform.results.records import FAILURES, Result, Status
from torch_conform.results.run import Run
from torch_conform.results.signature import signature_of
from torch_conform.results.subjects import DTYPES, subject_of

_MAIN_DTYPES = ("float32", "bfloat16", "float16")
_OTHER_DTYPES = [x for x in DTYPES if x not in _MAIN_DTYPES and not re.match(r"float8|uint\d\d", x)]
_NOVELTY = 4  # how many times as likely an operator is, while its calls show something new
_VALUE = re.compile(r"=.*|(?<=operand) \d+")


@dataclass
class Finding:
    """Failures of one operator, with a trigger in common. The first stands for all."""

    op: str
    status: Status
    trigger: frozenset[str]
    reason: str
    test: str
    round: int
    count: int = 1


class Exploration:
    """What has been tried and seen so far."""

    def __init__(self, ops: Iterable[str], seed: int) -> None:
        self.findings: list[Finding] = []
        self.known: Counter[str] = Counter()
        self.unjudged: list[str] = []
        self.calls = 0
        self._random = random.Random(seed)
        self._rounds = dict.fromkeys(sorted(ops), 0)
        self._is_novel = dict.fromkeys(self._rounds, True)
        self._seen: set[tuple[str, str]] = set()

    @property
    def ops_tried(self) -> int:
        return sum(map(bool, self._rounds.values()))

    def next_ops(self, count: int) -> list[str]:
        """Those not tried yet, and then by chance, which favours the novel and the seldom tried."""

        def rank(op: str) -> tuple[bool, float]:
            weight = (_NOVELTY if self._is_novel[op] else 1) / (1 + self._rounds[op])
            return self._rounds[op] > 0, self._random.expovariate(weight)

        return sorted(self._rounds, key=rank)[:count]

    def next_dtypes(self) -> list[str]:
        pick = self._random.choice
        return [_MAIN_DTYPES[0], pick(_MAIN_DTYPES[1:]), pick(_OTHER_DTYPES)]

    def learn(self, run: Run, round: int, asked: Iterable[str]) -> list[Finding]:
        """Takes in a round's results, and returns the findings that are new."""
        earlier, novel = len(self.findings), set[str]()
        for result in run.results.values():
            op = subject.op if (subject := subject_of(result.id)) else result.id
            reached = result.facts.get(REACHED, {}).items()
            words = {(kernel, word) for kernel, text in reached for word in text.split()}
            novel.update([op] if words - self._seen else ())
            self._seen |= words
            self.calls += result.facts.get("matched_cases", 0) + len(result.failed_cases)
            verdict = run.verdict_on(result)
            if result.status is Status.NOT_RUN:
                self.unjudged.append(f"round {round}: {result.id}: {result.reason}")
            elif result.status in FAILURES and verdict.expected:
                self.known[verdict.known] += 1
            elif result.status in FAILURES:
                self._note(_finding(run, op, result, round))
        ran = {s.op for s in map(subject_of, run.results) if s}
        for op in ran.intersection(self._rounds) if run.ending else asked:
            self._rounds[op] += 1
            self._is_novel[op] = op in novel
        return self.findings[earlier:]

    def _note(self, new: Finding) -> None:
        for old in self.findings:
            if (old.op, old.status) == (new.op, new.status) and old.trigger <= new.trigger:
                old.count += 1
                return
        self.findings.append(new)


def _finding(run: Run, op: str, result: Result, round: int) -> Finding:
    if not (cases := run.expectations.unexplained_cases(result)):
        trigger = frozenset([signature_of(result.reason)])
        return Finding(op, result.status, trigger, result.reason, result.id, round)
    case = cases[0]
    # A case's name has only what its failure needs. Which sizes those are is chance.
    parts = [part for part in case.name.split(", ") if not re.fullmatch(r"\w+=\d+", part)]
    trigger = frozenset(_VALUE.sub("", part) for part in parts)
    reason = case.reason if case.name in case.reason else f"{case.name}: {case.reason}"
    return Finding(op, Status(case.status), trigger, reason, result.id, round)
