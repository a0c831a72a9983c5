"""How a file's tests are dealt to processes, and those to a card."""

import threading
from itertools import groupby
from types import SimpleNamespace

import pytest

from torch_conform.results.records import Needs, Result, Status
from torch_conform.runner.batch import BatchJob
from torch_conform.runner.plan import CardDemand, parts_of
from torch_conform.runner.schedule import Job, Scheduler
from torch_conform.runner.stop import Stop
from torch_conform.worker.protocol import PlannedTest


def planned(kinds, operators):
    return [
        PlannedTest(f"test_{kind}[op{op}]", Needs(), ops=(f"op{op}.variant{kind % 2}", f"op{op}"))
        for kind in range(kinds)
        for op in range(operators)
    ]


def in_order(tests):
    return [test for _, part in parts_of(tests, cards=1, slots=4) for test in part]


def test_a_large_file_runs_operator_by_operator_and_loses_no_test():
    tests = planned(kinds=20, operators=50)
    groups = [list(group) for _, group in groupby(in_order(tests), key=lambda test: test.ops[1])]
    assert sorted(groups) == sorted(tests[op::50] for op in range(50))


@pytest.mark.parametrize("tests", [planned(9, 50), [*planned(20, 50), PlannedTest("t", Needs())]])
def test_any_other_file_keeps_its_order(tests):
    assert in_order(tests) == tests


def is_split_after(durations, tests_left, seconds_to_list):
    parts = []

    def results(seat, queue):
        for duration in durations:
            yield Result(queue.popleft().name, Status.PASS, seconds=duration)
        parts.append(batch.split_off())

    file = SimpleNamespace(source=SimpleNamespace(id="file"), seconds_to_list=seconds_to_list)
    runner = SimpleNamespace(file=file, demand=CardDemand(), results=results, overheads=[])
    batch = BatchJob(runner, planned(1, len(durations) + tests_left), lambda *_: None)
    batch.run(None)
    return parts != [None]


@pytest.mark.parametrize(("seconds", "is_split"), [(0.01, False), (5, True)])
def test_a_run_of_slow_tests_is_shared_though_all_before_were_quick(seconds, is_split):
    assert is_split_after([0.01] * 895 + [seconds] * 5, 100, seconds_to_list=10) is is_split


@pytest.mark.parametrize(
    ("durations", "is_split"),
    [([2], False), ([2, 0.2], False), ([2, 0.8], False), ([2, 2], True), ([30], True)],
)
def test_a_slow_first_test_counts_against_a_new_process_and_not_for_one(durations, is_split):
    assert is_split_after(durations, tests_left=10, seconds_to_list=3) is is_split


@pytest.mark.parametrize(
    ("seconds", "of_the_run", "parts"),
    [(0.5, 1000, 1), (0.5, 100, 3), (0.5, 60, 4), (0.05, 6, 1)],
)
def test_no_part_outlasts_a_workers_share_of_the_run_unless_it_is_short(seconds, of_the_run, parts):
    tests = planned(kinds=3, operators=40)
    dealt = [part for _, part in parts_of(tests, 1, 4, lambda test: seconds, of_the_run)]
    assert len(dealt) == parts
    assert sorted(test for part in dealt for test in part) == sorted(tests)


@pytest.mark.parametrize(("seconds", "parts"), [(0.5, 1), (8, 3), (100, 4)])
def test_slow_tests_are_dealt_in_turn_to_several_processes(seconds, parts):
    tests = planned(kinds=3, operators=4)
    dealt = [part for _, part in parts_of(tests, 1, 4, lambda test: seconds)]
    assert dealt == [tests[first::parts] for first in range(parts)]


def test_the_longest_of_slow_tests_start_first_each_in_a_process_of_its_own():
    tests = planned(kinds=3, operators=4)
    seconds = {tests[7].name: 40, tests[11].name: 80}
    dealt = [part for _, part in parts_of(tests, 1, 4, lambda test: seconds.get(test.name, 3))]
    assert [part[0] for part in dealt] == [tests[11], tests[7], tests[0], tests[1]]


@pytest.mark.parametrize("slots", [1, 4])
def test_a_large_files_long_tests_head_its_parts_and_a_single_part_keeps_its_order(slots):
    tests = in_order(planned(kinds=20, operators=50))
    seconds = {tests[-1].name: 80, tests[-2].name: 40, tests[300].name: 60}
    parts = [part for _, part in parts_of(tests, 1, slots, lambda test: seconds.get(test.name, 0))]
    heads = [tests[-1], tests[300], tests[-2]] if slots > 1 else []
    assert [part.pop(0) for part in parts[: len(heads)]] == heads
    assert [test for part in parts for test in part] == [t for t in tests if t not in heads]


NEEDS = {
    "eager": Needs(),
    "compile": Needs(("compile",)),
    "large compile": Needs(("compile",), memory_gb=1),
    "2 ranks": Needs(ranks=2),
    "3 ranks": Needs(ranks=3),
    "large ranks": Needs(ranks=2, memory_gb=1),
}


def first_on_the_card(names, slots, count):
    """The jobs that are on the card together before any has ended, with their shares of cores."""
    on_the_card, released = [], threading.Event()

    class Waiting(Job):
        def __init__(self, name):
            self.name = name
            ((self.demand, _),) = parts_of([PlannedTest("test", NEEDS[name])], 1, slots)

        def run(self, seat):
            if not released.is_set():
                on_the_card.append((self.name, seat.share_of_cores))
            assert released.wait(30)

    def release_a_turn_after_they_came():
        if seen:
            released.set()
        seen.extend(on_the_card[count - 1 :])

    seen = []
    site = SimpleNamespace(
        cards=[0], is_exclusive=False, is_local=True, report=SimpleNamespace(memory=None)
    )
    scheduler = Scheduler(site, slots, Stop(), print)
    jobs = scheduler.in_starting_order({Waiting(name): [1.0] for name in names})
    scheduler.run(jobs, release_a_turn_after_they_came)
    return sorted(on_the_card)


@pytest.mark.parametrize(
    ("names", "slots", "together"),
    [
        (["eager", "compile", "compile", "2 ranks"], 8, ["2 ranks", "compile", "compile"]),
        (["compile", "compile", "2 ranks", "3 ranks"], 4, ["3 ranks", "compile"]),
        (["2 ranks", "eager", "eager"], 8, ["eager", "eager"]),
        (["2 ranks", "eager", "compile"], 2, ["compile", "eager"]),
        (["large ranks", "compile"], 8, ["compile"]),
        (["2 ranks", "large compile"], 8, ["2 ranks"]),
    ],
)
def test_ranks_share_their_card_only_with_tests_that_compile(names, slots, together):
    assert [name for name, _ in first_on_the_card(names, slots, len(together))] == together


def test_ranks_have_all_cores_unless_something_compiles_beside_them():
    assert first_on_the_card(["2 ranks"], 8, 1) == [("2 ranks", 1)]
    assert first_on_the_card(["2 ranks", "compile"], 8, 2)[0] == ("2 ranks", 1 / 8)


def test_a_users_quick_tests_share_a_process_though_their_times_are_a_guess(project):
    in_turn = """
        import pytest
        done = []

        @pytest.mark.parametrize("n", range(150))
        def test_next(n):
            assert len(done) == n
            done.append(n)
    """
    assert project.write(test_a=in_turn).run(".", "-j2", "--reruns=0").code == 0
