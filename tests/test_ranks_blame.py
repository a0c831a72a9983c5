"""The rules of blame, in orders of events that real ranks give only by chance."""

from pathlib import Path

import pytest

from torch_conform import MultiRankTestCase
from torch_conform.options import DeviceChoice, Selection
from torch_conform.results.records import Status
from torch_conform.testing.ranks.blame import RankLocation, blame, blame_for_hang
from torch_conform.testing.ranks.messages import RankPlan, Trouble

ECHO = Trouble(0, Status.FAIL, "Connection closed by peer", may_be_an_echo=True)
SKIP = Trouble(0, Status.SKIP, "no")
WRONG = Trouble(1, Status.FAIL, "wrong")
IN_WAIT, IN_COPY = "test_x.py:3: in test\n  handle.wait()", "test_x.py:4: in test\n  x.cpu()"


def headline(error):
    return error.status, str(error).partition("\n")[0]


@pytest.mark.parametrize(
    ("troubles", "status", "reason"),
    [
        ([ECHO, Trouble(1, Status.CRASH, "died")], Status.CRASH, "rank 1: died"),
        ([ECHO, WRONG], Status.FAIL, "rank 1: wrong"),
        ([ECHO], Status.FAIL, "rank 0: Connection closed by peer"),
        ([WRONG, Trouble(0, Status.CRASH, "aborted")], Status.FAIL, "rank 1: wrong"),
        ([WRONG, Trouble(1, Status.CRASH, "unusable")], Status.CRASH, "rank 1: wrong"),
        ([SKIP, WRONG], Status.FAIL, "rank 1: wrong"),
        ([SKIP], Status.SKIP, "rank 0: no"),
        ([SKIP, Trouble(1, Status.SKIP, "no")], Status.SKIP, "no"),
        ([Trouble(0, Status.UNSUPPORTED, "no such op"), WRONG], Status.FAIL, "rank 0: no such op"),
    ],
)
def test_the_first_cause_is_blamed(troubles, status, reason):
    assert headline(blame(troubles, world_size=2)) == (status, reason)


@pytest.mark.parametrize(
    ("ranks", "reason"),
    [
        ([(False, 5, IN_COPY), (False, 4, IN_COPY)], "rank 1: hung outside any collective"),
        ([(False, 0, IN_WAIT), (False, 0, ""), (False, 0, IN_COPY)], "ranks 1, 2: hung outside"),
        ([(False, 5, IN_WAIT), (True, 4, "")], "rank 1: finished, and left rank 0 in a collective"),
        ([(False, 5, IN_WAIT), (False, 5, IN_WAIT)], "every rank waits in a collective"),
    ],
)
def test_a_hang_is_blamed_on_the_ranks_that_were_not_waiting(ranks, reason):
    error = blame_for_hang([RankLocation(rank, *state) for rank, state in enumerate(ranks)], 9)
    assert error.status is Status.TIMEOUT
    assert str(error).startswith(reason)


@pytest.mark.parametrize(
    ("cards", "each", "given", "shared"),
    [
        ((2, 5), 1, [[2], [5]], False),
        ((2, 5), 2, [[2, 5], [5, 2]], False),
        ((3,), 1, [[3]] * 2, True),
    ],
)
def test_each_rank_gets_a_card_of_its_own_where_there_are_enough(cards, each, given, shared):
    plan = RankPlan(Path(), 2, DeviceChoice(), Selection(), cards, each, ())
    assert [plan.cards_of(rank) for rank in range(2)] == given
    assert plan.ranks_share_cards is shared


@pytest.mark.parametrize("world_size", [0, "2", 2.0])
def test_a_bad_world_size_is_refused(world_size):
    with pytest.raises(ValueError, match="world_size must be"):
        type("TestBad", (MultiRankTestCase,), {"world_size": world_size})
