"""Runs the suites against planted faults, and says which test caught each. Never imports torch.

A test catches a fault if it fails, that fault alone fired in it, and it passes on the healthy
device. So faults can share a run, and the blame still holds.
"""

import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch_conform.errors import ExitCode, InconclusiveError
from torch_conform.locations import child_environment
from torch_conform.results import journal
from torch_conform.results.records import FAILURES, Result, Status
from torch_conform.results.text import counted
from torch_conform.sim.catalogue import DAMAGE_VARIABLE, FAULTS_VARIABLE, LOG_VARIABLE, Fault

_COMMAND = ("-m", "torch_conform", "run", "--device=sim", "--no-fallback", "--reruns=0")
# A hang costs a whole time limit.
_SHORT_LIMIT = ("--timeout=30", "--import-timeout=600")
_NOT_A_KEYWORD = re.compile(r"[^\w.\[\]+-]")


@dataclass(frozen=True)
class Trial:
    """One run: each test's result, and the names of the faults that fired in it."""

    results: dict[str, Result]
    fired: dict[str, set[str]]

    def alarms(self, fault: Fault) -> list[Result]:
        return [
            result
            for test, result in self.results.items()
            if fault.name in self.fired.get(test, ()) and result.status in FAILURES
        ]


@dataclass
class Finding:
    fault: Fault
    #: In how many tests it fired.
    firings: int = 0
    caught_by: Result | None = None


#: Plants these faults, and runs with these arguments of `torch-conform run`.
Runner = Callable[[Sequence[Fault], Sequence[str]], Trial]


def detect(faults: Sequence[Fault], run: Runner, hints: Mapping[str, str]) -> list[Finding]:
    """`hints` has, by a fault's name, a test to try before all the others of its operators."""
    findings = [Finding(fault) for fault in faults]
    _search([finding for finding in findings if finding.fault.name in hints], run, hints)
    _search([finding for finding in findings if not finding.caught_by], run, {})
    return findings


def _search(findings: Sequence[Finding], run: Runner, hints: Mapping[str, str]) -> None:
    by_name = {finding.fault.name: finding for finding in findings}
    suspects: dict[str, list[Result]] = {}
    for group in sharing_runs([finding.fault for finding in findings]):
        trial = run(group, _selection(group, hints))
        for fault in group:
            by_name[fault.name].firings = sum(fault.name in each for each in trial.fired.values())
            suspects[fault.name] = _alarms_of_its_own(fault, trial, run, _ops(group))
    # A fault can fire in the tests of its neighbours' operators too.
    ops = _ops([finding.fault for finding in findings])
    # The first few nearly always settle it.
    for some in (slice(None, 2), slice(2, None)):
        unsettled = [(f, suspects[f.fault.name][some]) for f in findings if not f.caught_by]
        passed = _passing_when_healthy([(f.fault, each) for f, each in unsettled], run, ops)
        for finding, alarms in unsettled:
            finding.caught_by = next((alarm for alarm in alarms if alarm.id in passed), None)


def _alarms_of_its_own(fault: Fault, trial: Trial, run: Runner, ops: list[str]) -> list[Result]:
    alarms = trial.alarms(fault)
    its_own = [alarm for alarm in alarms if trial.fired[alarm.id] == {fault.name}]
    if its_own or not alarms:
        return its_own
    return run([fault], [*(alarm.id for alarm in alarms), *ops]).alarms(fault)


def _passing_when_healthy(
    alarms: Sequence[tuple[Fault, list[Result]]], run: Runner, ops: list[str]
) -> set[str]:
    by_op = {alarm.id for fault, each in alarms if fault.ops for alarm in each}
    by_suite = {alarm.id for fault, each in alarms if fault.suites for alarm in each}
    # --op saves building the tests of every other operator.
    trials = [run([], [*sorted(ids), *more]) for ids, more in ((by_op, ops), (by_suite, [])) if ids]
    results = [result for trial in trials for result in trial.results.values()]
    return {r.id for r in results if r.status is Status.PASS}


def sharing_runs(faults: Sequence[Fault]) -> list[list[Fault]]:
    groups: list[list[Fault]] = []
    for fault in faults:
        for group in groups:
            if all(_can_share(fault, other) for other in group):
                group.append(fault)
                break
        else:
            groups.append([fault])
    return groups


def _can_share(one: Fault, other: Fault) -> bool:
    return (
        not (one.lingers or other.lingers)
        and (one.kind == "breakdown") == (other.kind == "breakdown")
        # --op would leave out the tests of a whole suite.
        and bool(one.ops) == bool(other.ops)
        and {*one.ops}.isdisjoint(other.ops)
        and {*one.kernels}.isdisjoint(other.kernels)
    )


def _ops(faults: Sequence[Fault]) -> list[str]:
    return sorted({f"--op={op}" for fault in faults for op in fault.ops})


def _selection(group: Sequence[Fault], hints: Mapping[str, str]) -> list[str]:
    suites = sorted({suite for fault in group for suite in fault.suites}) or ["operators"]
    arguments = [*suites, *_ops(group)]
    if hints:
        # Not by id: that would run a test above the level, and fail on one that is gone.
        names = (hints[fault.name].rpartition("::")[2] for fault in group)
        arguments += ["-k", " or ".join(_NOT_A_KEYWORD.split(name)[0] for name in names)]
    elif group[0].suites:
        arguments += ["-k", " or ".join(f"({fault.keyword})" for fault in group)]
    return [*arguments, *(_SHORT_LIMIT if group[0].kind == "breakdown" else ())]


class CommandRunner:
    """Runs the ordinary command, each time in a new folder under `folder`."""

    def __init__(self, folder: Path, options: Sequence[str], say: Callable[[str], None]) -> None:
        self._folder = folder.absolute()
        self._options = options
        self._say = say
        self._runs = 0

    def __call__(self, faults: Sequence[Fault], arguments: Sequence[str]) -> Trial:
        self._runs += 1
        planted = faults[0].name if len(faults) == 1 else counted(len(faults), "fault")
        self._say(f"Run {self._runs}: {planted if faults else 'the healthy device'}")
        out, log = self._folder / f"run-{self._runs}", self._folder / f"run-{self._runs}.fired"
        log.write_bytes(b"")
        variables = {
            FAULTS_VARIABLE: ",".join(fault.name for fault in faults),
            LOG_VARIABLE: str(log),
            DAMAGE_VARIABLE: "",
        }
        done = subprocess.run(
            [sys.executable, *_COMMAND, f"--out={out}", *self._options, *arguments],
            env=child_environment() | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if done.returncode == ExitCode.INTERRUPTED:
            raise KeyboardInterrupt
        run = journal.read(out) if (out / "results.json").exists() else None
        # A level may have no test for a fault, which is a miss. A run that broke off is not.
        if run is None or (run.ending and done.returncode != ExitCode.UNEXPECTED):
            last_lines = "\n".join(done.stdout.splitlines()[-20:])
            raise InconclusiveError(f"run {self._runs} did not finish:\n{last_lines}")
        fired = defaultdict(set)
        for line in log.read_text(encoding="utf-8").splitlines():
            name, _, test = line.partition("\t")
            fired[test].add(name)
        return Trial(run.results, dict(fired))
