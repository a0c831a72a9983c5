"""A compiled function is called again, with other sizes and other numbers."""

from torch import float32

from torch_conform import case, level, parametrize, requires, run_tests
from torch_conform.calls.values import Draw
from torch_conform.compiler.packing import alone
from torch_conform.compiler.snippet_calls import small, try_snippets
from torch_conform.ops.snippets import EXACT, ROUNDED, Snippet

pytestmark = [level("standard"), requires("compile")]

# The first is square and a whole number of vectors, which a compiler must not rely on.
SHAPES = ((16, 16), (9, 5), (3, 2053), (67, 33), (1, 7), (0, 7), (16, 16))
# With None, a size or a number becomes dynamic once it has changed.
MODES = {"dynamic": True, "automatic": case(None, level("full"))}
OF_SIZES = {
    "pointwise": "x * 2 + x[:, :1], x.t() + 1, x.sum(0) * x",
    "reductions": "x.sum(1), x.mean(1), x.var(1), x.amax(1), x.sum()",
    "normalisations": "x.softmax(1), F.layer_norm(x, x.shape[1:]), x.cumsum(1)",
    "products": "x @ x[:3].t(), x[:, :4].t() @ x",
    "sizes_as_values": "n = x.shape[1]\nx / n, x * n**-0.5, x + (n - 8) // 3, x + (4 - n) % 3",
    "slices": "n = x.shape[1]\nx[:, n // 2 :] + 1, x[:, -3:] + 1, x[:, 1:12:2] + 1, -x[:, n - 2]",
    "reshapes": "x.t().reshape(x.shape) * 2, x.flip(1), x.roll(3, 1), x.repeat(2, 1)",
    "joins": "torch.cat([x, x * 2], 1), torch.cat([x + 1, x]), F.pad(x, (1, -x.shape[1] % 8))",
    "factories": "x + torch.arange(x.shape[1], device=x.device), torch.ones_like(x).tril(1) * x",
    "windows": "F.avg_pool1d(x[:, None], 3, 2, ceil_mode=True), F.max_pool1d(x[:, None], 2)",
    "writes": "y = x * 2\ny[:, 1:] += x[:, :-1]\ny[:, -1] = 5\ny",
}
OF_NUMBERS = {
    "float": (
        "x * s, x + s, x.clamp(max=s), torch.full_like(x, s), x > s",
        (2.5, 0.0, 1.0, -0.25, 2.0**40, 2.5),
    ),
    "integer": (
        "x * s, x + s // 2, x + s % 3, x.long() + s, x.roll(s % 5, 1)",
        (3, 7, 0, 1, -5, 2**33, 3),
    ),
    "index": (
        "x[s] + 1, x[:s] + 1, x[:, s:] + 1, x.tril(s), x.new_ones(s + 4)",
        (2, 3, 0, 1, -1, -3, 2),
    ),
    "dimension": ("x.sum(s), x.flip(s), x.cumsum(s)", (0, 1, -1)),
    "flag": ("x.sum(0, keepdim=s), x + s", (True, False)),
}


@parametrize(program=OF_SIZES, dynamic=MODES, backward={"forward": False, "backward": True})
def test_sizes(program, dynamic, backward):
    """No size of an earlier call stays in the code, and 0 and 1 are sizes too."""
    shapes = SHAPES[:4] if backward else SHAPES
    given = ({"x": Draw(float32, backward)(*shape)} for shape in shapes)
    try_snippets(ROUNDED, [program], *given, backward=backward, check=alone, dynamic=dynamic)


@parametrize(run=OF_NUMBERS, dynamic={"dynamic": True, "automatic": None})
def test_numbers(run, dynamic):
    """No number of an earlier call stays in the code."""
    program, numbers = run
    given = ({"x": small(float32, 6, 9), "s": number} for number in numbers)
    try_snippets(EXACT, [program], *given, check=alone, dynamic=dynamic)


@parametrize(dynamic={"dynamic": True, "automatic": None})
def test_strides_and_offsets(dynamic):
    """An input of the same shape may lie otherwise in memory, and need not be aligned."""
    before = "y = x.as_strided((8, 16), (rows, columns), start)"
    program = Snippet("y * 2, y.sum(1), y.t().reshape(-1) + 1", before)
    layouts = ((16, 1, 0), (16, 1, 1), (19, 1, 0), (1, 8, 0), (32, 2, 4), (0, 1, 0))
    names = "rows", "columns", "start"
    given = ({"x": small(float32, 300), **dict(zip(names, each, strict=True))} for each in layouts)
    try_snippets(EXACT, [program], *given, check=alone, dynamic=dynamic)


@parametrize(dynamic=MODES)
def test_broadcasting_comes_and_goes(dynamic):
    """Two sizes that were equal may differ, if one is 1."""
    pairs = (((4, 6), (4, 6)), ((5, 7), (1, 7)), ((5, 7), (5, 1)), ((3, 9), (3, 9)))
    given = ({"x": small(float32, *one), "y": small(float32, *other)} for one, other in pairs)
    try_snippets(EXACT, ["x + y, (x * y).sum(0)"], *given, check=alone, dynamic=dynamic)


if __name__ == "__main__":
    run_tests()
