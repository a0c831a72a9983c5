"""A mistake raises, and gives no value. Each test first shows that the right call works."""

import pytest
import torch
import torch.nn.functional as F

from torch_conform import assert_equal, parametrize, requires, run_tests
from torch_conform.workloads.fillers import counting

TWO_OPERANDS = {
    "add": torch.add,
    "add_": lambda x, y: x.clone().add_(y),
    "mm": torch.mm,
    "linear": F.linear,
    "cat": lambda x, y: torch.cat([x, y]),
}
# For a 4 by 4 matrix, each is right when n is 4.
SIZED = {
    "add": lambda x, n: x + x.new_ones(n),
    "mm": lambda x, n: x @ x.new_ones(n, 2),
    "cat": lambda x, n: torch.cat([x, x.new_ones(1, n)]),
    "copy_": lambda x, n: x.clone().copy_(x.new_ones(n)),
    "view": lambda x, n: x.view(n, 4),
    "expand": lambda x, n: x.expand(2, n, 4),
    "narrow": lambda x, n: x.narrow(0, 0, n),
    "select": lambda x, n: x[n - 1],
    "dimension": lambda x, n: x.sum(n - 3),
    "growing_in_place": lambda x, n: x.clone().add_(x.new_ones([1] * (n - 2))),
}


def assert_refused(call):
    """The exception's type is the back end's choice. One that records a graph may raise late."""
    __tracebackhide__ = True
    try:
        result = call().cpu()
    except Exception:
        return
    raise AssertionError(f"there was no error, but a result of shape {list(result.shape)}")


@requires("own_memory")
@parametrize(function=TWO_OPERANDS)
def test_an_operand_on_the_cpu_is_refused(device, function):
    host, x = counting(4, 4), counting(4, 4).to(device)
    assert_equal(function(x, x), function(host, host), exact=True)
    assert_refused(lambda: function(x, host))
    assert_refused(lambda: function(host, x))


def test_a_scalar_or_an_index_may_be_on_the_cpu(device):
    x = counting(4).to(device)
    results = [x * counting(3)[2], counting(3)[2] * x, x[torch.tensor([3, 0])]]
    assert {result.device.type for result in results} == {device.type}
    assert_equal(results, [[3, 6, 9, 12], [3, 6, 9, 12], [4, 1]], exact=True)


@parametrize(function=SIZED)
def test_a_wrong_size_is_refused(device, function):
    x = counting(4, 4).to(device)
    assert_equal(function(x, 4), function(counting(4, 4), 4), exact=True)
    assert_refused(lambda: function(x, 5))
    assert_equal(x + x, counting(4, 4) * 2, "the next result", exact=True)


@requires(torch.int64)
def test_a_float_is_not_written_into_an_integer(device):
    x = torch.tensor([1, 2]).to(device)
    assert_equal(x.mul_(2), [2, 4])
    assert_refused(lambda: x.mul_(0.5))


def test_several_elements_have_no_truth_value(device):
    x = counting(2).to(device)
    assert x[:1]
    assert_refused(lambda: torch.tensor(bool(x)))


def test_backward_notices_that_a_saved_tensor_has_changed(device):
    x, scale = counting(3).to(device).requires_grad_(), counting(3).to(device)
    total = (x * scale).sum()
    assert_equal(torch.autograd.grad(total, x, retain_graph=True)[0], counting(3), exact=True)
    scale.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


if __name__ == "__main__":
    run_tests()
