"""Keep generating calls for a given time, and end with distinct findings, each with a script."""

import argparse
import itertools
import os
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from torch_conform import options
from torch_conform.commands.run import at_least, new_folder
from torch_conform.errors import ExitCode, InconclusiveError, UsageError
from torch_conform.locations import SAVED_CALLS, child_environment
from torch_conform.report.progress import say
from torch_conform.report.summary import section
from torch_conform.results import journal, saved_calls
from torch_conform.results.run import Run
from torch_conform.results.subjects import is_compiled, is_triton, subject_of
from torch_conform.results.text import counted
from torch_conform.runner.exploration import Exploration, Finding

_COMMAND = (sys.executable, "-m", "torch_conform")
_GENERATED = "test_generated or test_size_products or test_gradient_routes"
_FIRST_OPS, _ROUND_SECONDS, _SHORTEST_ROUND, _LONGEST_TEST = 40, 120, 10, 60
_MOST_SCRIPTS = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("targets", nargs="*", metavar="SUITE | PATH", help="default: the operator suite")
    options.add_device_options(add)
    add(
        "--for",
        dest="seconds",
        type=options.duration,
        required=True,
        metavar="TIME",
        help="90s, 30m, 2h",
    )
    add("--op", action="append", default=[], metavar="NAME", help="only this one; may be repeated")
    add("--dtype", action="append", default=[], metavar="NAME", help="only this; may be repeated")
    add("--seed", type=int, default=0, metavar="N", help="another draws other calls (default: 0)")
    add("--rounds", type=at_least(1), metavar="N", help="stop after so many, if there is time left")
    add("--expect", action="append", default=[], metavar="FILE", help="a file of known failures")
    add("-j", "--jobs", type=at_least(1), metavar="N", help="worker processes")
    add(
        "--scripts",
        type=at_least(0),
        default=_MOST_SCRIPTS,
        metavar="N",
        help=f"shrink only the first N findings (default: {_MOST_SCRIPTS})",
    )
    add("--save", action="store_true", help=f"add the findings to {SAVED_CALLS}, which runs repeat")
    add("--out", type=Path, metavar="DIR", help="default: a new folder under reports/")


def main(arguments: argparse.Namespace) -> int:
    deadline = time.monotonic() + arguments.seconds
    if arguments.out and arguments.out.exists() and any(arguments.out.glob("round-*")):
        raise UsageError(f"{arguments.out} holds an exploration already: give another --out")
    command = _run_command(arguments)
    exploration = Exploration(_ops(command, arguments), arguments.seed)
    folder = arguments.out or new_folder("explore")
    is_interrupted = False
    try:
        _explore(exploration, command, arguments, folder, deadline)
    except KeyboardInterrupt:
        is_interrupted = True
    lines = _findings(exploration.findings, arguments, folder)
    for title, rows in {
        "Findings": lines,
        "Known failures": [f"{n:>6,}  {reason}" for reason, n in exploration.known.most_common()],
        "Not judged": exploration.unjudged,
    }.items():
        for line in section(title, rows, len(rows)):
            say(line)
    tried = f"{counted(exploration.calls, 'call')} of {counted(exploration.ops_tried, 'operator')}"
    say(f"\n{counted(len(exploration.findings), 'finding')} in {tried}; the runs are in {folder}")
    if exploration.findings:
        return ExitCode.UNEXPECTED
    if is_interrupted:
        return ExitCode.INTERRUPTED
    if not exploration.calls or exploration.unjudged:
        raise InconclusiveError(
            "no call was judged" if not exploration.calls else "some were not judged"
        )
    return ExitCode.OK


def _run_command(arguments: argparse.Namespace) -> list[str]:
    words = [*_COMMAND, "run", *(arguments.targets or ["operators"]), "-k", _GENERATED]
    given = {
        "device": [arguments.device],
        "import": arguments.imports,
        "require": arguments.require,
        "compile-backend": [arguments.compile_backend],
        "expect": arguments.expect,
        "jobs": [arguments.jobs],
    }
    return words + [f"--{key}={x}" for key, each in given.items() for x in each or () if x]


def _ops(command: list[str], arguments: argparse.Namespace) -> set[str]:
    """The operators that have generated calls. A mistake in the command shows here."""
    chosen = [f"--op={name}" for name in arguments.op]
    done = subprocess.run(
        [*command, "--list", *chosen], env=child_environment(), stdout=subprocess.PIPE, text=True
    )
    if done.returncode:
        kind = UsageError if done.returncode == ExitCode.USAGE else InconclusiveError
        raise kind("the generated tests could not be listed")
    return {subject.op for subject in map(subject_of, done.stdout.splitlines()) if subject}


def _explore(
    exploration: Exploration,
    command: list[str],
    arguments: argparse.Namespace,
    folder: Path,
    deadline: float,
) -> None:
    """Each round is a whole run, with a seed of its own, so a crash or a hang costs one test."""
    count = _FIRST_OPS
    for number in itertools.islice(itertools.count(1), arguments.rounds):
        started, ops = time.monotonic(), exploration.next_ops(count)
        if number > 1 and deadline - started < _SHORTEST_ROUND:
            return
        words = [f"--op={op}" for op in ops]
        words += [f"--dtype={name}" for name in arguments.dtype or exploration.next_dtypes()]
        words += [f"--seed={arguments.seed * 10_000 + number}", f"--out={_round(folder, number)}"]
        words += ["--level=full", "--reruns=0", f"--timeout={_LONGEST_TEST}"]
        try:
            _run_until([*command, *words], deadline)
        finally:
            run = _results(_round(folder, number))
            for finding in exploration.learn(run, number, ops) if run else ():
                say(f"{finding.status.upper():<7} {finding.test}: {finding.reason}")
        say(f"Round {number}: {counted(exploration.calls, 'call')} so far")
        if run and run.ending and run.ending.exit_code is not ExitCode.INTERRUPTED:
            exploration.unjudged.append(f"round {number}: {run.ending.message}")
            return
        count = max(
            1, min(4 * count, int(len(ops) * _ROUND_SECONDS / (time.monotonic() - started)))
        )


def _round(folder: Path, number: int) -> Path:
    return folder / f"round-{number}"


def _run_until(command: list[str], deadline: float) -> None:
    with subprocess.Popen(command, env=child_environment(), stdout=subprocess.DEVNULL) as process:
        try:
            process.wait(max(deadline - time.monotonic(), _SHORTEST_ROUND))
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)  # it keeps its results so far
        finally:
            process.wait()


def _results(folder: Path) -> Run | None:
    return journal.read(folder) if (folder / journal.NAME).exists() else None


def _findings(findings: list[Finding], arguments: argparse.Namespace, folder: Path) -> list[str]:
    """Shrinks each to a script and a call, and returns a few lines on each."""
    shrunk = findings[: arguments.scripts]
    if shrunk:
        say(f"Shrinking {counted(len(shrunk), 'finding')}")
    with ThreadPoolExecutor(arguments.jobs or os.cpu_count()) as pool:
        scripts = list(pool.map(partial(_shrink, folder), itertools.count(1), shrunk))
    calls = [
        line
        for file in sorted(folder.glob("finding-*.jsonl"))
        for line in file.read_text().splitlines()
    ]
    if arguments.save and calls:
        saved_calls.add(Path(SAVED_CALLS), calls)
        say(f"Added {counted(len(calls), 'call')} to {SAVED_CALLS}")
    return [
        f"{number}. {each.test} ({counted(each.count, 'time')})\n     {each.reason}\n     "
        + (
            script
            or shlex.join(["torch-conform", "repro", str(_round(folder, each.round)), each.test])
        )
        for number, (each, script) in enumerate(itertools.zip_longest(findings, scripts), 1)
    ]


def _shrink(folder: Path, number: int, finding: Finding) -> str:
    """The script's path, or why there is none."""
    script = folder / f"finding-{number}.py"
    command = [*_COMMAND, "repro", str(_round(folder, finding.round)), finding.test]
    if subject_of(finding.test) and not (is_compiled(finding.test) or is_triton(finding.test)):
        command.append(f"--save={script.with_suffix('.jsonl')}")
    done = subprocess.run(command, env=child_environment(), capture_output=True, text=True)
    if not done.stdout:
        return f"no script: {done.stderr.strip().splitlines()[-1]}"
    script.write_text(done.stdout, encoding="utf-8")
    return str(script)
