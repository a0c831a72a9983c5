"""Each adapter end to end. Those for hardware that CI lacks run against stand-ins."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
from project import STAND_INS

from torch_conform.device.capabilities import PROBES, MissingCapabilityError

USES_THE_DEVICE = """
    import os, torch
    from torch_conform import assert_matches_reference, parametrize, randn
    @parametrize(dtype=[torch.float32, torch.float64])
    def test_add(device, dtype):
        assert device.type != "cpu"
        assert_matches_reference(torch.add, randn(5, dtype=dtype), randn(5, dtype=dtype))
    def test_pinned():
        variable, _, value = os.environ["PINNED"].partition("=")
        assert os.environ.get(variable, "") == value
"""


@pytest.fixture
def vendor(project):
    return project.write(test_a=USES_THE_DEVICE)


@pytest.mark.parametrize(
    ("device", "given", "pinned", "identity", "float64"),
    [
        ("cuda:1", {}, "CUDA_VISIBLE_DEVICES=1", {"architecture": "sm_80"}, "pass"),
        (
            "rocm:1",
            {"CUDA_VISIBLE_DEVICES": "4,6"},
            "HIP_VISIBLE_DEVICES=6",
            {"type": "cuda", "driver": "7.2.0", "architecture": "gfx942", "warp_size": 64},
            "pass",
        ),
        ("xpu:1", {}, "ZE_AFFINITY_MASK=1", {"driver": "1.6.3"}, "skip"),
        (
            "mps",
            {"PYTORCH_MPS_FAST_MATH": "1"},
            "NOTHING=",
            {"chip": "Apple M4", "isolation": "exec", "flags": {"PYTORCH_MPS_FAST_MATH": "1"}},
            "skip",
        ),
    ],
)
def test_in_tree_devices(vendor, device, given, pinned, identity, float64):
    variables = {"STAND_IN": device.partition(":")[0], "PINNED": pinned, **given}
    stand_in = STAND_INS / "in_tree_build.py"
    run = vendor.run(".", "--import", stand_in, device=device, variables=variables)
    assert run.code == 0
    assert list(run.statuses().values()) == ["pass", float64, "pass"]
    assert {key: run.report["device"][key] for key in identity} == identity


@pytest.mark.parametrize(
    ("build", "device", "words"),
    [("cuda", "rocm", "is an NVIDIA build"), ("rocm", "cuda", "use --device rocm")],
)
def test_rocm_and_cuda_are_not_taken_for_each_other(vendor, build, device, words):
    stand_in = STAND_INS / "in_tree_build.py"
    run = vendor.run(".", "--import", stand_in, device=device, variables={"STAND_IN": build})
    assert run.code == 3
    assert words in run.output


def test_a_required_capability_fails_where_it_would_have_skipped(vendor):
    vendor.put_on_path(STAND_INS / "ascend")
    run = vendor.run(".", "-k", "add", "--require", "float64", device="npu")
    assert run.statuses("test_a.py") == {"test_add[float32]": "pass", "test_add[float64]": "fail"}
    assert not run["capability::float64"]["expected"]
    doctor = vendor.command("doctor", "--device", "npu", "--require", "float64")
    assert doctor.code == 1
    assert "FAILED, though declared: float64" in doctor.output


@pytest.mark.parametrize("device", ["npu", "rocm", "xpu", "mps", "meta", "cpu:1", "mychip"])
def test_a_missing_device_concludes_nothing(vendor, device):
    if torch.accelerator.is_available():
        pytest.skip("an accelerator is here")
    run = vendor.run(".", "--isolation", "exec", device=device)
    assert (run.code, run.statuses()) == (3, {"test_a.py": "not_run"})
    assert f"device '{device.partition(':')[0]}'" in run.output
    assert {"npu": "set_env.sh", "mychip": "--import"}.get(device, "") in run.output


def test_a_torch_that_cannot_be_imported_is_explained(vendor):
    vendor.put_on_path(STAND_INS / "ascend_without_cann")
    run = vendor.run(".", device="npu")
    assert (run.code, run.report["complete"]) == (3, False)
    assert "libhccl.so" in run.output
    assert "set_env.sh" in run.output
    assert vendor.pytest(".", "--device", "npu").code == 3


def test_a_back_end_that_crashes_on_import_is_explained(vendor):
    run = vendor.write(back_end="import os\nos.abort()").run(".", "--import", "back_end")
    assert run.code == 3
    assert "SIGABRT" in run.output
    assert 'back_end.py", line 2' in run.output


BACK_END = "from torch_conform.sim.backend import register\nregister('mydev')"
ADAPTER = """
    import os
    from torch_conform import Adapter
    class Mine(Adapter):
        device_type = "mydev"
        imports = ("my_back_end",)
        probes = {"matrix_unit": lambda device: os.abort(), "dma": lambda device: None}
"""
USES_OWN_CAPABILITIES = """
    from torch_conform import requires
    @requires("matrix_unit")
    def test_probe_crashed(): pass
    @requires("dma")
    def test_known(device): assert device.type != "mydev"
"""


def test_the_generic_adapter_needs_no_code(vendor):
    vendor.write(my_back_end=BACK_END)
    run = vendor.run(".", "--import", "my_back_end", device="mydev", variables={"PINNED": "NO="})
    assert (run.code, run.report["counts"]) == (0, {"pass": 3})


@pytest.mark.parametrize("device", ["lib/mine.py", "mine"], ids=["path", "entry point"])
def test_a_vendors_adapter_brings_its_probes_and_known_failures(project, device):
    project.write(test_a=USES_OWN_CAPABILITIES)
    project.write_file("lib/my_back_end.py", BACK_END)
    project.write_file("lib/mine.py", ADAPTER)
    project.write_file("lib/mine.toml", '[[known]]\npattern="*known"\nstatus="fail"\nreason="ours"')
    if device == "mine":
        project.write_file("lib/mine-1.dist-info/METADATA", "Name: mine\nVersion: 1")
        entry_points = "[torch_conform.devices]\nmine = mine:Mine"
        project.write_file("lib/mine-1.dist-info/entry_points.txt", entry_points)
        project.put_on_path(project.folder / "lib")
    run = project.run("test_a.py", device=device)
    assert (run.code, run.statuses()) == (0, {"test_probe_crashed": "skip", "test_known": "fail"})
    assert "SIGABRT" in run["test_probe_crashed"]["reason"]


def test_an_autocast_that_casts_nothing_is_missing(monkeypatch):
    cpu = SimpleNamespace(device=torch.device("cpu"))
    PROBES["autocast"](cpu)
    monkeypatch.setattr(torch, "autocast", partial(torch.autocast, enabled=False))
    with pytest.raises(MissingCapabilityError, match="float32"):
        PROBES["autocast"](cpu)


def test_doctor_says_what_is_there_and_what_is_missing(project):
    doctor = project.command("doctor", "--device", "sim")
    assert doctor.code == 0
    assert "simulated card" in doctor.output
    assert "present: float16" in doctor.output
    assert "missing: streams" in doctor.output
    assert project.command("doctor", "--device", "npu").code == 3
