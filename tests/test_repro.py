"""`repro` on the simulated device: a short script, which fails only while the fault is there."""

import io
import sys
import tokenize

import pytest
import torch
from runs import command, result, saved_run

from torch_conform.repro.source import NoScriptError, literal, tensor_source
from torch_conform.repro.subprocesses import GARBLED, ScriptRunner

# The fault, the test that it fails, and what the shrunk script must say.
CASES = {
    "amax_block_tail": ("test_long_dimensions[amax-float32]", "257"),
    "clamp_loses_nan": ("test_special_values[clamp-float32]", 'torch.tensor([[float("nan")]]'),
    "atan2_expanded_operand": ("test_stride_zero[atan2-float32]", ".expand("),
    "expm1_near_zero": ("test_precision[expm1-float32]", "torch.expm1(x0)"),
    "crash": ("test_layouts[nn.functional.max_pool2d-float32-backward]", "crashes"),
    "leaky_relu_cached_slope": ("test_call_history[nn.functional.leaky_relu-float32]", "result ="),
}
FAULTS = "TORCH_CONFORM_SIM_FAULTS"


@pytest.fixture(scope="module")
def faulty(new_project):
    project = new_project()
    ids = [f"suites/operators/test_operators.py::{test}" for test, _ in CASES.values()]
    ops = [f"--op={test.partition('[')[2].partition('-')[0]}" for test in ids]
    variables = {FAULTS: ",".join(CASES)}
    run = project.run(*ids, *ops, "--reruns=0", device="sim", out="run", variables=variables)
    assert "pass" not in run.statuses().values()
    return project


@pytest.mark.parametrize("fault", CASES)
def test_a_script_is_short_and_fails_only_with_the_fault(faulty, fault):
    test, words = CASES[fault]
    repro = f"{sys.executable} -m torch_conform repro run '{test}' > {fault}.py"
    assert faulty.execute("bash", "-c", repro).code == 0
    script = (faulty.folder / f"{fault}.py").read_text()
    assert words in script
    assert len(script.splitlines()) < 30
    assert len(script) < 2000
    assert "torch_conform" not in script.replace("import torch_conform.sim.install", "")
    broken = faulty.execute(sys.executable, f"{fault}.py", variables={FAULTS: fault})
    assert broken.code != 0
    assert fault == "crash" or ("actual: " in broken.output and "expected: " in broken.output)
    assert faulty.execute(sys.executable, f"{fault}.py").code == 0


def test_another_test_gets_its_exact_command(project):
    source = """
        import os, pytest
        @pytest.mark.xfail(reason="known, so the run itself exits with 0")
        def test_a(): assert os.environ.get("MENDED")
        def test_b(): assert 0
    """
    project.write(test_it=source).run("test_it.py", "--seed=5", "--reruns=0", out="run")
    script = project.command("repro", "run", "test_a").output
    assert "torch-conform run --device cpu --seed=5 test_it.py::test_a\n" in script
    project.write_file("elsewhere/again.py", script)
    assert project.execute(sys.executable, "elsewhere/again.py").code == 1
    assert (
        project.execute(sys.executable, "elsewhere/again.py", variables={"MENDED": "1"}).code == 0
    )


def test_a_hostile_id_stays_text_in_the_script(tmp_path, capsys):
    test = "test_a.py::test_b['\"; $(touch x) \\\\n\u2028import os]"
    code, script = command(capsys, "repro", saved_run(tmp_path, [result(test, "fail")]), test)
    scope = {}
    exec(script.partition("out = tempfile")[0], scope)
    assert (code, scope["arguments"][-1], "os" in scope) == (0, test, False)


def test_a_message_never_becomes_the_scripts_encoding(tmp_path, capsys):
    failure = result("test_a.py::test_b", "fail", "bad encoding: blocked")
    _, script = command(capsys, "repro", saved_run(tmp_path, [failure]), failure.id)
    assert "encoding: blocked" in script
    assert tokenize.detect_encoding(io.BytesIO(script.encode()).readline)[0] == "utf-8"


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ("test_samples[add-float32]", "did not fail"),
        ("test_samples[mul-flaot32]", "Did you mean 'test_samples[mul-float32]'"),
    ],
)
def test_only_a_failure_can_be_reproduced(tmp_path, capsys, asked, words):
    saved_run(tmp_path, [result("samples[add-float32]"), result("samples[mul-float32]", "fail")])
    code, output = command(capsys, "repro", tmp_path, asked)
    assert code == 2
    assert words in output


@pytest.mark.parametrize("size", [0, 7, 100])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "complex64", "int64", "bool"])
def test_a_tensor_is_written_exactly(size, dtype):
    torch.manual_seed(0)
    values = (torch.randn(2, size, dtype=torch.float64) * 50).to(getattr(torch, dtype))
    if values.is_floating_point() and size:
        values[0, :3] = torch.tensor([torch.nan, -torch.inf, -0.0])
    scope = {}
    exec(f"import base64, zlib, torch\nback = {tensor_source(values)}", scope)
    torch.testing.assert_close(scope["back"], values, rtol=0, atol=0, equal_nan=True)


def test_what_cannot_be_written_is_refused():
    with pytest.raises(NoScriptError):
        literal([object()])


def test_a_process_that_garbles_its_answer_shows_no_failure(monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")  # the runner sets it
    runner = ScriptRunner(["import torch"], may_fork=False)
    garbles = "torch.save = lambda _, file: file.write(b'junk')"
    assert runner.run([garbles], ["1"]) is GARBLED
    assert runner.run([], ["1"]).values == [1]
