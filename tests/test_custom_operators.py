"""`custom_operator`, from the manual's example to a reproducer."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from torch_conform import custom_operator
from torch_conform.calls import call
from torch_conform.calls.values import Draw
from torch_conform.cases.example import ExampleRecipe
from torch_conform.ops.spec import sizes_of

MANUAL = (Path(__file__).parents[1] / "docs/custom-operators.md").read_text()
EXAMPLE = re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1]
ACME = """
import os
import torch

FAULT = os.environ.get("ACME_FAULT")


def inverse_size(x, eps):
    row = x[..., : x.shape[-1] // 8 * 8] if FAULT == "tail" else x
    squares = row.square().float() if FAULT == "overflow" else row.float().square()
    return (squares.sum(-1, keepdim=True) / x.shape[-1] + eps).rsqrt()


@torch.library.custom_op("acme::rms_norm", mutates_args=())
def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    if FAULT == "strides":
        weight = weight.as_strided(weight.shape, [min(weight.stride(0), 1)])
    if FAULT == "refusal" and not x.is_contiguous():
        raise RuntimeError("launch failed")
    return (x * inverse_size(x, eps) * weight).to(x.dtype).contiguous()


@rms_norm.register_fake
def _(x, weight, eps=1e-6):
    return x.new_empty(x.shape[1:] if FAULT == "fake" else x.shape)


def save(ctx, inputs, output):
    ctx.save_for_backward(*inputs[:2])
    ctx.eps = inputs[2]


def backward(ctx, sent):
    x, weight = ctx.saved_tensors
    normal, scaled = x * (inverse := inverse_size(x, ctx.eps)), sent.float() * weight
    mean = 0 if FAULT == "gradient" else (scaled * normal).mean(-1, keepdim=True)
    gradients = (scaled - normal * mean) * inverse, (sent * normal).sum((0, 1))
    return *(each.to(x.dtype) for each in gradients), None


rms_norm.register_autograd(backward, setup_context=save)


@torch.library.custom_op("acme::forgotten", mutates_args=(), device_types="cpu")
def forgotten(x: torch.Tensor) -> torch.Tensor:
    return x.clone()
"""


@pytest.fixture
def acme(new_project):
    return new_project().write(acme=ACME, test_rms_norm=EXAMPLE)


def run_example(project, *arguments, fault=""):
    command = "run", "test_rms_norm.py", "--device=cpu", "--reruns=0", "--out=out", *arguments
    return project.command(*command, out="out", variables={"ACME_FAULT": fault})


def failed(run):
    return {id.partition("Norm::")[2] for id, test in run.tests.items() if test["status"] == "fail"}


def test_the_manuals_example_passes_and_is_covered(acme):
    run = run_example(acme)
    assert run.report["exit_code"] == 0, run.output
    assert 45 < run.report["counts"]["pass"] < 60
    kernels = {each["kernel"]: each for each in run.report["coverage"]}
    assert kernels["acme::rms_norm"]["reach"] == "right"
    assert kernels["acme::rms_norm"]["dtypes"] == ["bfloat16", "float16", "float32"]
    assert kernels["acme::forgotten"]["reach"] == "untested"


@pytest.mark.parametrize(
    "fault, test",
    [
        ("strides", "test_layouts[acme.rms_norm-float32]"),
        ("refusal", "test_layouts[acme.rms_norm-float32]"),
        ("overflow", "test_precision[acme.rms_norm-float16]"),
        ("gradient", "test_samples[acme.rms_norm-float32-backward]"),
        ("fake", "test_registration[acme.rms_norm-float32-faketensor]"),
    ],
)
def test_a_fault_fails_the_test_for_it(acme, fault, test):
    kind = test.partition("[")[0]
    assert test in failed(run_example(acme, "-k", kind, fault=fault))


def test_a_failure_is_shrunk_to_a_script_and_a_call(acme):
    run = run_example(
        acme, "-k", "test_tails", "--op=acme::rms_norm", "--dtype=float32", fault="tail"
    )
    test = "test_tails[acme.rms_norm-float32]"
    assert test in failed(run)
    variables = {"ACME_FAULT": "tail"}
    done = acme.command("repro", "out", test, "--save=calls.jsonl", variables=variables)
    script = done.output[done.output.index("# acme.rms_norm") :]
    assert "torch.ops.acme.rms_norm(" in script and "torch_conform" not in script
    for fault, exit_code in (("tail", 1), ("", 0)):
        command = [sys.executable, "-c", script]
        assert subprocess.run(command, env={"ACME_FAULT": fault}).returncode == exit_code
    again = "run", "calls.jsonl", "--device=cpu", "--import=test_rms_norm.py", "--out=again"
    assert acme.command(*again, out="again", variables=variables).report["counts"] == {"fail": 1}


def rotary(x, cos, positions):
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos[positions], second * cos[positions]], -1)


def test_sizes_that_depend_on_each_other_vary_together():
    example = call(torch.randn(3, 5, 16), torch.randn(11, 8), torch.tensor([0, 3, 10, 2, 9]))
    recipe = ExampleRecipe(example, rotary, ["x", "cos", "positions"])
    assert sizes_of(recipe) == {"x_dim0": 3, "x_dim1": 5, "cos_dim0": 11, "x_dim2": 8}
    x, cos, positions = recipe(Draw(torch.float16), x_dim1=40, cos_dim0=4, x_dim2=3).tensors
    assert (x.shape, cos.shape, cos.dtype) == ((3, 40, 6), (4, 3), torch.float16)
    assert positions.shape == (40,) and positions.max() == 3


@pytest.mark.parametrize(
    "example, words",
    [
        (torch.ones(3), "is a tuple"),
        ((1.0,), "needs a tensor"),
        ((torch.ones(3, device="meta"),), "on the CPU"),
        ((torch.ones(3), torch.ones(4)), "the reference refuses the example: RuntimeError"),
    ],
)
def test_a_bad_example_is_refused_with_the_cause(example, words):
    with pytest.raises((TypeError, ValueError), match=words):
        custom_operator(torch.add, torch.add, example)
