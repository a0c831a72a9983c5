"""Causes and known failures of PyTorch's own tests."""

import numpy
import pytest
import torch
from runs import command, outcome_of, result, saved_run

from torch_conform.report.digest import Digest
from torch_conform.results import differences
from torch_conform.results.patterns import spellings_in


def reason_for(actual, expected, check=torch.testing.assert_close):
    with pytest.raises(AssertionError) as caught:
        check(actual, expected)
    message = str(caught.value).strip()
    return message.partition("\n")[0] + differences.in_one_line(message)


def off_by(error):
    return reason_for(torch.tensor([1.0, 2 + error]), torch.tensor([1.0, 2.0]))


def failure(name, reason, op="", kernels=()):
    generic = {"test": name.partition("_npu")[0], "op": op, "dtype": "float32"}
    reached = dict.fromkeys(kernels, "")
    return result(f"test_a.py::TestNPU::{name}", "fail", reason, generic=generic, reached=reached)


def causes(folder, results):
    return [str(cause) for cause in Digest.of(outcome_of(saved_run(folder, results))).causes]


def test_the_reason_has_the_numbers():
    assert off_by(0.5) == (
        "Tensor-likes are not close! 1 of 2 elements differ by up to 0.5 (1e-05 allowed); "
        "worst at (1,)"
    )
    assert "differ, and not all are finite" in off_by(torch.nan)
    assert differences.difference_in(reason_for(torch.tensor(7), torch.tensor(4))) == 3
    assert differences.difference_in(reason_for([1, 9], [1, 2], numpy.testing.assert_allclose)) == 7


def test_one_message_about_many_operators_is_one_cause(tmp_path):
    results = [
        failure(f"test_dtypes_npu_{op}", f"The supported dtypes for {op} are incorrect!", op)
        for op in ("abs", "nn.functional.relu", "div.floor_rounding", "are_you")
    ]
    (cause,) = causes(tmp_path, results)
    assert "test_dtypes: The supported dtypes for * are incorrect!" in cause


def test_wrong_values_are_traced_to_the_kernel_that_passing_tests_do_not_call(tmp_path):
    common = ["aten::fill_.Scalar"]
    results = [failure(f"test_{n}", off_by(n), kernels=[*common, "aten::mm.out"]) for n in (1, 2)]
    results += [failure("test_else", off_by(1), kernels=common)]
    reached = dict.fromkeys(common, "PASSED")
    results += [result(f"test_a.py::TestNPU::test_ok_{n}", reached=reached) for n in range(20)]
    first, second = causes(tmp_path, results)
    assert first.startswith("aten::mm: suspected of wrong values") and first.endswith("2 tests")
    assert "test_else" in second


@pytest.mark.parametrize(("error", "is_excused"), [(0.002, True), (0.5, False), (torch.nan, False)])
def test_an_accepted_difference_excuses_no_graver_one(tmp_path, capsys, error, is_excused):
    first = saved_run(tmp_path / "first", [failure("test_a", off_by(0.001))])
    known = tmp_path / "known.toml"
    assert command(capsys, "accept", first, "--expect", known, "--reason", "slight")[0] == 0
    later = saved_run(tmp_path / "later", [failure("test_a", off_by(error))], expect=[known])
    assert outcome_of(later).verdicts[0].expected == is_excused


@pytest.mark.parametrize(
    ("directory", "pattern", "also"),
    [
        ("/src/pytorch/test", "test/nn/test_a.py::*", ["./nn/test_a.py::*"]),
        ("/src/pytorch/test/nn", "./test/nn/test_a.py::T::t", ["./test_a.py::T::t"]),
        ("/src/pytorch/latest", "test/test_a.py::*", []),
        ("/src/conv", "*conv*", []),
        ("/src/a", "test_b.py::test_c[a/d]", []),
    ],
)
def test_a_pattern_for_a_folder_above_still_applies(directory, pattern, also):
    assert spellings_in(directory, pattern) == [pattern, *also]
