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
from torch_conform.locations import PACKAGE, child_environment
from torch_conform.results import journal
from torch_conform.results.records import FAILURES, Result, Status
from torch_conform.results.text import counted
from torch_conform.sim.catalogue import DAMAGE_VARIABLE, FAULTS_VARIABLE, LOG_VARIABLE, Fault

_COMMAND = ("-m", "torch_conform", "run", "--reruns=0")
_ON_SIM = ("--device=sim", "--no-fallback")
_INTERPRETED = ("--device=cpu", "--import=torch_conform.sim.interpreter")
# A hang costs a whole time limit.
_SHORT_LIMIT = ("--timeout=30", "--import-timeout=600")
_NOT_A_KEYWORD = re.compile(r"[^\w.\[\]+-]")


@dataclass(frozen=True)
class SimRun:
    """One run with planted faults: each test's result, and the faults that fired in it."""

    results: dict[str, Result]
    fired: dict[str, set[str]]

    def alarms(self, fault: Fault) -> list[Result]:
        return [
            result
            for test, result in self.results.items()
            if fault.name in self.fired.get(test, ()) and result.status in FAILURES
        ]


@dataclass
class Detection:
    """Whether the suites caught one fault, and with which test."""

    fault: Fault
    #: In how many tests it fired.
    firings: int = 0
    caught_by: Result | None = None


#: Plants these faults, and runs with these arguments of `torch-conform run`.
Runner = Callable[[Sequence[Fault], Sequence[str]], SimRun]


def detect(faults: Sequence[Fault], run: Runner, hints: Mapping[str, str]) -> list[Detection]:
    """Looks for a test that catches each fault.

    `hints` has, by a fault's name, a test to try before all the others of its operators.
    """
    detections = [Detection(fault) for fault in faults]
    _search([detection for detection in detections if detection.fault.name in hints], run, hints)
    _search([detection for detection in detections if not detection.caught_by], run, {})
    return detections


def _search(detections: Sequence[Detection], run: Runner, hints: Mapping[str, str]) -> None:
    by_name = {detection.fault.name: detection for detection in detections}
    suspects: dict[str, list[Result]] = {}
    for group in sharing_runs([detection.fault for detection in detections]):
        sim_run = run(group, _selection(group, hints))
        for fault in group:
            by_name[fault.name].firings = sum(fault.name in each for each in sim_run.fired.values())
            suspects[fault.name] = _alarms_of_its_own(fault, sim_run, run, _ops(group))
    # A fault can fire in the tests of its neighbours' operators too.
    ops = _ops([detection.fault for detection in detections])
    # The first few nearly always settle it.
    for some in (slice(None, 2), slice(2, None)):
        unsettled = [(f, suspects[f.fault.name][some]) for f in detections if not f.caught_by]
        passed = _passing_when_healthy([(f.fault, each) for f, each in unsettled], run, ops)
        for detection, alarms in unsettled:
            detection.caught_by = next((alarm for alarm in alarms if alarm.id in passed), None)


def _alarms_of_its_own(fault: Fault, sim_run: SimRun, run: Runner, ops: list[str]) -> list[Result]:
    alarms = sim_run.alarms(fault)
    its_own = [alarm for alarm in alarms if sim_run.fired[alarm.id] == {fault.name}]
    if its_own or not alarms:
        return its_own
    return run([fault], [*(alarm.id for alarm in alarms), *ops]).alarms(fault)


def _passing_when_healthy(
    alarms: Sequence[tuple[Fault, list[Result]]], run: Runner, ops: list[str]
) -> set[str]:
    by_op = {alarm.id for fault, each in alarms if fault.ops for alarm in each}
    interpreted = {alarm.id for fault, each in alarms if fault.methods for alarm in each}
    by_suite = {alarm.id for fault, each in alarms if not fault.ops for alarm in each} - interpreted
    # --op saves building the tests of every other operator.
    selections = [(by_op, ops), (by_suite, []), (interpreted, [])]
    sim_runs = [run([], [*sorted(ids), *more]) for ids, more in selections if ids]
    results = [result for sim_run in sim_runs for result in sim_run.results.values()]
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
        and (bool(one.ops), bool(one.suites)) == (bool(other.ops), bool(other.suites))
        and bool(one.methods) == bool(other.methods)
        and {*one.methods}.isdisjoint(other.methods)
        and {*one.ops}.isdisjoint(other.ops)
        and {*one.kernels, *one.nodes}.isdisjoint({*other.kernels, *other.nodes})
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

    def __call__(self, faults: Sequence[Fault], arguments: Sequence[str]) -> SimRun:
        planted = faults[0].name if len(faults) == 1 else counted(len(faults), "fault")
        title = planted if faults else "the healthy device"
        is_triton = arguments[0].removeprefix("suites/").partition("/")[0] == "triton"
        return self._run(title, faults, [*(_INTERPRETED if is_triton else _ON_SIM), *arguments])

    def sweep(self, arguments: Sequence[str]) -> list[Result]:
        """Runs the vacuity sweep, which tests the judge and no device."""
        arguments = [str(PACKAGE / "operators/vacuity.py"), "--device=cpu", *arguments]
        return list(self._run("the vacuity sweep", [], arguments).results.values())

    def _run(self, title: str, faults: Sequence[Fault], arguments: Sequence[str]) -> SimRun:
        self._runs += 1
        self._say(f"Run {self._runs}: {title}")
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
        return SimRun(run.results, fired_in(log))


def fired_in(log: Path) -> dict[str, set[str]]:
    """By test, the faults that a run's log says fired."""
    fired = defaultdict(set)
    for line in log.read_text(encoding="utf-8").splitlines():
        name, _, test = line.partition("\t")
        fired[test].add(name)
    return dict(fired)
