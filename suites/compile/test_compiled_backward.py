"""What the forward pass saves for the backward pass, and what that computes again."""

import torch
from torch import bfloat16, float32

from torch_conform import assert_equal, level, parametrize, randn, reference, requires, run_tests
from torch_conform.calls.values import Draw
from torch_conform.compiler.snippet_calls import try_snippets
from torch_conform.execute.compiled import compiled
from torch_conform.ops.snippets import ROUNDED

pytestmark = [level("standard"), requires("compile")]

CHECKPOINT = "torch.utils.checkpoint.checkpoint({}, x, y, use_reentrant=False)"
PROGRAMS = {
    "saved": [
        *("p = x.exp()\np * y, p", "p = x.tanh()\n(p * p).sum(1), p + y", "(x * y).relu() * x"),
        *("p = (x @ y.t()).sigmoid()\np @ y + x", "x.sin().cos().sin() * y", "(x > y) * x * y"),
        *("x.softmax(1) * y", "p = x * y\np.t(), p[1:]", "x.max(1).values[:, None] * y"),
    ],
    "overwritten": [
        "p = x * (state + 1)\nstate.add_(1)\np",
        "p = x * state.clone()\nstate.zero_()\np",
        "p = torch.where(state > 0, x, y)\nstate.neg_()\np",
        "p = x * state.exp()\nstate.copy_(y.detach())\np * state.sin()",
        "p = x * y\np.add_(1).relu_()\np * 2",
        "p = x * 2\np[:, ::2] *= 3\np[0] = y[1]\np.sin()",
        "F.batch_norm(x, state[0], state[1].abs(), y[0], y[1], training=True)",
    ],
    # The backward pass may reuse the memory of what was saved for it, unless that is a result too.
    "returned": [
        copy.format(saved)
        for saved in ("F.layer_norm(x, [19])", "x.softmax(1)", "(x * y).exp()")
        for copy in ("{}.clone()", "{}.clone().t()", "({} * 1).view(-1)")
    ],
    "recomputed": [
        CHECKPOINT.format("lambda a, b: (a * b).sin().softmax(1) * a"),
        CHECKPOINT.format("lambda a, b: F.gelu(a @ b.t()) @ b") + " * x",
    ],
    "routes": [
        *("x * x.detach()", "x + (x.round() - x).detach()", "x * 2, y.detach() * x", "x + x + x"),
        "with torch.no_grad():\n    p = x * y\np * x + y",
        *("x.sum() * y", "x[:1] + y", "x[:, :1].expand_as(y) * y", "x[[0, 0, 2]] * y[:3]"),
        *("x.sin(), y > 0", "x * 0 + y", "x.t(), x * y", "torch.cat([x, x, y]).sin()"),
    ],
}


@parametrize(table=PROGRAMS, dtype=[float32, bfloat16])
def test_gradients(table, dtype):
    """The backward pass has the values that the forward pass had, whatever was written since."""
    draw = Draw(dtype, backward=True)
    given = [{"x": draw(7, 19), "y": draw(7, 19), "state": draw(7, 19).detach()} for _ in range(2)]
    try_snippets(ROUNDED, table, *given, backward=True)


def test_calls_before_the_backward_pass(device):
    """Each call keeps its own results and saved values while later ones run."""

    def layer(x, weight):
        return (x @ weight).tanh().softmax(1) * x

    def thrice(function, x, weight):
        first = function(x, weight)
        last = function(function(first, weight), weight)
        return first, last, *torch.autograd.grad((last * first).sum(), (x, weight))

    x, weight = randn(7, 9).requires_grad_(), randn(9, 9).requires_grad_()
    moved = (each.detach().to(device).requires_grad_() for each in (x, weight))
    expected = reference(lambda *inputs: thrice(layer, *inputs), x, weight)
    assert_equal(thrice(compiled(layer), *moved), expected)


if __name__ == "__main__":
    run_tests()
