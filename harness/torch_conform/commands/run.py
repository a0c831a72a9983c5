"""Run suites, files or single tests on a device. Arguments after -- go to pytest."""

import argparse
import itertools
import math
import re
import time
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from torch_conform import options
from torch_conform.errors import ConformError, ExitCode, InconclusiveError, UsageError, unknown
from torch_conform.locations import model_names
from torch_conform.report import progress, summary
from torch_conform.report.digest import Digest
from torch_conform.report.files import REPORTS, write_reports
from torch_conform.results import sources
from torch_conform.results.journal import NAME as JOURNAL
from torch_conform.results.journal import Journal
from torch_conform.results.merge import differences
from torch_conform.results.outcome import Outcome
from torch_conform.results.records import Status
from torch_conform.results.text import first_line
from torch_conform.runner import failed_in, targets
from torch_conform.runner.controller import execute_run
from torch_conform.runner.request import DEFAULT_RERUNS, Request
from torch_conform.runner.stop import Stop

ISOLATIONS = ("auto", "fork", "exec")
_NOT_KEPT = ("list", "out", "resume", "model", "failed_in")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("targets", nargs="*", metavar="SUITE | PATH | TEST_ID", help="default: the shipped suites")
    add(
        "--model",
        action="append",
        metavar="NAME",
        help=f"replay a shipped recording: all, {', '.join(model_names())}",
    )
    options.add_device_options(add)
    options.add_selection_options(add)
    add("-k", dest="keyword", metavar="EXPR", help="only tests that match, as in pytest")
    add(
        "--budget",
        type=options.duration,
        metavar="TIME",
        help="plan only the most valuable tests that fit in this time, such as 90s or 2m",
    )
    add("--failed-in", type=Path, metavar="RUN", help="only what was unexpected in that run")
    add("--list", action="store_true", help="print the selected ids and run nothing")
    add("-j", "--jobs", type=at_least(1), metavar="N", help="worker processes")
    add(
        "--timeout",
        type=_seconds,
        metavar="SECONDS",
        help="for one test (default: 300; 1800 at the full level)",
    )
    add(
        "--import-timeout",
        type=_seconds,
        metavar="SECONDS",
        help="for importing one file (default: 600, or twice --timeout and at least 30)",
    )
    add("--isolation", type=_isolation, metavar="MODE", help="auto (default), fork or exec")
    add(
        "--reruns",
        type=at_least(0),
        metavar="N",
        help=f"how many unexpected failures to run again (default: {DEFAULT_RERUNS})",
    )
    add(
        "--keep-going",
        action="store_true",
        default=None,
        help="run the rest even if the device cannot allocate or copy",
    )
    add("--shard", type=_shard, metavar="I/N", help="run the Ith of N parts; I counts from 1")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    add("--out", type=Path, metavar="DIR", help="default: a new folder under reports/")
    add("--resume", type=Path, metavar="DIR", help="continue that run, in that folder")
    parser.set_defaults(pytest_arguments=None)


def main(arguments: argparse.Namespace) -> int:
    given, directory = _given(arguments), Path.cwd()
    if arguments.failed_in and arguments.resume:
        raise UsageError("--resume keeps a run's tests, and --failed-in chooses them: give one")
    if arguments.failed_in:
        given, directory = failed_in.arguments_for(arguments.failed_in, given)
    if arguments.list:
        return _list(given, directory)
    stop = Stop()
    with stop.on_signals():
        if arguments.resume:
            if arguments.out and arguments.out.resolve() != arguments.resume.resolve():
                raise UsageError("--resume continues a run in its own folder: leave out --out")
            request, journal = _reopen(arguments.resume, given)
        else:
            request, journal = _begin(arguments.out, given, directory)
        with closing(journal):
            return _run(request, journal, stop, is_new=not arguments.resume)


def finish(journal: Journal) -> int:
    """Writes the reports, prints the summary, and returns the exit code."""
    assert journal.folder
    digest = Digest.of(Outcome.of(journal.run))
    saved = summary.Saved.PART_OF_THE_JOURNAL if journal.is_cut_short else summary.Saved.ALL
    try:
        write_reports(digest, journal.folder, journal.check_folder)
    except InconclusiveError as error:
        saved = summary.Saved.NOTHING if journal.is_lost else summary.Saved.OLD_REPORTS
        if not journal.run.ending:
            with suppress(InconclusiveError):
                journal.add("stop", exit_code=error.exit_code, message=str(error))
            digest = Digest.of(Outcome.of(journal.run))
    for line in summary.lines(digest, journal.folder, saved):
        progress.say(line)
    return digest.outcome.exit_code


def _run(request: Request, journal: Journal, stop: Stop, is_new: bool) -> int:
    try:
        with closing(progress.for_this_terminal()) as display:
            execute_run(request, journal, display, stop)
    except UsageError:
        if is_new and not any("::" in test_id for test_id in journal.run.results):
            _discard(journal)
        raise
    except ConformError as error:
        with suppress(InconclusiveError):
            journal.add("stop", exit_code=error.exit_code, message=str(error))
    else:
        if journal.run.ending:
            journal.add("resume")
    return finish(journal)


def _given(arguments: argparse.Namespace) -> dict[str, Any]:
    """The arguments as the journal keeps them, with the paths made absolute."""
    given = {k: v for k, v in vars(arguments).items() if k not in _NOT_KEPT}
    chosen = [*targets.anchored(arguments.targets), *targets.of_models(arguments.model or ())]
    choice = options.DeviceChoice.from_arguments(arguments)
    cards = f":{','.join(map(str, choice.cards))}" if choice.cards else ""
    if any(re.fullmatch(r"-n.*|--numprocesses.*", a) for a in arguments.pytest_arguments or ()):
        raise UsageError("the runner starts its own workers: use -j, not pytest's -n")
    return given | {
        "device": choice.name and choice.name + cards,
        "imports": list(choice.imports) or None,
        "targets": chosen or None,
        "expect": [str(options.user_path(path)) for path in arguments.expect or ()] or None,
    }


def _header(request: Request, given: dict[str, Any]) -> dict[str, Any]:
    return {
        "started": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "directory": str(request.setup.directory),
        "arguments": given,
        "selected": request.selected(),
    }


def _begin(out: Path | None, given: dict[str, Any], directory: Path) -> tuple[Request, Journal]:
    request = Request.from_arguments(argparse.Namespace(**given), directory)
    folder = out or new_folder(Path(request.setup.choice.name or "auto").stem)
    return request, Journal.create(folder, **_header(request, given))


def new_folder(device: str) -> Path:
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{device}"
    for number in itertools.count(1):
        folder = Path("reports", name if number == 1 else f"{name}-{number}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise UsageError(f"cannot make {folder}: {error.strerror}; give --out") from None
        break
    return folder


def _reopen(folder: Path, given: dict[str, Any]) -> tuple[Request, Journal]:
    journal = Journal.reopen(folder)
    header = journal.run.header
    merged = given | header["arguments"] | {k: v for k, v in given.items() if v is not None}
    directory = Path(header["directory"])
    request = Request.from_arguments(
        argparse.Namespace(**merged), directory if directory.is_dir() else Path.cwd()
    )
    if difference := differences(header["selected"], request.selected()):
        raise UsageError(f"cannot resume with another selection: {difference}")
    tested, asked = journal.run.identity.get("name"), Path(request.setup.choice.name or "").stem
    if tested and asked and tested != asked:
        raise UsageError(f"cannot resume on another device: the run was on {tested}, not {asked}")
    then = {k: v for plan in journal.run.plan.values() for k, v in plan.sources.items()}
    now = sources.checksums(then, request.setup.directory)
    if changed := [name for name in then if now.get(name) != then[name]]:
        raise UsageError(
            f"cannot resume: {first_line(', '.join(changed))} changed after the run began, "
            "so its results no longer hold. Start a new run"
        )
    return request, journal


def _discard(journal: Journal) -> None:
    """Removes the folder of a mistyped command, so that it can be given again as it was meant."""
    assert journal.folder
    if journal.is_lost:
        return
    for name in (JOURNAL, *REPORTS):
        (journal.folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        journal.folder.rmdir()


def _list(given: dict[str, Any], directory: Path) -> int:
    request = Request.from_arguments(argparse.Namespace(**given), directory)
    journal, stop = Journal(None), Stop()
    journal.add("start", **_header(request, given))
    with stop.on_signals():
        execute_run(request, journal, progress.StderrProgress(), stop, list_only=True)
    verdicts = list(journal.run.verdicts())
    ids = [verdict.result.id for verdict in verdicts if verdict.result.status is Status.NOT_RUN]
    if ids:
        progress.say("\n".join(ids))
    if any(verdict.is_news for verdict in verdicts):
        return ExitCode.UNEXPECTED
    if not ids:
        raise InconclusiveError("no test was selected")
    return ExitCode.OK


def at_least(lowest: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,6}", text) or int(text) < lowest:
            raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from {lowest} up")
        return int(text)

    return whole_number


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"'{text}' is not a number of seconds above 0")


def _isolation(text: str) -> str:
    if text not in ISOLATIONS:
        raise argparse.ArgumentTypeError(unknown("mode", text, ISOLATIONS))
    return text


def _shard(text: str) -> list[int]:
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"'{text}' should look like 1/4; shards count from 1")
    return [int(match[1]), int(match[2])]
