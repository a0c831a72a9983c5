"""The exit codes, and the errors that end a command with a message in place of a traceback."""

import difflib
from collections.abc import Iterable
from enum import IntEnum


class ExitCode(IntEnum):
    OK = 0
    UNEXPECTED = 1
    USAGE = 2
    INCONCLUSIVE = 3
    INTERRUPTED = 130


class ConformError(Exception):
    exit_code: ExitCode


class UsageError(ConformError):
    """The command, or one of its input files, is wrong."""

    exit_code = ExitCode.USAGE


class InconclusiveError(ConformError):
    """Nothing can be concluded: the device is missing, say, or results cannot be saved."""

    exit_code = ExitCode.INCONCLUSIVE


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing when no choice is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.65)
    return f" Did you mean '{by_lower_case[close[0]]}'?" if close else ""


def unknown(kind: str, word: str, choices: Iterable[str]) -> str:
    """Returns a message that `word` is not one of `choices`, with a hint at what is."""
    names = sorted(choices)
    hint = did_you_mean(word, names) or f" Choose from: {', '.join(names)}."
    return f"unknown {kind} '{word}'.{hint}"
