"""Index arithmetic past 32 bits."""

import torch

from torch_conform import level, requires, run_tests
from torch_conform.compiler.snippet_calls import small, try_snippets
from torch_conform.ops.snippets import EXACT, Snippet

pytestmark = [level("standard"), requires("compile", "aliasing", torch.int8)]

# Few elements, and so a quick reference, but the last row starts 2^31 elements after the first.
SPREAD = "y = x.new_empty(2**31 + 64).as_strided((5, 33), (2**29, 1)).copy_(x)"
PROGRAMS = ("y + 1", "y.sum(0)", "y.amax(1)", "y.flip(0)", "y[index]", "y.cumsum(0)", "y[4] + 1")


@requires(memory_gb=3)
def test_strides():
    """An offset may need 64 bits though no size does."""
    graph = f"results = {', '.join(PROGRAMS)}\ny.add_(1)\nresults"
    given = {"x": small(torch.int8, 5, 33), "index": torch.tensor([4, 0, -1])}
    try_snippets(EXACT, [Snippet(graph, SPREAD, "result, y.clone()")], given)


@level("full")
@requires(memory_gb=6)
def test_elements():
    """A fused kernel may have more than 2^31 elements though no input or output does."""
    x, y = small(torch.int8, 2**16 + 1, 1), small(torch.int8, 2**15)
    x[-1] = 60
    try_snippets(EXACT, ["p = x + y\np.amax(1), p.amax(), p[-1].clone()"], {"x": x, "y": y})


if __name__ == "__main__":
    run_tests()
