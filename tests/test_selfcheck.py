"""Blame, against imaginary suites; then the quick selfcheck itself."""

import re
import subprocess
import sys

import pytest

from torch_conform import cli
from torch_conform.locations import child_environment
from torch_conform.results.records import Result, Status
from torch_conform.sim.catalogue import Fault, all_faults
from torch_conform.sim.detection import Detection, SimRun, detect, sharing_runs


@pytest.fixture(autouse=True)
def _no_memory_of_earlier_runs(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def fault(name):
    return Fault(name, "layout", "it is wrong", [name], "", ops=[name])


class Suites:
    """Each test is the names of the faults that fire in it, and of those that make it fail."""

    def __init__(self, always_failing=(), **tests):
        self.tests, self.always_failing, self.runs = tests, always_failing, []

    def __call__(self, faults, arguments):
        planted = {fault.name for fault in faults}
        self.runs.append("".join(sorted(planted)))
        chosen = [test for test in self.tests if "operators" in arguments or test in arguments]
        if "-k" in arguments:
            chosen = [test for test in chosen if test in arguments[-1].split(" or ")]
        fails = {test for test in chosen if planted & {*self.tests[test][1]}}
        fails |= {*self.always_failing}
        return SimRun(
            {test: Result(test, Status.FAIL if test in fails else Status.PASS) for test in chosen},
            {test: planted & {*self.tests[test][0]} for test in chosen},
        )


def catchers(names, suites, **hints):
    findings = detect([fault(name) for name in names], suites, hints)
    return [finding.caught_by and finding.caught_by.id for finding in findings]


def test_unrelated_faults_share_a_run():
    suites = Suites(one=("a", "a"), two=("b", "b"))
    assert catchers("ab", suites) == ["one", "two"]
    assert suites.runs == ["ab", ""]


def test_a_fault_gets_no_credit_for_its_neighbour():
    assert catchers("ab", Suites(both=("ab", "a"))) == ["both", None]


def test_a_test_that_fails_on_the_healthy_device_catches_nothing():
    tests = dict.fromkeys(("one", "two", "three"), ("a", "a"))
    assert catchers("a", Suites(always_failing=tests, **tests)) == [None]
    assert catchers("a", Suites(always_failing=["one", "two"], **tests)) == ["three"]


def test_a_hint_is_tried_first_but_not_trusted():
    suites = Suites(blind=("a", ""), one=("a", "a"), two=("a", "a"))
    assert catchers("a", suites, a="two") == ["two"]
    assert catchers("a", suites, a="blind") == ["one"]
    assert catchers("a", suites, a="gone") == ["one"]


def test_a_miss_says_whether_the_fault_fired():
    findings = detect([fault("a"), fault("b")], Suites(blind=("a", "")), {})
    assert [(each.caught_by, each.firings) for each in findings] == [(None, 1), (None, 0)]


def test_lingering_faults_and_those_of_one_kernel_run_apart():
    for group in sharing_runs(list(all_faults().values())):
        kernels = [kernel for each in group for kernel in each.kernels]
        assert len(kernels) == len(set(kernels))
        assert len(group) == 1 or not any(each.lingers for each in group)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--fault", "relu_looses_nan"], "Did you mean 'relu_loses_nan'"),
        (["--quick", "--fault", "crash"], "give only one"),
        (["-j", "0"], "at least 1"),
        (["--out", "."], "cannot make"),
    ],
)
def test_bad_arguments(capsys, arguments, message):
    assert cli.main(["selfcheck", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_misses_fail_the_command(monkeypatch, capsys):
    suites = Suites(blind=(["relu_loses_nan"], []))
    monkeypatch.setattr("torch_conform.commands.selfcheck.CommandRunner", lambda *_: suites)
    assert cli.main(["selfcheck", "--fault", "relu_loses_nan"]) == 1
    assert "MISSED  relu_loses_nan  fired in 1 test, unnoticed" in capsys.readouterr().out


def test_a_vacuous_check_fails_the_command(monkeypatch, capsys):
    class Runner:
        def __init__(self, *_): ...
        def sweep(self, arguments):
            return [Result("vacuity.py::test[exp-float32]", Status.FAIL, "the judge accepts NaN")]

    caught = Detection(all_faults()["crash"], 1, Result("a", Status.FAIL))
    monkeypatch.setattr("torch_conform.commands.selfcheck.CommandRunner", Runner)
    monkeypatch.setattr("torch_conform.commands.selfcheck.detect", lambda *_: [caught])
    monkeypatch.setattr("torch_conform.commands.selfcheck._remember_catchers", lambda _: None)
    assert cli.main(["selfcheck"]) == 1
    assert "VACUOUS  exp-float32: the judge accepts NaN" in capsys.readouterr().out


WITHOUT_TORCH = """
import sys
from torch_conform.cli import main
sys.modules["torch"] = None
sys.exit(main(["selfcheck", "--quick", "-j1"]))
"""


def test_the_suites_catch_every_quick_fault():
    command = [sys.executable, "-c", WITHOUT_TORCH]
    done = subprocess.run(command, env=child_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"rejected every wrong result in (\d\d) of \1 tests", done.stdout)
    assert done.stdout.count("  caught  ") == sum(each.quick for each in all_faults().values()) > 5
