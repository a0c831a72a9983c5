"""`MultiRankTestCase` with real ranks, on the CPU with gloo. They start slowly, so runs are few."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

RUN_TESTS = Path(__file__).parents[1] / "run_tests.py"

HEAD = """
import atexit, ctypes, os, pathlib, signal, time, unittest
import psutil, pytest, torch, torch.distributed as dist
from torch_conform import MultiRankTestCase, environment, parametrize, randn, reference
from torch_conform.results import facts

HERE = pathlib.Path(__file__).parent

def note(name, text):
    with open(HERE / name, "a") as file:
        print(text, file=file)

def of_every_rank(value):
    values = [None, None]
    dist.all_gather_object(values, value)
    return values
"""

SCENARIOS = """
@environment(SET_BY_THE_CLASS="1")
class TestHealthy(MultiRankTestCase):
    @classmethod
    def setUpClass(cls):
        cls.size = dist.get_world_size()

    def setUp(self):
        note("pids", os.getpid())
        self.ranks = of_every_rank(self.rank)

    def tearDown(self):
        print("torn down")
        note("torn_down", self.rank)

    @parametrize(dtype=[torch.float32])
    def test_has_what_any_test_has(self, dtype):
        assert (self.size, self.ranks) == (2, [0, 1])
        assert os.environ["SET_BY_THE_CLASS"] == "1"
        assert not torch.backends.cudnn.allow_tf32
        x = randn(99, dtype=dtype)
        note("draws", x[0].item())
        if self.rank == 1:
            self.assertEqual(x.sum(), reference(torch.sum, x))
            facts.label("from rank 1")

    def test_uses_loopback_only(self):
        addresses = {c.laddr.ip for c in psutil.Process().net_connections()}
        assert addresses and addresses <= {"127.0.0.1", "::1"}

    def test_skips(self):
        self.skipTest("not today")

    @unittest.expectedFailure
    def test_passes_unexpectedly(self):
        pass


class TestFaults(MultiRankTestCase):
    def setUp(self):
        note("pids", os.getpid())

    def tearDown(self):
        dist.barrier()

    def rank_1(self, fault):
        print("about to meet")
        if self.rank == 1:
            fault()
        dist.all_reduce(torch.ones(4))

    def meet(self):
        assert "SET_BY_THE_CLASS" not in os.environ
        assert of_every_rank(self.rank) == [0, 1]

    test_0_passes = test_2_passes = test_4_passes = test_6_passes = test_8_passes = meet

    def test_1_raises(self):
        self.rank_1(lambda: {}["lost key"])

    def test_3_is_killed(self):
        self.rank_1(lambda: os.kill(os.getpid(), signal.SIGKILL))

    def test_5_exits(self):
        self.rank_1(lambda: os._exit(0))

    @pytest.mark.timeout(10)
    def test_7_hangs(self):
        self.rank_1(lambda: time.sleep(600))

    def test_9_lacks_an_operator(self):
        self.rank_1(lambda: torch.ones(2, dtype=torch.int32).softmax(0))


class TestOneRank(MultiRankTestCase):
    world_size = 1

    def test_a_leaks_state(self):
        torch.set_grad_enabled(False)

    def test_b_crashes_at_exit(self):
        atexit.register(ctypes.string_at, 0)
"""

FUSSY_ADAPTER = """
import os, torch
from torch_conform import Adapter

class Fussy(Adapter):
    device_type, collective_backend = "cpu", "gloo"

    def device(self, card):
        return torch.device("cpu")

    def start(self):
        if os.environ.get("SHARER") == "1":
            raise RuntimeError("the card is busy")

    def shared_card_environment(self, rank):
        return {"SHARER": str(rank)} if rank < 2 else None
"""


def run(folder, source, device="cpu"):
    """The results by the test's name, from the real runner."""
    (folder / "test_inner.py").write_text(HEAD + source)
    options = ["--device", device, "-j1", "--reruns=0", "--out=run"]
    command = [sys.executable, RUN_TESTS, "test_inner.py", *options]
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900)
    assert finished.returncode == 1, finished.stdout + finished.stderr
    tests = json.loads((folder / "run" / "results.json").read_text())["tests"]
    return {test["id"].rpartition("::")[2]: test for test in tests}


def noted(folder, name):
    return (folder / name).read_text().split() if (folder / name).exists() else []


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition):
    deadline = time.monotonic() + 300
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="module")
def results(folder):
    return run(folder, SCENARIOS)


def test_a_rank_has_the_seed_flags_and_hooks_of_any_test(results, folder):
    assert results["test_has_what_any_test_has[float32]"]["status"] == "pass"
    first, second = noted(folder, "draws")
    assert first == second
    assert sorted(noted(folder, "torn_down")) == ["0"] * 4 + ["1"] * 4


def test_facts_come_back(results):
    result = results["test_has_what_any_test_has[float32]"]
    assert result["labels"] == ["ranks shared a card", "from rank 1"]
    assert 0 < result["bound_used"] <= 1


@pytest.mark.parametrize(
    ("name", "status", "reason", "in_stack"),
    [
        ("test_uses_loopback_only", "pass", "", ""),
        ("test_skips", "skip", "not today", ""),
        ("test_1_raises", "fail", "rank 1: KeyError: 'lost key'", '{}["lost key"]'),
        ("test_3_is_killed", "crash", "rank 1: was killed by SIGKILL", ""),
        ("test_5_exits", "crash", "rank 1: exited with code 0", "os._exit(0)"),
        ("test_7_hangs", "timeout", "rank 1: hung outside any collective", "time.sleep(600)"),
        ("test_9_lacks_an_operator", "unsupported", "rank 1: NotImplementedError", "softmax"),
        ("test_a_leaks_state", "fail", "rank 0: the test left state changed: grad mode", ""),
        (
            "test_b_crashes_at_exit",
            "crash",
            "shut down, rank 0: was killed by SIGSEGV",
            "string_at",
        ),
    ],
)
def test_the_outcome_names_the_rank_at_fault(results, name, status, reason, in_stack):
    result = results[name]
    assert result["status"] == status
    assert reason in result["reason"]
    assert in_stack in result.get("detail", "")


def test_an_expected_failure_that_passes_is_unexpected(results):
    assert not results["test_passes_unexpectedly"]["expected"]


def test_a_hang_shows_where_the_others_waited(results):
    waiting = results["test_7_hangs"]["detail"].partition("Rank 0 was waiting in a collective")[2]
    assert "dist.all_reduce(torch.ones(4))" in waiting


def test_the_test_after_a_failure_passes(results):
    assert {results[f"test_{number}_passes"]["status"] for number in (0, 2, 4, 6, 8)} == {"pass"}


def test_output_comes_back_even_from_a_killed_rank(results):
    assert results["test_3_is_killed"]["output"].count("[rank 1] about to meet") == 1


def test_ranks_are_kept_until_a_failure_and_none_is_left(results, folder):
    pids = set(noted(folder, "pids"))
    assert len(pids) == 2 * 5  # one pair up to each of the five failures
    assert not any(map(is_running, pids))


def test_the_adapter_decides_whether_ranks_can_share_and_start(tmp_path):
    (tmp_path / "fussy.py").write_text(FUSSY_ADAPTER)
    source = """
class TestTwo(MultiRankTestCase):
    def test_two(self): pass

class TestThree(MultiRankTestCase):
    world_size = 3
    def test_three(self): pass
"""
    results = run(tmp_path, source, device="fussy.py")
    assert results["test_two"]["status"] == "fail"
    assert results["test_two"]["reason"].startswith("rank 1: could not start")
    assert "the card is busy" in results["test_two"]["reason"]
    assert results["test_three"]["status"] == "skip"
    assert results["test_three"]["reason"] == "needs 3 cards: gloo ranks cannot share one"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can end a rank that holds the GIL")
def test_ranks_end_when_the_process_of_the_test_is_killed(tmp_path):
    source = """
class TestStuck(MultiRankTestCase):
    world_size = 1

    def test_holds_the_interpreter_lock(self):
        note("pids", os.getpid())
        ctypes.PyDLL(None).sleep(600)
"""
    (tmp_path / "test_inner.py").write_text(HEAD + source)
    # Bare pytest: the runner would clear up after it.
    command = [sys.executable, "-m", "pytest", "-ptorch_conform.testing.standalone", "--device=cpu"]
    variables = {"PYTHONPATH": str(RUN_TESTS.with_name("harness")), "TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | variables) as process:
        eventually(lambda: noted(tmp_path, "pids") or process.poll() is not None)
        process.kill()
    (pid,) = noted(tmp_path, "pids")
    assert eventually(lambda: not is_running(pid))
