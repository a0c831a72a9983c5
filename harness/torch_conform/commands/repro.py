"""Print a short script that reproduces a failure with only torch and the back end."""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from torch_conform.errors import ExitCode, InconclusiveError, UsageError, did_you_mean
from torch_conform.locations import RECORDINGS, child_environment
from torch_conform.options import DeviceChoice, split_cards
from torch_conform.report.command_lines import CommandLines
from torch_conform.report.digest import device_line
from torch_conform.report.progress import say
from torch_conform.results import journal, saved_calls
from torch_conform.results.moves import every_id
from torch_conform.results.records import CASES_VARIABLE, FAILURES, Recurrence, Result, file_of
from torch_conform.results.run import Run
from torch_conform.results.subjects import (
    Subject,
    has_cases,
    is_compiled,
    is_recorded,
    is_triton,
    subject_of,
)
from torch_conform.results.text import first_line, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run's folder")
    parser.add_argument("test", metavar="TEST_ID", help="a failed test; the end of its id will do")
    parser.add_argument(
        "--save",
        type=Path,
        metavar="CALLS.jsonl",
        help="also add the shrunk call to this file, which `run` takes as tests",
    )


def main(arguments: argparse.Namespace) -> int:
    run = journal.read(arguments.run)
    failure = _find(run, arguments.test)
    has_calls = has_cases(failure.id) or is_recorded(failure.id)
    subject = subject_of(failure.id) if has_calls else None
    if is_compiled(failure.id) and arguments.save:
        raise UsageError("--save: a saved call runs in eager mode, so a compiled one is not saved")
    if is_triton(failure.id) and arguments.save:
        raise UsageError("--save: a file of saved calls holds no code, so a kernel is not saved")
    if arguments.save and (subject is None or failure.facts.get("only_fell_back")):
        raise UsageError("--save: only a wrong call of an operator can be saved")
    if failure.facts.get("only_fell_back"):
        say(_command_script(run, failure, "Its values are right, so there is no case to shrink."))
        return ExitCode.OK
    if subject is None and not is_compiled(failure.id):
        say(_command_script(run, failure, "Only a case of the operator suite can be shrunk."))
        return ExitCode.OK
    # Such as the simulated device's faults. What the user has set comes first.
    os.environ.update({**run.identity["flags"], **child_environment()})
    with tempfile.TemporaryDirectory(prefix="torch-conform-repro-") as scratch:
        files = _fail_again(run, failure, subject, Path(scratch, "cases"))
        print("Shrinking it", file=sys.stderr)
        script, why_not, call = _search_elsewhere(run, files, subject, failure)
    print(printable(script or _command_script(run, failure, f"No shorter script: {why_not}.")))
    if arguments.save and not call:
        raise InconclusiveError(f"its call was not saved: {why_not}")
    if arguments.save:
        saved_calls.add(arguments.save, [call])
    return ExitCode.OK


def _find(run: Run, wanted: str) -> Result:
    wanted = next(
        (each for each in every_id(wanted.strip()) if each in run.results), wanted.strip()
    )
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
    commands, verdict = CommandLines(run), run.verdict_on(failure)
    if (rerun := verdict.rerun) and rerun.recurrence is not Recurrence.STEADY:
        why += f" It is {rerun.recurrence} ({rerun.note}), so other tests of its file run too."
    directory, shown = str(_directory(run, failure) or ""), commands.repeat(verdict)
    comments = (f"{failure.status}: {failure.reason}", why, "The command is:")
    return "\n".join(
        [
            # Python would take a 'coding:' in the next two lines for the script's encoding.
            "# coding: utf-8",
            *(f"# {first_line(comment)}" for comment in comments),
            f"#   {printable(shown).replace(chr(10), ' ')}",
            "import json, pathlib, subprocess, sys, tempfile\n",
            f"arguments = {commands.arguments(verdict)!r}",
            'out = tempfile.mkdtemp(prefix="torch-conform-")',
            'command = [sys.executable, "-m", "torch_conform", "run", "--out", out, *arguments]',
            f"subprocess.call(command, cwd={directory or None!r})",
            "# Not by its exit code, which is 0 for a known failure.",
            'tests = json.loads(pathlib.Path(out, "results.json").read_bytes())["tests"]',
            'sys.exit({test["status"] for test in tests} - {"skip"} != {"pass"})',
        ]
    )


def _fail_again(run: Run, failure: Result, subject: Subject | None, folder: Path) -> list[Path]:
    """Runs the test again. Returns its saved cases, up to the one that is to be reproduced."""
    print(f"Running {printable(failure.id)} again", file=sys.stderr)
    folder.mkdir()
    out, commands = folder.with_name("run"), CommandLines(run)
    command = [sys.executable, "-m", "torch_conform", "run", *commands.device_arguments, failure.id]
    if subject and failure.id.startswith("suites/") and not is_recorded(failure.id):
        command.append(f"--op={subject.op}")  # which lists it sooner
    command += ["--reruns=0", "-j1", f"--out={out}", *commands.limits, *commands.for_pytest]
    done = subprocess.run(
        command,
        cwd=_directory(run, failure),
        env=os.environ | {CASES_VARIABLE: str(folder)},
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
    cases = run.expectations.unexplained_cases(again) or again.failed_cases
    return sorted(folder.iterdir())[: cases[0].number + 1 if cases else None]


def _directory(run: Run, failure: Result) -> Path | None:
    directory = CommandLines(run).directory_of(failure.id)
    return Path(directory) if directory and Path(directory).is_dir() else None


def _source(run: Run, failure: Result) -> Path | None:
    """The test's file, unless it is one of the suites' modules."""
    file = Path(file_of(failure.id))
    if not failure.id.startswith("suites/"):
        return Path(_directory(run, failure) or "", file)
    return RECORDINGS / file.name if is_recorded(failure.id) else None


def _search_elsewhere(
    run: Run, files: list[Path], subject: Subject | None, failure: Result
) -> tuple[str, str, str]:
    """The script, why there is none, and the call in JSON."""
    arguments = run.header["arguments"]
    name, cards = split_cards(arguments["device"] or run.identity["name"])
    choice = DeviceChoice(name, cards, tuple(arguments["imports"] or ()))
    choice = replace(choice, compile_backend=arguments.get("compile_backend"))
    kind, source = subject.kind if subject else "", _source(run, failure)
    may_fork = run.circumstances["isolation"] == "fork"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        device = first_line(device_line(run.identity))
        try:
            return pool.submit(
                _search, files, choice, kind, device, may_fork, failure.id, source
            ).result()
        except BrokenProcessPool:
            return "", "the CPU crashed while it worked out a smaller case", ""


def _search(*arguments: object) -> tuple[str, str, str]:
    """By name, because the controller itself never imports torch."""
    search = import_module("torch_conform.repro.search")
    try:
        script, call = search.reproducer(*arguments)
        return script, "", call
    except search.NoScriptError as error:
        return "", str(error), ""
