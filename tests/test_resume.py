"""An interrupted or killed run leaves a valid report and no process, and can be continued."""

import shutil
import signal

import pytest
from project import COMMAND, has_ended, wait_for

TESTS = """
    import ctypes, os, signal, subprocess, sys
    from pathlib import Path
    import helper
    def log(name):
        with open("log", "a") as file:
            print(name, file=file)
    def test_first(): log("first")
    def test_blocks():
        if not Path("pids").exists():
            sleep = [sys.executable, "-c", "import time; time.sleep(1000)"]
            child = subprocess.Popen(sleep, start_new_session=True)
            Path("pids.new").write_text(f"{os.getpid()} {os.getppid()} {child.pid}")
            os.rename("pids.new", "pids")
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            ctypes.PyDLL(None).sleep(1000)
        log("blocks")
    def test_last(): log("last")
"""
MODULES = {"back_end/__init__": "", "back_end/kernels": "VERSION = 1", "helper": "LIMIT = 1"}
ARGUMENTS = ("run", "test_a.py", "--device", "cpu", "--import", "back_end")


def interrupt(project, number, meanwhile=lambda: None):
    project.write(test_a=TESTS, **MODULES)
    process = project.start(*COMMAND, *ARGUMENTS, "--out", "out")
    wait_for((project.folder / "pids").exists, "the test to block")
    meanwhile()
    process.send_signal(number)
    run = project.finish(process, "out")
    for pid in (project.folder / "pids").read_text().split():
        wait_for(lambda pid=pid: has_ended(pid), f"process {pid} to end", seconds=20)
    return run


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_resume_runs_only_what_is_left(project, number):
    stopped = interrupt(project, number)
    assert not stopped.report["complete"]
    if number != signal.SIGKILL:
        assert stopped.code == 130
        assert list(stopped.statuses().values()) == ["pass", "not_run", "not_run"]
    with (project.folder / "out/journal.jsonl").open("a") as journal:
        journal.write('{"event": "result", "resu')
    again = ARGUMENTS if number == signal.SIGTERM else ("run",)
    resumed = project.command(*again, "--resume", "out", out="out")
    assert (resumed.code, resumed.report["complete"]) == (0, True)
    assert (project.folder / "log").read_text().split() == ["first", "blocks", "last"]


def test_a_run_that_is_killed_while_it_lists_its_tests_leaves_a_report_that_is_not_green(project):
    project.write(test_a="import time; open('listing', 'w').close(); time.sleep(1000)")
    process = project.start(*COMMAND, "run", "test_a.py", "--device=cpu", "--out=out")
    wait_for((project.folder / "listing").exists, "the file to be imported")
    process.kill()
    assert project.finish(process, "out").report["counts"] == {"not_run": 1}


@pytest.fixture(scope="module")
def stopped(new_project):
    project = new_project()

    def resume_too_early():
        project.while_running = project.command("run", "--resume", "out")

    interrupt(project, signal.SIGINT, resume_too_early)
    shutil.copytree(project.folder / "out", project.folder / "pristine")
    return project


def test_a_run_that_is_still_going_cannot_be_resumed(stopped):
    assert stopped.while_running.code == 2
    assert "still going" in stopped.while_running.output


@pytest.mark.parametrize(
    ("arguments", "edit", "words"),
    [
        (["--device", "sim"], {}, "another device"),
        (["--seed", "1"], {}, "seed is 1, not 0"),
        (["--level", "smoke"], {}, "level is 'smoke'"),
        (["-k", "last"], {}, "another selection"),
        (["--shard", "1/2"], {}, "another selection"),
        (["test_a.py::test_last"], {}, "another selection"),
        ([], {"back_end/kernels": "VERSION = 22"}, "another device or build"),
        ([], {"test_a": TESTS + "    def test_new(): pass"}, "test_a.py changed after the run"),
        ([], {"test_a": TESTS.replace('log("first")', "1 / 0")}, "test_a.py changed after the run"),
        ([], {"helper": "LIMIT = 2"}, "helper.py changed after the run"),
    ],
)
def test_resume_refuses_anything_else_and_changes_nothing(stopped, arguments, edit, words):
    stopped.write(**{"test_a": TESTS} | MODULES | edit)
    refused = stopped.command("run", *arguments, "--resume", "out")
    assert refused.code == 2
    assert words in refused.output
    before, after = (
        (stopped.folder / f / "results.json").read_bytes() for f in ("pristine", "out")
    )
    assert before == after


def test_a_folder_that_holds_a_run_is_not_overwritten(stopped):
    refused = stopped.command(*ARGUMENTS, "--out", "out")
    assert refused.code == 2
    assert "--resume" in refused.output
