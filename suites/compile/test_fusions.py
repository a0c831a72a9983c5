"""Each kind of producer into each kind of consumer, which a compiler may make one kernel."""

import itertools

import torch
from torch import bfloat16, float32, int64

from torch_conform import case, level, parametrize, requires, run_tests
from torch_conform.calls import values
from torch_conform.calls.values import Draw
from torch_conform.compiler.packing import alone, packed
from torch_conform.compiler.snippet_calls import calls_of, scorecard, small, try_snippets
from torch_conform.ops.snippets import EXACT, ROUNDED
from torch_conform.testing.collection import LEVEL_OF_INPUTS

pytestmark = [level("standard"), requires("compile")]

# Each works on the matrix `{x}` along `{d}`, where its size is `{n}`.
KINDS = {
    "pointwise": "{x} * 2 + bias[: {x}.shape[1]]",
    "reduction": "{x}.sum({d}, keepdim=True) + 1",
    "maximum": "({x} - 9).amax({d}, keepdim=True)",
    "scan": "{x}.cumsum({d}) + 1",
    "product": "{x}.movedim({d}, 1).mm(weight[:{n}]).movedim(1, {d}) + 1",
    "softmax": "{x}.softmax({d})",
    "normalisation": "F.layer_norm({x}.movedim({d}, 1), [{n}], eps=1.0).movedim(1, {d})",
    "gather": "{x}.index_select({d}, index % {n}) + 1",
    "scatter": "torch.ones_like({x}).scatter_add({d}, {places} % {n}, {x})",
    "scatter_to_one": "torch.ones_like({first}).scatter_reduce({d}, {places} // 99, {x}, 'sum')",
    "pad": "F.pad({x}, (0, 0, 2, 1)[2 * {d} :], value=3)",
    "cat": "torch.cat([{x} + 1, {first} * 2], {d})",
    "slice": "{x}.narrow({d}, {n} // 2, ({n} + 1) // 2).flip({d})",
    "reshape": "{x}.t().reshape({x}.shape)",
}
OF_FLOATS = ("product", "softmax", "normalisation")
# The size along the axis, and across it: a tail, a single lane, whole vectors, and a loop.
SHAPES = ((37, 5), (5, 1), (64, 16), (1, 19), (37, 1), (1031, 3))
SPLIT = (70_001, 2)  # so long that a reduction is split among blocks
TALL = (8209, 643)  # a batch of tokens, as the backward pass of a norm has it
AXES = (0, 1)


def operands(shape, axis, dtype, backward=False, style=values.ordinary):
    """The last place along the axis holds values that cannot be missed."""
    draw, room = Draw(dtype, backward, style, landmark=shape[0]), max(*shape, 7) + 3
    shape = shape[:: -1 if axis else 1]
    return {
        "x": draw(*shape),
        "bias": draw(room).detach().add_(5).requires_grad_(backward),
        "weight": draw(room, 3),
        "index": torch.randint(-99, 100, (7,)),
        "places": torch.randint(99, [max(size, 7) + 3 for size in shape]),
    }


def applied(kind, x, axis):
    fields = {"n": f"{x}.shape[{axis}]", "first": f"{x}.narrow({axis}, 0, 1)"}
    fields["places"] = f"places[: {x}.shape[0], : {x}.shape[1]]"
    return KINDS[kind].format(x=x, d=axis, **fields)


def fused(producer, consumer, axis, twice=False):
    made, used = applied(producer, "x", axis), applied(consumer, "p", axis)
    return f"p = {made}\n{used}" + f", p.amin({1 - axis}), p" * twice


def kinds(dtype):
    return [kind for kind in KINDS if dtype.is_floating_point or kind not in OF_FLOATS]


def try_calls(calls, dtype, backward=False):
    scorecard(ROUNDED if dtype.is_floating_point else EXACT, backward)(packed, calls)


def pairs(producer, dtype, backward, every_shape):
    """Unless every shape is asked for, shapes and the second use take turns."""
    cases = itertools.product(AXES, kinds(dtype))
    for turn, (axis, consumer) in enumerate(cases, list(KINDS).index(producer)):
        for shape in SHAPES if every_shape else [SHAPES[turn % len(SHAPES)]]:
            if every_shape or not backward or (turn + axis) % 2:
                program = fused(producer, consumer, axis, twice=turn % 5 < 2)
                given = operands(shape, axis, dtype, backward)
                # A scatter may add in bfloat16, where a sum of one sign stops growing at 256 terms.
                if not (dtype is bfloat16 and consumer == "scatter_to_one" and shape[0] > 256):
                    yield from calls_of([program], given)


@parametrize(
    run=[
        case((producer, dtype), level("standard" if dtype is float32 else "full"))
        for dtype in (float32, bfloat16, int64)
        for producer in kinds(dtype)
    ]
)
def test_producer(run, request):
    """Into each consumer, along each axis."""
    is_full = request.config.stash[LEVEL_OF_INPUTS] == "full"
    try_calls(pairs(*run, False, is_full), run[1])


@parametrize(producer=list(KINDS), dtype=[float32])
def test_producer_backward(producer, dtype, request):
    """The backward pass fuses the same kinds in the other order."""
    is_full = request.config.stash[LEVEL_OF_INPUTS] == "full"
    try_calls(pairs(producer, dtype, True, is_full), dtype, backward=True)


@parametrize(consumer=list(KINDS), dtype=[float32])
def test_consumer(consumer, dtype):
    """After a pointwise producer, at every shape: lanes past the end must not count."""
    cases = itertools.product(SHAPES, AXES)
    calls = (calls_of([fused("pointwise", consumer, d)], operands(s, d, dtype)) for s, d in cases)
    try_calls(itertools.chain(*calls), dtype)


@parametrize(dtype=[float32, bfloat16, int64], axis=AXES)
def test_split_reductions(dtype, axis):
    """Partial results of many blocks are combined, in float32 even for 16-bit operands."""
    table = ["p.sum({d})", "p.amax({d})", "p.argmax({d})", "p.cumsum({d})", "p.sum()"]
    table += ["(p > 16).any({d})", "p - p.amin({d}, keepdim=True)", "p.sum({d}), p.amax({d})"]
    if dtype.is_floating_point:
        table += ["p.mean({d})", "p.var({d})", "p.softmax({d})", "p.logsumexp({d})"]
    programs = [f"p = x * 2\n{each.format(d=axis)}" for each in table]
    # A sum of one sign shows a lost block, and few values make ties for argmax.
    styles = values.ordinary, values.one_sign if dtype.is_floating_point else values.few
    given = (operands(SPLIT, axis, dtype, style=style) for style in styles)
    try_calls(calls_of(programs, *given), dtype)


SIBLINGS = (
    *("p.sum(1), p.sum(0)", "p.sum(1), (p - 99).amax(0)", "p.amax(1), p.sum(0) * 2 + bias"),
    *("p - p.sum(1, keepdim=True), (p * x).sum(0), x.sum(0)", "p.sum(1), p[1:].sum(0)"),
)


@parametrize(dtype=[float32])
def test_sibling_reductions(dtype):
    """A matrix too large for a cache may be read once for both its rows and its columns."""
    given = {"x": small(dtype, *TALL), "bias": small(dtype, TALL[1])}
    try_snippets(EXACT, [f"p = x + bias + 1\n{each}" for each in SIBLINGS], given, check=alone)


ATTENTION = "(q @ k.mT {scale}).softmax({d}) @ v"
PATTERNS = {
    "linear": [
        f"{activation}({product})"
        for activation in ("torch.relu", "F.gelu")
        for product in (
            *(
                "a @ b + c",
                "a @ b - c",
                "c - a @ b",
                "a @ b * 2 + c",
                "a @ b + c[0]",
                "a @ b + c[:, :1]",
            ),
            *("torch.addmm(c, a, b, beta=2, alpha=0.5)", "F.linear(a, b.t(), c[0]) + c"),
        )
    ],
    "products": [
        *(
            "a @ b + c @ b.t() @ b",
            "(a @ b).t()",
            "b.t() @ a.t()",
            "a @ b, a @ b.flip(0)",
            "a[:1] @ b",
        ),
        *("p = a @ b\np + c, p", "(a * 2) @ (b + 1)", "torch.cat([a @ b, c], 1)", "a @ b[:, :1]"),
        *("a[:, :1] @ b[:1]", "(q @ k.mT) * 0.5", "q.transpose(0, 1) @ k.transpose(0, 1).mT"),
    ],
    "attention": [
        *(ATTENTION.format(scale=s, d=d) for s in ("", "/ 4", "* 0.3", "/ -2") for d in (-1, -2)),
        ATTENTION.format(scale="/ 4 + k[..., :9]", d=-1),
        "(q @ k.mT).masked_fill(k.new_ones(9, 9).triu(1) > 0, -inf).softmax(-1) @ v",
        "p = (q @ k.mT / 4).softmax(-1)\np @ v, p",
    ],
    "convolution": [
        f"y = F.conv2d(q, w, {bias}, padding=1)\n{tail}"
        for bias in (None, "u")
        for tail in (
            *("y.relu()", "y + q", "y * u.view(3, 1, 1), y", "F.max_pool2d(y.relu(), 2)"),
            "F.batch_norm(y, u.detach(), u.detach().abs(), u + 1, u * 2, eps=0.5)",
            "F.batch_norm(y, None, None, u + 1, u * 2, training=True)",
        )
    ],
    "pads": [
        *(f"F.max_pool2d(F.pad(q - 3, (1, 1, 1, 1), value={c}), 3)" for c in (0, -1)),
        *(f"F.conv2d(F.pad(q, (1, 1, 1, 1), {mode}), w)" for mode in ("value=2", "'reflect'")),
        *("F.conv2d(F.pad(q, (2, 0, 0, 1)), w)", "F.avg_pool2d(F.pad(q, (1, 1, 1, 1)), 3)"),
        *("F.pad(F.pad(a, (1, 1), value=1), (2, 0), value=2)", "F.pad(a, (2, 2)).exp()"),
        *("F.pad(F.pad(a, (-2, -1)), (2, 1))", "F.pad(a, (2, 1))[:, 1:-1]"),
    ],
    "movement": [
        *("q.permute(1, 2, 0, 3).permute(0, 3, 1, 2) + 1", "q.transpose(0, 1).transpose(1, 2) + 1"),
        *(
            "a.t().reshape(-1).view(a.shape) + 1",
            "a[1:][::2][1:] + 1",
            "a[::2][1:, 3:][:, ::3] + 1",
        ),
        *("a.flip(0).flip(1) + 1", "a.roll(2, 0).roll(-3, 1)", "a.flip(0)[1:].flip(0)"),
        *(
            "torch.cat(a.split(4, 1)[::-1], 1)",
            "torch.cat(a.split(8, 1), 0)",
            "a.repeat(2, 3)[3:, 5:]",
        ),
        *("torch.cat(a.split(4, 1)[:-1], 1)", "torch.cat([a, a * 2], 1).split([3, 29], 1)"),
        *(
            "torch.cat([torch.cat([a, a + 1], 0), torch.cat([a * 2, a], 0)], 1)",
            "a[None].expand(3, -1, -1).sum(0)",
        ),
        *(
            "torch.stack(a.unbind(0), 1)",
            "torch.cat([a[:0], a, a[:1]])",
            "a.t().sum(0)",
            "q.sum(1).sum(1)",
        ),
        *("p = a + 1\ntorch.cat([p, p]), p", "a[:, :7] + a[:, :7].t()", "q.mean(0).amax(0)"),
    ],
}


@parametrize(table=PATTERNS, backward={"forward": False, "backward": True}, dtype=[float32])
def test_patterns(table, backward, dtype):
    """What compilers replace by a library's kernel, and near misses that they must leave."""
    draw = Draw(dtype, backward)
    given = {
        "a": draw(7, 16),
        "b": draw(16, 5),
        "c": draw(7, 5),
        "w": draw(3, 3, 3, 3),
        "u": draw(3),
    }
    given |= {name: draw(2, 3, 9, 16) for name in "qkv"}
    try_snippets(ROUNDED, table, given, backward=backward)


if __name__ == "__main__":
    run_tests()
