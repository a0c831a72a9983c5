"""A few operators that a compiler replaces by something cheaper, each with its near misses.

A rewrite is written for one form of its pattern. The tables vary what its author may have forgotten
to check: the axis, a step, a broadcast, the dtype and the optional arguments.
"""

from itertools import cycle, pairwise, product

import torch
from torch import float32, int32, int64

from torch_conform import case, level, parametrize, requires, run_tests
from torch_conform.calls.values import Draw
from torch_conform.compiler.packing import alone
from torch_conform.compiler.snippet_calls import small, try_snippets
from torch_conform.ops.snippets import EXACT, ROUNDED

pytestmark = [level("standard"), requires("compile")]


def crossed(forms, *choices):
    return [form.format(*each) for form in forms for each in product(*choices)]


CONSTANTS = (
    *("x.new_full((4, 6), 3)", "torch.full((4, 6), 2.5, dtype=x.dtype, device=x.device)"),
    "torch.full((4, 6), 2, dtype=torch.bool, device=x.device)",
)
RANGE = "torch.arange({}, device=x.device)"
CHANGES = (
    *("{}[1] = 2", "{}.diagonal().fill_(5)", "{}.t()[::2].add_(3)", "{}[index[:2] % 4] = 4"),
    *("{}.masked_fill_(y > 0, 2)", "{}[:, :2].copy_(y[:, :2])", "{0} = {0}.triu() + 1"),
    *("{0} = torch.cat([{0}[:1] + 1, {0}[1:]])", "{0} = {0}.view(torch.uint8)[:, :6]"),
    *("{0} = F.pad({0}[:, 1:], (1, 0), value=2)", "{}.mul_(y)"),
)
IDIOMS = {
    "constants": crossed(
        (
            *("{}.cumsum(0)", "{}.cumsum(-1, dtype=torch.int32)", "{}[0, 0].cumsum(0)"),
            *("{}.sum(1)", "{}.prod(0)", "{}.tril(1)", "F.pad({}, (1, 0))", "{}.amax(1)"),
            *("{}.to(torch.int32) * x", "{}[:1] + x[:, :1]", "torch.where({} > 2, x[0], y)"),
            *("{}.scatter(1, index[:4, None], 1)", "{}.index_fill(0, index[:1] % 4, 0)"),
        ),
        CONSTANTS,
    ),
    # A result is broadcast, or promoted, by the very operand that changes no value.
    "neutral_operands": crossed(
        ("{} + torch.zeros({})", "{} * torch.ones({})", "{} - torch.zeros({})"),
        ("x", "x[:1]"),
        [
            f"{shape}, dtype={dtype}, device=x.device"
            for shape, dtype in (
                *(("4, 6", "x.dtype"), ("1, 4, 6", "x.dtype"), ("4, 6", "torch.float32")),
                *(("[]", "torch.float32"), ("6", "torch.int64")),
            )
        ],
    ),
    "optional_arguments": [
        *crossed(
            ("torch.add({}, alpha=2)", "torch.sub({}, alpha=3)", "torch.rsub({}, alpha=2)"),
            ("torch.zeros_like(x), x", "x, torch.zeros_like(x)", "x, -x", "x * y, y", "y, x * y"),
        ),
        *crossed(
            ("torch.div({}, rounding_mode='{}')",),
            ("x, torch.ones_like(x)", "x, 1", "x * 3, 2", "-x, -1"),
            ("floor", "trunc"),
        ),
        *crossed(
            ("{}.sum(1, dtype=torch.{})", "{}.cumsum(1, dtype=torch.{})"),
            ("x[:, :1]", "(x > 0)", "x.flip(1)"),
            ("int32", "float32", "int64"),
        ),
        *("(x * 10).round()", "x.float().round(decimals=-1)", "torch.addcmul(x, x, y, value=0)"),
    ],
    # A compiler drops the wrap of a negative index where it can prove that there is none.
    "ranges_of_indices": crossed(
        ("x[:, {}]", "x.new_zeros(4, 6).index_put([index[:1] % 4, {}], x[0], True)"),
        (
            *("-index", "index - 6", "(index - 3).abs()", "index % -4", "(index - 3).fmod(2)"),
            *("(index - 3) // 2", "index.clamp(1, 4) - 3", "(index > 2).long() - 1", "~index"),
            *("(index % 3) * (index % 2 - 1)", "(index - 2).sign()", "(index % 4 - 2) ** 2 - 2"),
            *("(index % 4 - 1.5).long()", "(index % 4 - 1.5).floor().long()", "(index & 3) - 2"),
            *("torch.where(index > 2, index, -1)", "torch.minimum(index % 5, 2 - index)"),
            *("(index - 3) >> 1", "(index % 6).flip(0).cummax(0).values - 4", "(index % 2) ^ -1"),
        ),
    ),
    "masks": [
        *crossed(
            ("x.index_put([{}], x.new_full([], 3), {})",),
            ("y > 0", "y[:, 0] > 0", "y[:, 0] > 99"),
            (False, True),
        ),
        *crossed(
            ("w = x + 1\nw[{}] = {}\nw",),
            ("y > 0", ":, y[0] > 0", "None, y[:, 0] > 0", "y[:, 0] > 0, 1:3"),
            ("2", "x[0, 0]"),
        ),
        *crossed(
            ("{}[:, index + 1]", "{}.amax(1)", "{}.roll(2, 1)[:, 1::2]"),
            ("F.pad(x - 9, (2, 1), value=-20)", "torch.cat([x[:, :3], y], 1)", "x.repeat(1, 2)"),
        ),
    ],
    # An index counts the elements in the order of the shape, whichever order the loops have.
    "places": crossed(
        ("{}.{}",),
        (
            "z.t()",
            "(z * 2).flip(1)",
            "(z * 2).view(2, 2, 6).permute(2, 0, 1)",
            "(z.t() * 32 + z[:1].t())",
        ),
        ("argmax()", "argmin(0)", "max(-1)", "flatten().argsort()", "cummax(0)"),
    ),
    "one_hot": [
        *crossed(
            ("x.new_full((6, 9), {}).scatter({}, {}, {}) * 2",),
            (0, 1),
            (0, -1),
            ("index[:, None]", "index[None]", "index[:3, None]", "index.view(3, 2)"),
            (7,),
        ),
        "x.new_zeros(6, 9).scatter(1, index[:, None], 2.5)",
        "x.new_ones(6, 9).scatter(1, index[:, None], 2, reduce='add')",
        "F.one_hot(index, 6).to(x.dtype) * x[0]",
        "(F.one_hot(index % 4, 4).t() * x).sum(0)",
    ],
    "nearly_nothing": [
        *crossed(("x[{}] * 2", "x[:, {}] * 2"), ("0:99", "0:99:2", "-99:", "0:-1", "-4:")),
        *crossed(("x.slice_scatter({}) * 2",), ("y", "y[::2], 0, 0, 99, 2", "y[:, :5], 1, 0, -1")),
        *crossed(("F.pad(x, {}) * 2",), ("(0, 0)", "(1, -1)", "(-2, 2, 1, -1)")),
        *crossed(("x.repeat({}) * 2", "x[:1].expand({}) * 2"), ("1, 6", "1, 1, 6")),
        *crossed(("x.roll({}) * 2",), ("6", "6, 0", "6, 1", "(1, -1), (0, 0)", "(1, -1), (0, 1)")),
        *(
            "x[:, :4].t().reshape(4, 4) * 2",
            "x.view(6, 4).t().reshape(4, 6) * 2",
            "x.flip(0, 1) * 2",
        ),
        *("x[:1].sum(0)", "x[:1].cumsum(0)", "x[:1].prod(0)", "x[:1].argmax(0)", "x[:1].any(0)"),
        *("x.view(2, 2, 6).permute(1, 2, 0).permute(1, 2, 0) * 2", "x.as_strided((4, 6), (1, 4))"),
    ],
    "ranges_as_indices": crossed(
        ("x[:, {}]", "x.index_fill(1, {}, 9)", "x.index_copy(1, {0}, y[:, {0}] * 2)"),
        map(RANGE.format, ("6", "1, 6, 2", "5, -1, -1", "2, 2")),
    )
    + crossed(
        ("x[:, {} - 3]", "x[:, {} // 2]", "x[:, ({} + 4) % 6]", "x[{0} % 4, {0}]"),
        [RANGE.format(6)],
    ),
    "splits_and_joins": [
        *crossed(
            ("torch.cat(x.split({}, {}), {})", "torch.stack(x[:, :4].split({}, {}), {})"),
            (2,),
            (0, -1),
            (0, 1),
        ),
        *crossed(
            ("a, b, c = x.split([1, 3, 2], 1)\ntorch.cat([{}], 1)",),
            ("a, b, c", "a, c", "a, c, b", "a, b, b, c", "a, y, b, c", "b, c"),
        ),
        *crossed(
            ("j = torch.cat([x, y[:, :2]], 1)\n{}",),
            (
                *(f"j.split({how})" for how in ("[6, 2], 1", "[2, 6], 1", "[6, 1, 1], 1", "2, 0")),
                *(f"torch.cat([j, j[:, {part}]], 1)" for part in (":3", ":7", ":-1", ":6:2", "1:")),
                *("j[:, 6:]", "j[:, 5:]", "j[:, -3]", "j.view(8, 4).relu()", "j.sum(1), j.amax(0)"),
            ),
        ),
        "torch.cat([x, index[None] > 2]).split([4, 1])",
        "torch.cat([x.new_empty(0), x, y], 1)",
    ],
    "shared_reductions": [
        *crossed(
            ("x.{}({}), x.{}()",), ("amax", "amin", "sum"), ("0", "1, True"), ("amax", "min", "sum")
        ),
        *("x.amax(0), x[1:].amax()", "x.max(1).values, x.amax(0)", "x.sum(0).sum(0), x.sum(1)"),
        *("x.sort(1).values[:, :2]", "x.sort(0, True).values[0]", "x.topk(1, 1, False).values"),
        *("(-x).amax(1)", "(x * -2).amin(0)", "(x + y[0]).sum(0)", "(x * y[0]).sum(1)"),
        *("x[:1].expand(4, 6).sum(0)", "x[:1].expand(4, 6).cumsum(0)", "x.flip(1).cumsum(1)"),
    ],
}
OF_FLOATS = {
    "scaled_softmax": crossed(
        ("(x * {}).softmax({})", "(x / {}).log_softmax({})"),
        ("y", "y[0]", "y[:, :1]", "y[0, 0]", "-0.5"),
        (0, -1),
    ),
    "sums_of_products": [
        *crossed(("x @ y.t() + {}",), ("y @ x.t()", "y[:1] @ x.t()", "y[:, :2] @ x.t()[:2]")),
        *crossed(("x @ y.t() + {}",), ("x[0, 0]", "2", "x[:, :4][None]", "index[:4]")),
        *crossed(("torch.add(x[:, :4], x @ y.t(), alpha={})",), (2, -1)),
        *crossed(
            ("torch.addmm(x[0, :4], x, y.t(), {}).relu()",),
            ("beta=0", "alpha=0", "beta=2, alpha=3"),
        ),
        *crossed(
            ("torch.baddbmm(x[0, :4], {0}, {0}.mT, beta=2, alpha=3)", "torch.bmm({0}, {0}.mT)"),
            ("x[None]", "x.view(2, 4, 3)", "x.view(6, 4, 1)", "x.expand(2, 4, 6)"),
        ),
        *("F.linear(x[None].mT, y.t()).mT", "F.linear(x, y, x[:, 0]), F.linear(x, y * 2)"),
        *("x @ y.t() @ x", "x @ (y.t() @ x)", "(x @ y.t()).relu() @ x", "x[:, :0] @ y[:, :0].t()"),
    ],
    "added_products": crossed(
        ("torch.add({}, alpha=2)", "torch.sub({}, alpha=2).relu()"),
        (
            *("x @ y.t(), x[0, :4]", "x[0, :4], x @ y.t()", "x @ y.t(), y @ x.t()"),
            *("F.linear(x, y, x[:, 0]), y[:, :4]", "y[:, :4], x[None] @ y.t()[None]"),
            "F.conv1d(x[None], y[:, :4, None]), y[None]",
        ),
    ),
    "small_windows": [
        *crossed(
            ("F.conv2d(x.view(1, 2, 3, 4), y[:2, :2, None, None], {})",),
            ("y[0, :2]", "stride=2", "padding=1", "stride=(1, 3), padding=(1, 0)"),
        ),
        *crossed(
            ("F.{}_pool2d(x[None], {})",),
            ("max", "avg"),
            ("1", "1, 2", "(4, 6)", "(4, 6), padding=1", "(3, 5), 1", "3, 3, ceil_mode=True"),
        ),
        *crossed(
            ("F.adaptive_{}_pool2d(x[None], {})",), ("max", "avg"), ("(4, 6)", 1, 2, "(8, 3)")
        ),
        *crossed(
            ("F.interpolate(x[None, None], {}, mode='{}')",),
            ("(4, 6)", "(4, 1)", "scale_factor=(1, 2)"),
            ("nearest", "bilinear"),
        ),
    ],
    "normalisations": [
        *crossed(("x.var(1, correction={}), x.mean({})",), (0, 1, 2), (0, 1)),
        *crossed(("x * (x.square().mean({}, True) + 1).rsqrt() * y[0]",), (0, 1)),
        *crossed(
            ("(x - x.mean({}, True)) / (x.var({}, keepdim=True) + 1).sqrt()",), (0, 1), (0, 1)
        ),
        *crossed(
            ("e = (x - x.amax({}, True)).exp()\ne / e.sum({}, True)",), (0, 1, (0, 1)), (0, 1)
        ),
        *("x * x.sigmoid()", "x * y.sigmoid()", "x.softmax(1).log()", "x.exp().sum(0).log()"),
    ],
}


# Each step leaves the range of its dtype, and must be cut back before the next widens it.
NARROW = {
    torch.uint8: ("x + y", "x - y", "x * y", "-x", "~x", "x << 3", "x.square()", "x + 200"),
    torch.bool: ("x + y", "x * y", "~x", "x ^ y", "x + True", "x.maximum(y)"),
}
WIDENED = (
    *("({}).float()", "({}) > y", "({}).sum()", "({}).view(-1, 5).amax(0)", "({}).long() // 3"),
    *("({}).cumsum(0)", "torch.where(({}).bool(), 1, 2)"),
)


def operands(x, y):
    """The values of `z` all differ, and neither its largest nor its least is in a corner."""
    z = ((torch.arange(24) * 7 + 5) % 24).view(4, 6).to(x.dtype)
    return {"x": x, "y": y, "z": z, "index": torch.randperm(6)}


@parametrize(table=IDIOMS, dtype=[float32, int32, case(int64, level("full"))])
def test_exact(table, dtype):
    """Constants, no-ops, splits and joins are simplified only where the result stays the same."""
    try_snippets(EXACT, table, operands(small(dtype, 4, 6), small(dtype, 4, 6)))


@parametrize(
    table=OF_FLOATS,
    backward={"forward": False, "backward": case(True, level("full"))},
    dtype=[float32],
)
def test_rounded(table, backward, dtype):
    """So are products and normalisations, whichever operand is broadcast along which axis."""
    draw = Draw(dtype, backward)
    try_snippets(ROUNDED, table, operands(draw(4, 6), draw(4, 6)), backward=backward)


@parametrize(dtype=list(NARROW))
def test_narrow_steps(dtype):
    """A step in 8 bits wraps, and one in bool saturates, though a register has room for more."""
    x, y = torch.randint(256 if dtype is torch.uint8 else 2, (2, 135)).to(dtype)
    table = [*crossed(WIDENED, NARROW[dtype]), "x.add(y, alpha=2).float()"]
    try_snippets(EXACT, table, {"x": x.clone(), "y": y.clone()})


@parametrize(dtype=[float32])
def test_changed_constants(dtype):
    """Two equal constants may be stored once, but only until one of them is written to."""
    table = [
        f"a, b = torch.{like}_like(x), torch.{like}_like(x)\n"
        f"{first.format('a')}\n{second.format('b')}\nx * a + a, x * b + b"
        for like, (first, second) in zip(cycle(("zeros", "ones")), pairwise(CHANGES))
    ]
    # In one graph, each snippet's constants would be the others' too.
    try_snippets(EXACT, table, operands(small(dtype, 4, 6), small(dtype, 4, 6)), check=alone)


if __name__ == "__main__":
    run_tests()
