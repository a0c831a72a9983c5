"""Every module of `module_db`, in train and in eval mode, forward and backward."""

from torch import float32

from torch_conform import run_tests
from torch_conform.execute.eager import Eager
from torch_conform.operators import plan
from torch_conform.operators.checks import every_form
from torch_conform.operators.scorecard import Scorecard
from torch_conform.ops.modules import modules


def pytest_generate_tests(metafunc):
    plan.generate_for(modules(), metafunc)


@plan.for_each_operator((float32,), backward=(float32,))
def test_module(request, planned, device):
    """Its outputs, its gradients and the buffers that it updates are right."""
    source = plan.source_of(request, planned)
    Scorecard(source, Eager(device))(every_form, source.samples(5))


if __name__ == "__main__":
    run_tests()
