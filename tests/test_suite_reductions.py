"""The reductions suite catches planted faults, and keeps its tests where Triton is missing.

Run as a script, this file plants the faults and runs the suite under them.
"""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torch_conform import kernels

ROOT = Path(__file__).parent.parent
WRONG = "elements are wrong"


@contextmanager
def wrapped(owner, name, fault):
    """Calls `fault(original, *args)` in place of the original."""
    original = getattr(owner, name)
    with mock.patch.object(owner, name, lambda *args, **kw: fault(original, *args, **kw)):
        yield


class FaultyOperator(TorchDispatchMode):
    """Spares float64, and so the reference."""

    def __init__(self, name, fault):
        super().__init__()
        self.name, self.fault = name, fault

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__ == self.name and args[0].dtype is not torch.float64:
            return self.fault(func, *args, **kwargs or {})
        return func(*args, **kwargs or {})


def padding_is_counted():
    def fault(include, op, state, term, inside, step):
        return include(op, state, term, inside | True, step)

    return wrapped(kernels.grid.kernel, "include", fault)


def lanes_are_weighted_equally():
    return wrapped(kernels.grid.kernel, "terms_in", lambda count, at, *rest: count(at * 0, *rest))


def sums_are_kept_in(narrow, instead_of):
    def fault(buffer, *args):
        made = buffer(*args)
        return made.to(narrow) if made.dtype is instead_of else made

    return lambda: wrapped(kernels.grid.group, "_work_buffer", fault)


def programs_are_said_to_run_together(resident):
    def fault(grid, device, **_):
        return grid(device, resident, patience=20)

    return lambda: wrapped(kernels.grid.barrier, "Grid", fault)


def an_arrival_is_lost():
    def fault(arrive, barriers, team, split, splits):
        return None if split == 1 else arrive(barriers, team, split, splits)

    return wrapped(kernels.grid.kernel, "arrive", fault)


def each_reduction_has_a_barrier():
    def fault(totals, group, grid):
        return [totals(type(group)(alone), grid)[0] for alone in group.reductions]

    return wrapped(kernels.grid.group.Group, "totals", fault)


def dependence_is_overlooked():
    return wrapped(kernels.grid.group.Reduction, "needs", lambda *_: [])


def variance_takes_one_pass():
    def fault(_, x, dims, **__):
        mean = x.mean(dims, keepdim=True)
        return x.square().mean(dims, keepdim=True) - mean.square(), mean

    return FaultyOperator("var_mean", fault)


def half_is_summed_in_half():
    return FaultyOperator("sum", lambda _, x, *__, **___: sum(x.split(1)))


def running_statistics_are_not_updated():
    def fault(normalize, x, weight, bias, mean, variance, *rest):
        return normalize(x, weight, bias, mean.clone(), variance.clone(), *rest)

    return FaultyOperator("native_batch_norm", fault)


def one_gradient_is_off():
    def fault(backward, *args):
        dx, *others = backward(*args)
        dx[-1, -1, -1, -1] += 0.01
        return dx, *others

    return FaultyOperator("native_batch_norm_backward", fault)


# The test, the fault that it runs under, its outcome, and what it must say.
PLANTED = {
    "test_triton[group_all_reduce_3]": (padding_is_counted, "failed", WRONG),
    "test_triton[welford_1]": (lanes_are_weighted_equally, "failed", WRONG),
    "test_triton[group_all_reduce_5]": (
        sums_are_kept_in(torch.float, torch.double),
        "failed",
        WRONG,
    ),
    "test_triton[all_reduce_1_float16]": (an_arrival_is_lost, "failed", "an atomic add was lost"),
    "test_triton[all_reduce_1]": (programs_are_said_to_run_together(4), "failed", "gave up at a"),
    "test_triton[all_reduce_2]": (programs_are_said_to_run_together(4), "skipped", "needs 7 resi"),
    "test_a_group_has_one_barrier": (each_reduction_has_a_barrier, "failed", "got 2"),
    "test_grouped_7_one_needs_the_other": (dependence_is_overlooked, "failed", "DID NOT RAISE"),
    "test_eager[welford_1_large_mean]": (variance_takes_one_pass, "failed", WRONG),
    "test_eager[all_reduce_1_bfloat16]": (half_is_summed_in_half, "failed", WRONG),
    "test_eager[batch_norm_forward_small]": (running_statistics_are_not_updated, "failed", WRONG),
    "test_eager[batch_norm_backward_small]": (
        one_gradient_is_off,
        "failed",
        r"result[0][11]: 1 of",
    ),
    "test_triton[all_reduce_4]": (nullcontext, "passed", ""),
}


class Planter:
    def __init__(self, with_triton):
        self.with_triton, self.ids, self.outcomes = with_triton, [], {}

    def pytest_collection_modifyitems(self, items):
        self.ids = [item.nodeid for item in items]
        if self.with_triton:
            items[:] = [item for item in items if item.name in PLANTED]
        else:
            slow = ("test_compiled", "test_eager")
            items[:] = [i for i in items if i.name in PLANTED or not i.name.startswith(slow)]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        with PLANTED[item.name][0]() if self.with_triton else nullcontext():
            return (yield)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.outcomes[report.nodeid] = (report.outcome, str(report.longrepr))


def run_suite(folder, triton):
    result = folder / "outcomes.json"
    environment = os.environ | {"PYTHONPATH": str(ROOT / "harness"), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, __file__, triton, str(result)]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.exists(), done.stdout + done.stderr
    return json.loads(result.read_text())


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    pytest.importorskip("triton")
    return run_suite(tmp_path_factory.mktemp("planted"), "with")


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_is_reported(planted, name):
    [(outcome, text)] = [v for id, v in planted["outcomes"].items() if id.endswith(f"::{name}")]
    assert (outcome, PLANTED[name][2] in text) == (PLANTED[name][1], True), text


def test_without_triton_the_same_tests_are_listed_and_skipped(planted, tmp_path):
    without = run_suite(tmp_path, "without")
    assert without["ids"] == planted["ids"]
    assert len(without["outcomes"]) > 100
    for id, (outcome, text) in without["outcomes"].items():
        if "test_eager" in id:
            assert outcome == "passed", text
        else:
            assert outcome == "skipped" and "is not installed" in text, id


if __name__ == "__main__":
    planter = Planter(with_triton=sys.argv[1] == "with")
    if not planter.with_triton:
        sys.modules["triton"] = None
    options = ["--device", "cpu", "--level", "full", "--tb=line", "-p", "no:cacheprovider"]
    pytest.main(["suites/reductions", *options], plugins=[planter])
    Path(sys.argv[2]).write_text(json.dumps({"ids": planter.ids, "outcomes": planter.outcomes}))
