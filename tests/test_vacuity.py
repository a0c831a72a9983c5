"""A seeded sample of the vacuity sweep, all of which `selfcheck` runs."""

import random
from dataclasses import replace

import pytest
import torch

from torch_conform.cases.source import CallSource, ordinary
from torch_conform.operators.vacuity import MISTAKES, sweep
from torch_conform.ops.op_db import operators
from torch_conform.oracle.expected import Expected

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("seed", range(5))
def test_the_judge_rejects_wrong_results(seed):
    chosen, reasons = random.Random(seed), []
    for op in chosen.sample(
        [op for op in operators().values() if op.dtypes and not op.unchecked], 40
    ):
        dtype = chosen.choice(sorted(op.dtypes - {torch.complex32}, key=str))
        backward = dtype.is_floating_point and dtype in op.backward_dtypes and chosen.random() < 0.5
        torch.default_generator.manual_seed(seed)
        reasons.append(sweep(CallSource(op, dtype, backward)))
    assert reasons.count(None) > 30


def test_the_sweep_sees_a_judge_that_accepts_anything():
    blind = replace(operators()["exp"], also_right=lambda call, actual: torch.tensor(True))
    with pytest.raises(AssertionError) as caught:
        sweep(CallSource(blind, torch.float32))
    assert all(f"accepts {mistake} for the result" in str(caught.value) for mistake in MISTAKES)


@pytest.mark.parametrize("name", ["signal.windows.hann", "histogramdd", "aten.eq"])
def test_ordinary_calls_have_values_that_could_be_wrong(name):
    """The tests of layouts and offsets stand on these. Zeros and NaN would hide a fault."""
    source = CallSource(operators()[name], torch.float32)
    first = Expected(source.op, source.completed(next(ordinary(source))))
    assert first.plain.results[0].double().nan_to_num().any()
