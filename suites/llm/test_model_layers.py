"""Norms, rotary embeddings, gates, caches, the loss, routing and sampling, at models' own sizes."""

import torch
from torch import bfloat16, float32

from torch_conform import FLOATS, assert_equal, level, parametrize, run_tests
from torch_conform.execute.eager import Eager
from torch_conform.operators import plan
from torch_conform.operators.choices import try_choices
from torch_conform.operators.scorecard import Scorecard
from torch_conform.ops.llm import layers
from torch_conform.oracle.statistics import assert_distributed_as, assert_independent

pytest_generate_tests = plan.generate_for_programs

LAYERS = [
    *(layers.NORM, layers.TABLE, layers.ROTARY, layers.GATED),
    *(layers.CACHE, layers.LOSS, layers.ROUTING, layers.TOP),
]
VOCABULARY = 151_936


@plan.for_each_program(LAYERS, FLOATS, backward=(float32, bfloat16))
def test_layer(request, planned, device):
    """Each of its sizes and options, alone and in pairs."""
    try_choices(Scorecard(plan.source_of(request, planned), Eager(device)))


def all_at_once(chances):
    return chances.multinomial(4096, replacement=True)


def one_for_each_row(chances):
    return torch.cat([chances.expand(32, -1).multinomial(1).flatten() for _ in range(8)])


def by_a_race(chances):
    """As inference servers draw, since `multinomial` waits for the device."""
    waits = (chances.new_empty(32, len(chances)).exponential_() for _ in range(8))
    return torch.cat([(chances / each).argmax(-1) for each in waits])


@level("standard")
@parametrize(draw={way.__name__: way for way in (all_at_once, one_for_each_row, by_a_race)})
def test_sampling(draw, device):
    """Only the tokens that were kept are drawn, each as often as its chance says."""
    tokens = torch.cat([torch.tensor([VOCABULARY - 1]), torch.randperm(VOCABULARY - 1)[:49]])
    weights = layers.zipf_logits(len(tokens)).softmax(0)
    drawn = draw(torch.zeros(VOCABULARY).index_put((tokens,), weights).to(device)).cpu()
    assert_equal(drawn[~torch.isin(drawn, tokens)].tolist(), [], "the draws that have no chance")
    ranks = (drawn.view(-1, 1) == tokens).long().argmax(1)
    assert_distributed_as(
        ranks, lambda x: (torch.arange(50) <= x.view(-1, 1)).double() @ weights.double()
    )
    assert_independent(ranks)


if __name__ == "__main__":
    run_tests()
