"""Autocast's dtype rules. The training suite checks whole models under it."""

import pytest
import torch
import torch.nn.functional as F

from torch_conform import (
    assert_equal,
    case,
    level,
    parametrize,
    randn,
    reference,
    requires,
    run_tests,
)

pytestmark = requires("autocast")

LOW = [torch.float16, case(torch.bfloat16, level("standard"))]
PRODUCTS = {
    "mm": torch.mm,
    "matmul": torch.matmul,
    "linear": F.linear,
    "bmm": lambda x, y: torch.bmm(x[None], y[None]),
    "conv2d": lambda x, y: F.conv2d(x.view(1, 4, 4, 4), y.view(4, 4, 2, 2)),
}
LOSSES = [F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.binary_cross_entropy_with_logits]
NEED_RANGE = {
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
    "layer_norm": lambda x: F.layer_norm(x, [8]),
    "sum": torch.sum,
    "exp": torch.exp,
}


@pytest.fixture
def x(device):
    return randn(8, 8).to(device)


@parametrize(product=PRODUCTS, dtype=LOW)
def test_products_run_in_the_low_precision(device, product, dtype):
    x, y = randn(8, 8, dtype=dtype), randn(8, 8, dtype=dtype)
    with torch.autocast(device.type, dtype):
        result = product(x.float().to(device), y.float().to(device))
    assert_equal(result, reference(product, x, y))


@parametrize(loss=LOSSES, dtype=LOW)
def test_losses_run_in_float32(device, loss, dtype):
    x, y = randn(8, 8, dtype=dtype).to(device), torch.rand(8, 8).to(dtype).to(device)
    with torch.autocast(device.type, dtype):
        assert loss(x, y).dtype == torch.float32


@requires("own_memory")  # the CPU's own policy leaves these alone
@parametrize(function=NEED_RANGE, dtype=LOW)
def test_what_needs_range_runs_in_float32(device, function, dtype):
    x = randn(8, 8, dtype=dtype).to(device)
    with torch.autocast(device.type, dtype):
        assert function(x).dtype == torch.float32


@parametrize(dtype=LOW)
def test_other_operators_keep_or_promote_their_dtypes(device, x, dtype):
    low = x.to(dtype)
    with torch.autocast(device.type, dtype):
        assert (x.relu().dtype, low.relu().dtype) == (torch.float32, dtype)
        assert (low + x).dtype == torch.cat([low, x]).dtype == torch.float32


@requires(torch.float64)
@parametrize(dtype=LOW)
def test_float64_is_never_cast(device, x, dtype):
    with torch.autocast(device.type, dtype):
        assert (x.double() @ x.double()).dtype == torch.float64


@parametrize(dtype=LOW)
def test_regions_nest_and_end(device, x, dtype):
    with torch.autocast(device.type, dtype):
        with torch.autocast(device.type, enabled=False):
            assert (x @ x).dtype == torch.float32
        assert (x @ x).dtype == dtype
    assert (x @ x).dtype == torch.float32


@requires("own_memory")
@parametrize(dtype=LOW)
def test_the_cpus_tensors_are_left_alone(device, dtype):
    with torch.autocast(device.type, dtype):
        assert (randn(8, 8) @ randn(8, 8)).dtype == torch.float32


@parametrize(dtype=LOW)
def test_a_weight_is_cast_anew_in_each_region_and_gets_a_float32_gradient(device, dtype):
    weight, ones = torch.ones(8, 8).to(device).requires_grad_(), torch.ones(8, 8).to(device)
    for value in (1, 2):
        with torch.autocast(device.type, dtype):
            result = F.linear(ones, weight)
        assert_equal(result, torch.full((8, 8), 8 * value, dtype=dtype), exact=True)
        result.backward(torch.ones(8, 8, dtype=dtype).to(device))
        assert_equal(weight.grad, torch.full((8, 8), 8.0 * value), exact=True)
        with torch.no_grad():
            weight += 1


if __name__ == "__main__":
    run_tests()
