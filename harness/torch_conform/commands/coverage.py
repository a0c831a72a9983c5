"""Say which kernels and Triton functions a run reached and judged, and how hard."""

import argparse
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from torch_conform.errors import ExitCode, InconclusiveError, UsageError, unknown
from torch_conform.report.digest import device_line
from torch_conform.report.progress import say
from torch_conform.results import journal, language
from torch_conform.results.coverage import REACHED, KernelCoverage, Reach, coverage_of, headline
from torch_conform.results.language import Support
from torch_conform.results.outcome import Outcome
from torch_conform.results.run import Run
from torch_conform.results.text import counted

_HEADINGS = {
    Reach.UNTESTED: "Untested: no call reached them",
    Reach.CALLED: "Called, but no result was judged",
    Reach.REFUSED: "Refused every call",
    Reach.PASSED: "Called by an existing test that passed its own checks",
    Reach.FELL_BACK: "Fell back to the CPU",
    Reach.WRONG: "Judged, and wrong",
    Reach.SUSPECT: "Judged, and one of several kernels in another operator's call that was wrong",
    Reach.RIGHT: "Judged, and right",
}
_TRITON_HEADINGS = {
    Support.WRONG: "Triton functions that gave a wrong result",
    Support.REFUSED: "Triton functions that were refused",
    Support.UNTESTED: "Triton functions that no kernel called",
    Support.RIGHT: "Triton functions that were right",
    Support.ABSENT: "Functions that this version of Triton lacks",
}
_MOST_RIGHT = 20  # only a cast has more: it has a cell for each pair of dtypes
_TRITON_PREFIXES = ("tl.", "tensor.", "libdevice.")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run's folder")
    parser.add_argument("--json", action="store_true", help="print the rows that results.json has")
    parser.add_argument(
        "--op",
        action="append",
        metavar="KERNEL",
        help="only this one, such as aten::add, 'aten::*pool*' or tl.sum; may be repeated",
    )


def main(arguments: argparse.Namespace) -> int:
    run = journal.read(arguments.run)
    kernels, functions = coverage_of(run.results.values()), language.table_of(run.results.values())
    if not (kernels or functions):
        raise InconclusiveError(
            f"{arguments.run} has no coverage: it ran no test of an operator or of the Triton "
            "language, its adapter forbids the profiler, or it is from a release that kept none"
        )
    names = [*(kernel.name for kernel in kernels), *(row.name for row in functions)]
    shown = {name for wanted in arguments.op or () for name in _named(wanted, names)} or {*names}
    some_kernels = [kernel for kernel in kernels if kernel.name in shown]
    some_functions = [row for row in functions if row.name in shown]
    if arguments.json:
        rows = [*(k.to_json() for k in some_kernels), *(f.to_json() for f in some_functions)]
        print(json.dumps(rows, indent=1))
        return ExitCode.OK
    tests_of = run if arguments.op else None
    for reach, heading in _HEADINGS.items():
        _say_group(heading, [_lines(k, tests_of) for k in some_kernels if k.reach is reach])
    for support, heading in _TRITON_HEADINGS.items():
        _say_group(heading, [[_row(row)] for row in some_functions if row.support is support])
    say(f"Device:  {device_line(run.identity)}")
    if counts := Counter(kernel.reach for kernel in kernels):
        say(f"Kernels: {headline(kernels)}: {', '.join(f'{n:,} {r}' for r, n in counts.items())}")
    if functions:
        say(f"Triton:  {language.headline(functions)}")
    if not Outcome.of(run).complete:
        say("The run is not complete.")
    return ExitCode.OK


def _say_group(heading: str, entries: Sequence[Iterable[str]]) -> None:
    if entries:
        say(f"{heading} ({len(entries):,}):")
        say("\n".join(line for entry in entries for line in entry))
        say("")


def _named(wanted: str, names: list[str]) -> list[str]:
    """A name without an overload stands for all of them, and for those that work in place."""
    name = wanted.strip()
    name = name if "::" in name or name.startswith(_TRITON_PREFIXES) else f"aten::{name}"
    patterns = (name, f"{name}.*", f"{name}_", f"{name}_.*")
    found = [each for each in names if any(fnmatchcase(each, pattern) for pattern in patterns)]
    if not found:
        choices = {each.partition(".")[0] if "::" in each else each for each in names}
        raise UsageError(unknown("kernel", name, choices))
    return found


def _row(row: language.LanguageRow) -> str:
    cells = {each: row.dtypes(each) for each in Support if row.dtypes(each)}
    if len(right := cells.get(Support.RIGHT, ())) > _MOST_RIGHT:
        cells[Support.RIGHT] = [f"{len(right)} pairs"]
    parts = [f"{support} in {' '.join(names)}" for support, names in cells.items()]
    parts += [row.why_not] * (row.support is Support.UNTESTED and bool(row.why_not))
    return f"  {row.name}{': ' * bool(parts)}{'; '.join(parts)}"


def _lines(kernel: KernelCoverage, tests_of: Run | None) -> Iterator[str]:
    fields = kernel.to_json()
    parts = [counted(kernel.tests, "test")] * bool(kernel.tests)
    parts += [f"{key} {' '.join(words)}" for key, words in fields.items() if type(words) is list]
    parts += [fields["why_not"]] if "why_not" in fields else []
    yield f"  {kernel.name}{': ' * bool(parts)}{'; '.join(parts)}"
    for result in tests_of.results.values() if tests_of else ():
        if kernel.name in result.facts.get(REACHED, ()):
            yield f"    {result.status:<5} {result.id}"
