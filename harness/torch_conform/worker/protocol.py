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


@dataclass(frozen=True)
class WarmUp:
    """To the fork server, which answers with the reason why it must not be forked, or None."""

    choice: DeviceChoice
    modules: tuple[str, ...]


@dataclass(frozen=True)
class Detect:
    """Answered by the name of the device that is here."""


@dataclass(frozen=True)
class Survey:
    """Answered by `Cards`, and then by the `DeviceReport` of the card at this position.

    The worker then holds that card until it is ended.
    """

    position: int
    after_fork: bool


@dataclass(frozen=True)
class Probe:
    """Answered, for each capability in turn, by why it is missing or by None."""

    capabilities: tuple[str, ...]


@dataclass(frozen=True)
class OpenFile:
    """Answered by a `Listing`. Then `Proceed` is answered by `Started`, and each `Step` by
    `Finished`, until None ends the worker.
    """

    file: SourceFile
    filter: Filter
    #: While planning, the device is left untouched and the listing has the tests in it.
    planning: bool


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
    known_failures: tuple[str, str] | None  # the path and the text of the adapter's own file
    card_ids: dict[int, str] = field(default_factory=dict)
    fallback_wording: str | None = None
    notes: Sequence[str] = ()


class PlannedTest(NamedTuple):
    name: str  # the id without its file
    needs: Needs
    timeout: float | None = None
    ops: tuple[str, ...] = ()  # the names that --op selects it by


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


class Step(NamedTuple):
    name: str
    following: str | None  # tells pytest which fixtures to keep
    timeout: float


@dataclass(frozen=True)
class Clock:
    """During a step: whether the time that passes counts against the test."""

    running: bool


@dataclass(frozen=True)
class ReadPrinted:
    """From a worker, at any time. Answered by the lines it has printed that announce a fallback."""


class WrongCardError(InconclusiveError):
    """The visibility variable did not lead a worker to its card."""


@dataclass(frozen=True)
class Failing:
    """During a step: the test has failed. This survives if its tear-down kills the process.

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
