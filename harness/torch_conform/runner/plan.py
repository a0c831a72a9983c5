"""Which tests a run has, and how they are dealt into batches."""

import hashlib
import math
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from torch_conform.results import fallbacks
from torch_conform.results.records import Needs
from torch_conform.runner.history import LONG_TEST
from torch_conform.worker.protocol import PlannedTest, SourceFile

# Below this, a file's tests stay together unless they are slow, or prove so: `BatchJob.split_off`.
_FEWEST_TESTS_IN_A_PART = 250
# Slow tests are worth a process for so many seconds of them.
_SLOW_TEST, _SECONDS_IN_A_PART = 1.0, 30.0
_USES_DYNAMO = re.compile(rb"optim|compile|export|_dynamo|_inductor|checkpoint|_internal|triton")
_USES_TEST_BASE = re.compile(rb"^(from|import) torch\.testing\._internal", re.MULTILINE)


@dataclass(frozen=True)
class ListedFile:
    source: SourceFile
    tests: list[PlannedTest]
    digest: str
    seconds_to_list: float


@dataclass(frozen=True)
class CardDemand:
    """How many cards a test needs from the scheduler, and whether it needs them to itself."""

    fewest_cards: int = 1
    most_cards: int = 1
    alone: bool = False
    #: How many ranks it puts on the only card, or 0.
    sharing_ranks: int = 0
    #: It spends nearly all of its time in a compiler, and so seldom asks for a turn on the card.
    mostly_compiles: bool = False

    @property
    def workers(self) -> int:
        """How many of a card's workers it counts as."""
        return max(1, self.sharing_ranks)

    def admits(self, other: "CardDemand") -> bool:
        """Whether the other may use a card beside it."""
        return not self.alone or bool(self.sharing_ranks and other.mostly_compiles)


def demand_of(needs: Needs, cards: int) -> CardDemand:
    if needs.cards > cards:
        return CardDemand()  # any worker can say that it is skipped
    wanted = max(needs.cards, needs.ranks)
    # Ranks that must share a card wait for each other's turns on it, so others may take only a few.
    is_whole = needs.whole_card or needs.memory_gb > 0
    sharing_ranks = wanted if wanted > 1 and cards == 1 and not is_whole else 0
    return CardDemand(needs.cards, min(wanted, cards), wanted > 1 or is_whole, sharing_ranks)


def demands_of(tests: Sequence[PlannedTest], cards: int) -> dict[Needs, CardDemand]:
    """Each once: thousands of tests have the same few needs."""
    return {needs: demand_of(needs, cards) for needs in {test.needs for test in tests}}


def parts_of(
    tests: Sequence[PlannedTest],
    cards: int,
    slots: int,
    seconds_for: Callable[[PlannedTest], float] = lambda test: 0.0,
    seconds_of_the_run: float = math.inf,
) -> Iterator[tuple[CardDemand, list[PlannedTest]]]:
    """One file's tests in the groups that share a process."""
    # A part of more than a worker's share would still run when all else had ended.
    longest_part = max(seconds_of_the_run / slots, LONG_TEST)
    groups: dict[CardDemand, list[PlannedTest]] = defaultdict(list)
    demands = demands_of(tests, cards)
    for test in _in_running_order(tests):
        groups[demands[test.needs]].append(test)
    for demand, group in groups.items():
        if demand.alone:
            yield demand, group
            continue
        if all("compile" in test.needs.capabilities for test in group):
            demand = replace(demand, mostly_compiles=True)
        yield from ((demand, part) for part in _split(group, slots, seconds_for, longest_part))


def _split(
    tests: list[PlannedTest],
    slots: int,
    seconds_for: Callable[[PlannedTest], float],
    longest_part: float,
) -> Iterator[list[PlannedTest]]:
    """Into as many parts as their number or their time calls for."""
    seconds, most = sum(map(seconds_for, tests)), min(slots, len(tests))
    by_count = number_of_parts(len(tests), slots)
    by_share = min(most, math.ceil(seconds / longest_part))
    by_time = min(most, int(seconds / _SECONDS_IN_A_PART))
    if by_time > by_count and seconds > _SLOW_TEST * len(tests):
        parts = max(by_time, by_share)
        ordered = sorted(tests, key=lambda test: -max(seconds_for(test), LONG_TEST))
        # Dealt in turn, because the slowest are neighbours.
        return (ordered[first::parts] for first in range(parts))
    return _cut(tests, max(by_count, by_share), seconds_for)


def _cut(
    tests: list[PlannedTest], parts: int, seconds_for: Callable[[PlannedTest], float]
) -> Iterator[list[PlannedTest]]:
    """Runs of neighbours. But if there are several, the long tests are dealt to their heads."""
    long = [test for test in tests if parts > 1 and seconds_for(test) > LONG_TEST]
    long.sort(key=seconds_for, reverse=True)
    names = {test.name for test in long}
    rest = [test for test in tests if test.name not in names]
    size = math.ceil(len(rest) / parts)
    for index in range(parts):
        if part := long[index::parts] + rest[index * size : (index + 1) * size]:
            yield part


def number_of_parts(tests: int, slots: int) -> int:
    return max(1, min(slots, tests // _FEWEST_TESTS_IN_A_PART))


def probe_group(capability: str) -> str:
    """Capabilities of one group are probed in one process. Compiling takes seconds."""
    if capability == fallbacks.VISIBLE:  # a back end may announce only a process's first fallback
        return capability
    return next((kind for kind in ("compile", "triton") if capability.startswith(kind)), "")


def _in_running_order(tests: Sequence[PlannedTest]) -> Sequence[PlannedTest]:
    """The file's own order, unless it is a large one about operators.

    A back end loads or compiles an operator's kernels on first use, which should happen in one
    process. The hash parts operators of like name, which are of like cost.
    """
    if len(tests) < 2 * _FEWEST_TESTS_IN_A_PART or not all(test.ops for test in tests):
        return tests
    return sorted(tests, key=lambda test: zlib.crc32(min(test.ops).encode()))


def foundations_apart(files: Sequence[ListedFile]) -> tuple[list[ListedFile], list[ListedFile]]:
    """Splits the files into their foundation tests, on which all others depend, and the rest."""
    first, rest = (
        [replace(f, tests=[t for t in f.tests if t.needs.foundation is wanted]) for f in files]
        for wanted in (True, False)
    )
    return first, rest


def in_shard(test_id: str, shard: Sequence[int] | None) -> bool:
    """Whether the test is in the shard. Only its id counts, so a new test moves no other."""
    if shard is None:
        return True
    index, total = shard
    return int.from_bytes(hashlib.sha256(test_id.encode()).digest()[:8], "big") % total == index - 1


def preloads_for(files: Sequence[SourceFile]) -> tuple[tuple[str, ...], ...]:
    """Slow imports that these files seem to need. A wrong guess costs time, and nothing else."""
    sources = [file.path.read_bytes() for file in files]
    if not any(map(_USES_DYNAMO.search, sources)):
        return ((),)
    dynamo = ("torch._dynamo",)
    # PyTorch's test base changes global state, so only files that import it may inherit it.
    if all(map(_USES_TEST_BASE.search, sources)):
        return ((*dynamo, "torch.testing._internal.common_utils"), dynamo)
    return (dynamo,)
