"""Known answers past 2^31 and 2^32 elements, where a 32-bit index wraps round.

No reference of this size is computed. The input is zero but for a few marks, on both sides of each
limit, so the answer follows from the same operator on the marks alone.
"""

import pytest
import torch
import torch.nn.functional as F

from torch_conform import assert_equal, case, level, parametrize, reference, requires, run_tests

pytestmark = level("full")

WIDTH = 512
SIZES = [
    case(2**31 + 2 * WIDTH, requires(memory_gb=20), id="past_2^31"),
    case(2**32 + 2 * WIDTH, requires(memory_gb=40), id="past_2^32"),
]


def named(table):
    return [case(value, pytest.mark.conform_op(name), id=name) for name, value in table.items()]


def marked_rows(size, device):
    """A huge float16 matrix, the numbers of its rows that are not zero, and those rows."""
    count = size // WIDTH
    numbers = sorted({0, 2**31 // WIDTH - 1, 2**31 // WIDTH, count - 3, count - 2, count - 1})
    rows = torch.randint(1, 9, (len(numbers), WIDTH)).half()
    rows[-1, -1], rows[-1, -2] = 9, -1
    matrix = torch.zeros(count, WIDTH, dtype=torch.float16, device=device)
    for number, row in zip(numbers, rows, strict=True):
        matrix[number].copy_(row)
    return matrix, numbers, rows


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
    result = function(matrix)
    # With an unmarked row, which a wrapped index would have written over.
    got = torch.stack([result[number].cpu() for number in (*numbers, 1)])
    assert_equal(got, reference(function, torch.cat([rows, torch.zeros_like(rows[:1])])))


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
