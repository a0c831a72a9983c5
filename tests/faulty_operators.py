"""Runs a test of the operator suite in this process, on a port whose one operator is wrong."""

import importlib.util
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import pytest
import torch

from torch_conform.calls import Form
from torch_conform.cases.source import CallSource
from torch_conform.device import target
from torch_conform.execute.eager import Eager
from torch_conform.operators.scorecard import Scorecard
from torch_conform.ops.op_db import operators
from torch_conform.options import DeviceChoice
from torch_conform.results import facts

FILE = Path(__file__).parents[1] / "suites/operators/test_operators.py"


@cache
def suite():
    spec = importlib.util.spec_from_file_location("operator_suite", FILE)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@dataclass(frozen=True)
class Port(Eager):
    """Its kernel is given `out=` only if it has that argument. In place it is right."""

    kernel: object = None

    def operator(self, op, form):
        if self.kernel is None or form is Form.IN_PLACE:
            return super().operator(op, form)
        if "out" in self.kernel.__code__.co_varnames:
            return self.kernel

        def with_out(*args, out=None, **kwargs):
            result = self.kernel(*args, **kwargs)
            return result if out is None else out.copy_(result)

        return with_out


@pytest.fixture
def run(monkeypatch):
    """Takes the test, the operator, the dtype and the port's kernel; then changes to the spec."""
    cpu = target.Target(DeviceChoice("cpu"))
    cpu.devices = [torch.device("cpu")]
    monkeypatch.setattr(target, "_current", cpu)

    def run(test, name, dtype, kernel=None, backward=False, **changes):
        op = replace(operators()[name], **changes) if changes else operators()[name]
        source = CallSource(op, dtype, backward)
        torch.default_generator.manual_seed(0)
        facts.take()
        card = Scorecard(source, Port(torch.device("cpu", 0), kernel))
        getattr(suite(), f"test_{test}")(card, source)

    return run
