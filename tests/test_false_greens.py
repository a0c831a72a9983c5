"""A body that checked nothing, an error that nobody saw, and an entry that excuses too much."""

import threading
import time

import pytest

from torch_conform.testing import late_errors

BODIES = """
    import functools, numpy, pytest, torch, unittest
    import helper

    def plain(body):
        def call(*args): return body(*args)
        return call

    def dropping(body):
        @functools.wraps(body)
        def call(*args): body(*args)
        return call

    @dropping
    def test_dropped_generator(): yield 1 / 0
    @dropping
    async def test_dropped_coroutine(): assert False
    def test_returns_settings(): return {"bias": False}
    def test_returns_parameters(): return torch.nn.Linear(1, 1).parameters()

    class TestBodies(unittest.TestCase):
        def test_every_subtest_skips(self):
            for index in range(2):
                with self.subTest(index): self.skipTest("no such mode")
        def test_one_subtest_skips(self):
            for index in range(2):
                with self.subTest(index):
                    if index: self.skipTest("no such mode")
        async def test_async_generator(self): yield
        @plain
        async def test_hidden_coroutine(self): assert False
        @plain
        def test_hidden_generator(self): yield 1 / 0
        def test_is_still_a_method(self): assert self.test_is_still_a_method.__self__ is self
        def test_method_returns_false(self): return False

    class TestAwaited(unittest.IsolatedAsyncioTestCase):
        async def test_awaited_returns_false(self): return False
        async def test_awaited(self): pass

    def test_every_subtest_of_a_function_skips(subtests):
        with subtests.test(): pytest.skip("no such mode")
    def test_returns_an_iterator(): return map(helper.check, [1, 2])
    def test_returns_equal(): return torch.equal(torch.ones(2), torch.zeros(2))
    def test_returns_a_mask(): return torch.ones(2) == torch.tensor([1, 0])
    def test_returns_numpys_false(): return True, numpy.all(numpy.ones(2) == 0)
    def test_returns_a_loss(): return torch.zeros(())
    def test_asserts_in_a_helper(): helper.check(0)

    class Checked:
        def __del__(self): assert False, "in a finalizer"
    def test_finalizer(): Checked()
"""
LATE = """
    import _thread, atexit, threading, time
    def raise_later(): raise RuntimeError("too late")
    def fail_later(): time.sleep(1); assert False, "too late"
    def test_it(): {}
"""
LEFT_RUNNING = {
    "thread": "threading.Thread(target=fail_later).start()",
    "daemon": "threading.Thread(target=fail_later, daemon=True).start()",
    "timer": "threading.Timer(0.5, fail_later).start()",
    "raw_thread": "_thread.start_new_thread(fail_later, ()); time.sleep(0.1)",
    "exit_error": "atexit.register(raise_later)",
    "exit_handler": "atexit.register(fail_later)",
}
EXCUSED = """
    import pytest, torch, unittest

    class TestExcused(unittest.TestCase):
        def each(self, *messages):
            for message in messages:
                with self.subTest(message): assert False, message
        def test_only_known(self): self.each("off by one", "off by one again")
        def test_second_subtest(self): self.each("off by one", "memory is corrupt")
        def test_cleanup(self):
            self.addCleanup(lambda: {}["leaked handle"])
            self.each("off by one")
        def test_after_a_missing_kernel(self):
            with self.subTest(1): raise RuntimeError("memory is corrupt: not implemented for 'x'")
            self.each("off by one")
        def test_cut_short(self):
            torch.set_default_dtype(torch.float64)
            assert False, "off by one"

    class TestTearDown(unittest.TestCase):
        def tearDown(self): raise OSError("cannot free")
        def test_tear_down(self): assert False, "off by one"
"""
KNOWN = """
    [[known]]
    pattern = "test_excused.py::*"
    status = "fail"
    signature = "off by one"
    reason = "rounding"
"""
FILE_AND_TESTS = '["test_excused.py", "test_excused.py::*"]'


@pytest.fixture(scope="module")
def user(new_project):
    late = {f"test_late_{name}": LATE.format(body) for name, body in LEFT_RUNNING.items()}
    project = new_project().write(test_bodies=BODIES, test_excused=EXCUSED, **late)
    project.write(
        helper="def check(value): assert value == 1, 'not one'",
        test_idle=LATE.format(
            "threading.Thread(target=time.sleep, args=[999], daemon=True).start()"
        ),
    )
    project.write_file("known.toml", KNOWN)
    return project


@pytest.fixture(scope="module")
def run(user):
    arguments = (".", "--expect=known.toml", "--reruns=0")
    return user.run(*arguments, out="run", variables={"PYTHONOPTIMIZE": "1"})


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("test_every_subtest_skips", "skip", "every subtest was skipped: no such mode"),
        ("test_every_subtest_of_a_function_skips", "skip", "no such mode"),
        ("test_async_generator", "fail", "would pass without running"),
        ("test_hidden_coroutine", "fail", "would pass without running"),
        ("test_hidden_generator", "fail", "would pass without running"),
        ("test_dropped_generator", "fail", "would pass without running"),
        ("test_dropped_coroutine", "fail", "would pass without running"),
        ("test_returns_an_iterator", "fail", "would pass without running"),
        ("test_method_returns_false", "fail", "returned False"),
        ("test_awaited_returns_false", "fail", "returned False"),
        ("test_returns_equal", "fail", "returned False"),
        ("test_returns_a_mask", "fail", "returned False"),
        ("test_returns_numpys_false", "fail", "returned False"),
        ("test_asserts_in_a_helper", "fail", "not one"),
        ("test_finalizer", "fail", "Exception ignored"),
    ],
)
def test_a_body_that_checked_nothing_does_not_pass(run, name, status, words):
    assert run[name]["status"] == status
    assert words in run[name]["reason"]


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("test_awaited", []),
        ("test_is_still_a_method", []),
        ("test_returns_settings", ["returned a value, which nothing checks"]),
        ("test_returns_parameters", ["returned a value, which nothing checks"]),
        ("test_one_subtest_skips", ["some of its subtests were skipped"]),
        ("test_returns_a_loss", ["returned a value, which nothing checks"]),
    ],
)
def test_a_body_that_may_have_checked_something_passes(run, name, labels):
    assert (run[name]["status"], run[name].get("labels", [])) == ("pass", labels)


@pytest.mark.parametrize("name", LEFT_RUNNING)
def test_an_error_after_the_last_test_fails_the_file(run, name):
    fault = run[f"test_late_{name}.py"]
    assert (fault["status"], fault["expected"]) == ("fail", False)
    assert "too late" in fault["reason"]


def test_an_idle_daemon_is_no_fault(run):
    assert run.statuses("test_idle.py") == {"test_it": "pass"}


def test_bare_pytest_hears_of_a_late_error_and_refuses_to_drop_asserts(user):
    late = user.pytest("test_late_daemon.py", "--device=cpu")
    assert (late.code, "too late" in late.output) == (1, True)
    optimised = user.pytest("test_idle.py", "--device=cpu", variables={"PYTHONOPTIMIZE": "1"})
    assert (optimised.code, "remove `assert`" in optimised.output) == (2, True)


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("test_second_subtest", "memory is corrupt"),
        ("test_after_a_missing_kernel", "memory is corrupt"),
        ("test_cleanup", "leaked handle"),
        ("test_tear_down", "cannot free"),
    ],
)
def test_a_signed_entry_excuses_no_other_failure_of_its_test(run, name, other):
    assert not run[name]["expected"]
    assert other in "".join(run[name]["other_failures"])


@pytest.mark.parametrize("name", ["test_only_known", "test_cut_short"])
def test_a_signed_entry_excuses_its_own_failure_and_what_that_left_undone(run, name):
    assert (run[name]["status"], run[name]["expected"]) == ("fail", True)


def test_accept_signs_for_each_way_in_which_a_test_failed(user, run):
    user.command("accept", "run", "--expect=accepted.toml", "--reason=seen")
    both = ("--expect=known.toml", "--expect=accepted.toml")
    assert user.run("test_excused.py", *both, "--reruns=0").code == 0


def test_a_known_fault_of_a_file_excuses_no_second_one(project):
    tests = """
        import unittest
        class TestA(unittest.TestCase):
            @classmethod
            def tearDownClass(cls): raise ValueError("off by one")
            def test_it(self): assert False, "off by one"
        class TestB(unittest.TestCase):
            @classmethod
            def tearDownClass(cls): raise KeyError("something new")
            def test_it(self): assert False, "off by one"
    """
    project.write(test_excused=tests)
    project.write_file("known.toml", KNOWN.replace('"test_excused.py::*"', FILE_AND_TESTS))
    run = project.run(".", "--expect=known.toml", "--reruns=0", "-j1")
    assert run.code == 1
    assert "something new" in run["test_excused.py"]["known_failure_missed"]


def test_a_thread_is_waited_for_while_it_reports_its_error(monkeypatch):
    begun = threading.Event()
    monkeypatch.setattr(late_errors, "is_the_users", lambda path: False)
    reported = []

    def report(raised):
        begun.set()
        time.sleep(0.2)
        reported.append(raised.exc_type)

    monkeypatch.setattr(threading, "excepthook", report)
    threading.Thread(target=int, args=("x",), daemon=True).start()
    begun.wait(60)
    late_errors.wait_for_threads()
    assert reported == [ValueError]
