"""The command line: selecting tests, passing arguments on, and being told what is wrong."""

import os
import pty
import subprocess
import sys

import pytest
from project import COMMAND, ROOT

TESTS = """
    import pytest, torch
    from torch_conform import level, parametrize
    @parametrize(dtype=[torch.float32, torch.int8])
    def test_dtype(dtype): pass
    @pytest.mark.conform_op("add")
    def test_op(): pass
    @level("standard")
    def test_standard(): pass
    @level("full")
    def test_full(): pass
"""
SMOKE = ["test_dtype[float32]", "test_dtype[int8]", "test_op"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["rnu"], "Did you mean 'run'"),
        (["run", "--devcie", "cpu"], "Did you mean '--device'"),
        (["run", "-x"], "go after --"),
        (["run", "optimisers"], "Did you mean 'optimizers'"),
        (["run", "test_b.py"], "Did you mean 'test_a.py'"),
        (["run", "~nobody-here/t"], "no suite, file or folder"),
        (["run", "--level", "smok"], "Did you mean 'smoke'"),
        (["run", "--isolation", "frok"], "Did you mean 'fork'"),
        (["run", "--shard", "0/2"], "count from 1"),
        (["run", "-j", "0"], "from 1 up"),
        (["run", "--timeout", "nan"], "seconds above 0"),
        (["run", "--device", "cuda:one"], "should look like"),
        (["run", "--device", "no_adapter.py"], "no such file"),
        (["run", "--expect", "none.toml"], "none.toml: No such file"),
        (["run", "--resume", "."], "not a run's folder"),
        (["run", "--", "-n2"], "use -j"),
        (["run", ".", "--device", "cdua"], "Did you mean 'cuda'"),
        (["run", ".", "--device=cpu", "--import", "nothing"], "no such module"),
        (["run", ".", "--device=cpu", "--require", "tritn"], "Did you mean 'triton'"),
        (["run", ".", "--device=cpu", "--dtype", "flaot32"], "Did you mean 'float32'"),
        (["run", "test_a.py::test_opp", "--device=cpu"], "Did you mean 'test_op'"),
        (["run", ".", "--device=cpu", "-k", "a and"], "-k"),
        (["run", ".", "--device=cpu", "--", "--nonsense"], "--nonsense"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_mistake_is_named_and_leaves_nothing_behind(project, arguments, words):
    refused = project.write(test_a=TESTS).command(*arguments)
    assert refused.code == 2
    assert words in refused.output
    assert not list(project.folder.glob("reports/*"))


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["test_a.py", "--level", "smoke"], SMOKE),
        (["test_a.py", "-k", "not dtype"], ["test_op", "test_standard"]),
        (["test_a.py", "--dtype", "int8"], ["test_dtype[int8]"]),
        (["test_a.py", "--op", "add"], ["test_op"]),
        ([".", "test_a.py::test_full", "--level", "smoke"], [*SMOKE, "test_full"]),
        (["test_a.py::test_full", "test_a.py::test_dtype"], [*SMOKE[:2], "test_full"]),
    ],
)
def test_selection(project, arguments, names):
    listed = project.write(test_a=TESTS).command("run", *arguments, "--device=cpu", "--list")
    assert listed.code == 0
    assert listed.output.splitlines()[1:] == [f"test_a.py::{name}" for name in names]


def test_selecting_nothing_concludes_nothing(project):
    run = project.write(test_a=TESTS).run(".", "-k", "nothing")
    assert (run.code, run.report["conclusion"]) == (3, "no test was selected")


def test_arguments_after_the_dashes_reach_pytest(project):
    project.write(
        conftest="def pytest_addoption(parser): parser.addoption('--answer')",
        test_a="""
        def test_option(request): assert request.config.option.answer == "42"
        def test_deselected(): pass
        def test_fails(): assert False
        def test_never_reached(): pass
        """,
    )
    run = project.run(".", "--", "--answer=42", "--deselect=test_a.py::test_deselected", "-x")
    assert run.code == 1
    assert list(run.statuses().values()) == ["pass", "fail", "not_run"]


def test_a_clone_needs_no_installing_and_says_which_device_it_chose(project):
    project.write(test_a="def test_it(): pass")
    del project.environment["PYTHONPATH"]
    run = project.execute(sys.executable, ROOT / "run_tests.py", "test_a.py")
    (run.folder,) = project.folder.glob("reports/*")
    assert (run.code, run.report["format"]) == (0, 1)
    assert (
        f"no --device was given, so this is a run on {run.report['device']['name']}" in run.output
    )
    assert run["test_it"].keys() == {"id", "status", "expected", "reason", "seconds"}
    assert "\x1b" not in run.output


def test_a_terminal_gets_a_live_bar(project):
    project.write(test_a="import time\ndef test_it(): time.sleep(1)")
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [*COMMAND, "run", ".", "--device=cpu"],
        cwd=project.folder,
        env=project.environment | {"TERM": "xterm"},
        stdout=theirs,
    )
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError), open(ours, "rb", buffering=0) as terminal:  # noqa: PTH123
        while True:
            shown += terminal.read(4096)
    assert process.wait() == 0
    assert b"0 of 1, 0 unexpected" in shown
    assert shown.rstrip().endswith(b"PASSED: every result is as expected")


def test_the_controller_never_imports_torch(project):
    project.write(test_a="def test_it(): pass")
    script = """if True:
        import sys
        from torch_conform.cli import main
        assert main(["run", ".", "--device=cpu"]) == 0
        assert "torch" not in sys.modules and "pytest" not in sys.modules
    """
    assert project.execute(sys.executable, "-c", script).code == 0


def test_pytest_addopts_cannot_narrow_a_run_unseen(project):
    project.write(test_it="def test_right(): pass\ndef test_wrong(): assert False")
    run = project.run("test_it.py", "--reruns=0", variables={"PYTEST_ADDOPTS": "-k right"})
    assert run.statuses() == {"test_right": "pass", "test_wrong": "fail"}
