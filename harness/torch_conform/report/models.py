"""For each recording that a run replayed: what share of its calls work, and what blocks it."""

from collections import Counter
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from torch_conform.results.fallbacks import fallbacks_of
from torch_conform.results.records import Result, Status
from torch_conform.results.run import Run
from torch_conform.results.subjects import subject_of
from torch_conform.results.text import counted

PASS, FALL_BACK, MISSING, FAIL, NOT_CHECKED = OUTCOMES = (
    "pass",
    "fall back",
    "missing",
    "fail",
    "not checked",
)
_OF_STATUS = {
    Status.PASS: PASS,
    Status.UNSUPPORTED: MISSING,
    Status.SKIP: NOT_CHECKED,
    Status.NOT_RUN: NOT_CHECKED,
}


@dataclass(frozen=True)
class ReplayedModel:
    """Its numbers count calls as often as the program made them. A known failure still fails."""

    file: str
    calls: Counter[str]  # by outcome
    #: The calls that do not simply pass, the most used first. Those that stop the model lead.
    blockers: list[tuple[str, int]]
    is_whole: bool  # whether the run planned all of its calls

    @property
    def name(self) -> str:
        return PurePath(self.file).stem

    @property
    def is_blocked(self) -> bool:
        return bool(self.calls[MISSING] or self.calls[FAIL])

    @property
    def is_ready(self) -> bool:
        """Whether each of its calls was checked, and is right on the device itself."""
        return self.is_whole and self.calls[PASS] == self.calls.total()

    @property
    def readiness(self) -> str:
        if self.is_ready or self.is_blocked:
            return "ready" if self.is_ready else "blocked"
        is_checked = self.is_whole and not self.calls[NOT_CHECKED]
        return "runs, with fallbacks" if is_checked else "not all checked"

    def share(self, outcome: str) -> str:
        return _share(self.calls[outcome], self.calls.total()) if self.calls[outcome] else ""

    def __str__(self) -> str:
        shares = (f"{self.share(each)} {each}" for each in OUTCOMES if self.calls[each])
        return f"{self.name}: of {counted(self.calls.total(), 'call')}, {', '.join(shares)}"

    def to_json(self) -> dict[str, Any]:
        return {
            "model": self.name,
            "calls": {each: self.calls[each] for each in OUTCOMES},
            "blockers": [{"what": text, "calls": count} for text, count in self.blockers],
        }


def models_of(run: Run) -> list[ReplayedModel]:
    return [_model(run, file) for file in run.recordings]


def _model(run: Run, file: str) -> ReplayedModel:
    calls: Counter[str] = Counter()
    blockers: Counter[tuple[bool, str]] = Counter()
    for name, count in run.plan[file].calls.items():
        test_id = f"{file}::{name}"
        result = run.results.get(test_id) or Result(test_id, Status.NOT_RUN, "the run ended first")
        outcome = _outcome(result)
        calls[outcome] += count
        if outcome != PASS:
            subject = subject_of(test_id)
            what = " in ".join(filter(None, (subject.op, subject.dtype))) if subject else name
            why = result.reason if outcome == NOT_CHECKED else ""
            text = ": ".join(filter(None, (what, outcome, why)))
            blockers[outcome in (MISSING, FAIL), text] += count
    ranked = sorted(blockers, key=lambda key: (not key[0], -blockers[key], key[1]))
    is_whole = not (run.is_a_sample or run.header["selected"]["ops"])
    return ReplayedModel(file, calls, [(key[1], blockers[key]) for key in ranked], is_whole)


def _outcome(result: Result) -> str:
    is_right = result.status is Status.PASS or result.facts.get("only_fell_back")
    return FALL_BACK if is_right and fallbacks_of(result) else _OF_STATUS.get(result.status, FAIL)


def _share(count: int, total: int) -> str:
    """Never 0% for some, nor 100% for less than all."""
    tenths = min(max(round(1000 * count / total), 1), 999) if count < total else 1000
    return f"{tenths / 10:g}%"
