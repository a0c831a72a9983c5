"""`record` notes what any program calls and none of its data, and `run` replays that."""

import json
import sys

import pytest
from project import ROOT

from torch_conform.errors import UsageError
from torch_conform.locations import RECORDINGS
from torch_conform.ops.op_db import operator_named
from torch_conform.oracle.compare import difference
from torch_conform.recording.replays import digest_of
from torch_conform.repro import source
from torch_conform.repro.program import Program
from torch_conform.repro.recorded import call_in, starts
from torch_conform.results import recordings

VERSION_1 = ROOT / "tests" / "saved_calls" / "recording-1.jsonl"
HEADER = '{"torch_conform_recording": 1}\n'
PROGRAM = """
import multiprocessing, threading
import torch, torch.nn.functional as F

def elsewhere():
    torch.ones(11).cos()

if __name__ == "__main__":
    table = torch.full((50, 8), 0.314159, requires_grad=True)
    for _ in range(3):
        hidden = F.embedding(torch.tensor([4, 49, 7]), table)
        F.cross_entropy(F.elu(hidden.t()), torch.tensor([2] * 8)).backward()
    for kind in (threading.Thread, multiprocessing.get_context("fork").Process):
        (other := kind(target=elsewhere)).start()
        other.join()
    print("the program's own output")
"""


def record(project, source, out="calls.jsonl"):
    project.write(program=source)
    return project.command("record", "--out", out, "--", sys.executable, "program.py")


def calls_of(project, op):
    return [call for call in recordings.read(project.folder / "calls.jsonl") if call.op == op]


def line(op, count=1, **args):
    return json.dumps({"op": op, "count": count, "args": args}) + "\n"


def tensor(*shape, dtype="float32", **fields):
    return {"dtype": dtype, "shape": list(shape), **fields}


@pytest.fixture(scope="module")
def recorded(new_project):
    finished = record(project := new_project(), PROGRAM)
    assert finished.code == 0
    assert "the program's own output" in finished.output
    return project


def test_each_distinct_call_is_noted_once_with_its_count(recorded):
    (elu,) = calls_of(recorded, "aten.elu.default")
    assert elu.count == 3
    assert elu.args["self"] == tensor(8, 3, strides=[1, 8], range=[0.3, 0.3])
    assert [call.count for call in calls_of(recorded, "aten.embedding_dense_backward.default")] == [
        3
    ]


def test_threads_and_forked_processes_are_recorded(recorded):
    assert [call.count for call in calls_of(recorded, "aten.cos.default")] == [2]


def test_no_value_of_a_tensor_is_kept(recorded):
    with_values = [
        c.op for c in recordings.read(recorded.folder / "calls.jsonl") if "3141" in c.to_json()
    ]
    assert with_values == ["aten.full.default"]  # as its scalar argument


def test_a_healthy_device_passes_each_call(recorded):
    run = recorded.run("calls.jsonl", device="sim")
    assert run.code == 0
    assert set(run.statuses().values()) == {"pass"}
    assert "Model calls: of " in run.output
    assert "100% pass" in run.output


def test_a_wrong_kernel_blocks_the_model(recorded):
    fault = {"TORCH_CONFORM_SIM_FAULTS": "elu_strided_input"}
    text = (
        (recorded.folder / "calls.jsonl")
        .read_text()
        .replace('"range":[0.3,0.3]', '"range":[-2.0,2.0]')
    )
    recorded.write_file("varied.jsonl", text)
    run = recorded.run("varied.jsonl", device="sim", variables=fault)
    (model,) = run.report["models"]
    assert run.code == 1
    assert model["blockers"] == [{"what": "aten.elu in float32: fail", "calls": 3}]
    assert model["calls"]["fail"] == 3


def test_a_failed_call_of_any_size_becomes_a_short_script_and_a_saved_call(project):
    fault = {"TORCH_CONFORM_SIM_FAULTS": "elu_strided_input"}
    operand = tensor(4096, 2048, strides=[1, 4096], range=[-2, 2])
    project.write_file("big.jsonl", HEADER + line("aten.elu.default", self=operand))
    (test,) = project.run("big.jsonl", "--reruns=0", device="sim", out="run", variables=fault).tests
    repro = f"{sys.executable} -m torch_conform repro run '{test}' --save kept.jsonl > script.py"
    assert project.execute("bash", "-c", repro).code == 0
    script = (project.folder / "script.py").read_text()
    assert "torch.ops.aten.elu.default(self=x0)" in script
    assert len(script) < 2000
    for variables, code in ((fault, 1), ({}, 0)):
        assert project.execute(sys.executable, "script.py", variables=variables).code == code
        kept = project.run("kept.jsonl", "--reruns=0", device="sim", variables=variables)
        assert kept.code == code


@pytest.mark.parametrize(
    ("model", "op"),
    [
        ("bert-base", "native_layer_norm_backward"),
        ("bert-base", "addmm"),
        ("llama-3-8b", "_scaled_dot_product_"),
        ("resnet-50", "native_batch_norm_backward"),
        ("resnet-50", "add_"),
        ("resnet-50", "nll_loss_forward"),
    ],
)
def test_the_script_of_a_models_call_passes_on_the_cpu_and_not_with_a_wrong_result(model, op):
    file = RECORDINGS / f"{model}.jsonl"
    matching = (call for call in recordings.read(file) if call.op.startswith(f"aten.{op}"))
    call = call_in(file, f"-{digest_of(min(matching, key=lambda call: call.result_bytes))}]")
    program = Program(next(starts(call)))
    exec("\n".join(program.lines), scope := dict(vars(source), device="cpu"))
    assert call.backward == ("gradients" in scope)
    first = program.observations[0]
    actual = eval(first.expression, scope).detach()
    assert not difference(actual, first.wanted(actual))
    assert difference(actual * 1.2, first.wanted(actual * 1.2))


def test_a_saved_call_can_name_no_kernel_that_touches_a_file():
    assert operator_named("aten.mm.default").spelling == "torch.ops.aten.mm.default"
    for name in ("aten.from_file.default", "aten.save.default", "prims.add.default", "aten.mm"):
        with pytest.raises(KeyError):
            operator_named(name)


def test_a_program_that_fails_keeps_its_calls(project):
    finished = record(project, "import os, torch\ntorch.ones(3).sin()\nos._exit(7)")
    assert (finished.code, len(calls_of(project, "aten.sin.default"))) == (1, 1)
    assert "it exited with 7" in finished.output


def test_a_program_without_calls_is_no_recording(project):
    assert record(project, "print(1)").code == 3
    assert not (project.folder / "calls.jsonl").exists()


def test_another_file_is_not_overwritten(project):
    precious = project.write_file("calls.jsonl", '{"text": "training data"}\n')
    assert record(project, PROGRAM).code == 2
    assert "training data" in precious.read_text()


def test_what_cannot_be_replayed_is_counted_and_nothing_but_operators_runs(project):
    project.write_file(
        "calls.jsonl",
        HEADER
        + line("aten.neg.default", 5, self=tensor(3))
        + line("acme.rotary.default", 3)
        + line("aten.from_file.default", filename="made", shared=True, size=4)
        + line("aten.save.default", item=1, filename="made"),
    )
    run = project.run("calls.jsonl")
    assert "Model calls: of 10 calls, 50% pass, 50% not checked" in run.output
    assert run.report["models"][0]["blockers"][0]["what"].startswith("acme.rotary: not checked")
    assert not (project.folder / "made").exists()


def test_a_large_product_is_judged_on_its_edges(project):
    call = line("aten.mm.default", self=tensor(3, 2048), mat2=tensor(2048, 4099))
    project.write_file("calls.jsonl", HEADER + call)
    project.write(
        wrong="""
        import torch
        def mm(a, b):
            result = torch.addmm(a.new_zeros(()), a, b)
            result[-1, -1] += result.dtype is torch.float32
            return result
        library = torch.library.Library("aten", "IMPL")
        library.impl("mm", mm, "CPU")
        """
    ).put_on_path(project.folder)
    assert project.run("calls.jsonl").code == 0
    (test,) = project.run("calls.jsonl", "--import", "wrong").tests.values()
    assert "aten.mm.default is wrong" in test["reason"]


def test_a_backward_pass_gets_the_statistics_that_its_device_would_save(project):
    """An accelerator's are in float32, which the CPU refuses beside bfloat16."""
    rows, weight = tensor(4, 8, dtype="bfloat16"), tensor(8, dtype="bfloat16")
    operands = {"grad_out": rows, "input": rows, "mean": tensor(4, 1), "rstd": tensor(4, 1)}
    others = {"normalized_shape": [8], "weight": weight, "bias": weight, "output_mask": [True] * 3}
    call = line("aten.native_layer_norm_backward.default", **operands, **others)
    run = project.run(project.write_file("calls.jsonl", HEADER + call))
    assert list(run.statuses().values()) == ["pass"]


def test_the_first_version_still_replays(project):
    run = project.run(project.write_file("calls.jsonl", VERSION_1.read_text()))
    (model,) = run.report["models"]
    assert run.code == 0
    assert (model["calls"]["pass"], model["calls"]["not checked"]) == (192, 1)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\n\n").rstrip(),
    ],
    ids=["byte_order_mark", "windows_lines", "blank_lines"],
)
def test_a_file_as_editors_save_it_is_the_same(tmp_path, saved):
    (path := tmp_path / "calls.jsonl").write_bytes(saved(VERSION_1.read_text()).encode())
    found, wanted = ([c.to_json() for c in recordings.read(each)] for each in (path, VERSION_1))
    assert found == wanted


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"torch_conform_recording": 2}', "line 1: its version is 2"),
        (line("aten.neg.default"), "line 1: a recording begins with"),
        (HEADER + line("aten.neg.default")[:20], "line 2: "),
        (HEADER + line("os.system('x')"), "line 2: 'op' must name an overload"),
        (HEADER + line("aten.neg.default", 0), "line 2: 'count' must be at least 1"),
        (HEADER + '{"op": "aten.neg.default", "count": "1"}', "'count' must be a"),
        (HEADER + "[" * 100_000, "line 2: "),
        (HEADER + line("aten.neg.default") * 100_001, "more than 100,000 calls"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, text, message):
    (path := tmp_path / "calls.jsonl").write_text(text)
    with pytest.raises(UsageError, match=message):
        recordings.read(path)


def test_a_bad_tensor_is_never_green(project):
    project.write_file("calls.jsonl", HEADER + line("aten.neg.default", self=tensor(2**41)))
    run = project.run("calls.jsonl")
    assert run.code != 0
    assert "line 2: a tensor has more than 2^40 elements" in run.output


def test_a_misspelt_model_gets_a_hint(project):
    run = project.run("--model", "resnet50")
    assert run.code == 2
    assert "resnet-50" in run.output


def test_the_shipped_recordings_are_whole():
    calls = {path.stem: recordings.read(path) for path in RECORDINGS.glob("*.jsonl")}
    assert len(calls) == 12
    for name, each in calls.items():
        assert len(each) > 20, name
        assert not any(call.left_out for call in each), name
