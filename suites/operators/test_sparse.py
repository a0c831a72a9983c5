"""The common sparse operators, for a device that has sparse tensors."""

from itertools import chain

from torch import float32

from torch_conform import requires, run_tests
from torch_conform.cases import shapes
from torch_conform.cases.source import ordinary
from torch_conform.execute.eager import Eager
from torch_conform.operators import plan
from torch_conform.operators.checks import every_form
from torch_conform.operators.scorecard import Scorecard
from torch_conform.ops.sparse import SPARSE


def pytest_generate_tests(metafunc):
    plan.generate_for(SPARSE, metafunc)


@requires("sparse")
@plan.for_each_operator((float32,))
def test_sparse(request, planned, device):
    """In each format, the result is that of the same operator on dense tensors."""
    source = plan.source_of(request, planned)
    calls = chain(ordinary(source), shapes.degenerate(source), shapes.each_dimension(source, 257))
    Scorecard(source, Eager(device))(every_form, calls)


if __name__ == "__main__":
    run_tests()
