"""The optimizer suite's checks fail when a fault is planted in a step."""

import sys
from types import SimpleNamespace

import pytest
import torch

from torch_conform import FLOATS, Layout
from torch_conform.device import target
from torch_conform.workloads.optimizers.checked import CheckedOptimizer, parameters
from torch_conform.workloads.optimizers.recipes import OPTIMIZERS

RECIPES = {recipe.name: recipe for recipe in OPTIMIZERS}
SINGLE = [name for name in RECIPES if name.endswith("-single")]


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(target, "_current", SimpleNamespace(device=torch.device("cpu")))


def warmed_up(name="adamw-foreach", dtype=torch.float32):
    checked = CheckedOptimizer(RECIPES[name], parameters(dtype))
    checked.run(steps=1)
    return checked


def step_with_option(checked, **wrong):
    gradients, group = checked.gradients(), checked.optimizer.param_groups[0]
    right = dict(group)
    checked.give(gradients)
    with checked.expecting(gradients):
        group.update(wrong)
        checked.optimizer.step()
        group.update(right)


def after_each_step(checked, fault):
    checked.optimizer.register_step_post_hook(lambda *_: fault(checked.parameters[1].detach()))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", SINGLE)
def test_a_tail_that_is_not_updated_is_named(name, dtype):
    checked = warmed_up(name, dtype)
    tail = checked.parameters[1].detach()[-2:].clone()
    after_each_step(checked, lambda parameter: parameter[-2:].copy_(tail))
    with pytest.raises(AssertionError, match=r"step 2, parameter 1 .* should have moved and did"):
        checked.run(steps=1)


@pytest.mark.parametrize(
    "wrong",
    [{"lr": 0.12501}, {"eps": 0.1001}, {"betas": (0.6, 0.7001)}, {"weight_decay": 0.1001}],
    ids=str,
)
def test_an_option_that_is_slightly_off_is_found(wrong):
    step_with_option(warmed_up())
    with pytest.raises(AssertionError, match="elements are wrong"):
        step_with_option(warmed_up(), **wrong)


def test_a_lost_weight_decay_is_found_in_bfloat16_late_in_a_run():
    checked = warmed_up("sgd-foreach", torch.bfloat16)
    checked.run(steps=20)
    with pytest.raises(AssertionError, match="step 22"):
        step_with_option(checked, weight_decay=0)


@pytest.mark.parametrize("key", ["exp_avg_sq", "step"])
def test_wrong_state_is_found_before_it_reaches_the_parameter(key):
    checked = warmed_up()
    after_each_step(
        checked, lambda _: checked.optimizer.state[checked.parameters[1]][key].mul_(1.001)
    )
    with pytest.raises(AssertionError, match=rf"parameter 1 .*\['{key}'\]"):
        checked.run(steps=1)


def test_a_parameter_without_a_gradient_must_not_change():
    checked = warmed_up()
    after_each_step(checked, lambda parameter: parameter.mul_(0.9999))
    with pytest.raises(AssertionError, match="should have left alone parameter 1"):
        checked.step([checked.gradients()[0], None])


def test_a_change_between_steps_shows_in_the_whole_run():
    checked = warmed_up()
    checked.check_whole_run()
    checked.parameters[0].detach().mul_(1.001)
    checked.run(steps=1)
    with pytest.raises(AssertionError, match="after 2 steps, parameter 0"):
        checked.check_whole_run()


def test_a_form_that_torch_does_not_offer_is_a_skip(monkeypatch):
    module = sys.modules["torch.optim.optimizer"]
    monkeypatch.setattr(module, "_get_fused_kernels_supported_devices", lambda: ["cuda"])
    with pytest.raises(pytest.skip.Exception, match="torch offers no fused AdamW for cpu"):
        warmed_up("adamw-fused")


@pytest.mark.parametrize(
    ("layout", "outcome"),
    [(Layout.STEPPED, pytest.skip.Exception), (Layout.CONTIGUOUS, RuntimeError)],
)
def test_only_an_unusual_layout_may_be_refused(layout, outcome):
    checked = CheckedOptimizer(RECIPES["sgd-fused"], parameters(torch.float32), layout=layout)
    with pytest.raises(outcome), checked.expecting(checked.gradients()):
        raise RuntimeError("Expected at::native::check_fast_path_restrictions(...) to be true")
