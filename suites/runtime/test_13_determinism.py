"""In deterministic mode, an operator repeats its bits or refuses to run."""

import pytest
import torch
import torch.nn.functional as F

from torch_conform import (
    assert_equal,
    deterministic_algorithms,
    level,
    parametrize,
    randn,
    requires,
    run_tests,
)

pytestmark = [level("standard"), requires(torch.int64)]

ROWS, WIDTH, PLACES = 4096, 16, 5


def gradient(function, operand, incoming):
    operand = operand.detach().requires_grad_()
    return torch.autograd.grad(function(operand), operand, incoming)[0]


def table(x):
    return torch.zeros(PLACES, WIDTH).to(x.device)


def images(x):
    return x.view(16, 4, 32, 32)


def convolution_gradient(x, index):
    weight = torch.zeros(4, 4, 3, 3).to(x.device)
    return gradient(lambda weight: F.conv2d(images(x), weight, padding=1), weight, images(x))


def pooling_gradient(x, index):
    operand = torch.zeros(16, 4, 5, 5).to(x.device)
    return gradient(lambda operand: F.adaptive_avg_pool2d(operand, 32), operand, images(x))


# Thousands of terms meet in each element, so a change in their order changes the last bits.
MUST_RUN = {
    "sum": lambda x, index: x.sum(0),
    "mm": lambda x, index: x.t() @ x,
    "index_add": lambda x, index: table(x).index_add(0, index, x),
    "index_put": lambda x, index: table(x).index_put([index], x, accumulate=True),
    "scatter_add": lambda x, index: table(x).scatter_add(0, index[:, None].expand_as(x), x),
    "embedding_backward": lambda x, index: gradient(lambda t: F.embedding(index, t), table(x), x),
    "indexing_backward": lambda x, index: gradient(lambda t: t[index], table(x), x),
    "conv2d_backward": convolution_gradient,
}
MAY_REFUSE = {
    "cumsum": lambda x, index: x.flatten().cumsum(0),
    "put": lambda x, index: table(x).put(index, x[:, 0]),
    "adaptive_avg_pool2d_backward": pooling_gradient,
}


def assert_repeats(function, device):
    __tracebackhide__ = True
    x, index = randn(ROWS, WIDTH), torch.randint(PLACES, (ROWS,))
    first, *later = (function(x.to(device), index.to(device)).cpu() for _ in range(5))
    assert_equal(later, [first] * 4, "a later call", exact=True)


@deterministic_algorithms()
@parametrize(function=MUST_RUN)
def test_what_training_needs_repeats_its_bits(device, function):
    assert_repeats(function, device)


@deterministic_algorithms()
@parametrize(function=MUST_RUN)
def test_the_deterministic_kernels_are_right(device, function):
    """They are often other kernels than the usual ones. Small integers add up exactly."""
    x, index = torch.randint(-3, 4, (ROWS, WIDTH)).float(), torch.randint(PLACES, (ROWS,))
    result = function(x.to(device), index.to(device)).cpu()
    # A convolution may go through a transform, which is close and not exact.
    assert_equal(result.round(), function(x, index), exact=True)


@deterministic_algorithms()
@parametrize(function=MAY_REFUSE)
def test_the_rest_repeats_its_bits_or_says_why_not(device, function):
    try:
        assert_repeats(function, device)
    except RuntimeError as error:
        if "deterministic" not in str(error):
            raise


@pytest.mark.filterwarnings("ignore:.*deterministic")
@deterministic_algorithms(warn_only=True)
@parametrize(function=MAY_REFUSE)
def test_warn_only_refuses_nothing(device, function):
    x, index = torch.ones(ROWS, WIDTH), torch.randint(PLACES, (ROWS,))
    assert function(x.to(device), index.to(device)).cpu().shape == function(x, index).shape


@deterministic_algorithms()
@requires("storage")
def test_new_memory_is_filled_with_nan(device):
    assert_equal(torch.empty(1000, device=device), torch.full((1000,), torch.nan), exact=True)


if __name__ == "__main__":
    run_tests()
