"""Write or update a file of known failures, so that a run's failures are expected."""

import argparse
import codecs
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from torch_conform.errors import ExitCode, InconclusiveError, UsageError
from torch_conform.locations import DEVICES
from torch_conform.options import user_path
from torch_conform.report import acceptance, summary
from torch_conform.report.files import replace_file
from torch_conform.report.progress import say
from torch_conform.results import journal, known_editing, known_files
from torch_conform.results.known import Known, KnownFailure
from torch_conform.results.run import Run
from torch_conform.results.text import counted, first_line

_MOST_ROWS = 20
# Our own comments go when their entry does. People's stay.
_OUR_COMMENT = "# cause: "


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a run's folder")
    add("--expect", type=Path, required=True, metavar="FILE", help="the TOML file to write")
    add("--reason", type=_text, required=True, metavar="TEXT", help="for the new entries")
    add("--link", type=_text, metavar="URL", help="such as a ticket")
    add("--owner", type=_text, metavar="NAME")
    add("--expires", type=_day, metavar="YYYY-MM-DD", help="the last day on which they count")


def main(arguments: argparse.Namespace) -> int:
    run, path = journal.read(arguments.run), user_path(arguments.expect).resolve()
    if not run.results:
        raise InconclusiveError(f"{arguments.run} has no results to accept")
    before = known_files.read(path) if path.exists() else ""
    if known_files.is_json(before, str(path)) or path.suffix == ".gz":
        raise UsageError(f"{path}: accept writes TOML; give a file whose name ends with .toml")
    if arguments.expires and arguments.expires < run.expectations.today:
        raise UsageError(f"--expires {arguments.expires} is past")
    device = run.identity["name"]
    _check_that_it_is_of(device, path, before)
    others = _from_other_files(run.known, path)
    patterns = acceptance.Patterns(run)

    new_file = f"format = {known_files.FORMAT}\ndevice = {known_editing.quoted(device)}\n"
    text = before.replace("\r\n", "\n") or new_file
    text = _without_the_outdated(run, others, text, path, patterns)
    _judge_by(run, others, text, path)
    details: dict[str, Any] = {k: getattr(arguments, k) or "" for k in ("link", "owner", "expires")}
    template = KnownFailure((), (), arguments.reason, {}, str(path), **details)
    parts = []
    for entry, cause in acceptance.new_entries(run, template, patterns):
        comment = first_line(f"{_OUR_COMMENT}{cause}")
        parts.append(known_editing.entry_text(entry, comment))
        say(f"Added: {cause}")
    text = "\n".join([f"{text.rstrip()}\n", *parts]) if parts else text
    entries = _judge_by(run, others, text, path)

    _save(path, text, before)
    say(f"{arguments.expect} has {counted(len(entries), 'known failure')}")
    left = [summary.failure_line(verdict) for verdict in run.verdicts() if verdict.is_news]
    title = "Still unexpected: edit these entries by hand, or accept a run of all that they name"
    for line in summary.section(title, left, _MOST_ROWS):
        say(line)
    return ExitCode.UNEXPECTED if left else ExitCode.OK


def _check_that_it_is_of(device: str, path: Path, text: str) -> None:
    """One device's run would drop the other's entries, and excuse its own failures there."""
    known, adapter = known_files.parse(text, str(path)), path.with_suffix(".py")
    is_beside_an_adapter = adapter.is_file() and b"Adapter" in adapter.read_bytes()
    if not known.devices and (is_beside_an_adapter or (DEVICES / path.name).is_file()):
        known = replace(known, devices=((str(path), (path.stem,)),))
    for mismatch in known.of_other_devices(device):
        raise UsageError(
            f"{mismatch}, so it is unchanged. Give another file or, if it is for both, "
            'name them at its top: device = ["one", "other"]'
        )


def _from_other_files(known: Known, path: Path) -> Known:
    """A run from another folder or machine knew the file under another path."""
    files = [Path(entry.source.rpartition(", entry ")[0]).resolve() for entry in known.entries]
    ours = {path} if path in files else {file for file in files if file.name == path.name}
    pairs = zip(known.entries, files, strict=True)
    return replace(known, entries=tuple(entry for entry, file in pairs if file not in ours))


def _judge_by(run: Run, others: Known, text: str, path: Path) -> Sequence[KnownFailure]:
    ours = known_files.parse(text, str(path))
    run.judge_by(ours + others)
    return ours.entries


def _without_the_outdated(
    run: Run, others: Known, text: str, path: Path, patterns: acceptance.Patterns
) -> str:
    entries = _judge_by(run, others, text, path)
    changes = acceptance.outdated(run, entries, patterns)
    intended = [
        [new for old in entry.patterns for new in changes.get(number, {}).get(old, [old])]
        for number, entry in enumerate(entries)
    ]
    try:
        edited = known_editing.with_patterns_replaced(text, changes, _OUR_COMMENT)
        found = [list(entry.patterns) for entry in known_files.parse(edited, str(path)).entries]
    except (ValueError, UsageError):
        found = None
    if found != list(filter(None, intended)):
        raise UsageError(
            f"{path} is unchanged: accept can edit only entries that each begin with a line "
            "[[known]] and have their patterns in plain quotes"
        )
    for number in changes:
        entry, verb = entries[number], "Narrowed" if intended[number] else "Removed"
        say(f"{verb} entry {number + 1} ({entry.reason}): {', '.join(changes[number])}")
    return edited


def _save(path: Path, text: str, before: str) -> None:
    """With the line endings and the byte-order mark that it had."""
    text = text.replace("\n", "\r\n") if "\r\n" in before else text
    try:
        if text != before:
            has_mark = path.exists() and path.read_bytes().startswith(codecs.BOM_UTF8)
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, ["\ufeff" * has_mark, text])
    except OSError as error:
        raise UsageError(f"cannot write {path}, which is unchanged: {error.strerror}") from None


def _text(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return text.strip().encode(errors="backslashreplace").decode()


def _day(text: str) -> str:
    try:
        return date.fromisoformat(text).isoformat()
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' should look like 2027-03-31") from None
