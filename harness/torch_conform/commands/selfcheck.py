"""Count the planted faults that the suites catch, and the wrong results that the judge rejects."""

import argparse
import itertools
import json
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from torch_conform import options
from torch_conform.errors import ExitCode, UsageError
from torch_conform.locations import cache_file
from torch_conform.report.progress import say
from torch_conform.results.records import Result, Status
from torch_conform.results.text import counted
from torch_conform.sim.catalogue import Fault, all_faults, named_faults
from torch_conform.sim.detection import CommandRunner, Detection, detect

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
            model = f", after {fault.report}" if fault.report else ""
            say(f"{fault.name} ({fault.kind}{model}): {fault.summary}")
        return ExitCode.OK
    if arguments.jobs is not None and arguments.jobs < 1:
        raise UsageError("-j needs at least 1 worker")
    given = {name: getattr(arguments, name) for name in ("level", "seed", "jobs")}
    passed_on = [f"--{name}={value}" for name, value in given.items() if value is not None]
    if arguments.quick:
        passed_on.append("--dtype=float32")
    with tempfile.TemporaryDirectory(prefix="torch-conform-selfcheck-") as scratch:
        folder = _made(arguments.out) if arguments.out else Path(scratch)
        runner = CommandRunner(folder, passed_on, say)
        detections = detect(faults, runner, _last_catchers())
        # The sweep's short list is made for its default seed.
        level = ["--level=smoke"] * arguments.quick
        sweep = [] if arguments.fault else runner.sweep([*level, "--seed=0"])
    _remember_catchers(detections)
    for line in (*_sweep_lines(sweep), *_lines(detections)):
        say(line)
    is_sound = all(result.status in (Status.PASS, Status.SKIP) for result in sweep)
    is_keen = _caught(detections) >= GOAL * len(detections)
    return ExitCode.OK if is_sound and is_keen else ExitCode.UNEXPECTED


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


def _remember_catchers(detections: Sequence[Detection]) -> None:
    catchers = _last_catchers()
    for detection in detections:
        catchers.pop(detection.fault.name, None)
        if detection.caught_by:
            catchers[detection.fault.name] = detection.caught_by.id
    with suppress(OSError):
        _cache().parent.mkdir(parents=True, exist_ok=True)
        _cache().write_text(json.dumps(catchers, indent=1))


def _caught(detections: Sequence[Detection]) -> int:
    return sum(detection.caught_by is not None for detection in detections)


def _sweep_lines(sweep: Sequence[Result]) -> Iterator[str]:
    if not sweep:
        return
    passed = sum(result.status is Status.PASS for result in sweep)
    yield f"\nThe judge rejected every wrong result in {passed:,} of {len(sweep):,} tests"
    skips = Counter(result.reason for result in sweep if result.status is Status.SKIP)
    yield from (f"  {count:>6,}  {reason}" for reason, count in skips.most_common())
    for result in sweep:
        if result.status not in (Status.PASS, Status.SKIP):
            yield f"  VACUOUS  {result.id.partition('[')[2][:-1]}: {result.reason}"


def _lines(detections: Sequence[Detection]) -> Iterator[str]:
    width = max(len(detection.fault.name) for detection in detections)
    for kind, group in itertools.groupby(detections, lambda detection: detection.fault.kind):
        of_kind = list(group)
        yield f"\n{kind}: {_caught(of_kind)} of {len(of_kind)}"
        for detection in of_kind:
            name, result = detection.fault.name, detection.caught_by
            if result:
                yield f"  caught  {name:<{width}}  {result.id}"
            else:
                why = f"{_why_missed(detection)}: {detection.fault.summary}"
                yield f"  MISSED  {name:<{width}}  {why}"
    caught = _caught(detections)
    yield (
        f"\nCaught {caught} of {counted(len(detections), 'fault')} "
        f"({caught / len(detections):.1%}); the goal is {GOAL:.0%}"
    )


def _why_missed(detection: Detection) -> str:
    if detection.firings:
        return f"fired in {counted(detection.firings, 'test')}, unnoticed"
    return "no test triggered it"
