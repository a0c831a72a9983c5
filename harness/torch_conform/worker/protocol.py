"""What the controller and a worker say to each other. Never imports torch.

The controller sends one `Assignment`. The worker answers `Started` once the device is ready, and
then as its task describes. Instead of any answer it may send a `ConformError`, or die.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from torch_conform.errors import InconclusiveError
from torch_conform.options import DeviceChoice, Selection
from torch_conform.results.records import Needs, Result

# What the controller writes on a worker's lease. Closing the lease kills the worker too.
DUMP_STACK = "dump stack"
KILL = "kill"


@dataclass(frozen=True)
class SourceFile:
    id: str  # what its tests' ids begin with
    path: Path
    root: Path  # pytest's rootdir
    shipped: bool = False
    names: tuple[str, ...] = ()  # the classes and tests that were asked for; none, or '', for all


@dataclass(frozen=True)
class Filter:
    """All that narrows a file's tests."""

    selection: Selection
    pytest_arguments: tuple[str, ...] = ()
    #: The ids of the user's files that the run has whole. Another file need not run their classes.
    whole_files: frozenset[str] = frozenset()
    #: Whether the selection may leave out a test that is named, which is otherwise a mistake.
    narrows_ids: bool = False


@dataclass(frozen=True)
class WarmUp:
    """Asks the fork server to import modules. It answers why it must not be forked, or None."""

    choice: DeviceChoice
    modules: tuple[str, ...]


@dataclass(frozen=True)
class Detect:
    """Asks which device is here. The answer is its name."""


@dataclass(frozen=True)
class Survey:
    """Asks for the device's `Cards`, and then for the `DeviceReport` of the card at `position`.

    The worker then holds that card until it is ended.
    """

    position: int
    after_fork: bool


@dataclass(frozen=True)
class Probe:
    """Asks for capabilities. The answer for each in turn is why it is missing, or None."""

    capabilities: tuple[str, ...]


@dataclass(frozen=True)
class OpenFile:
    """Asks a worker to import a test file. The answer is a `Listing`.

    Then `Proceed` is answered by `Started`, and each `TestStep` by `Finished`, until None ends the
    worker.
    """

    file: SourceFile
    filter: Filter
    #: While planning, the device is left untouched and the listing has the tests in it.
    planning: bool
    #: If given, the worker will run no others, so it lists only these and need build no more.
    only: frozenset[str] | None = None


Task = Detect | Survey | Probe | OpenFile


@dataclass(frozen=True)
class Assignment:
    task: Task
    choice: DeviceChoice
    cards: tuple[int, ...] = ()
    pin: Mapping[str, str] = field(default_factory=dict)
    threads: int = 1
    card_ids: tuple[str | None, ...] = ()  # what `pin` must lead to, where that is known
    is_exclusive: bool = False  # whether a card serves one process at a time


@dataclass(frozen=True)
class Started:
    pass


@dataclass(frozen=True)
class Cards:
    pins: dict[int, dict[str, str]]


@dataclass(frozen=True)
class DeviceReport:
    identity: dict[str, Any]
    memory: int | None  # of one card; None if it uses the host's
    capabilities: list[str]
    declared: list[str]
    known_failures: list[tuple[str, str]]  # the path and the text of each of the adapter's files
    card_ids: dict[int, str] = field(default_factory=dict)
    fallback_wording: str | None = None
    notes: Sequence[str] = ()


class PlannedTest(NamedTuple):
    name: str  # the id without its file
    needs: Needs
    timeout: float | None = None
    ops: tuple[str, ...] = ()  # the names that --op selects it by
    calls: int = 0  # how often a recorded program made its call
    damages_memory: bool = False  # a known failure says that a signal may kill its process


@dataclass(frozen=True)
class Listing:
    tests: list[PlannedTest]
    digest: str
    fault: Result | None = None  # such as an error on import
    max_failures: int = 0  # pytest's -x and --maxfail
    holds_the_device: bool = True
    sources: Sequence[str] = ()  # the user's own modules that the file needs


@dataclass(frozen=True)
class Proceed:
    probed: Mapping[str, str | None]


class TestStep(NamedTuple):
    """Asks a worker to run one test. The answer is `Finished`."""

    name: str
    following: str | None  # tells pytest which fixtures to keep
    timeout: float


@dataclass(frozen=True)
class Clock:
    """Tells the controller whether the time that now passes counts against the running test."""

    running: bool


@dataclass(frozen=True)
class ReadPrinted:
    """Asks the controller, at any time, for the lines of output that announce a fallback."""


class WrongCardError(InconclusiveError):
    """The visibility variable did not lead a worker to its card."""


@dataclass(frozen=True)
class Failing:
    """Reports at once that the test has failed, in case its tear-down kills the process.

    After the last step: something that a test left running has failed.
    """

    reason: str


class Finished(NamedTuple):
    result: Result
    spent: bool  # whether the process is unfit for more tests
    fault: Result | None = None  # of the file, found while this test was torn down
    is_last: bool = False  # the process is sound, but the next test needs a new one


def digest_of(names: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(sorted(names)).encode()).hexdigest()[:16]
