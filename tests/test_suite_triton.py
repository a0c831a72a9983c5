"""The Triton suite finds faults in the interpreter, names them, and shrinks them to a script."""

import importlib.util
import json
import sys

import pytest
import torch
from project import ROOT
from runs import command, outcome_of, result, saved_run

from torch_conform.operators.traits import traits_of_kernel
from torch_conform.sim.catalogue import FAULTS_VARIABLE
from torch_conform.triton_suite.calls import kernel_call
from torch_conform.triton_suite.values import between, unwritten

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")

OPERATORS = "suites/triton/test_tl_operators.py"
QUOTIENT = f"{OPERATORS}::test_of_integers[tensor.floordiv-uint32]"
GENERATED = "suites/triton/test_tl_generated.py::test_generated[triton.kernels-loops-1]"
FAULTS = {FAULTS_VARIABLE: "unsigned_quotient_is_signed,permutation_is_inverted"}
# A compiler that aborts on one function, refuses another, and is missing a third.
BROKEN = """
import os
import triton.language as tl
from triton.compiler.errors import CompilationError
from triton.runtime import interpreter

def run(self, *args, run=interpreter.GridExecutor.__call__, **kwargs):
    if "ceil" in self.fn.__code__.co_names:
        os.abort()
    if "floor" in self.fn.__code__.co_names:
        raise CompilationError(None, None, "floor has no lowering")
    return run(self, *args, **kwargs)

interpreter.GridExecutor.__call__ = run
del tl.cdiv
"""


@pytest.fixture(scope="module")
def faulty(new_project):
    project = new_project()
    project.environment |= FAULTS
    tests = QUOTIENT, QUOTIENT.replace("uint32", "int32"), GENERATED
    return project, project.run("--import=torch_conform.sim.interpreter", "--reruns=0", *tests)


def rows_of(finished):
    return {row["function"]: row for row in finished.report["triton"]}


def test_each_fault_changes_its_witness(project):
    script = ROOT / "tests" / "triton_witnesses.py"
    done = project.execute(sys.executable, script, variables={"TRITON_INTERPRET": "1"})
    changed = json.loads(done.output.splitlines()[-1])
    assert len(changed) >= 30
    assert [name for name in changed if not changed[name]] == []


def test_a_failure_names_its_inputs_and_shows_its_kernel(faulty):
    _, run = faulty
    assert run.code == 1
    assert "where x = " in run[QUOTIENT]["reason"]
    assert "r = x // y" in run[QUOTIENT]["detail"]
    assert "tensor.floordiv: wrong " in run.output


def test_a_kernels_unwritten_results_and_its_sizes_are_no_trigger():
    given = {"x": between(1, 9, torch.float32, 256)}
    assert traits_of_kernel(kernel_call("x + 1", **given)) == []
    given = {"x": unwritten(torch.float32, 256)}
    assert traits_of_kernel(kernel_call("x + 1", **given)) == ["an operand holds NaN"]


def test_the_table_blames_only_the_function_and_dtype_that_are_wrong(faulty):
    project, run = faulty
    rows = rows_of(run)
    assert (rows["tensor.floordiv"]["wrong"], rows["tl.load"]["support"]) == (["uint32"], "right")
    assert "int32" in rows["tensor.floordiv"]["right"]
    assert rows["tl.umulhi"]["support"] == "untested"
    assert "assembly" in rows["tl.inline_asm_elementwise"]["why_not"]
    shown = project.command("coverage", run.folder, "--op=tensor.floordiv").output
    assert "tensor.floordiv: wrong in uint32; right in int32" in shown and "tl.load" not in shown
    assert "The Triton language" in (run.folder / "report.html").read_text(encoding="utf-8")


def test_a_generated_kernel_is_shrunk_in_its_test(faulty):
    _, run = faulty
    name = run[GENERATED]["reason"].partition(":")[0].split()
    assert "permute" in name and not {"for", "dot"} & set(name)


def test_a_script_fails_with_the_fault_and_passes_without(faulty):
    project, run = faulty
    text = project.command("repro", run.folder, QUOTIENT).output.partition("Shrinking it\n")[2]
    script = project.write_file("script.py", text)
    assert "@triton.jit" in text and "base64" not in text and len(text.splitlines()) < 35
    assert project.execute(sys.executable, script).code == 1
    assert project.execute(sys.executable, script, variables={FAULTS_VARIABLE: ""}).code == 0
    assert project.command("repro", run.folder, QUOTIENT, "--save=calls.jsonl").code == 2


def test_an_abort_a_refusal_and_a_missing_function_are_told_apart(project):
    project.write(broken=BROKEN)
    selection = "-k", "(test_rounding or test_abs) and float32 or test_cdiv and uint8"
    run = project.run(
        "suites/triton/test_tl_math.py", "--import=broken.py", "--reruns=0", *selection
    )
    assert run.statuses() == {
        "test_rounding[tl.ceil-float32]": "crash",
        "test_rounding[tl.floor-float32]": "unsupported",
        "test_abs[tl.abs-float32]": "pass",
        "test_cdiv[tl.cdiv-uint8]": "skip",
    }
    found = [rows_of(run)[f"tl.{name}"]["support"] for name in ("ceil", "floor", "abs", "cdiv")]
    assert found == ["wrong", "refused", "right", "absent"]


MOVED = (
    "suites/{}/test_triton_globals.py::TestGlobals::test_a_plain_global_is_read_with_the_flag_on"
)
OLD, NEW = MOVED.format("kernels"), MOVED.format("triton")


@pytest.mark.parametrize("target", [OLD, OLD.partition("::")[0], str(ROOT / OLD)])
def test_a_released_id_selects_its_test(project, target):
    assert NEW in project.command("run", "--device=cpu", "--list", target).output.splitlines()


@pytest.mark.parametrize("pattern", [OLD, "suites/kernels/*", "kernels/test_triton_*.py::*"])
def test_a_released_pattern_excuses_its_test_and_no_newer_one(tmp_path, pattern):
    known = tmp_path / "known.toml"
    known.write_text(f'[[known]]\npattern = "{pattern}"\nstatus = "fail"\nreason = "why"\n')
    run = saved_run(tmp_path / "run", [result(NEW, "fail"), result(QUOTIENT, "fail")], [known])
    assert [verdict.expected for verdict in outcome_of(run).verdicts] == [True, False]


def test_a_moved_test_has_not_vanished(tmp_path, capsys):
    old, new = (
        saved_run(tmp_path / name, [result(id)]) for name, id in {"a": OLD, "b": NEW}.items()
    )
    code, output = command(capsys, "compare", old, new)
    assert code == 0 and "nothing changed" in output
