"""What a test's process and its ranks tell each other. Importing this does not import torch."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch_conform.options import DeviceChoice, Selection
from torch_conform.results.records import Status


@dataclass(frozen=True)
class RankPlan:
    """How a group of ranks is to be started. Tests with equal plans can share the ranks."""

    file: Path
    world_size: int
    choice: DeviceChoice
    selection: Selection
    cards: tuple[int, ...]
    cards_per_rank: int
    pytest_arguments: tuple[str, ...]

    @property
    def ranks_share_cards(self) -> bool:
        return len(self.cards) < self.world_size

    def cards_of(self, rank: int) -> list[int]:
        """The rank's own card, and then any others that the test asked for."""
        return [self.cards[(rank + i) % len(self.cards)] for i in range(self.cards_per_rank)]


@dataclass(frozen=True)
class RankRequest:
    """Asks a rank to run one test."""

    name: str  # the test's id without its file
    shared_folder: Path
    probed: dict[str, str | None]  # so that the ranks need not probe the device again


@dataclass(frozen=True)
class Trouble:
    """A rank's report of anything but a pass. It is sent at once, before the test is torn down."""

    rank: int
    status: Status
    reason: str
    stack: str = ""
    #: True for an error that the loss of another rank could have caused.
    may_be_an_echo: bool = False


@dataclass(frozen=True)
class Done:
    """The rank has started, or has finished a test, and waits for a request."""

    collectives: int | None  # how many it has entered so far; None without a process group
    facts: dict[str, Any] = field(default_factory=dict)
