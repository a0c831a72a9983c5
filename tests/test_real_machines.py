"""The verdict on a device does not depend on its host, its card's mode or its versions."""

import pytest
from runs import result, saved_run

from torch_conform.device import host, versions
from torch_conform.report.digest import Digest
from torch_conform.results import journal
from torch_conform.results.outcome import Outcome

EXCLUSIVE_CARD = """
    import fcntl
    from torch_conform.sim.backend import register
    from torch_conform.sim.module import SimModule

    class Module(SimModule):
        lock = None
        def set_device(self, device):
            if self.lock is None:
                lock = open("card.lock", "w")
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise RuntimeError("all devices are busy or unavailable") from None
                self.lock = lock
            super().set_device(device)

    register("mydev", Module("mydev"))
"""
USES_THE_CARD = """
    import os, torch
    def test_it(device): torch.ones(2).to(device)
    def test_aborts(): os.abort()
    def test_after(device): torch.ones(2).to(device)
"""
BROKEN_HOST = """
    import os, torch
    sin, cos = torch.Tensor.sin, torch.Tensor.cos
    def abort_on(is_guilty, function):
        return lambda x, **options: os.abort() if is_guilty(x) else function(x, **options)
    torch.sin = abort_on(lambda x: x.is_cpu, torch.sin)
    torch.cos = abort_on(lambda x: not x.is_cpu, torch.cos)
"""
COS_DAMAGES_MEMORY = """
    import atexit, os, torch
    sin, cos, damaged = torch.sin, torch.cos, []
    def damaging(x, **options):
        if not (x.is_cpu or damaged):
            damaged.append(atexit.register(os.abort))
        return cos(x, **options)
    torch.cos = damaging
    torch.sin = lambda x, **options: os.abort() if damaged else sin(x, **options)
"""
CRASHES_IN_THE_COLLECTOR = """
    import gc, os, torch
    sin = torch.sin
    class Damaged:
        def __del__(self): os.abort()
    def collecting(x, **options):
        garbage = Damaged()
        garbage.cycle = garbage
        del garbage
        gc.collect()
    torch.sin = collecting
"""
SIN_AND_COS = ("operators", "--op=sin", "--op=cos", "--dtype=float32", "-k", "test_samples")


def known_crash(project, op, signature):
    project.write_file(
        "known.toml",
        f'format = 1\n[[known]]\npattern = "test_samples[{op}-*]"\nstatus = ["flaky", "crash"]\n'
        f'signature = "{signature}"\nreason = "it damages memory"\n',
    )
    return "--expect=known.toml"


def test_a_card_that_serves_one_process_at_a_time_needs_no_flag(project):
    project.write(card=EXCLUSIVE_CARD, test_a=USES_THE_CARD, test_b=USES_THE_CARD)
    run = project.run(".", "--import=card", "--reruns=1", device="mydev")
    assert "a card serves one process at a time" in run.output
    assert run.report["counts"] == {"pass": 4, "crash": 2}


def test_a_crash_in_the_reference_is_not_the_devices(project):
    project.write(host=BROKEN_HOST)
    run = project.run(*SIN_AND_COS, "--import=host", "--reruns=0", device="sim")
    sin, cos = (run[f"test_samples[{op}-float32]"] for op in ("sin", "cos"))
    assert (sin["status"], cos["status"]) == ("not_run", "crash")
    assert "says nothing of the device" in sin["reason"]
    assert "Not judged" in run.output


def test_a_known_crash_counts_wherever_the_process_dies(project):
    known = known_crash(project.write(host=BROKEN_HOST), "sin", "SIGABRT")
    run = project.run(*SIN_AND_COS, known, "--import=host", "--reruns=0", device="sim")
    assert run["test_samples[sin-float32]"]["status"] == "crash"


@pytest.mark.parametrize(("signature", "is_spared"), [("SIGABRT", True), ("CUDA error", False)])
def test_no_test_shares_a_process_after_one_that_may_damage_it(project, signature, is_spared):
    known = known_crash(project.write(host=COS_DAMAGES_MEMORY), "cos", signature)
    run = project.run(*SIN_AND_COS, known, "--import=host", "--reruns=0", "-j1", device="sim")
    assert run["test_samples[cos-float32]"]["status"] == "pass"
    assert (run["test_samples[sin-float32]"]["status"] == "pass") is is_spared
    assert (run.code == 0) is is_spared


def test_a_crash_in_the_garbage_collector_is_not_put_down_to_the_reference(project):
    project.write(host=CRASHES_IN_THE_COLLECTOR)
    run = project.run(*SIN_AND_COS, "--import=host", "--reruns=0", device="sim")
    sin = run["test_samples[sin-float32]"]
    assert sin["status"] == "crash"
    assert "an earlier call may have damaged memory" in sin["reason"]


@pytest.mark.parametrize(
    ("limit", "ruled_out"), [("AVX2", {"avx512", "amx"}), ("SSE41", {"avx2", "avx512", "amx"})]
)
def test_the_instruction_sets_follow_onednns_limit(monkeypatch, limit, ruled_out):
    for name in ("avx2", "avx512", "amx_tile"):
        monkeypatch.setattr(f"torch.cpu._is_{name}_supported", lambda: True)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "ALL")
    every = set(host.instruction_sets().split())
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", limit)
    assert every - set(host.instruction_sets().split()) == ruled_out


@pytest.mark.parametrize(
    ("found", "words"),
    [
        ({"torch": "2.6.0+cpu"}, "torch 2.6.0+cpu is older than 2.7"),
        ({"torch": "2.17.0a0+git1234"}, "is newer than 2.16"),
        ({"triton": "3.1.0"}, "triton 3.1.0 is older than 3.2"),
        ({"triton": "nightly"}, "is no version"),
    ],
)
def test_an_unknown_version_is_said_aloud(found, words):
    (warning,) = versions.warnings_about(**found)
    assert words in warning


@pytest.mark.parametrize("torch", ["2.7.0a0+git1234", "2.9.1+musa_4.2", "2.16.9"])
def test_a_supported_version_needs_no_remark(torch):
    assert not list(versions.warnings_about(torch=torch, triton=None))


def test_the_remark_reaches_the_report(project):
    project.write(future="import torch\ntorch.__version__ = type(torch.__version__)('9.0.0')")
    run = project.write(test_a="def test_it(): pass").run("test_a.py", "--import=future")
    assert run.code == 0
    assert "torch 9.0.0 is newer than" in run.report["notes"][0]


def test_tritons_compile_errors_say_why_on_their_first_line(project):
    pytest.importorskip("triton")
    tests = """
        import ast, triton
        def at_a_place(why=None):
            return triton.CompilationError("x = y", ast.parse("x = y").body[0], why)
        def test_a_builtin(): raise at_a_place() from ValueError("no bf16 here")
        def test_a_callee(): raise at_a_place() from at_a_place("NameError('y')")
    """
    run = project.write(test_a=tests).run("test_a.py", "--reruns=0")
    assert sorted(test["reason"] for test in run.tests.values()) == [
        "CompilationError: at 1:0: NameError('y')",
        "CompilationError: at 1:0: ValueError: no bf16 here",
    ]


def test_a_report_is_of_one_moment_though_results_still_come_in(tmp_path):
    run = journal.read(saved_run(tmp_path, [result("a"), result("b", "not_run")]))
    outcome = Outcome.of(run)
    run.apply({"event": "result", "result": result("b", "not_run", "late").to_json()})
    assert "Not judged" not in Digest.of(outcome).tallies
    assert "Not judged" in Digest.of(Outcome.of(run)).tallies


def test_autocast_in_a_dtype_that_the_port_does_not_list_is_skipped(project):
    port = """
        import torch
        from torch_conform.sim.backend import register
        register("mydev")
        torch.mydev.get_amp_supported_dtype = lambda: [torch.float16]
    """
    test = "suites/runtime/test_12_autocast.py::test_regions_nest_and_end"
    run = project.write(port=port).run(test, "--import=port", device="mydev")
    assert (run.code, run["test_regions_nest_and_end[float16]"]["status"]) == (0, "pass")
    assert "leaves out torch.bfloat16" in run["test_regions_nest_and_end[bfloat16]"]["reason"]


def test_a_defect_of_the_hosts_onednn_does_not_hide_the_devices_failure(project):
    host = """
        import os, torch
        sin = torch.sin
        def broken(x, **options):
            if x.is_cpu and torch.backends.mkldnn.enabled: os.abort()
            return sin(x, **options) if x.is_cpu else sin(x + 1, **options)
        torch.sin = broken
    """
    test = "suites/operators/test_operators.py::test_offsets[sin-float32]"
    run = project.write(host=host).run(test, "--import=host", "--reruns=0", device="sim")
    assert run[test]["status"] == "fail"
