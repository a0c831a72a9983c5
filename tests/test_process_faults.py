"""Whatever a test does to its process, it gets one true result and the others still run."""

from pathlib import Path

import pytest
from project import has_ended

from torch_conform.results.records import Needs
from torch_conform.runner.supervise import limit_for
from torch_conform.worker.protocol import PlannedTest, SourceFile

PRELUDE = """
    import atexit, ctypes, os, signal, subprocess, sys, threading, time, pytest
    from pathlib import Path

    def hang_in_c():
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        ctypes.PyDLL(None).sleep(1000)
"""
# Each is a body, the status that it earns, and words of the reason.
FAULTS = {
    "segfault": ("ctypes.string_at(0)", "crash", "SIGSEGV"),
    "abort": ("os.abort()", "crash", "SIGABRT"),
    "os_exit": ("os._exit(0)", "crash", "exited with code 0"),
    "sys_exit": ("sys.exit(0)", "fail", "SystemExit"),
    "sigkill": ("os.kill(os.getpid(), signal.SIGKILL)", "crash", "SIGKILL"),
    "python_hang": ("time.sleep(1000)", "timeout", "no end after 3 s"),
    "c_hang": ("hang_in_c()", "timeout", "no end after 3 s"),
    "stopped": ("os.kill(os.getpid(), signal.SIGSTOP)", "timeout", "no end after 3 s"),
    "interrupt": ("raise KeyboardInterrupt", "fail", "KeyboardInterrupt"),
    "pytest_exit": ("pytest.exit('bye', 0)", "fail", "bye"),
    "closed_files": ("os.closerange(3, 1000)", "crash", ""),
    "thread": ("(t := threading.Thread(target=lambda: 1 / 0)).start(); t.join()", "fail", ""),
}
FILE_FAULTS = {
    "test_import_segfault": ("ctypes.string_at(0)", "crash", "while the file was imported"),
    "test_import_exit": ("os._exit(0)", "crash", "while the file was imported"),
    "test_import_sys_exit": ("sys.exit(0)", "fail", "SystemExit"),
    "test_import_error": ("import no_such_module", "fail", "no_such_module"),
    "test_syntax_error": ("def (", "fail", "SyntaxError"),
    "test_exit_abort": ("atexit.register(os.abort)", "crash", "at exit"),
    "test_exit_code": ("atexit.register(os._exit, 7)", "crash", "code 7"),
    "test_exit_hang": ("atexit.register(time.sleep, 1000)", "timeout", "at exit"),
    "test_exit_in_c": (
        "(c := ctypes.CDLL(None))['__cxa_atexit'](c.abort, 0, 0)",
        "crash",
        "at exit",
    ),
}


@pytest.fixture(scope="module")
def run(new_project):
    project = new_project()
    tests = "".join(
        f"\n    def test_{name}(): {body}\n    def test_after_{name}(): pass\n"
        for name, (body, _, _) in FAULTS.items()
    )
    project.write(
        test_bodies=PRELUDE + tests,
        **{
            name: f"{PRELUDE}\n    {statement}\n    def test_it(): pass\n"
            for name, (statement, _, _) in FILE_FAULTS.items()
        },
        test_fixtures=PRELUDE
        + """
    @pytest.fixture
    def crashes(): os.abort()
    @pytest.fixture
    def hangs(): time.sleep(1000)
    @pytest.fixture
    def exits_afterwards():
        yield
        os._exit(0)
    def test_crashing_fixture(crashes): pass
    def test_hanging_fixture(hangs): pass
    def test_failure_then_exit(exits_afterwards): assert 1 == 2
    def test_after_fixtures(): pass
    """,
        test_children=PRELUDE
        + """
    SLEEP = [sys.executable, "-c", "import time; time.sleep(1000)"]
    def test_leaves_a_child(): Path("plain.pid").write_text(str(subprocess.Popen(SLEEP).pid))
    def test_leaves_a_daemon():
        if os.fork() == 0:
            Path("daemon.pid").write_text(str(subprocess.Popen(SLEEP, start_new_session=True).pid))
            os._exit(0)
        os.wait()
    def test_fork_returns():
        if pid := os.fork():
            os.waitpid(pid, 0)
    def test_child_outlives_timeout():
        Path("timeout.pid").write_text(str(subprocess.Popen(SLEEP, start_new_session=True).pid))
        time.sleep(1000)
    """,
        test_slow_import="import time; time.sleep(4)\ndef test_after_a_slow_import(): pass",
        test_own_limit="""
            import time, pytest
            @pytest.mark.timeout(60)
            def test_with_its_own_limit(): time.sleep(3.5)
        """,
        test_exit_handler="""
            import atexit, pathlib
            atexit.register(pathlib.Path("handler-ran").touch)
            def test_with_a_handler(): pass
        """,
        test_empty="def helper(): pass",
        test_forgets_run_tests="""
            from torch_conform import TestCase
            class TestForgotten(TestCase):
                def test_fails(self): self.fail("it ran")
        """,
    )
    return project.run(".", "--timeout", "3", "--reruns", "0", "-j", "4")


@pytest.mark.parametrize("name", FAULTS)
def test_the_guilty_test_is_named_and_the_next_one_passes(run, name):
    _, status, words = FAULTS[name]
    test = run[f"test_{name}"]
    assert (test["status"], test["expected"]) == (status, False)
    assert words in test["reason"]
    assert run[f"test_after_{name}"]["status"] == "pass"


@pytest.mark.parametrize("name", ["segfault", "abort", "python_hang", "c_hang"])
def test_the_python_stack_is_shown(run, name):
    assert f"in test_{name}" in run[f"test_{name}"]["detail"]
    assert " at test_bodies.py:" in run[f"test_{name}"]["reason"]


@pytest.mark.parametrize("name", FILE_FAULTS)
def test_a_fault_outside_any_test_is_the_files(run, name):
    _, status, words = FILE_FAULTS[name]
    assert run[f"{name}.py"]["status"] == status
    assert words in run[f"{name}.py"]["reason"]
    if "exit_" in name:
        assert run[f"{name}.py::test_it"]["status"] == "pass"


def test_a_fixtures_fault_is_its_tests(run):
    assert run.statuses("test_fixtures.py") == {
        "test_crashing_fixture": "crash",
        "test_hanging_fixture": "timeout",
        "test_failure_then_exit": "crash",
        "test_after_fixtures": "pass",
    }
    assert "assert 1 == 2" in run["test_failure_then_exit"]["reason"]


def test_children_are_ended(run):
    assert list(run.statuses("test_children.py").values()) == ["pass", "pass", "pass", "timeout"]
    for kind in ("plain", "daemon", "timeout"):
        assert has_ended((run.folder.parent / f"{kind}.pid").read_text())


def test_only_a_tests_own_time_counts_against_its_own_limit(run):
    assert run["test_after_a_slow_import"]["status"] == "pass"
    assert run["test_with_its_own_limit"]["status"] == "pass"


def test_a_files_exit_handlers_run(run):
    assert (run.folder.parent / "handler-ran").exists()


def test_a_file_without_tests_fails(run):
    assert (run["test_empty.py"]["status"], run["test_empty.py"]["expected"]) == ("fail", False)


def test_a_file_that_forgets_run_tests_still_runs(run):
    assert run["test_fails"]["reason"] == "it ran"


def test_the_run_is_complete_and_red(run):
    assert (run.code, run.report["complete"]) == (1, True)


def test_a_hang_on_import_is_the_files(project):
    project.write(
        test_hangs="import time\ntime.sleep(1000)",
        test_in_c=f"{PRELUDE}\n    hang_in_c()",
    )
    run = project.run(".", "--import-timeout", "5", "-j", "2")
    assert run.statuses() == {"test_hangs.py": "timeout", "test_in_c.py": "timeout"}
    assert "at test_hangs.py:2" in run["test_hangs.py"]["reason"]


def test_fresh_interpreters_give_the_same_protection(project):
    project.write(
        test_a=PRELUDE
        + """
    def test_crash(): ctypes.string_at(0)
    def test_pass(): atexit.register(os.abort)
    """
    )
    run = project.run(".", "--isolation", "exec", "--reruns", "0")
    assert run.report["device"]["isolation"] == "exec"
    assert run.statuses() == {"test_a.py": "crash", "test_crash": "crash", "test_pass": "pass"}


def test_a_test_that_kills_the_fork_server_costs_only_itself(project):
    project.write(
        test_a=PRELUDE
        + """
    def test_kills(): os.kill(os.getppid(), signal.SIGKILL); time.sleep(1000)
    def test_after(): pass
    """
    )
    run = project.run(".", "--reruns", "0")
    assert run.statuses() == {"test_kills": "crash", "test_after": "pass"}


def test_a_test_that_vanishes_between_imports_fails(project):
    project.write(
        test_a="""
        import os, pathlib
        def test_crash(): pathlib.Path("crashed").touch(); os._exit(1)
        if not os.path.exists("crashed"):
            def test_vanishes(): pass
        """
    )
    run = project.run(".", "--reruns", "0")
    assert run.statuses() == {"test_a.py": "fail", "test_crash": "crash", "test_vanishes": "fail"}
    assert "vanished" in run["test_vanishes"]["reason"]


def test_a_run_in_which_everything_was_skipped_concludes_nothing(project):
    project.write(
        test_a="import pytest\ndef test_skipped(): pytest.skip('not today')",
        test_b="import pytest\npytest.importorskip('no_such_module')",
    )
    run = project.run(".")
    assert run.code == 3
    assert run.statuses() == {"test_skipped": "skip", "test_b.py": "skip"}
    assert "1  not today" in run.output


@pytest.mark.parametrize(
    ("arguments", "seconds"),
    [((), 300), (("--level=full",), 1800), (("--level=full", "--timeout=50"), 50)],
)
def test_the_full_level_has_a_longer_limit_unless_one_is_given(project, arguments, seconds):
    source = f"""
        import os
        def test_a(): assert float(os.environ["TORCH_CONFORM_TIMEOUT"]) == {seconds}
    """
    assert project.write(test_a=source).run(".", "-j1", *arguments).code == 0


@pytest.mark.parametrize(
    ("shipped", "usual", "limit"), [(False, 2000, 900), (True, 2000, 2000), (True, 50, 900)]
)
def test_a_slow_host_can_lift_a_shipped_tests_own_limit(shipped, usual, limit):
    file = SourceFile("test_a.py", Path(), Path(), shipped)
    assert limit_for(PlannedTest("test_a", Needs(), timeout=900), file, usual) == limit
