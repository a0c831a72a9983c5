"""Coverage is what the dispatcher saw, and only a verdict makes a kernel judged."""

import json

import pytest
import torch
from runs import result

from torch_conform.results.coverage import INVENTORY, REACHED, Reach, coverage_of, headline
from torch_conform.results.records import Result, Status
from torch_conform.testing.coverage import _layout

needs_sim = pytest.mark.skipif(torch.__version__ < "2.10", reason="sim needs torch 2.10")
OPS = ("nn.functional.avg_pool2d", "nn.functional.dropout", "erfinv", "trunc", "frac")
PORT = """
import torch
from torch_conform.sim import kernel


def refuses_half(self, arguments, on_cpu):
    if arguments["self"].dtype is torch.float16:
        raise RuntimeError("\\"erfinv\\" not implemented for 'Half'")
    return self.run(arguments)


import torch_conform.sim.install
kernel.REPLACEMENTS["erfinv"] = refuses_half
kernel.REPLACEMENTS["frac"] = lambda self, arguments, on_cpu: self.run(arguments).add_(1)
"""


@pytest.fixture(scope="module")
def covered(new_project):
    project = new_project().write(port=PORT)
    chosen = [f"--op={op}" for op in OPS] + ["--dtype=float32", "--dtype=float16"]
    chosen += ["suites/operators/test_operators.py", "-k", "test_samples or test_layouts"]
    run = project.run("--import=port.py", "--reruns=0", *chosen, device="sim", out="out")
    return project, run, {each["kernel"]: each for each in run.report["coverage"]}


@needs_sim
def test_each_overload_has_what_reached_it(covered):
    kernels = covered[2]
    backward = kernels["aten::avg_pool2d_backward"]
    assert (backward["reach"], backward["dtypes"]) == ("right", ["float16", "float32"])
    assert {"dense", "channels-last", "gaps"} <= {*backward["layouts"]}
    assert {"ceil_mode", "divisor_override"} <= {*backward["arguments"]}
    assert {"padding", "stride"} <= {*kernels["aten::avg_pool2d"]["arguments"]}
    assert kernels["aten::avg_pool2d.out"]["reach"] == kernels["aten::trunc_"]["reach"] == "right"
    assert kernels["aten::avg_pool2d_backward.grad_input"]["reach"] == "untested"
    assert "arguments" not in kernels["aten::trunc"]


@needs_sim
def test_only_a_verdict_makes_a_call_judged(covered):
    kernels = covered[2]
    assert kernels["aten::erfinv"]["refused"] == ["float16"]
    assert kernels["aten::erfinv"]["dtypes"] == ["float32"]
    assert kernels["aten::frac"]["reach"] == "wrong"
    assert kernels["aten::native_dropout"]["reach"] == "not judged"


@needs_sim
def test_the_command_and_the_reports_show_it(covered):
    project, run, kernels = covered
    shown = project.command("coverage", "out").output
    assert shown.startswith("Untested") and shown.index("aten::sin\n") < shown.index("aten::trunc:")
    assert "aten::quantize_per_tensor: quantized tensors are a back end of their own" in shown
    assert json.loads(project.command("coverage", "out", "--json").output) == [*kernels.values()]
    one = project.command("coverage", "out", "--op", "avg_pool2d_backward").output
    assert "test_layouts[nn.functional.avg_pool2d-float32-backward]" in one and "trunc" not in one
    assert "aten::avg_pool2d_backward" in (run.folder / "report.html").read_text()
    assert "- Kernels: " in (run.folder / "summary.md").read_text() and "Kernels: " in run.output
    misspelt = project.command("coverage", "out", "--op", "aten::trunk")
    assert misspelt.code == 2 and "aten::trunc" in misspelt.output


def test_a_run_that_watched_no_call_has_no_coverage(project):
    project.write(test_a="def test_a(): assert 1")
    assert project.run("test_a.py", out="out").report["coverage"] == []
    assert project.command("coverage", "out").code == 3


@pytest.mark.parametrize(("device", "sizes"), [("cpu", ["small"]), ("sim", ["small", "2^16"])])
@needs_sim
def test_a_long_batch_is_recorded_unless_it_is_on_the_cpu(project, device, sizes):
    project.write(
        test_a="""
        import torch
        from torch_conform.testing import coverage
        def test_a(device):
            for x in (torch.ones(rows, 2, 2).to(device) for rows in (3, 2**15)):
                with coverage.judged(), coverage.watched(x.device, [x]):
                    x.sin()
        """
    )
    kernels = project.run("test_a.py", device=device).report["coverage"]
    assert next(each for each in kernels if each["kernel"] == "aten::sin")["sizes"] == sizes


def test_a_kernel_selects_the_tests_that_reach_it(project):
    chosen = "run", "operators", "--device=cpu", "--list", "-k", "test_samples", "--dtype=float32"
    listed = project.command(*chosen, "--op=aten::native_layer_norm_backward").output
    assert "test_samples[nn.functional.layer_norm-float32-backward]" in listed
    assert "test_samples[nn.functional.layer_norm-float32]" not in listed
    assert "group_norm" not in listed
    misspelt = project.command(*chosen, "--op=aten::native_layer_norm_backwards")
    assert misspelt.code == 2 and "aten::native_layer_norm_backward'" in misspelt.output


def test_a_fallback_is_not_the_ports_kernel():
    facts = {INVENTORY: {"aten::a.out": "", "aten::b": ""}, "fallbacks": {"aten::a": []}}
    facts[REACHED] = dict.fromkeys(("aten::a.out", "aten::b"), "RIGHT float32")
    kernels = coverage_of([Result("t", Status.PASS, facts=facts)])
    assert [kernel.reach for kernel in kernels] == [Reach.FELL_BACK, Reach.RIGHT]
    assert headline(kernels) == "1 of 2 judged (50.0%)"


@pytest.mark.parametrize(
    "name, view",
    [
        ("dense", lambda x: x[1:]),
        ("dense", lambda x: x[:1, :1].transpose(0, 1)),
        ("transposed", lambda x: x.mT),
        ("channels-last", lambda x: x.contiguous(memory_format=torch.channels_last)),
        ("gaps", lambda x: x[..., 1:]),
        ("expanded", lambda x: x[:1].expand_as(x)),
        ("0-dim", lambda x: x.sum()),
    ],
)
def test_layouts_are_told_apart(name, view):
    x = view(torch.ones(2, 3, 4, 5))
    assert _layout(tuple(x.shape), x.stride()) == name


@pytest.mark.parametrize(
    ("test", "blamed"),
    [
        ("samples[cumsum-float32]", ["aten::cumsum.out", "aten::cumsum_"]),
        ("samples[diff-float32]", []),
    ],
)
def test_of_the_kernels_in_a_wrong_call_only_the_operators_own_are_wrong(test, blamed):
    names = ["aten::cumsum.out", "aten::cumsum_", "aten::view"]
    kernels = coverage_of([result(test, "fail", reached=dict.fromkeys(names, "WRONG float32"))])
    assert {k.name: k.reach for k in kernels} == {
        name: "wrong" if name in blamed else "in a wrong call" for name in names
    }
    assert all(kernel.is_judged for kernel in kernels)
