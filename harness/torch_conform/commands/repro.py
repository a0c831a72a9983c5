"""Print a short script that reproduces a failure with only torch and the back end."""

import argparse
import multiprocessing
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from importlib import import_module
from pathlib import Path

from torch_conform.errors import ExitCode, InconclusiveError, UsageError, did_you_mean
from torch_conform.locations import child_environment
from torch_conform.options import DeviceChoice, split_cards
from torch_conform.report.digest import arguments_to_repeat, command_start, device_line
from torch_conform.report.progress import say
from torch_conform.results import journal
from torch_conform.results.records import FAILURES, Recurrence, Result
from torch_conform.results.run import Run
from torch_conform.results.subjects import OPERATOR_FILE, Subject, subject_of
from torch_conform.results.text import first_line, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run's folder")
    parser.add_argument("test", metavar="TEST_ID", help="a failed test; the end of its id will do")


def main(arguments: argparse.Namespace) -> int:
    run = journal.read(arguments.run)
    failure = _find(run, arguments.test)
    subject = subject_of(failure.id) if failure.id.startswith(OPERATOR_FILE) else None
    if failure.facts.get("only_fell_back"):
        say(_command_script(run, failure, "Its values are right, so there is no case to shrink."))
        return ExitCode.OK
    if subject is None:
        say(_command_script(run, failure, "Only a case of the operator suite can be shrunk."))
        return ExitCode.OK
    # Such as the simulated device's faults. What the user has set comes first.
    os.environ.update({**run.identity["flags"], **child_environment()})
    with tempfile.TemporaryDirectory(prefix="torch-conform-repro-") as scratch:
        trail = Path(scratch, "trail")
        _fail_again(run, failure, subject, trail)
        print("Shrinking it", file=sys.stderr)
        script, why_not = _search_elsewhere(run, trail, subject)
    print(printable(script or _command_script(run, failure, f"No shorter script: {why_not}.")))
    return ExitCode.OK


def _find(run: Run, wanted: str) -> Result:
    wanted = wanted.strip()
    ending = [r for r in run.results.values() if r.id.endswith((f"/{wanted}", f"::{wanted}"))]
    found = [run.results[wanted]] if wanted in run.results else ending
    if len(found) > 1:
        raise UsageError(f"'{wanted}' could be {found[0].id} or {found[1].id}")
    if not found:
        failed = [result.id for result in run.results.values() if result.status in FAILURES]
        names = failed if "/" in wanted else [test_id.rpartition("::")[2] for test_id in failed]
        raise UsageError(f"the run has no result for '{wanted}'.{did_you_mean(wanted, names)}")
    if found[0].status not in FAILURES:
        raise UsageError(f"{found[0].id} did not fail: its status is {found[0].status}")
    return found[0]


def _command_script(run: Run, failure: Result, why: str) -> str:
    """A script too, so that whatever `repro` prints can be run in the same way."""
    arguments, rerun = run.header["arguments"], run.reruns.get(failure.id)
    target = [] if failure.id.startswith("capability::") else [failure.id]
    if rerun and rerun.recurrence is not Recurrence.STEADY:
        why += f" It is {rerun.recurrence} ({rerun.note}), so its whole file runs."
        target = [failure.id.partition("::")[0]]
    if not target or not Path(run.header["directory"]).is_dir() or failure.id.startswith("suites/"):
        directory = None
    else:
        directory = run.header["directory"]
    words = [*arguments_to_repeat(run), *(target or ["--level=smoke"])]
    extra = [f"--timeout={arguments['timeout']:g}"] if arguments["timeout"] else []
    extra += ["--", *arguments["pytest_arguments"]] if arguments["pytest_arguments"] else []
    shown = f"{command_start(run)} {shlex.join([*(target or ['--level=smoke']), *extra])}"
    comments = (f"{failure.status}: {failure.reason}", why, "The command is:")
    return "\n".join(
        [
            # Python would take a 'coding:' in the next two lines for the script's encoding.
            "# coding: utf-8",
            *(f"# {first_line(comment)}" for comment in comments),
            f"#   {printable(shown).replace(chr(10), ' ')}",
            "import json, pathlib, subprocess, sys, tempfile\n",
            f"arguments = {[*words, *extra]!r}",
            'out = tempfile.mkdtemp(prefix="torch-conform-")',
            'command = [sys.executable, "-m", "torch_conform", "run", "--out", out, *arguments]',
            f"subprocess.call(command, cwd={directory!r})",
            "# Not by its exit code, which is 0 for a known failure.",
            'tests = json.loads(pathlib.Path(out, "results.json").read_bytes())["tests"]',
            'sys.exit({test["status"] for test in tests} - {"skip"} != {"pass"})',
        ]
    )


def _fail_again(run: Run, failure: Result, subject: Subject, trail: Path) -> None:
    print(f"Running {printable(failure.id)} again", file=sys.stderr)
    trail.mkdir()
    out, limit = trail.with_name("run"), run.header["arguments"]["timeout"]
    command = [sys.executable, "-m", "torch_conform", "run", *arguments_to_repeat(run), failure.id]
    command += [f"--op={subject.op}", "--reruns=0", "-j1", f"--out={out}"]
    done = subprocess.run(
        command + ([f"--timeout={limit}"] if limit else []),
        env=os.environ | {"TORCH_CONFORM_TRAIL": str(trail)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    again = journal.read(out).results.get(failure.id) if (out / journal.NAME).exists() else None
    if again is None:
        raise InconclusiveError(f"the test could not be run again:\n{done.stdout.strip()}")
    if again.status not in FAILURES:
        raise InconclusiveError(
            f"alone and here, its status is {again.status}: it has been fixed, is flaky, or fails "
            "only after other tests"
        )


def _search_elsewhere(run: Run, trail: Path, subject: Subject) -> tuple[str, str]:
    arguments = run.header["arguments"]
    name, cards = split_cards(arguments["device"] or run.identity["name"])
    choice = DeviceChoice(name, cards, tuple(arguments["imports"] or ()))
    may_fork = run.circumstances["isolation"] == "fork"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        device = first_line(device_line(run.identity))
        try:
            return pool.submit(_search, trail, choice, subject.kind, device, may_fork).result()
        except BrokenProcessPool:
            return "", "the CPU crashed while it worked out a smaller case"


def _search(*arguments: object) -> tuple[str, str]:
    """By name, because the controller itself never imports torch."""
    search = import_module("torch_conform.repro.search")
    try:
        return search.reproducer(*arguments), ""
    except search.UnspeakableError as error:
        return "", str(error)
