"""A repeated launch skips Triton's look-ups only where they would find the same kernel."""

from types import SimpleNamespace

import pytest
import torch

triton = pytest.importorskip("triton")

from torch_conform.kernels import relaunch  # noqa: E402
from torch_conform.kernels.triton_versions import autotuned  # noqa: E402

CONFIGS = [triton.Config({"BLOCK": block}) for block in (16, 32)]
X = torch.zeros(100)


class Function:
    """Stands for a JITFunction, and for the CompiledKernel that its launch returns."""

    arg_names = ("x", "n", "SCALE", "BLOCK")
    fn = staticmethod(lambda x, n, SCALE, BLOCK: None)

    def __init__(self):
        self.direct = []

    def run(self, *args, **kwargs):
        return self

    def __getitem__(self, grid):
        return lambda *args: self.direct.append((grid, *args))


@pytest.fixture
def tuner(monkeypatch):
    active = SimpleNamespace(get_current_device=lambda: 0)
    monkeypatch.setattr(relaunch, "driver", SimpleNamespace(active=active))
    monkeypatch.setattr(relaunch, "can_relaunch", lambda: True)
    kind = relaunch.RelaunchingAutotuner
    return autotuned(Function(), CONFIGS, ["n"], kind, do_bench=lambda *_, **__: [1, 1, 1])


def launch(tuner, x=X, n=40, scale=2):
    tuner[lambda chosen: (triton.cdiv(n, chosen["BLOCK"]),)](x, n, SCALE=scale)


def test_it_has_the_new_tensors_and_the_chosen_config(tuner):
    launch(tuner)
    launch(tuner, other := X[64:])
    ((grid, x, *rest),) = tuner.fn.direct
    assert x is other and (grid, *rest) == ((3, 1, 1), 40, 2, 16)


@pytest.mark.parametrize(
    "change", [{"x": X[1:]}, {"x": X.view(torch.int32)}, {"n": 41}, {"scale": 3}]
)
def test_any_other_launch_is_tritons(tuner, change):
    launch(tuner)
    launch(tuner, **change)
    assert not tuner.fn.direct


def test_a_config_that_is_loaded_later_takes_effect(tuner):
    launch(tuner)
    tuner.cache = dict.fromkeys(tuner.cache, CONFIGS[1])
    launch(tuner)
    launch(tuner)
    assert [(grid, block) for grid, *_, block in tuner.fn.direct] == [((2, 1, 1), 32)]
