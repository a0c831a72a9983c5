"""Each flag takes effect, and puts back exactly what was there."""

import os
from contextlib import nullcontext

import pytest
import torch
import torch._dynamo  # it sets a variable when a flag first imports it

import torch_conform as tc
from torch_conform.device import settings

cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
EVERY_SETTING = [*settings.GENERAL, *settings.PRECISION]
FLAGS = {
    "deterministic_algorithms": (
        tc.deterministic_algorithms(),
        lambda: torch.get_deterministic_debug_mode() == 2,
    ),
    "deterministic_cudnn": (
        tc.deterministic_cudnn(),
        lambda: cudnn.deterministic and cudnn.enabled and not cudnn.benchmark,
    ),
    "reduced_precision": (tc.reduced_precision(), lambda: matmul.allow_tf32 and cudnn.allow_tf32),
    "full_precision": (
        tc.reduced_precision(False),
        lambda: (matmul.fp32_precision, cudnn.allow_tf32) == ("ieee", False),
    ),
    "default_dtype": (
        tc.default_dtype(torch.float64),
        lambda: torch.ones(1).dtype is torch.float64,
    ),
    "environment": (
        tc.environment(NEW="1", EMPTY="2", OLD=None),
        lambda: [os.getenv(name) for name in ("NEW", "EMPTY", "OLD")] == ["1", "2", None],
    ),
    "triton_cache": (
        tc.triton_cache("/somewhere"),
        lambda: os.getenv("TRITON_CACHE_DIR") == "/somewhere",
    ),
    "triton_globals": (
        tc.triton_globals(),
        lambda: (
            os.getenv("TRITON_ALLOW_NON_CONSTEXPR_GLOBALS") == "1" and os.getenv("TRITON_CACHE_DIR")
        ),
    ),
}


def unusual():
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.set_float32_matmul_precision("medium")
    with settings.unfrozen():  # an earlier test may have imported PyTorch's test base
        cudnn.benchmark = True


def mixed_precision_interfaces():
    matmul.fp32_precision = "tf32"
    cudnn.conv.fp32_precision = "ieee"


def state():
    return [setting.read() for setting in EVERY_SETTING], dict(os.environ)


@pytest.mark.parametrize("raises", [False, True])
@pytest.mark.parametrize("as_decorator", [False, True])
@pytest.mark.parametrize("prepare", [lambda: None, unusual, mixed_precision_interfaces])
@pytest.mark.parametrize("name", FLAGS)
def test_a_flag_takes_effect_and_restores(monkeypatch, name, prepare, as_decorator, raises):
    flag, is_in_effect = FLAGS[name]
    monkeypatch.setenv("OLD", "old")
    monkeypatch.setenv("EMPTY", "")

    def body():
        assert is_in_effect()
        if raises:
            raise KeyError

    def in_context():
        with flag:
            body()

    with settings.preserved(EVERY_SETTING):
        prepare()
        before = state()
        with pytest.raises(KeyError) if raises else nullcontext():
            (flag(body) if as_decorator else in_context)()
        assert state() == before


def test_a_decorator_without_brackets_is_refused():
    with pytest.raises(TypeError, match="brackets"):
        tc.deterministic_algorithms(lambda: None)


def test_kernels_compiled_under_a_flag_do_not_outlive_it():
    triton = pytest.importorskip("triton")
    kernel = triton.JITFunction(unusual)
    kernel.device_caches[0] = "compiled before"
    with tc.triton_globals():
        assert not kernel.device_caches
        kernel.device_caches[1] = "compiled under the flag"
    assert kernel.device_caches == {0: "compiled before"}
