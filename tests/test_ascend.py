"""`--device npu` against a stand-in that follows torch_npu's source."""

import pytest
from project import STAND_INS

from torch_conform.runner import resources

TESTS = """
    import os, pytest, torch
    from torch_conform import parametrize, reduced_precision

    def on(device, dtype=torch.float32): return torch.full((4,), 0.5, dtype=dtype).to(device)

    @parametrize(dtype=[torch.float32, torch.float64])
    def test_cast(device, dtype): assert on(device, torch.float16).to(dtype).dtype is dtype
    @parametrize(dtype=[torch.float32, torch.float16], name=["atan", "sinc", "neg"])
    def test_call(device, name, dtype): getattr(torch, name)(on(device, dtype))
    def test_the_cpus_own_call(): torch.ones(2).atan()

    def test_no_binary(device): on(device).acosh()
    def test_core_error(device): on(device).asinh()

    def test_hf32_is_off_unless_asked_for():
        assert (torch.npu.conv.allow_hf32, torch.npu.jit_compile) == (False, False)
        with reduced_precision():
            assert torch.npu.conv.allow_hf32 and torch.npu.matmul.allow_hf32
    def test_leaks_hf32(): torch.npu.matmul.allow_hf32 = True
    def test_first_use_of_inductor(): import torch_npu._inductor
    def test_leaks_a_variable(): os.environ["TORCHINDUCTOR_NPU_BACKEND"] = "mlir"
"""
CHANGE_RESULTS = {
    "INF_NAN_MODE_FORCE_DISABLE": "1",
    "TASK_QUEUE_ENABLE": "2",
    "TORCH_NPU_USE_COMPATIBLE_IMPL": "1",
    "TORCHINDUCTOR_NPU_BACKEND": "dvm",
}


def with_ascend(project):
    project.put_on_path(STAND_INS / "ascend")
    return project.write(test_a=TESTS)


@pytest.fixture
def ascend(project):
    return with_ascend(project)


@pytest.fixture(scope="module")
def run(new_project):
    project = with_ascend(new_project())
    project.put_on_path(STAND_INS / "triton_ascend")
    arguments = ("run", ".", "--reruns=0", "--out=out")
    return project.command(*arguments, out="out", variables=CHANGE_RESULTS)


def test_it_is_found_and_described(run):
    assert "no --device was given, so this is a run on npu" in run.output
    assert (run.report["device"]["chip"], run.report["device"]["cann"]) == ("Ascend910B3", "8.5.0")
    assert run["test_hf32_is_off_unless_asked_for"]["status"] == "pass"
    assert "torch.npu.matmul.allow_hf32" in run["test_leaks_hf32"]["reason"]


def test_float64_is_missing_though_a_copy_keeps_its_bits(run):
    assert run["test_cast[float32]"]["status"] == "pass"
    assert run["test_cast[float64]"]["status"] == "skip"
    assert "torch.float32, not torch.float64" in run["test_cast[float64]"]["reason"]


def test_each_fallback_is_named_though_it_is_printed_once_from_cpp(run):
    found = {
        id.partition("::")[2]: t["fallbacks"] for id, t in run.tests.items() if "fallbacks" in t
    }
    assert found == {
        f"test_call[{dtype}-{name}]": {f"aten::{name}": [dtype]}
        for name in ("atan", "sinc")
        for dtype in ("float32", "float16")
    }


def test_the_version_is_that_of_the_triton_that_is_imported(run):
    assert run.report["device"]["triton"] == "3.2.0"


def test_only_a_test_is_blamed_for_its_variables(run):
    assert run["test_first_use_of_inductor"]["status"] == "pass"
    assert "TORCHINDUCTOR_NPU_BACKEND was 'dvm'" in run["test_leaks_a_variable"]["reason"]


def test_variables_that_change_results_are_recorded(run):
    assert run.report["device"]["flags"] == CHANGE_RESULTS


def test_errors_with_the_same_first_line_have_their_own_causes(run):
    first, second = run["test_no_binary"], run["test_core_error"]
    assert first["reason"].startswith("RuntimeError: EZ9999: Cannot find bin of op Acosh")
    assert "aivec error" in second["reason"]
    assert first["cause"] != second["cause"]


@pytest.mark.parametrize(
    "variables", [{}, {"TORCH_NPU_WARNING_DISABLE": "1"}], ids=["said", "silent"]
)
def test_no_fallback_fails_every_test_that_falls_back(ascend, variables):
    run = ascend.run(".", "-k", "test_call", "--no-fallback", device="npu", variables=variables)
    failed = {name for name, status in run.statuses().items() if status == "fail"}
    assert failed == {name for name in run.statuses() if "neg" not in name}
    assert [cause["cause"] for cause in run.report["causes"]] == [
        f"aten::{name}: falls back to the CPU, in float16, float32, 2 tests"
        for name in ("atan", "sinc")
    ]


def test_a_fallback_that_torch_npu_forbids_is_a_missing_operator(ascend):
    variables = {"TORCH_NPU_FALLBACK_CPU_DISABLE": "1"}
    run = ascend.run(".", "-k", "atan", device="npu", variables=variables)
    assert [cause["cause"] for cause in run.report["causes"]] == ["aten::atan: missing, 2 tests"]


def test_cuda_must_not_mean_the_npu(ascend):
    run = ascend.run(".", "-k", "neg", device="npu", variables={"TORCH_TRANSFER_TO_NPU": "1"})
    assert run.code == 2
    assert "unset TORCH_TRANSFER_TO_NPU" in run.output


def test_graphs_reach_ascends_inductor(ascend):
    run = ascend.run(
        "suites/jit/test_compile.py::TestBackend::test_calls_and_gradients[in_place-float32]",
        "--reruns=0",
        device="npu",
    )
    assert (run.code, run.report["counts"]) == (0, {"pass": 1})


@pytest.mark.parametrize("old_driver", ["", "1"], ids=["uuids", "no uuids"])
def test_a_worker_gets_its_card_though_the_runtime_counted_before_the_fork(ascend, old_driver):
    ascend.write(test_b="import torch_npu\ndef test_card(): assert torch_npu._C.cards() == [3]")
    variables = {
        "STAND_IN_CARDS": "4",
        "STAND_IN_ASKS_ON_IMPORT": "1",
        "STAND_IN_OLD_DRIVER": old_driver,
        "ASCEND_RT_VISIBLE_DEVICES": "2,3",
    }
    run = ascend.run("test_b.py", device="npu:1", variables=variables)
    assert (run.code, run.report["device"]["isolation"]) == (0, "exec")


def test_eight_cards_on_a_large_host_get_four_workers_each(monkeypatch):
    monkeypatch.setattr(resources, "cores", lambda: 192)
    monkeypatch.setattr(resources, "free_memory", lambda: 1500 * 2**30)
    assert resources.default_jobs(8, 64 * 2**30) == 32
    assert resources.default_jobs(1, 64 * 2**30) == 16
    assert resources.default_jobs(64, 64 * 2**30) == 64
