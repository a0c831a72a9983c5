"""Plant faults in the simulated device, and count how many the suites catch."""

import argparse
import itertools
import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from torch_conform import options
from torch_conform.errors import ExitCode, UsageError
from torch_conform.locations import cache_file
from torch_conform.report.progress import say
from torch_conform.results.text import counted
from torch_conform.sim.catalogue import Fault, all_faults, named_faults
from torch_conform.sim.detection import CommandRunner, Finding, detect

GOAL = 0.95


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--quick", action="store_true", help="only ten faults of ten kinds, in float32, for CI")
    add("--fault", action="append", metavar="NAME", help="only this fault; may be repeated")
    add("--list", action="store_true", help="describe the faults and run nothing")
    add("--level", type=options.check_level, help="smoke, standard (default) or full")
    add("--seed", type=int, metavar="N", help="varies every test's inputs (default: 0)")
    add("-j", "--jobs", type=int, metavar="N", help="worker processes")
    add("--out", type=Path, metavar="DIR", help="keep the runs in this new folder")


def main(arguments: argparse.Namespace) -> int:
    faults = _chosen(arguments)
    if arguments.list:
        for fault in faults:
            say(f"{fault.name} ({fault.kind}, after {fault.report}): {fault.summary}")
        return ExitCode.OK
    if arguments.jobs is not None and arguments.jobs < 1:
        raise UsageError("-j needs at least 1 worker")
    given = {name: getattr(arguments, name) for name in ("level", "seed", "jobs")}
    passed_on = [f"--{name}={value}" for name, value in given.items() if value is not None]
    if arguments.quick:
        passed_on.append("--dtype=float32")
    with tempfile.TemporaryDirectory(prefix="torch-conform-selfcheck-") as scratch:
        folder = _made(arguments.out) if arguments.out else Path(scratch)
        findings = detect(faults, CommandRunner(folder, passed_on, say), _last_catchers())
    _remember_catchers(findings)
    for line in _lines(findings):
        say(line)
    return ExitCode.OK if _caught(findings) >= GOAL * len(findings) else ExitCode.UNEXPECTED


def _chosen(arguments: argparse.Namespace) -> list[Fault]:
    if arguments.quick and arguments.fault:
        raise UsageError("--quick and --fault each choose the faults: give only one")
    if arguments.fault:
        return sorted(named_faults(arguments.fault), key=lambda fault: fault.kind)
    return [fault for fault in all_faults().values() if fault.quick or not arguments.quick]


def _made(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise UsageError(f"cannot make {folder}: {error.strerror}") from None
    return folder


def _cache() -> Path:
    return cache_file("selfcheck-catchers.json")


def _last_catchers() -> dict[str, str]:
    """They are only tried first, so without them the answer is the same and comes later."""
    with suppress(OSError, ValueError, AttributeError):
        cached = json.loads(_cache().read_bytes()).items()
        return {name: test for name, test in cached if isinstance(test, str)}
    return {}


def _remember_catchers(findings: Sequence[Finding]) -> None:
    catchers = _last_catchers()
    for finding in findings:
        catchers.pop(finding.fault.name, None)
        if finding.caught_by:
            catchers[finding.fault.name] = finding.caught_by.id
    with suppress(OSError):
        _cache().parent.mkdir(parents=True, exist_ok=True)
        _cache().write_text(json.dumps(catchers, indent=1))


def _caught(findings: Sequence[Finding]) -> int:
    return sum(finding.caught_by is not None for finding in findings)


def _lines(findings: Sequence[Finding]) -> Iterator[str]:
    width = max(len(finding.fault.name) for finding in findings)
    for kind, group in itertools.groupby(findings, lambda finding: finding.fault.kind):
        of_kind = list(group)
        yield f"\n{kind}: {_caught(of_kind)} of {len(of_kind)}"
        for finding in of_kind:
            name, result = finding.fault.name, finding.caught_by
            if result:
                yield f"  caught  {name:<{width}}  {result.id}"
            else:
                yield f"  MISSED  {name:<{width}}  {_why_missed(finding)}: {finding.fault.summary}"
    caught = _caught(findings)
    yield (
        f"\nCaught {caught} of {counted(len(findings), 'fault')} "
        f"({caught / len(findings):.1%}); the goal is {GOAL:.0%}"
    )


def _why_missed(finding: Finding) -> str:
    if finding.firings:
        return f"fired in {counted(finding.firings, 'test')}, unnoticed"
    return "no test triggered it"
