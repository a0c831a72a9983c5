import re

import pytest
from runs import IDENTITY, command, result, saved_run

A = "test_a.py::test_a"
STEADY = result("test_a.py::test_steady")
FALLBACK = {"labels": ["aten::atan fell back to the CPU"]}


@pytest.fixture
def compare(tmp_path, capsys):
    def run(old, new, **settings):
        saved_run(tmp_path / "old", [STEADY, *filter(None, [old])])
        saved_run(tmp_path / "new", [STEADY, *filter(None, [new])], **settings)
        return command(capsys, "compare", tmp_path / "old", tmp_path / "new")

    return run


@pytest.mark.parametrize(
    ("old", "new", "change", "code"),
    [
        (result(A), result(A), None, 0),
        (result(A, "fail", "3 are wrong"), result(A, "fail", "4 are wrong"), None, 0),
        (result(A), result(A, "fail"), "New failures", 1),
        (None, result(A, "crash"), "New failures", 1),
        (result(A, "skip"), result(A, "unsupported"), "New failures", 1),
        (result(A, "fail"), result(A), "Fixes", 0),
        (result("test_a.py", "crash"), None, "Fixes", 0),
        (result(A, "fail"), result(A, "crash"), "Failures that changed for the worse", 1),
        (result(A, "fail"), result(A, "fail", "KeyError"), "Changed failures", 0),
        (result(A), result(A, "skip"), "Passes that became skips", 1),
        (result(A, "fail"), result(A, "skip"), "Failures that became skips", 0),
        (result(A), None, "Vanished tests", 1),
        (result(A, "fail"), None, "Vanished tests", 1),
        (result(A), result(A, "not_run"), "Tests that did not run", 1),
        (None, result(A), "New tests", 0),
        (result(A, bound_used=0.1), result(A, bound_used=0.15), None, 0),
        (
            result(A, bound_used=0.1),
            result(A, bound_used=0.8),
            "Less accurate, inside the bound",
            1,
        ),
        (result(A, mean_ulps=0.2), result(A, mean_ulps=1.1), "Less accurate, inside the bound", 1),
        (result(A), result(A, **FALLBACK), "Passes that now fall back to the CPU", 1),
    ],
)
def test_each_change_has_its_section_and_exit_code(compare, old, new, change, code):
    exit_code, output = compare(old, new)
    assert re.findall(r"^(\w.*) \(1\):$", output, re.M) == [change] * bool(change)
    assert exit_code == code


def test_what_differs_in_the_environment_is_said(compare):
    code, output = compare(None, None, identity=IDENTITY | {"torch": "2.14.1"}, seed=3)
    assert code == 0
    assert "torch is '2.14.1', not '2.13.0'" in output
    assert "seed is 3, not 0" in output


def test_two_devices_stand_side_by_side_and_their_accuracy_is_not_judged(compare):
    other = IDENTITY | {"name": "cuda", "chip": "H100"}
    code, output = compare(result(A, bound_used=0.1), result(A, bound_used=0.8), identity=other)
    assert code == 0
    assert re.search(r"npu +cuda\n +\. +2 pass +2 pass", output)


def test_runs_in_which_nothing_ran_conclude_nothing(tmp_path, capsys):
    saved_run(tmp_path, [result(A, "not_run")])
    assert command(capsys, "compare", tmp_path, tmp_path)[0] == 3
    assert command(capsys, "compare", tmp_path, tmp_path / "no")[0] == 2
