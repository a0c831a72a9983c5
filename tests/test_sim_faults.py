"""Every fault fires on its witness, which the healthy device gets right."""

import ast
import multiprocessing
import os
import re
import resource
import signal
import warnings

import pytest
import torch
from test_sim import sim_process
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves

from torch_conform.errors import UsageError
from torch_conform.sim import catalogue, compiler, planting

# Those of Triton's interpreter are in test_suite_triton.py.
FAULTS = {name: fault for name, fault in catalogue.all_faults().items() if not fault.methods}
WRONG_RESULTS = [name for name, fault in FAULTS.items() if fault.kind != "breakdown"]


def plant(faults):
    planting.plant(faults)
    compiler.plant(faults)


def fused(*operands, **options):
    """Attention in the simulated device's fused kernel, which runs only if it alone is allowed."""
    kernel = SDPBackend.MATH if operands[0].is_cpu else SDPBackend.EFFICIENT_ATTENTION
    with sdpa_kernel(kernel):
        return torch.nn.functional.scaled_dot_product_attention(*operands, **options)


def agrees_unfused(*operands, **options):
    unfused = torch.nn.functional.scaled_dot_product_attention(*operands, **options)
    return torch.allclose(fused(*operands, **options), unfused, atol=1e-4)


def captured(step):
    """A function that replays the step. On the CPU it just runs it."""
    if step().is_cpu:
        return step
    with torch.sim.graph(graph := torch.sim.SIMGraph()):
        result = step()
    return lambda: graph.replay() or result


def witness(name, device):
    def compiled(function, **options):
        if device == "cpu":
            return function
        torch.compiler.reset()
        return torch.compile(function, backend=compiler.sim_compiler, fullgraph=True, **options)

    *lines, last = ast.parse(FAULTS[name].witness).body
    scope = {"torch": torch, "F": torch.nn.functional, "device": device}
    scope |= {helper.__name__: helper for helper in (fused, agrees_unfused, captured, compiled)}
    torch.manual_seed(0)
    with torch.device(device):
        exec(compile(ast.Module(lines, []), name, "exec"), scope)
        return tree_leaves(eval(compile(ast.Expression(last.value), name, "eval"), scope))[0]


def agrees_with_cpu(name, planted, ulps):
    plant(catalogue.named_faults(planted))
    expected = torch.as_tensor(witness(name, "cpu"))
    try:
        actual = torch.as_tensor(witness(name, "sim")).cpu()
    except RuntimeError as error:
        assert str(error) in FAULTS[name].does
        return False
    if actual.shape != expected.shape or not expected.is_floating_point():
        return torch.equal(actual, expected)
    ulp = torch.finfo(expected.dtype).eps * expected.nan_to_num(0, 0, 0).abs().max().item()
    return torch.allclose(actual, expected, rtol=0, atol=ulps * ulp, equal_nan=True)


@pytest.fixture(scope="module")
def child():
    with sim_process() as process:
        yield lambda *call: process.submit(*call).result(120)


@pytest.mark.parametrize("name", FAULTS)
def test_the_healthy_device_gets_the_witness_right(child, name):
    assert child(agrees_with_cpu, name, [], 0)


@pytest.mark.parametrize("name", WRONG_RESULTS)
def test_the_fault_gets_it_wrong_by_more_than_rounding(child, name):
    assert not child(agrees_with_cpu, name, [name], 8)


def logged(path):
    os.environ |= {catalogue.LOG_VARIABLE: str(path), "PYTEST_CURRENT_TEST": "a.py::b[c d] (call)"}
    plant(catalogue.named_faults(["relu_loses_nan", "tanh_overflows"]))
    torch.tensor([torch.nan], device="sim").relu().tanh()
    del os.environ[catalogue.LOG_VARIABLE]
    return path.read_text()


def test_a_fault_is_logged_only_when_it_changes_something(child, tmp_path):
    assert child(logged, tmp_path / "log") == "relu_loses_nan\ta.py::b[c d]\n"


def test_every_fault_is_complete():
    for fault in FAULTS.values():
        assert re.fullmatch(r"([\w-]+/[\w-]+#\d+)?", fault.report), fault
        assert bool(fault.gives) != bool(fault.does), fault
        assert bool(fault.nodes) == (fault.kind == "miscompile"), fault
        assert fault.suites == ["compile"] or bool(fault.ops) != bool(fault.suites), fault


def test_a_misspelt_fault_gets_a_suggestion(monkeypatch):
    monkeypatch.setenv(catalogue.FAULTS_VARIABLE, "crash, poisond_card")
    with pytest.raises(UsageError, match="Did you mean 'poisoned_card'"):
        catalogue.chosen_faults()


def attempt(step):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            return str(step())
        except (RuntimeError, UserWarning) as error:
            return f"{type(error).__name__}: {error}"


def break_down(name, variables, pipe):
    """Says what comes of the witness, of a synchronize, and of a sum after that."""
    os.environ |= variables
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    steps = [torch.sim.synchronize, lambda: (torch.ones(1, device="sim") + 1).item()]
    if name:
        plant(catalogue.named_faults([name]))
        steps.insert(0, lambda: witness(name, "sim").device)
    pipe.send([attempt(step) for step in steps])


def in_a_fork(name, variables=(), seconds=60):
    ours, theirs = multiprocessing.Pipe()
    context = multiprocessing.get_context("fork")
    process = context.Process(target=break_down, args=(name, dict(variables), theirs))
    process.start()
    process.join(seconds)
    process.kill()
    process.join()
    return ours.recv() if process.exitcode == 0 else signal.Signals(-process.exitcode)


@pytest.fixture(scope="module")
def forked():
    """From a process that never computes, as a parent must not."""
    with sim_process() as process:
        yield lambda *arguments: process.submit(in_a_fork, *arguments).result(120)


ILLEGAL = "RuntimeError: sim error: an illegal memory access was encountered"


def test_a_crash_and_a_hang(forked):
    assert forked("crash") == signal.SIGABRT
    assert forked("hang", (), 1) == signal.SIGKILL


def test_late_errors_come_at_the_next_synchronize(forked):
    assert forked("late_error") == ["sim:0", ILLEGAL, "2.0"]
    assert forked("sticky_error") == ["sim:0", ILLEGAL, ILLEGAL]


def test_a_poisoned_card_gives_garbage_and_no_error(forked):
    assert forked("poisoned_card") == ["sim:0", "None", "127.0"]
    assert forked(None) == ["None", "2.0"]


def test_a_card_can_stay_bad_while_its_neighbour_works(forked, tmp_path):
    machine = {catalogue.DAMAGE_VARIABLE: str(tmp_path), "TORCH_CONFORM_SIM_CARDS": "2"}
    forked("poisoned_card", machine | {"SIM_VISIBLE_DEVICES": "1"})
    assert forked(None, machine | {"SIM_VISIBLE_DEVICES": "1"}) == ["None", "127.0"]
    assert forked(None, machine | {"SIM_VISIBLE_DEVICES": "0"}) == ["None", "2.0"]


def test_missing_operators_and_fallbacks_say_so(forked):
    assert forked("missing_operators")[0].startswith("NotImplementedError: Could not run 'aten::")
    assert re.match("UserWarning: .*aten::atan.* fall back", forked("cpu_fallback")[0])
