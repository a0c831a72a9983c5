"""Finds the rank that caused a failure, as against those that only waited for it."""

import linecache
import re
from collections.abc import Sequence
from dataclasses import dataclass

import pytest

from torch_conform.results.records import Status
from torch_conform.testing.outcomes import OutcomeError
from torch_conform.testing.ranks.messages import Trouble

_FRAME = re.compile(r'File "(.+)", line (\d+) in (.+)')
_TEST_MACHINERY = re.compile(
    r"/(_pytest|pluggy|unittest)/|<frozen runpy>"
    r"|/torch_conform/testing/(flags|parameters|ranks/(collectives|main|session))\.py"
)
_IN_A_COLLECTIVE = re.compile(r"/torch/distributed/|/torch/nn/parallel/|\.wait\(")


class RankError(OutcomeError, pytest.fail.Exception):  # type: ignore[misc, name-defined]
    """A failure on the ranks. Its message has their stacks, so pytest omits this process's."""

    def __init__(self, status: Status, message: str) -> None:
        pytest.fail.Exception.__init__(self, message, pytrace=False)
        self.status = status


@dataclass(frozen=True)
class RankLocation:
    """Where a rank was when time ran out."""

    rank: int
    finished: bool
    collectives: int  # how many it had entered
    stack: str

    @property
    def is_in_a_collective(self) -> bool:
        innermost_call = "".join(self.stack.splitlines()[-2:])
        return bool(_IN_A_COLLECTIVE.search(innermost_call))


def is_cause(trouble: Trouble) -> bool:
    return trouble.status is not Status.SKIP and not trouble.may_be_an_echo


def blame(troubles: Sequence[Trouble], world_size: int) -> RankError:
    """Returns the error for the first cause among `troubles`, which are in order of arrival."""
    failures = [trouble for trouble in troubles if trouble.status is not Status.SKIP]
    if not failures:
        skipping = sorted({trouble.rank for trouble in troubles})
        who = "" if len(skipping) == world_size else f"{_named(skipping)}: "
        return RankError(Status.SKIP, who + troubles[0].reason)
    first = next(filter(is_cause, failures), failures[0])
    later = [trouble for trouble in failures if trouble is not first]
    status = first.status
    if status is Status.UNSUPPORTED and any(t.status is Status.FAIL and is_cause(t) for t in later):
        status = Status.FAIL  # a declared gap must not hide a wrong result
    if any(t.rank == first.rank and t.status is Status.CRASH for t in later):
        status = Status.CRASH
    parts = [f"rank {first.rank}: {first.reason}", first.stack]
    parts += [f"Also rank {trouble.rank}: {trouble.reason}" for trouble in later]
    return RankError(status, "\n\n".join(filter(None, parts)))


def blame_for_hang(ranks: Sequence[RankLocation], seconds: float) -> RankError:
    fewest = min(rank.collectives for rank in ranks)
    finished = [rank.rank for rank in ranks if rank.finished]
    # On an accelerator a collective returns at once, and the rank waits later, in some copy. Its
    # stack does not show that, but it has entered more collectives than the rank that it waits for.
    waiting = [
        rank.rank
        for rank in ranks
        if not rank.finished and (rank.collectives > fewest or rank.is_in_a_collective)
    ]
    stuck = [rank.rank for rank in ranks if rank.rank not in (*finished, *waiting)]
    if stuck:
        headline = f"{_named(stuck)}: hung outside any collective"
    elif finished:
        headline = f"{_named(finished)}: finished, and left {_named(waiting)} in a collective"
    else:
        headline = "every rank waits in a collective"
    parts = [f"{headline}; stopped after {seconds:.3g} s"]
    for rank in sorted(ranks, key=lambda rank: rank.rank not in stuck):
        if not rank.finished:
            state = "was waiting in a collective" if rank.rank in waiting else "was not waiting"
            parts.append(f"Rank {rank.rank} {state}:\n{rank.stack or '  (it gave no stack)'}")
    return RankError(Status.TIMEOUT, "\n\n".join(parts))


def readable_stack(dump: str) -> str:
    """The main thread of a faulthandler dump, with its source lines and the innermost call last.

    Another thread's is kept too if the signal came from there, as from a backward pass.
    """
    threads = [thread for thread in dump.split("\n\n") if _FRAME.search(thread)]
    current = [thread for thread in threads[:-1] if "Current thread" in thread]
    lines = []
    for thread in threads[-1:] + current:
        for file, line, function in reversed(_FRAME.findall(thread)):
            if not _TEST_MACHINERY.search(file):
                source = linecache.getline(file, int(line)).strip()
                lines.append(f"  {file}:{line}: in {function}\n    {source}".rstrip())
    return "\n".join(lines) or dump.strip()


def _named(ranks: Sequence[int]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}"
