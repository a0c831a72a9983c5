"""Every cast between two dtypes, which has one right answer."""

import pytest
import torch

from torch_conform import case, level, parametrize, run_tests
from torch_conform.operators import casts
from torch_conform.operators.values import EVERY_DTYPE

pytestmark = [pytest.mark.conform_op("to"), pytest.mark.conform_op("copy_")]

SOURCES = [case(d, level("smoke" if d is torch.float32 else "standard")) for d in EVERY_DTYPE]
TARGETS = [case(d, level("smoke" if d.itemsize == 2 else "standard")) for d in EVERY_DTYPE]


@pytest.mark.filterwarnings("ignore:Casting complex values to real")
@parametrize(target=TARGETS)
@parametrize(source=SOURCES)
def test_cast(source, target, device):
    """Ties round to even, floats are truncated to integers, and wide integers keep their digits."""
    casts.check_cast(casts.hard_values(source, target), target, device)


if __name__ == "__main__":
    run_tests()
