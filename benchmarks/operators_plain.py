"""The usual method, for `operators.py` to measure: `op_db` samples, the CPU and `assert_close`."""

import pytest
import torch

from torch_conform import run_tests
from torch_conform.operators import catalog, judges, plan
from torch_conform.operators.calls import leaves
from torch_conform.operators.plan import for_each_operator
from torch_conform.operators.values import EVERY_DTYPE

pytest_generate_tests = plan.generate_tests


@for_each_operator(EVERY_DTYPE)
def test_plain(request, planned, device):
    subject = plan.subject_of(request, planned)
    op = subject.op
    if subject.dtype not in op.usual_dtypes or op.name in judges.UNINITIALISED:
        pytest.skip("PyTorch's own tests leave it out")

    def on(where, sample):
        def moved(leaf):
            if isinstance(leaf, torch.Tensor):
                return leaf.to(where, copy=True)
            return where if isinstance(leaf, str | torch.device) and str(leaf) == "cpu" else leaf

        torch.manual_seed(42)
        sample = sample.mapped(moved)
        return leaves(op.function(*sample.args, **sample.kwargs))

    for sample in catalog.samples(op, subject.dtype, False, subject.seed, limit=10**6):
        got, wanted = on(device, sample), on("cpu", sample)
        torch.testing.assert_close(got, wanted, equal_nan=True, check_device=False)


if __name__ == "__main__":
    run_tests()
