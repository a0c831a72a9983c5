"""The usual method, for `operators.py` to measure: `op_db` samples, the CPU and `assert_close`."""

import pytest
import torch

from torch_conform import run_tests
from torch_conform.calls.tensors import leaves
from torch_conform.calls.values import EVERY_DTYPE
from torch_conform.operators import plan
from torch_conform.operators.plan import for_each_operator
from torch_conform.ops import op_db

pytest_generate_tests = plan.generate_tests


@for_each_operator(EVERY_DTYPE)
def test_plain(request, planned, device):
    source = plan.source_of(request, planned)
    op = source.op
    if source.dtype not in op.usual_dtypes or not op.has_values:
        pytest.skip("PyTorch's own tests leave it out")

    def on(where, sample):
        torch.manual_seed(42)
        args, kwargs = sample.bound((x.to(where, copy=True) for x in sample.tensors), where)
        return leaves(op.function(*args, **kwargs))

    for sample in op_db.samples(op, source.dtype, False, source.seed, limit=10**6):
        got, wanted = on(device, sample), on("cpu", sample)
        torch.testing.assert_close(got, wanted, equal_nan=True, check_device=False)


if __name__ == "__main__":
    run_tests()
