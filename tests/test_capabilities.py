"""A dtype is there only if the device computes in it. A wrong value is for the tests to find."""

from types import SimpleNamespace

import pytest
import torch

from torch_conform import Adapter
from torch_conform.device import capabilities
from torch_conform.device.capabilities import PROBES, MissingCapabilityError

CPU = SimpleNamespace(device=torch.device("cpu"), adapter=Adapter("cpu"))


def refuses(x, y):
    raise RuntimeError("no kernel")


def with_float64_arithmetic(monkeypatch, operation):
    def add(x, y):
        return operation(x, y) if x.dtype is torch.float64 else x + y

    monkeypatch.setattr(capabilities, "_ARITHMETIC", [add])


@pytest.mark.parametrize(
    ("operation", "words"),
    [
        (refuses, "no kernel"),
        (lambda x, y: (x + y).float(), "gives float32"),
        (lambda x, y: (x.float() + y.float()).double(), "only float32's digits"),
    ],
)
def test_a_dtype_that_is_only_stored_is_missing(monkeypatch, operation, words):
    with_float64_arithmetic(monkeypatch, operation)
    with pytest.raises(MissingCapabilityError, match=words):
        PROBES["float64"](CPU)


def test_wrong_arithmetic_skips_nothing(monkeypatch):
    with_float64_arithmetic(monkeypatch, torch.sub)
    assert PROBES["float64"](CPU) is None


def test_an_operator_that_is_missing_in_every_dtype_skips_nothing(monkeypatch):
    monkeypatch.setattr(capabilities, "_ARITHMETIC", [refuses])
    assert PROBES["float64"](CPU) is None
