"""The jit suite's checks fail when a fault is planted in the captured program."""

import itertools
from types import SimpleNamespace

import pytest
import torch

from torch_conform.device import target
from torch_conform.workloads.graph_capture import Captured
from torch_conform.workloads.programs import batch_norm, in_place, pointwise


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(target, "_current", SimpleNamespace(device=torch.device("cpu")))


def captured_as(program, replacement):
    return Captured(program, torch.float32, lambda model, example: replacement)


@pytest.mark.parametrize("bad_call", [1, 2, 10])
def test_a_call_that_loses_precision_is_named(bad_call):
    calls = itertools.count(1)

    def faulty(x, y):
        return pointwise(x.half().float() if next(calls) == bad_call else x, y)

    with pytest.raises(
        AssertionError, match=rf"(?s)call {bad_call}\['result'\].*eager mode is right"
    ):
        captured_as(pointwise, faulty).check_calls()


def test_a_result_baked_in_from_the_example_is_found():
    def capture(model, example):
        return lambda x, y: model(*example)

    with pytest.raises(AssertionError, match="call 1"):
        Captured(pointwise, torch.float32, capture).check_calls()


def test_a_lost_write_to_an_input_is_found():
    with pytest.raises(AssertionError, match="inputs afterwards"):
        captured_as(in_place, lambda x, y: in_place(x.clone(), y)).check_calls()


def test_a_buffer_that_is_not_updated_is_found():
    def capture(module, example):
        module.layers[0].momentum = 0.0
        return module

    with pytest.raises(AssertionError, match="running_mean"):
        Captured(batch_norm, torch.float32, capture).check_calls()


def test_a_wrong_gradient_behind_a_right_result_is_found():
    captured = captured_as(pointwise, lambda x, y: pointwise(x, y) + (y - y.detach()) / 1000)
    captured.check_calls()
    with pytest.raises(AssertionError, match=r"\['gradients'\]\['y'\]"):
        captured.check_calls(gradients=True)


def test_a_wrong_operator_is_blamed_on_eager_mode(monkeypatch):
    tanh = torch.Tensor.tanh
    monkeypatch.setattr(
        torch.Tensor, "tanh", lambda x: tanh(x) * (1.001 if x.dtype is torch.float32 else 1)
    )
    with pytest.raises(AssertionError, match="eager mode is wrong too"):
        captured_as(pointwise, pointwise).check_calls()
