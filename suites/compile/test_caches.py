"""Programs that are nearly the same, which neither a cache nor a search for repeats may confuse."""

import pytest
from torch import float32

from torch_conform import level, parametrize, requires, run_tests
from torch_conform.compiler.new_process import in_a_new_process
from torch_conform.compiler.packing import alone
from torch_conform.compiler.snippet_calls import calls_of, scorecard, small, try_snippets
from torch_conform.device.target import current_target
from torch_conform.ops.snippets import EXACT, WITH_SIGNED_ZEROS, Snippet

pytestmark = [level("standard"), requires("compile")]

TWINS = (
    ("x * 2", "x * 3"),
    ("x * 1.0000001", "x * 1.0000002"),
    ("x * -1", "x * -2"),  # Python gives -1 and -2 one hash
    ("x * 0.0", "x * -0.0"),
    ("x.int() + 1", "x.int() + 1.0"),
    ("x - y", "y - x"),
    ("x.add(y, alpha=2)", "x.add(y, alpha=4)"),
    ("x.div(2, rounding_mode='floor') + 1", "x.div(2, rounding_mode='trunc') + 1"),
    ("(x + 9).sum(0)", "(x + 9).sum(1)"),
    ("x.to(torch.int32)", "x.to(torch.bool)"),
    ("x[:3] + 1", "x[3:] + 1"),
    ("x + x.new_tensor([1, 2, 3, 4, 5, 6])", "x + x.new_tensor([1, 2, 3, 4, 5, 7])"),
    ("torch.full_like(x, 1)", "torch.full_like(x, 2)"),
)
# One program, with inputs of another layout, shape or dtype.
INPUTS = ("z = x", "z = x.t()", "z = x[:5]", "z = x[1:]", "z = x.int()")
APART = [
    (Snippet("z + 1, z.amax(0) + 1", INPUTS[0]), Snippet("z + 1, z.amax(0) + 1", other))
    for other in INPUTS[1:]
]


@pytest.fixture
def given():
    return {"x": small(float32, 6, 6), "y": small(float32, 6, 6)}


def test_in_one_graph(given):
    """Two expressions are one only if every argument is, and nothing was written between."""
    table = [", ".join(pair) for pair in TWINS]
    table += ["a = x + 1\nx.add_(1)\na, x + 1", "a = x + 1\nb = x + 1\na.add_(1)\na, b"]
    try_snippets(WITH_SIGNED_ZEROS, table, given)


@parametrize(pairs={"programs": TWINS, "inputs": APART})
def test_one_after_the_other(pairs, given):
    """The second of each pair gets code of its own."""
    table = dict.fromkeys(each for pair in pairs for each in pair)
    try_snippets(WITH_SIGNED_ZEROS, table, given, check=alone)


def test_warm_cache(given):
    """A new process gets right what this one has compiled, and what is nearly that."""
    if current_target().is_exclusive:
        pytest.skip("the card serves one process at a time")
    here, others = zip(*TWINS[:2], *TWINS[5:7], *TWINS[-2:], *APART[:2], strict=True)
    card = scorecard(EXACT)
    with card.scoring():
        references = [*filter(None, map(card.reference, calls_of([*here, *others], given)))]
        alone(card, references[: len(here)])
        in_a_new_process(card, references)


if __name__ == "__main__":
    run_tests()
