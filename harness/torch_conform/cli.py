"""The `torch-conform` command."""

import argparse
import io
import sys
from importlib import import_module
from typing import NoReturn

from torch_conform import __version__
from torch_conform.errors import ConformError, ExitCode, UsageError, did_you_mean, unknown
from torch_conform.results.text import printable

# Each is a module in commands/.
COMMANDS = (
    "run",
    "doctor",
    "merge",
    "compare",
    "accept",
    "repro",
    "coverage",
    "explore",
    "record",
    "selfcheck",
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\nSee `{self.prog} --help`.")


def main(argv: list[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        return int(_dispatch(sys.argv[1:] if argv is None else argv))
    except ConformError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED


def _dispatch(argv: list[str]) -> int:
    name, *rest = argv or [""]
    if name == "--version":
        print(f"torch-conform {__version__}")
        return ExitCode.OK
    if name in ("", "-h", "--help"):
        print("usage: torch-conform COMMAND [--help] ...\n")
        for each in COMMANDS:
            print(f"  {each:<10} {import_module(f'torch_conform.commands.{each}').__doc__}")
        return ExitCode.OK if name else ExitCode.USAGE
    if name not in COMMANDS:
        raise UsageError(unknown("command", name, COMMANDS))
    command = import_module(f"torch_conform.commands.{name}")
    parser = _Parser(f"torch-conform {name}", description=command.__doc__, allow_abbrev=False)
    command.add_arguments(parser)
    exit_code: int = command.main(_parse(parser, rest))
    return exit_code


def _parse(parser: _Parser, argv: list[str]) -> argparse.Namespace:
    split = argv.index("--") if "--" in argv else len(argv)
    arguments, unrecognised = parser.parse_known_intermixed_args(argv[:split])
    for word in unrecognised:
        option = word.partition("=")[0]
        hint = did_you_mean(option, parser._option_string_actions)
        if not hint and "pytest_arguments" in arguments:
            hint = " Options for pytest go after --."
        if not hint and "command" in arguments:
            hint = " The program's command goes after --."
        parser.error(f"unknown argument '{option}'.{hint}")
    if after := argv[split + 1 :]:
        if not (names := {"pytest_arguments", "command"} & vars(arguments).keys()):
            parser.error("this command takes nothing after --")
        setattr(arguments, names.pop(), after)
    return arguments
