"""`--budget`: chooses the most valuable tests that fit in a given time.

A test is worth what it adds to those chosen before it: an operator, a direction, a kind of input
or a dtype that they lack. It is worth more if real models call its operator, and less the more time
its file has had, since each file finds faults of its own. The plan takes the most worth for each
second, until the time is spent.
"""

import heapq
import zlib
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from operator import itemgetter

from torch_conform.locations import CALLS_SUFFIX, RECORDINGS
from torch_conform.results import recordings
from torch_conform.results.records import Needs, file_of, function_of
from torch_conform.results.subjects import OPERATOR_FILE, dtype_of, operators_for, subject_of
from torch_conform.results.text import counted
from torch_conform.runner import plan
from torch_conform.runner.history import (
    LISTING,
    PROBING,
    PROCESS,
    SECONDS_ROUND_A_TEST,
    STARTING,
    WARMING,
    History,
)
from torch_conform.worker.protocol import PlannedTest

_SECONDS_FOR_A_PROCESS = 0.1
_SECONDS_TO_PLAN_A_TEST = 5e-5
_LEAST_SHARE_FOR_TESTS = 0.25
# No test may take more than this share of the time, since the others would end long before it.
_LONGEST_SHARE = 0.5
# A file that has had this share of the time counts as one repeat of each of its tests.
_USUAL_SHARE = 0.1
_SHARES = {OPERATOR_FILE: 0.5}  # it has nearly all of a port's kernels
_TIMES_FOR_A_MODELS_OPERATOR = 16
_WORKERS_TO_SPARE = 8

#: The lowest is planned first.
_Rank = tuple[bool, float, int]


@dataclass(frozen=True)
class Choice:
    ids: set[str]
    statement: str


@dataclass(frozen=True, slots=True)
class _Candidate:
    id: str
    seconds: float
    #: Workers that it keeps from other tests.
    workers: int
    #: What is paid once for all tests that need it, each with its cost in seconds of one worker.
    overheads: tuple[tuple[Hashable, float], ...]
    #: What it tests, each with its worth to a plan that lacks it.
    features: tuple[tuple[Hashable, float], ...]
    is_a_must: bool


def probes_ahead(workers: int) -> bool:
    """Whether the slow probes run beside the listing, though the plan may not need them."""
    return workers >= _WORKERS_TO_SPARE


def choose(
    files: Sequence[plan.ListedFile], seconds: float, history: History, workers: int, cards: int
) -> Choice:
    """The same files, history and workers always give the same choice."""
    listing = [history.seconds_for_step(LISTING.format(file.source.id)) for file in files]
    if probes_ahead(workers):
        needs = {test.needs for file in files for test in file.tests}
        listing += map(history.seconds_for_step, set().union(*map(_slow_probes, needs)))
    before = history.seconds_for_step(STARTING) + max(sum(listing) / workers, *listing, 0)
    before += history.seconds_for_step(PROBING.format(""))
    before += _SECONDS_TO_PLAN_A_TEST * sum(len(file.tests) for file in files)
    for_tests = max(seconds - before, _LEAST_SHARE_FOR_TESTS * seconds)
    candidates = [each for file in files for each in _candidates(file, history, workers, cards)]
    chosen, spent = _most_valuable(candidates, for_tests, workers)
    estimated = sum(id not in history.tests and id not in history.skipped for id in chosen)
    statement = (
        f"--budget {seconds:g}s planned {len(chosen):,} of {counted(len(candidates), 'test')}, for "
        f"about {before + spent / workers:.0f} s with {counted(workers, 'worker')}, of which "
        f"{before:.0f} s go to starting and listing"
    )
    if estimated:
        statement += (
            f". The times of {estimated:,} are estimates: a run without --budget records them"
        )
    return Choice(chosen, statement)


def _most_valuable(
    candidates: Sequence[_Candidate], seconds: float, workers: int
) -> tuple[set[str], float]:
    """The ids, and the seconds of one worker that they take."""
    by_file = defaultdict(list)
    for candidate in candidates:
        by_file[file_of(candidate.id)].append(candidate)
    paid: set[Hashable] = set()
    chosen: set[str] = set()
    spent = 0.0
    # Under a compiler, say, an operator is another kernel. So each file counts its own repeats.
    offers = [
        _best_first(each, chosen, _SHARES.get(file, _USUAL_SHARE) * seconds * workers)
        for file, each in by_file.items()
    ]
    for _, candidate in heapq.merge(*offers, key=itemgetter(0)):
        unpaid = {name: cost for name, cost in candidate.overheads if name not in paid}
        cost = candidate.seconds * candidate.workers + sum(unpaid.values())
        is_too_long = candidate.seconds > _LONGEST_SHARE * seconds and workers > 1
        if spent + cost <= seconds * workers and not is_too_long:
            chosen.add(candidate.id)
            paid.update(unpaid)
            spent += cost
    if candidates and not chosen:  # a run of no tests would say nothing
        quickest = min(candidates, key=lambda each: (not each.features, each.seconds, each.id))
        return {quickest.id}, quickest.seconds
    return chosen, spent


def _best_first(
    candidates: Sequence[_Candidate], chosen: Container[str], seconds_for_a_repeat: float
) -> Iterator[tuple[_Rank, _Candidate]]:
    """Offers one file's tests. One that is then in `chosen` lowers the worth of the rest."""
    covered: Counter[Hashable] = Counter()
    repeats = 0.0

    def rank(candidate: _Candidate, repeats_of_all: float = 0.0) -> _Rank:
        worth = sum(_repeated(each, covered[name]) for name, each in candidate.features)
        rate = worth / (candidate.seconds * candidate.workers)
        # The hash breaks ties evenly. The order of the ids would favour the start of the alphabet.
        tie = zlib.crc32(candidate.id.encode())
        return not candidate.is_a_must, -_repeated(rate, repeats_of_all), tie

    queue = [(rank(candidate), index) for index, candidate in enumerate(candidates)]
    heapq.heapify(queue)
    while queue:
        _, index = heapq.heappop(queue)
        candidate = candidates[index]
        # A test's worth only falls, so one that still leads the queue is the best.
        if queue and (now := rank(candidate)) > queue[0][0]:
            heapq.heappush(queue, (now, index))
            continue
        yield rank(candidate, repeats), candidate
        if candidate.id in chosen:
            covered.update(name for name, _ in candidate.features)
            repeats += candidate.seconds * candidate.workers / seconds_for_a_repeat


def _repeated(worth: float, repeats: float) -> float:
    return worth / (1 + repeats) ** 2


def _candidates(
    file: plan.ListedFile, history: History, workers: int, cards: int
) -> Iterator[_Candidate]:
    demands = plan.demands_of(file.tests, cards)
    blocked = {each: max(1, workers // cards) if each.alone else 1 for each in demands.values()}
    openings = {each: _opening(file, each, history, workers) * blocked[each] for each in blocked}
    for test in file.tests:
        test_id, demand = f"{file.source.id}::{test.name}", demands[test.needs]
        is_skipped = test_id in history.skipped or test.needs.cards > cards
        probes = () if probes_ahead(workers) else _slow_probes(test.needs)
        yield _Candidate(
            test_id,
            (0 if is_skipped else history.seconds_for_test(test_id)) + SECONDS_ROUND_A_TEST,
            blocked[demand],
            # Every worker waits for the probes.
            (
                ((file.source.id, demand), openings[demand]),
                *((each, workers * history.seconds_for_step(each)) for each in probes),
            ),
            () if is_skipped else tuple(_features(test_id, test)),
            is_a_must=test.needs.foundation or test_id in history.failed,
        )


def _opening(
    file: plan.ListedFile, demand: plan.CardDemand, history: History, workers: int
) -> float:
    """The seconds that go on the processes for those of a file's tests that have this demand."""
    name = file.source.id
    parts = 1 if demand.alone else plan.number_of_parts(len(file.tests), workers)
    # The worker that listed the file runs its first part. Each other one imports it again.
    importing = history.seconds_for_step(LISTING.format(name)) * (parts - 1) / parts
    process = history.seconds_for_step(PROCESS.format(name), _SECONDS_FOR_A_PROCESS + importing)
    return parts * (process + history.seconds_for_step(WARMING.format(name)))


def _slow_probes(needs: Needs) -> set[str]:
    """As steps of the run."""
    return set(map(PROBING.format, filter(None, map(plan.probe_group, needs.capabilities))))


def _features(test_id: str, test: PlannedTest) -> Iterator[tuple[Hashable, float]]:
    function = function_of(test_id)
    yield function, 8
    subject = subject_of(test_id)
    if op := subject.op if subject else min(test.ops, default=""):
        dtype = subject.dtype if subject else dtype_of(test.name)
        kernel = op, bool(subject and subject.backward)  # the backward pass is another kernel
        is_used = op.startswith("llm.") or op in _operators_of_models()
        times = _TIMES_FOR_A_MODELS_OPERATOR if is_used else 1
        yield kernel, 8 * times
        yield (kernel, function), 2 * times
        yield (kernel, dtype), times
        yield (function, dtype), 1
    else:
        for parameter in test.name.partition("[")[2].removesuffix("]").split("-"):
            yield (function, parameter), 1


@cache
def _operators_of_models() -> set[str]:
    """Those that the shipped recordings call."""
    calls = (call for path in RECORDINGS.glob(f"*{CALLS_SUFFIX}") for call in recordings.read(path))
    kernels = {"::".join(call.op.split(".")[:2]) for call in calls}
    return {name for kernel in kernels for name in operators_for(kernel)}
