"""A barrier among the programs of one launch, and the grid of programs that may use it.

A barrier is one int32. Bit 0 says that a wait ran out, bits 1-15 count arrivals, and the rest count
the times that it has opened. The arrivals of one round add up to exactly one opening, so it never
has to be cleared, which would take a launch of its own.
"""

from dataclasses import dataclass, field

import torch
import triton
import triton.language as tl

_EXPIRED = tl.constexpr(1)
_ARRIVAL = tl.constexpr(2)
_OPENING = tl.constexpr(1 << 16)
_SPACING = tl.constexpr(32)  # each team's barrier has a cache line of its own
_MOST_TEAMS = 1024


class BarrierError(RuntimeError):
    """The programs of a team did not all meet, so the results mean nothing."""


class DoesNotFitError(ValueError):
    """A launch needs more programs at once than the device is sure to hold."""


@triton.jit
def arrive(
    barriers: tl.tensor, team: tl.tensor, split: tl.tensor, SPLITS: tl.constexpr
) -> tl.tensor:
    """Publishes this program's stores to its team, and returns a ticket for `wait`."""
    tl.debug_barrier()  # one thread arrives for all of the program's threads
    share = tl.where(split == 0, _OPENING - (SPLITS - 1) * _ARRIVAL, _ARRIVAL)
    return tl.atomic_add(barriers + team * _SPACING, share, sem="release") & -_OPENING


@triton.jit
def wait(barriers: tl.tensor, team: tl.tensor, ticket: tl.tensor, patience: tl.tensor) -> None:
    """Returns once the whole team has arrived, or any of it has run out of patience."""
    barrier = barriers + team * _SPACING
    closed = ticket == ticket
    while closed & (patience > 0):
        closed = tl.atomic_add(barrier, 0, sem="acquire") & (-_OPENING | _EXPIRED) == ticket
        patience -= 1
    if closed:
        tl.atomic_or(barrier, _EXPIRED)
    tl.debug_barrier()


@dataclass
class Grid:
    """The programs that a device can run, and their barriers. Call `check` before trusting results.

    resident: how many programs are sure to run together. With None no program waits for another,
        and the phases on either side of a barrier are separate launches.
    patience: how often a program looks at a closed barrier before it gives up; about ten seconds'
        worth on a GPU. It is a count, so time in which another process has the card costs nothing.
    """

    device: torch.device
    resident: int | None
    patience: int = 2**24
    barriers: torch.Tensor = field(init=False, repr=False)
    #: The most terms that any launch so far has added one after another, for the error bound.
    chain: int = field(init=False, default=1)

    def __post_init__(self) -> None:
        self.barriers = torch.zeros(_MOST_TEAMS, _SPACING.value, dtype=torch.int32).to(self.device)

    def admit(self, splits: int, teams: int) -> None:
        if self.resident is not None and splits * teams > self.resident:
            raise DoesNotFitError(
                f"needs {splits * teams} resident programs; the device holds {self.resident}"
            )
        if teams > _MOST_TEAMS or splits * _ARRIVAL.value > _OPENING.value:
            raise DoesNotFitError(
                f"{teams} teams of {splits} programs are too many for the barriers"
            )

    def openings(self) -> int:
        """How many barriers the first team has passed, as counted on the device."""
        return int(self.barriers.cpu()[0, 0]) // int(_OPENING.value)

    def check(self) -> None:
        """Waits for the device, and raises if any barrier so far has failed."""
        for team, state in enumerate(self.barriers.cpu()[:, 0].tolist()):
            if state & _EXPIRED.value:
                raise BarrierError(
                    f"team {team} gave up at a grid barrier after {self.patience:,} tries: its "
                    "programs did not run together (see the adapter's compute_units), or an "
                    "atomic add did not reach the others"
                )
            if state % _OPENING.value:
                raise BarrierError(f"team {team}'s arrivals do not add up: an atomic add was lost")
