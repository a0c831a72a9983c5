"""Each case of an operator's test has a verdict of its own, and none is dropped or hidden."""

import json
import sys
from dataclasses import replace

import pytest
import torch
from project import ROOT
from runs import command, outcome_of, result, saved_run

from torch_conform.calls import Call, Form, Gradient, Placement, identical
from torch_conform.calls.serialization import from_json, to_json
from torch_conform.cases.source import CallSource, samples
from torch_conform.ops.op_db import operators
from torch_conform.oracle.isolation import BrokenReferenceError
from torch_conform.results import facts
from torch_conform.results.signature import signature_of

pytestmark = pytest.mark.filterwarnings("ignore")


def raising(error):
    def kernel(*args, **kwargs):
        raise error

    return kernel


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("CUDA error: an illegal memory access was encountered"),
        RuntimeError("INTERNAL ASSERT FAILED at Blas.cpp:9, unexpected dtype"),
        RuntimeError("kernel launch failed with code 507015"),
        RuntimeError("internal error: launch failed"),
        RuntimeError("kernel ran too long: watchdog timeout"),
        RuntimeError("device-side assert triggered, error type: 3"),
        IndexError("int out of range"),
    ],
    ids=str,
)
def test_a_fault_is_no_refusal_of_a_dtype_that_cuda_lacks(run, error):
    with pytest.raises(type(error)):
        run("samples", "mm", torch.int64, raising(error))


@pytest.mark.parametrize(
    "error",
    [
        NotImplementedError("no kernel"),
        RuntimeError("\"addmm_cuda\" not implemented for 'Long'"),
        RuntimeError("mm only supports floating-point dtypes"),
        RuntimeError("LongTensor is not supported"),
    ],
    ids=str,
)
def test_a_port_may_refuse_a_dtype_that_cuda_lacks(run, error):
    with pytest.raises(pytest.skip.Exception, match="refuses int64 here"):
        run("samples", "mm", torch.int64, raising(error))


def test_a_refusal_hides_no_wrong_result(run):
    def kernel(a, b):
        return a @ b + 1 if len(a) == 128 else raising(NotImplementedError())()

    with pytest.raises(AssertionError):
        run("samples", "mm", torch.int64, kernel)


@pytest.mark.parametrize("part", ["properties", "adjust", "recipes"])
def test_an_error_of_ours_is_no_refusal_by_the_cpu(run, part):
    broken = raising(IndexError("ours"))
    with pytest.raises(IndexError if part == "recipes" else BrokenReferenceError, match="ours"):
        run("samples", "exp", torch.float32, **{part: [broken] if part == "recipes" else broken})


def test_dropped_cases_are_counted_and_shown(run, tmp_path, capsys):
    run("empty", "amax", torch.float32)
    found = facts.take()
    assert found["matched_cases"] and found["unchecked_cases"]["the CPU refuses it too"] > 1
    saved_run(tmp_path, [result("empty[amax-float32]", **found)])
    count = found["unchecked_cases"]["the CPU refuses it too"]
    assert f"could not be checked:\n{count:>8}  the CPU refuses it too" in capsys.readouterr().out
    assert f"{count} cases not checked" in (tmp_path / "report.html").read_text()


def test_one_of_our_own_tests_fails_if_the_code_under_test_skips(project):
    project.write(
        conftest=(ROOT / "tests/conftest.py").read_text(),
        test_it="""
        import pytest, torch
        def test_hidden(run): run("layouts", "eye", torch.float32)
        def test_meant(): pytest.skip("by itself")
        """,
    )
    ran = project.execute(
        sys.executable, "-m", "pytest", variables={"PYTHONPATH": str(ROOT / "tests")}
    )
    assert "1 failed, 1 skipped" in ran.output


def wrong_at(*sizes, factor=2.0):
    return lambda x, out=None: torch.mul(x.exp(), factor if x.shape[-1] in sizes else 1, out=out)


def failure_of(run, kernel, **changes):
    with pytest.raises(AssertionError) as caught:
        run("tails", "exp", torch.float32, kernel, **changes)
    return result("tails[exp-float32]", "fail", str(caught.value).splitlines()[0], **facts.take())


def is_expected(failure, folder, known):
    (verdict,) = outcome_of(saved_run(folder, [failure], expect=[known])).verdicts
    return verdict.expected


def entry(folder, signature):
    keys = {
        "pattern": "test_tails[exp-*]",
        "status": "fail",
        "reason": "old",
        "signature": signature,
    }
    lines = ["[[known]]", *(f"{key} = {json.dumps(text)}" for key, text in keys.items())]
    (known := folder / "known.toml").write_text("\n".join(lines))
    return known


def test_an_accepted_failure_hides_no_later_case(run, tmp_path, capsys):
    first, both = failure_of(run, wrong_at(33)), failure_of(run, wrong_at(33, 1025))
    assert first.reason == both.reason
    known = tmp_path / "known.toml"
    command(capsys, "accept", saved_run(tmp_path / "a", [first]), "--expect", known, "--reason=old")
    assert is_expected(first, tmp_path / "b", known)
    assert not is_expected(both, tmp_path / "c", known)
    assert "n=1025" in capsys.readouterr().out


def test_a_signature_must_match_every_failed_case(run, tmp_path):
    known = entry(tmp_path, "n=33")
    assert is_expected(failure_of(run, wrong_at(33)), tmp_path / "a", known)
    assert not is_expected(failure_of(run, wrong_at(33, 1025)), tmp_path / "b", known)


def test_an_entry_that_the_first_release_wrote_from_one_case_stands_for_the_rest(run, tmp_path):
    failure = failure_of(run, lambda x, out=None: wrong_at(33)(x, out) if out is None else out)
    known = entry(tmp_path, signature_of(failure.reason))
    assert len({signature_of(case.reason) for case in failure.failed_cases}) > 1
    assert is_expected(failure, tmp_path / "a", known)


def test_a_defect_that_the_cpu_shares_hides_no_small_error(run, tmp_path):
    on_the_cpu = {"function": wrong_at(33), "reference": torch.exp}
    shared = failure_of(run, wrong_at(33), **on_the_cpu)
    both = failure_of(
        run, lambda x: wrong_at(33)(x) * (1.001 if x.shape[-1] == 1025 else 1), **on_the_cpu
    )
    assert "n=1025: the result loses digits" in both.reason
    known = entry(tmp_path, signature_of(shared.reason))
    assert is_expected(shared, tmp_path / "a", known)
    assert not is_expected(both, tmp_path / "b", known)


def test_a_loss_of_digits_stands_for_any_other_but_for_no_gross_error(run, tmp_path, capsys):
    slight, elsewhere = (failure_of(run, wrong_at(n, factor=1.001)) for n in (33, 37))
    gross = failure_of(run, lambda x: wrong_at(33, factor=1.001)(x) * (x.shape[-1] != 1025))
    first_release, now = entry(tmp_path, signature_of(slight.reason)), tmp_path / "now.toml"
    command(capsys, "accept", saved_run(tmp_path / "a", [slight]), "--expect", now, "--reason=old")
    assert is_expected(elsewhere, tmp_path / "b", now)
    assert not is_expected(gross, tmp_path / "c", now)
    assert not is_expected(gross, tmp_path / "d", first_release)


def is_same(one, other):
    return str(one) == str(other) and all(
        identical(a.detach(), b.detach()) and a.requires_grad == b.requires_grad
        for a, b in zip(one.tensors, other.tensors, strict=True)
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.complex64, torch.bool], ids=str)
@pytest.mark.parametrize(
    "name", ["__getitem__", "add", "as_strided.partial_views", "cat", "empty", "to"]
)
def test_a_call_goes_to_json_and_back(name, dtype):
    source = CallSource(
        operators()[name], dtype, backward=dtype is not torch.bool and name == "add"
    )
    for call in map(source.completed, samples(source)):
        call = replace(
            call, form=Form.OUT, placements={0: Placement.PADDED}, gradient=Gradient.EXPANDED
        )
        back = from_json(to_json(call))
        assert is_same(back, call)
        assert replace(back, args=(), kwargs={}) == replace(call, args=(), kwargs={})


def test_a_call_with_a_function_is_not_data():
    with pytest.raises(TypeError, match="an argument is a function"):
        to_json(Call((is_same,), {}))
