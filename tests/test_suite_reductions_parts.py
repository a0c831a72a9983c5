"""The grid reductions' plans, refusals and bounds, none of which needs a launch."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from torch_conform import Adapter, kernels, reference
from torch_conform.kernels.grid import forms, formulas
from torch_conform.kernels.grid.plan import Tiling, plan_for

POWERS = st.sampled_from([1, 2, 16, 128, 2048])


@settings(derandomize=True, deadline=None)
@given(
    st.tuples(*[st.integers(1, 900)] * 3), POWERS, POWERS, st.integers(1, 20), st.integers(1, 300)
)
def test_a_plan_covers_the_tensor_and_fits_the_device(shape, kept, reduced, held, programs):
    plan = plan_for(shape, (0, 2), Tiling(kept, reduced, held=held), programs)
    assert 1 <= plan.programs <= programs
    assert plan.rounds * plan.teams * kept >= shape[1]
    lanes = plan.splits * reduced
    assert (plan.steps - 1) * lanes < shape[0] * shape[2] <= plan.steps * lanes
    assert 1 <= plan.steps - plan.streamed <= held
    assert plan.splits > 1 or programs == 1 or plan.length <= reduced


@pytest.mark.parametrize(
    ("shape", "dims", "message"),
    [
        ((2, 3, 4), (1,), "next to each other"),
        ((2, 3), (2,), "cannot reduce"),
        ((2, 3), (), "cannot reduce"),
        ((0, 3), (0,), "from 1 to"),
        ((2**31,), (0,), "from 1 to"),
    ],
)
def test_a_shape_that_cannot_be_planned_is_refused(shape, dims, message):
    with pytest.raises(ValueError, match=message):
        plan_for(shape, dims, Tiling(), 4)


@pytest.mark.parametrize("wrong", [{"kept": 3}, {"reduced": 0}, {"splits": 0}, {"held": 0}])
def test_a_bad_tiling_is_refused(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        Tiling(**wrong)


X, C = torch.ones(4, 3, 2, 2), torch.ones(3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[0], X[0], C, C, C), r"must be \[N, C, H, W\]"),
        ((X, X, C, torch.ones(4), C), r"has shape \[4\], not \[4, 3, 2, 2\] or \[3\]"),
        ((X.mT, X, C, C, C), "not contiguous"),
    ],
)
def test_batch_norm_refuses_what_it_would_misread(arguments, message):
    pytest.importorskip("triton")
    grid = kernels.grid.barrier.Grid(torch.device("cpu"), resident=None)
    with pytest.raises(ValueError, match=message):
        kernels.batch_norm.backward(grid, *arguments)


@pytest.mark.parametrize(
    ("dtype", "nvfusers"), [(torch.float32, 5.8e-5), (torch.float16, 0.125), (torch.bfloat16, 1.25)]
)
def test_the_bound_on_a_sum_of_999_is_no_looser_than_nvfusers(dtype, nvfusers):
    plan = plan_for((999,), (0,), Tiling(splits=4), 4)
    x = torch.randn(50, 999, generator=torch.Generator().manual_seed(0)).to(dtype)
    [total] = reference(formulas.sums, (1,), x, chain=plan.chain(warps=4))
    assert total.bound.max() <= nvfusers


def test_a_compiled_form_that_runs_eagerly_fails(monkeypatch):
    target = SimpleNamespace(adapter=Adapter("cpu"))
    monkeypatch.setattr(forms, "current_target", lambda: target)
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    with pytest.raises(AssertionError, match="ran the function eagerly"):
        forms.compiled(torch.neg)(torch.ones(3))
