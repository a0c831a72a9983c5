"""The compile suite's verdicts, on back ends that are right, wrong, or give up."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch._inductor.compile_worker.subproc_pool import SubprocException
from torch._inductor.exc import InductorError
from triton.compiler.errors import CompilationError

from torch_conform.compiler.graphs import drawn_program
from torch_conform.execute.compiled import compile_options, refusals
from torch_conform.ops.snippets import ROUNDED, Snippet
from torch_conform.oracle.expected import Expected
from torch_conform.oracle.judge import judge
from torch_conform.oracle.verdict import Match, Mismatch
from torch_conform.repro.compiled_source import backend_source
from torch_conform.testing.outcomes import OutcomeError

BACK_ENDS = """
    from torch._dynamo import register_backend

    @register_backend
    def careless(module, inputs):
        for node in module.graph.nodes:
            if node.target == "neg":
                node.target = "abs"
            if node.target == "flip":
                raise NotImplementedError("no lowering for flip")
        if {"floor", "ceil"} <= {node.target for node in module.graph.nodes}:
            next(n for n in module.graph.nodes if n.target == "floor").target = "ceil"
        module.recompile()
        return module.forward

    @register_backend
    def sums_are_maxima(module, inputs):
        for node in module.graph.nodes:
            if node.target == "sum":
                node.target = "amax"
        module.recompile()
        return module.forward
"""
TESTS = """
    import torch
    from torch_conform.compiler.snippet_calls import try_snippets
    from torch_conform.execute.compiled import compiled
    from torch_conform.ops.snippets import EXACT

    GIVEN = {"x": torch.tensor([1.5, -2.5])}

    def test_right():
        try_snippets(EXACT, ["x + 1", "x * x"], GIVEN)

    def test_one_of_three():
        try_snippets(EXACT, ["x + 1", "x.neg()", "x * x"], GIVEN)

    def test_only_together():
        try_snippets(EXACT, ["x.floor()", "x.ceil()"], GIVEN)

    def test_refused():
        try_snippets(EXACT, ["x + 1", "x.flip(0)"], GIVEN)

    def test_graph_break():
        compiled(lambda x: (torch._dynamo.graph_break(), x + 1))(GIVEN["x"])

    def test_compiler_switched_off():
        with torch.compiler.set_stance("force_eager"):
            try_snippets(EXACT, ["x + 1"], GIVEN)
"""


@pytest.fixture(scope="module")
def careless(new_project):
    project = new_project().write(back_ends=BACK_ENDS, test_programs=TESTS)
    project.put_on_path(project.folder)
    options = "--import", "back_ends", "--compile-backend", "careless", "--reruns=0", "-j1"
    return project, options


@pytest.fixture(scope="module")
def run(careless):
    project, options = careless
    return project.run("test_programs.py", *options)


def failed_cases(test):
    return [case["name"] for case in test["failed_cases"]]


def test_a_right_graph_passes(run):
    assert run["test_right"]["status"] == "pass"


def test_the_wrong_call_of_a_graph_is_blamed_and_its_stage_named(run):
    assert failed_cases(run["test_one_of_three"]) == ["x.neg()"]
    assert (
        "eager mode is right, and it first goes wrong in careless"
        in (run["test_one_of_three"]["reason"])
    )


def test_a_call_that_is_right_alone_still_fails(run):
    assert failed_cases(run["test_only_together"]) == [
        "x.floor(), only in one graph with other calls"
    ]


def test_a_refusal_is_unsupported(run):
    assert run["test_refused"]["status"] == "unsupported"
    assert "no lowering for flip" in run["test_refused"]["reason"]
    assert failed_cases(run["test_refused"]) == ["x.flip(0)"]


def test_eager_mode_is_never_a_pass(run):
    assert run["test_graph_break"]["status"] == "unsupported"
    assert run["test_compiler_switched_off"]["status"] == "fail"
    assert "in eager mode" in run["test_compiler_switched_off"]["reason"]


def test_an_unknown_back_end_is_a_usage_error(project):
    finished = project.run("compile", "--op=add", "--compile-backend=aot_eagr")
    assert finished.code == 2
    assert "aot_eagr" in finished.output


def test_a_generated_program_is_shrunk_to_a_script_that_needs_only_torch(careless):
    project, options = careless
    chosen = "compile", "-k", "graphs-int64-0", *options, "--compile-backend=sums_are_maxima"
    failed = project.run(*chosen)
    (test,) = failed.tests.values()
    assert "sum" in failed_cases(test)[0].split()
    assert len(failed_cases(test)[0].split()) <= 6
    printed = project.command("repro", failed.folder, test["id"]).output
    script = project.write_file("script.py", printed[printed.index("# This program") :])
    assert "torch_conform" not in script.read_text()
    assert "AssertionError" in project.execute(sys.executable, script).output
    script.write_text(script.read_text().replace("'sums_are_maxima'", "'aot_eager'"))
    assert project.execute(sys.executable, script).code == 0


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_a_generated_programs_bound_stays_tight(seed, backward):
    torch.manual_seed(seed)
    call = replace(drawn_program(torch.float32, backward), op=ROUNDED.name, backward=backward)
    expected = Expected(ROUNDED, call)
    right = dict(expected.plain.values)
    assert isinstance(judge(expected, right), Match)
    for label, value in right.items():
        if value.is_floating_point() and value.numel():
            wrong = value + 1e-2 * value.abs().max().clamp(min=1)
            assert isinstance(judge(expected, right | {label: wrong}), Mismatch), label


def test_a_script_compiles_for_a_card_as_the_test_did():
    card = SimpleNamespace(compile_backend="inductor", device_type="cuda")
    _, source = backend_source(card)
    given = eval(f"dict(backend={source})")
    assert given["options"] == compile_options("inductor", "cuda")
    assert given["options"]["triton.autotune_pointwise"] is False
    torch.compile(torch.neg, **given)  # refuses an option that this torch does not have
    assert not compile_options("inductor", "cpu")
    assert not compile_options("aot_eager", "cuda")


def test_a_refusal_of_tritons_names_its_cause():
    cause = CompilationError(None, None, "atomic_add does not support uint8")
    elsewhere = SubprocException(f"Traceback:\n  tl.atomic_add(x)\n  ^\n{cause.error_message}\n")
    for error in (cause, elsewhere):
        with pytest.raises(OutcomeError, match=f"it: {cause.error_message}$"), refusals("inductor"):
            raise InductorError(error, None)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
def test_a_named_program_is_the_same_for_every_seed_but_for_its_values(dtype):
    def drawn(seed, name):
        torch.manual_seed(seed)
        return drawn_program(dtype, name=name)

    first, second = drawn(1, "a"), drawn(2, "a")
    assert str(first) == str(second) != str(drawn(1, "b"))
    assert not all(map(torch.equal, first.tensors, second.tensors))
    assert str(drawn(1, None)) != str(drawn(2, None))


def test_a_product_that_is_fused_into_a_difference_may_leave_its_rounding_error():
    x = torch.linspace(1, 2, 99)
    cancels = Expected(ROUNDED, replace(Snippet("v = x * 0.3\nv - v").call(x=x), op=ROUNDED.name))
    left = (x.double() * torch.tensor(0.3) - x * 0.3).float()
    assert left.any() and isinstance(judge(cancels, {"the result": left}), Match)
    assert isinstance(judge(cancels, {"the result": x * 3e-7}), Mismatch)
