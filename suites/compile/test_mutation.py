"""Writes, views and aliases, which a compiler turns into pure functions and back."""

import itertools

import torch
from torch import float32, int64

from torch_conform import level, parametrize, requires, run_tests
from torch_conform.compiler.packing import alone
from torch_conform.compiler.snippet_calls import small, try_snippets
from torch_conform.ops.snippets import EXACT, Snippet

pytestmark = [level("standard"), requires("compile", "aliasing")]

# Of a square matrix: each view, and the one that gives a tensor like it the matrix's form again.
VIEWS = {
    "whole": ("{}", "{}"),
    "slice": ("{}[1:4]", "{}[:]"),
    "stepped": ("{}[:, 1::2]", "{}.t()"),
    "transposed": ("{}.t()", "{}.t()"),
    "flat": ("{}.view(-1)", "{}.view(6, 6)"),
    "diagonal": ("{}.diagonal()", "{}[None]"),
    "split": ("{}.split(2)[1]", "{}.unbind()[0]"),
    "strided": ("{}.as_strided((3, 4), (7, 1), 2)", "{}.detach()"),
    "other_dtype": ("{}.view(torch.int32)", "{}.view(torch.int64)"),
}
WRITES = (
    *("{}.add_(1)", "{}.fill_(7)", "{}[1:3] = 7", "{0}.copy_({0}.flip(0))", "{0}.mul_({0})"),
    *("{0}.masked_fill_({0} > 0, 3)", "{}[index] = 5", "{0}.index_add_(0, index, {0}[:2] * 2)"),
    "torch._foreach_add_([{}], 2)",
)
ORDERS = (
    "early = {read} * 3\n{write}\nearly, {read} * 2",
    "early = {read} * 3\nearly.add_(5)\n{write}\n{back}",
    "early = {read}.clone()\n{write}\nearly",
    "view = {read}\n{write}\nview, view.sum(0)",
    "early = {read}.sum(0)\n{write}\nmiddle = {read}.sum(0)\n{write}\nearly, middle",
)
# Each element of these comes from another place in `x`.
REARRANGED = (
    *("x.copy_(x.mT * 1)", "x.copy_(x.mT.clone())", "x.add_(x.mT + 0)", "x.copy_(x.flip(1))"),
    *("x.copy_(x.roll(1, 0))", "x[:, 1:].copy_(x[:, :-1] * 1)", "x.sub_(x[:1, :1].clone())"),
    *("x.sub_(x.amax(1, keepdim=True))", "x.copy_(x[:, index])", "x.index_copy_(1, index, x + 1)"),
    *("y = x + 1\ny.copy_(y.mT * 1)\ny", "y = x + 1\ny + y.mT"),
)
# Each gives `y` with some elements changed, which a compiler would rather do in `y`'s own memory.
UPDATES = (
    *("y.slice_scatter(x[:2], 0, 1, 3)", "y.select_scatter(x[0], 1, 2)", "y.tril()"),
    *("y.diagonal_scatter(x[0])", "y.as_strided_scatter(x[0], (6,), (5,), 1)"),
    *("y.index_put([index], x[:2])", "y.index_put([index], x[:2], accumulate=True)"),
    *("y.index_add(0, index, x[:2])", "y.index_copy(0, index, x[:2])", "y.index_fill(1, index, 9)"),
    *("y.scatter(1, index[None], x)", "y.scatter_add(1, index[None], x)", "y.addmm(x, x)"),
    *("y.masked_fill(x > 0, 9)", "y.masked_scatter(x > 0, x)", "torch._foreach_add([y], 2)[0]"),
)
# In each, the old value is still needed after the update.
STILL_NEEDED = (
    "y = x + 1\ny, {}",
    "y = x @ x\nrow = y[1]\n{} + row",
    "y = x.t()\n{}",
)
# Each gives the values of `x`, in memory of its own.
COPIES = (
    *("x + 0", "x * 1", "x - 0", "x / 1", "x**1", "x.clone()", "x.to(x.dtype, copy=True)", "--x"),
    *("torch.cat([x])", "F.pad(x, (0, 0))", "x.repeat(1, 1)", "x.flip(0).flip(0)", "x.roll(0, 0)"),
    *("x[None].sum(0)", "torch.maximum(x, x)", "x.t().contiguous().t()", "x.double().float()"),
    *(
        "torch.empty_like(x).copy_(x)",
        "x.slice_scatter(x)",
        "x.clone().view(-1)",
        "x + torch.zeros_like(x)",
    ),
)
ALIASES = (
    *(view.format("x") for view, _ in VIEWS.values()),
    *(
        "x.contiguous()",
        "x.to(x.dtype)",
        "x.reshape(4, 9)",
        "x.detach()",
        "x.add_(1)",
        "x.mul_(2)[1]",
    ),
)
PAIRS = (
    *("x + 1, x + 1", "y = x + 1\ny, y", "y = x + 1\ny, y.t()", "y = x + 1\ny[1:], y[:3]"),
    *("y = x + 1\ny, y.clone()", "y = x + 1\ny, y * 1", "y = x + 1\ny, torch.cat([y, x])"),
    *("x.new_zeros(6), x.new_zeros(6)", "y = x + 1\ny.clone(), y.clone()", "(x + 1).split(4)"),
    *("x.new_tensor([1, 2]), x.new_tensor([1, 2])", "y = x.sum(0)\ny, y.expand(3, 6)"),
)
LAYOUTS = (
    *("x", "x.permute(0, 2, 3, 1)", "x.mT", "x.contiguous(memory_format=torch.channels_last)"),
)
# Each result is dense. Of a view with gaps or repeats, torch keeps only the order of the strides.
KEEP_OR_SET_A_LAYOUT = (
    *("y * 2", "y.clone()", "y.contiguous() * 2", "(y * 2).transpose(0, 2)", "y.abs()"),
    *("(y * 2).contiguous(memory_format=torch.channels_last)", "torch.zeros_like(y)", "y.int()"),
    *("y + y[:1].contiguous()", "y.mT.clone(memory_format=torch.contiguous_format)"),
)
OVERLAPPING = ("x, x", "x[:4], x[2:]", "x, x.t()", "x[:3], x[3:]", "x[::2], x[1::2]")


def matrices(dtype):
    """Two sets, so that the graph runs again after its first results have been written to."""
    return [{"x": small(dtype, 6, 6), "index": torch.tensor([1, 0])} for _ in range(2)]


def ordered(order, read, written, write):
    (view, back), target = VIEWS[read], VIEWS[written][0].format("x")
    return order.format(
        read=view.format("x"), write=write.format(target), back=back.format("early")
    )


@parametrize(read=list(VIEWS), base=["input", "intermediate"])
def test_reads_and_writes(read, base):
    """A read before a write sees the old values, and one after it the new, through any view."""
    turns = itertools.count(list(VIEWS).index(read))
    cases = [*itertools.product(ORDERS, ["whole", read]), *zip(itertools.cycle(ORDERS), VIEWS)]
    start = "x = x + 1\n" * (base == "intermediate")
    table = [
        start + ordered(order, read, to, WRITES[next(turns) % len(WRITES)]) for order, to in cases
    ]
    try_snippets(EXACT, table, *matrices(int64))


@parametrize(dtype=[float32])
def test_each_write_through_each_view(dtype):
    """The input holds the result, and the rest of it is as it was."""
    views = [view.format("x") for name, (view, _) in VIEWS.items() if name != "other_dtype"]
    table = [f"{write.format(view)}\nx.sum()" for view in views for write in WRITES[::2]]
    table += ["torch.add(x, 1, out=x)", "torch.mul(x[:3], 2, out=x[3:])"]
    try_snippets(EXACT, table, *matrices(dtype))


@parametrize(dtype=[float32])
def test_updates_leave_their_operand(dtype):
    """An update is not made in place if its operand is returned, read again, or an input."""
    table = [use.format(update) for use in STILL_NEEDED for update in UPDATES]
    try_snippets(EXACT, table, *matrices(dtype))


@parametrize(shape={"many_small": (2**16, 5, 5), "few_large": (2, 1024, 1024)}, dtype=[float32])
def test_writing_what_is_being_read(shape, dtype):
    """The source is read whole first. So many blocks run that some start after others end."""
    given = {"x": small(dtype, *shape), "index": torch.randperm(shape[1])}
    try_snippets(EXACT, REARRANGED, given)


@parametrize(table={"copies": COPIES, "views": ALIASES}, dtype=[float32])
def test_result_and_input(table, dtype):
    """A write to the result shows in the input if, and only if, it is a view."""
    after = "old = result.clone()\nresult.fill_(77)\nold, x.clone()"
    try_snippets(EXACT, [Snippet(each, after=after) for each in table], *matrices(dtype))


@parametrize(base=["input", "intermediate"], dtype=[float32])
def test_writes_to_a_copy(base, dtype):
    """A copy that changes no value cannot be dropped if it is then written to."""
    start = "x = x @ x\n" * (base == "intermediate")
    writes = ("y[index] = 5", "y.index_add_(0, index, x[:2])", "y.diagonal().fill_(7)")
    table = [f"{start}y = {copy}\n{write}\ny * 2, x * 3" for copy in COPIES for write in writes]
    try_snippets(EXACT, table, *matrices(dtype))


@parametrize(dtype=[float32])
def test_two_results(dtype):
    """A write to one result shows in the other if, and only if, they share memory."""
    after = "old = result[0].clone()\nresult[0].add_(77)\nold, result[1]"
    try_snippets(EXACT, [Snippet(each, after=after) for each in PAIRS], *matrices(dtype))


@parametrize(dtype=[float32])
def test_strides_of_results(dtype):
    """Code that follows may take views that only these strides allow."""
    after = "result, result.new_tensor(result.stride(), dtype=torch.int32)"
    table = [Snippet(f, f"y = {layout}", after) for layout in LAYOUTS for f in KEEP_OR_SET_A_LAYOUT]
    try_snippets(EXACT, table, {"x": small(dtype, 2, 3, 4, 5)})


@parametrize(dtype=[float32])
def test_inputs_that_overlap(dtype):
    """A write to one input shows in another that shares its memory."""
    bodies = ("a.add_(1)\nb * 2", "early = b * 2\na.mul_(2)\nb.add_(1)\nearly, a + 0")
    table = [Snippet(body, f"a, b = {pair}") for pair in OVERLAPPING for body in bodies]
    try_snippets(EXACT, table, *matrices(dtype), check=alone)


if __name__ == "__main__":
    run_tests()
