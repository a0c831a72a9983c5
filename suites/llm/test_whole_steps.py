"""Decoding equals one pass over the whole text, and a mixture of experts trains."""

import torch

from torch_conform import FLOATS, level, parametrize, requires, run_tests
from torch_conform.execute.eager import Eager
from torch_conform.operators import plan
from torch_conform.operators.choices import try_choices
from torch_conform.operators.scorecard import Scorecard
from torch_conform.ops.llm.decoding import DECODING
from torch_conform.workloads.experts import ExpertsInTurn, SortedExperts
from torch_conform.workloads.training import Training

pytestmark = level("standard")
pytest_generate_tests = plan.generate_for_programs

EXPERTS = {"in_turn": ExpertsInTurn, "sorted": SortedExperts}


@plan.for_each_program([DECODING], FLOATS)
def test_decoding(request, planned, device):
    """The prompt, and then each further token against the cache, gives what one pass does."""
    try_choices(Scorecard(plan.source_of(request, planned), Eager(device)))


@parametrize(model=EXPERTS)
def test_experts_train(model):
    Training(model).check_each_step()


@requires("autocast")
@parametrize(model=EXPERTS, dtype=[torch.bfloat16])
def test_experts_train_under_autocast(model, dtype):
    """Call by call, since a rounding may send a token to another expert."""
    Training(model, autocast=dtype).check_each_operator()


if __name__ == "__main__":
    run_tests()
