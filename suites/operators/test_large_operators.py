"""Known answers past 2^31 and 2^32 elements, where a 32-bit index wraps round.

No reference of this size is computed. The input is zero but for a few marks, on both sides of each
limit, so the answer follows from the same operator on the marks alone.
"""

import pytest
import torch
import torch.nn.functional as F

from torch_conform import assert_equal, case, level, parametrize, reference, requires, run_tests
from torch_conform.calls import Call, Gradient
from torch_conform.ops.spec import OpSpec
from torch_conform.oracle.expected import Expected
from torch_conform.oracle.judge import judge
from torch_conform.oracle.verdict import Mismatch

WIDTH = 512
SIZES = [
    case(2**31 + 2 * WIDTH, level("full"), requires(memory_gb=20), id="past_2^31"),
    case(2**32 + 2 * WIDTH, level("full"), requires(memory_gb=40), id="past_2^32"),
]
# A backward pass holds an input, a result, their gradients and often int64 indices.
BACKWARD_SIZES = [case(2**31 + 2 * WIDTH, level("full"), requires(memory_gb=64), id="past_2^31")]
# Only a few rows of a table are read, so these take no time.
TABLE_SIZES = [case(2**31 + 2 * WIDTH, level("standard"), requires(memory_gb=32), id="past_2^31")]


def named(table):
    """A name may end in a remark, after a space."""
    return [
        case(value, pytest.mark.conform_op(name.split()[0]), id=name.replace(" ", "-"))
        for name, value in table.items()
    ]


def marked_rows(size, device):
    """A huge float16 matrix, the numbers of its rows that are not zero, and those rows."""
    count = size // WIDTH
    limit = min(2**31 // WIDTH, count - 2)
    numbers = sorted({0, limit - 1, limit, count - 3, count - 2, count - 1})
    rows = torch.randint(1, 9, (len(numbers), WIDTH)).half()
    rows[-1, -1], rows[-1, -2] = 9, -1
    return spread(rows, numbers, count, device), numbers, rows


def spread(rows, numbers, count, device):
    """So many rows on the device, all zeros but for these."""
    matrix = torch.zeros(count, *rows.shape[1:], dtype=rows.dtype, device=device)
    for number, row in zip(numbers, rows, strict=True):
        matrix[number].copy_(row)
    return matrix


def picked(matrix, numbers):
    """Those rows and an unmarked one, which a wrapped index would have written over."""
    return torch.stack([matrix[number].cpu() for number in (*numbers, 1)])


def with_an_unmarked_row(rows):
    return torch.cat([rows, torch.zeros_like(rows[:1])])


def ones(x, *shape):
    return torch.ones(shape, dtype=x.dtype).to(x.device)


# Each row of the result depends on the same row of the input alone.
BY_ROWS = {
    "add": lambda x: x + 1,
    "mul": lambda x: x * x,
    "exp": torch.exp,
    "nn.functional.relu": F.relu,
    "gt": lambda x: x > 4,
    "where": lambda x: torch.where(x > 4, x, 2),
    "clone": torch.clone,
    "to": lambda x: x.to(torch.int8),
    "flip": lambda x: x.flip(1),
    "cat": lambda x: torch.cat([x, x[:, :1]], 1),
    "index_select": lambda x: x.index_select(1, torch.tensor([WIDTH - 1, 0]).to(x.device)),
    "tril": lambda x: x.view(-1, 2, WIDTH // 2).tril(9).flatten(1),
    "sum": lambda x: x.sum(1),
    "amax": lambda x: x.amax(1),
    "cumsum": lambda x: x.sign().cumsum(1),
    "softmax": lambda x: x.softmax(1),
    "nn.functional.layer_norm": lambda x: F.layer_norm(x, [WIDTH]),
    "mm": lambda x: x @ ones(x, WIDTH, 8),
}


@parametrize(size=SIZES, dtype=[torch.float16])
@parametrize(function=named(BY_ROWS))
def test_rows(function, size, dtype, device):
    matrix, numbers, rows = marked_rows(size, device)
    assert_equal(picked(function(matrix), numbers), reference(function, with_an_unmarked_row(rows)))


def image(x):
    return x.view(-1, 2, 16, WIDTH // 32)


def columns(x):
    """For each row, the indices of its last element and its first."""
    return torch.tensor([[WIDTH - 1, 0]]).to(x.device).expand(len(x), 2)


# The same, for each family of kernels that works out its own indices.
FAMILIES = {
    **{name: BY_ROWS[name] for name in ("mul", "cat", "flip", "sum", "softmax", "mm")},
    "nn.functional.layer_norm": BY_ROWS["nn.functional.layer_norm"],
    "nn.functional.group_norm": lambda x: F.group_norm(image(x), 2),
    "nn.functional.batch_norm": lambda x: F.batch_norm(image(x), ones(x, 2), ones(x, 2)),
    "nn.functional.conv2d": lambda x: F.conv2d(image(x), ones(x, 2, 2, 1, 3)),
    "nn.functional.avg_pool2d": lambda x: F.avg_pool2d(image(x), 2),
    "nn.functional.max_pool2d": lambda x: F.max_pool2d(image(x), 2),
    "nn.functional.adaptive_avg_pool2d": lambda x: F.adaptive_avg_pool2d(image(x), 4),
    "nn.functional.interpolate nearest": lambda x: F.interpolate(image(x), (8, 8)),
    "nn.functional.interpolate bilinear": lambda x: F.interpolate(
        image(x), (8, 8), mode="bilinear"
    ),
    "nn.functional.pad reflect": lambda x: F.pad(image(x), (1, 0, 0, 1), "reflect"),
    "nn.functional.pad replicate": lambda x: F.pad(image(x), (1, 0, 0, 1), "replicate"),
    "nn.functional.nll_loss": lambda x: F.nll_loss(x, columns(x)[:, 0], reduction="none"),
    "gather": lambda x: x.gather(1, columns(x)),
    "scatter_add": lambda x: x.scatter_add(1, columns(x), x[:, :2]),
    "max": lambda x: x.max(1).values,
    "topk": lambda x: x.topk(1).values,
    "cumsum": lambda x: x.view(-1, WIDTH // 8, 8).cumsum(2),
    "roll": lambda x: x.roll(3, 1),
    "bmm": lambda x: x.view(-1, 32, WIDTH // 32) @ ones(x, WIDTH // 32, 2).expand(len(x), -1, -1),
}


def check_with_gradient(function, rows, result, gradient_for):
    """`gradient_for(sent)` sends a gradient into the marked rows of the result."""
    __tracebackhide__ = True
    call = Call((rows.requires_grad_(),), {}, backward=True, gradient=Gradient.POSITIVE)
    expected = Expected(OpSpec("the marked rows", function), call)
    got = dict(zip(expected.plain.values, (result, gradient_for(*expected.incoming)), strict=True))
    if isinstance(verdict := judge(expected, got), Mismatch):
        pytest.fail(verdict.problem, pytrace=False)


@parametrize(size=BACKWARD_SIZES, dtype=[torch.float16])
@parametrize(function=named(FAMILIES))
def test_rows_and_their_gradients(function, size, dtype, device):
    matrix, numbers, rows = marked_rows(size, device)
    result = function(matrix.requires_grad_())

    def gradient_for(sent):
        incoming = spread(sent, [*numbers, 1], len(result), device)
        return picked(*torch.autograd.grad(result, matrix, incoming), numbers)

    rows = with_an_unmarked_row(rows)
    check_with_gradient(function, rows, picked(result.detach(), numbers), gradient_for)


def bag(mode):
    return lambda table, indices: F.embedding_bag(indices[:, None], table, mode=mode)


def flat(indices):
    return indices.long() * WIDTH + WIDTH - 1


# Each reads the rows of a table that the indices name.
LOOKUPS = {
    "nn.functional.embedding": lambda table, indices: F.embedding(indices, table),
    **{f"nn.functional.embedding_bag {mode}": bag(mode) for mode in ("sum", "mean", "max")},
    "index_select": lambda table, indices: table.index_select(0, indices),
    "__getitem__": lambda table, indices: table[indices],
    "gather": lambda table, indices: table.gather(0, indices.long()[:, None].expand(-1, WIDTH)),
    "take": lambda table, indices: table.take(flat(indices)),
}


@parametrize(size=TABLE_SIZES, dtype=[torch.float16], index_dtype=[torch.int64, torch.int32])
@parametrize(lookup=named(LOOKUPS))
def test_table(lookup, index_dtype, size, dtype, device):
    """An int32 holds a row's number, but not its product with the row's length."""
    table, numbers, rows = marked_rows(size, device)
    indices = torch.tensor([*numbers, 1], dtype=index_dtype).to(device)
    result = lookup(table.requires_grad_(), indices)
    check_with_gradient(
        lambda x: lookup(x, torch.arange(len(x))),
        with_an_unmarked_row(rows),
        result.detach().cpu(),
        lambda sent: picked(*torch.autograd.grad(result, table, sent.to(device)), numbers),
    )


@parametrize(size=SIZES, dtype=[torch.float16])
@parametrize(function=named({"sum": torch.sum, "amax": torch.amax, "amin": torch.amin}))
def test_whole(function, size, dtype, device):
    matrix, _, rows = marked_rows(size, device)
    assert_equal(function(matrix), function(rows.double()).to(dtype), exact=True)


@parametrize(size=SIZES, dtype=[torch.float16])
@parametrize(search=named({"argmax": (torch.argmax, 1), "argmin": (torch.argmin, 2)}))
def test_position(search, size, dtype, device):
    function, from_the_end = search
    assert function(marked_rows(size, device)[0]).item() == size - from_the_end


@pytest.mark.conform_op("take")
@parametrize(size=SIZES, dtype=[torch.float16])
def test_large_index(size, dtype, device):
    matrix, numbers, rows = marked_rows(size, device)
    indices = (torch.tensor(numbers) * WIDTH + WIDTH - 1).to(device)
    assert_equal(matrix.take(indices), rows[:, -1], exact=True)
    assert_equal(matrix.view(-1)[indices], rows[:, -1], exact=True)


@pytest.mark.conform_op("arange")
@parametrize(size=SIZES, dtype=[torch.int64])
def test_arange(size, dtype, device):
    numbers = torch.arange(size, dtype=dtype, device=device)
    for start in (0, 2**31 - 2, size - 2 * WIDTH - 2, size - 4):
        assert_equal(numbers[start : start + 4], torch.arange(start, start + 4))


if __name__ == "__main__":
    run_tests()
