"""Fallbacks to the CPU are named however the back end words them, or `--no-fallback` refuses."""

import pytest
from project import STAND_INS
from runs import result, saved_run

TESTS = """
    import pytest, torch
    @pytest.mark.parametrize("dtype", ["float32", "float16"])
    def test_atan(device, dtype): torch.ones(4, dtype=getattr(torch, dtype)).to(device).atan()
    def test_neg(device): torch.ones(4).to(device).neg()
"""
BACK_END = """
    import functools, os, torch, warnings
    from torch_conform.sim.backend import register
    from torch_conform.sim.kernel import Kernel
    register("mydev")

    @functools.cache
    def announce(): {announcement}

    def call(kernel, /, *args, **kwargs):
        if kernel.name not in ("atan", "host_only"):
            return native(kernel, *args, **kwargs)
        announce()
        if not {copies}:
            return native(kernel, *args, **kwargs)
        name = kernel.qualified_name.split("::")
        on_cpu = getattr(getattr(torch.ops, name[0]), kernel.name)(args[0].cpu())
        return kwargs["out"].copy_(on_cpu) if "out" in kwargs else on_cpu.to(args[0].device)
    # Unwrapped, as a real port does not hide from the profiler the CPU kernels that it calls.
    native, Kernel.__call__ = Kernel.__call__.__wrapped__, call
"""
WORDS = "'aten::atan is falling back to CPU'"
BOTH_NAMED = {f"test_atan[{dtype}]": {"aten::atan": [dtype]} for dtype in ("float32", "float16")}


def fallbacks_of(run):
    return {
        id.partition("::")[2]: t["fallbacks"] for id, t in run.tests.items() if "fallbacks" in t
    }


def without_an_adapter(project, announcement, copies):
    return project.write(
        port=BACK_END.format(announcement=announcement, copies=copies), test_a=TESTS
    )


@pytest.mark.parametrize(
    ("announcement", "copies"),
    [
        (f"warnings.warn({WORDS})", False),
        (f"os.write(2, b{WORDS} + b'\\n')", False),
        ("pass", True),
    ],
    ids=["warns once", "prints once", "says nothing"],
)
def test_a_back_end_without_an_adapter(project, announcement, copies):
    port = without_an_adapter(project, announcement, copies)
    run = port.run(".", "--import=port", "--no-fallback", "-j1", device="mydev")
    assert (run.code, list(run.statuses().values())) == (1, ["fail", "fail", "pass"])
    assert fallbacks_of(run) == BOTH_NAMED
    assert run.report["fallbacks"] == [
        {"operator": "aten::atan", "dtypes": ["float16", "float32"], "tests": 2}
    ]


def test_no_fallback_refuses_where_one_would_leave_no_trace(project):
    port = without_an_adapter(project, "pass", copies=False)
    run = port.run(".", "--import=port", "--no-fallback", device="mydev")
    bare = port.pytest(".", "--import=port", "--no-fallback", "--device=mydev")
    for refused in (run, bare):
        assert refused.code == 3
        assert "cannot tell whether this device falls back" in refused.output


def test_xpus_wording(project):
    project.write(test_a=TESTS).put_on_path(STAND_INS / "xpu")
    imports = ("--import", STAND_INS / "in_tree_build.py", "--import=xpu_fallback")
    run = project.run(".", *imports, device="xpu", variables={"STAND_IN": "xpu"})
    assert run.code == 0
    assert {name: list(found) for name, found in fallbacks_of(run).items()} == {
        name: ["aten::atan"] for name in BOTH_NAMED
    }


def test_a_fallback_is_one_cause_whatever_the_tests_have_in_common(tmp_path, capsys):
    fell_back = {"fallbacks": {"aten::add": ["complex64"]}, "only_fell_back": True}
    tests = ("long_dimensions[add-complex64]", "long_dimensions[addmm-complex64]")
    failures = [result(test, "fail", "fell back", **fell_back) for test in tests]
    saved_run(tmp_path, [result("samples[add-complex64]"), *failures])
    assert "aten::add: falls back to the CPU, in complex64, 2 tests" in capsys.readouterr().out
