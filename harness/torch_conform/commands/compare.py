"""Say what changed between two runs, or two devices. Exits with 1 if something got worse."""

import argparse
import sys
from pathlib import Path

from torch_conform.errors import ExitCode, InconclusiveError, UsageError
from torch_conform.report.comparison import Comparison
from torch_conform.report.files import replace_file
from torch_conform.report.page import comparison_page
from torch_conform.report.progress import say
from torch_conform.results import journal
from torch_conform.results.outcome import Outcome
from torch_conform.results.records import Status

_MOST_ROWS = 20
_PAGE = "compare.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="OLD_RUN")
    parser.add_argument("new", type=Path, metavar="NEW_RUN")
    parser.add_argument("--all", action="store_true", help=f"not only {_MOST_ROWS} of each change")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help=f"for the page (default: NEW_RUN/{_PAGE})"
    )


def main(arguments: argparse.Namespace) -> int:
    if arguments.out and arguments.out.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--out {arguments.out}: the page's name must end with .html")
    old, new = (Outcome.of(journal.read(folder)) for folder in (arguments.old, arguments.new))
    comparison = Comparison(old, new)
    for folder, side in ((arguments.old, old), (arguments.new, new)):
        ran = any(status not in (Status.SKIP, Status.NOT_RUN) for status in side.counts)
        if not ran and not comparison.worse:
            raise InconclusiveError(f"no test ran in {folder}, so there is nothing to compare")
    for line in comparison.lines(sys.maxsize if arguments.all else _MOST_ROWS):
        say(line)
    say(f"\nPage: {_write_the_page(comparison, arguments)}")
    say(comparison.conclusion)
    if comparison.worse:
        return ExitCode.UNEXPECTED
    if not new.complete:
        raise InconclusiveError(f"but {arguments.new} has tests that did not run")
    return ExitCode.OK


def _write_the_page(comparison: Comparison, arguments: argparse.Namespace) -> str:
    """Says where it is. A run's folder may be read-only, which changes no exit code."""
    path = arguments.out or arguments.new / _PAGE
    try:
        replace_file(path, comparison_page.render(comparison))
    except OSError as error:
        if arguments.out:
            raise UsageError(f"cannot write {path}: {error.strerror}") from None
        return f"none, since {path} cannot be written ({error.strerror}); give --out FILE"
    return str(path)
