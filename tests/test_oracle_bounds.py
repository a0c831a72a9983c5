"""The derived bounds accept every right way to compute, and reject the usual shortcuts."""

import numpy
import pytest
import torch
import torch.nn.functional as F

from torch_conform import FLOATS, assert_equal, randn, reference
from torch_conform.oracle.compare import difference
from torch_conform.oracle.isolation import BrokenReferenceError

DTYPES = (*FLOATS, torch.float64)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def sequential(x):
    """Row sums, strictly from left to right and in the dtype of `x`."""
    return torch.from_numpy(numpy.add.accumulate(x.contiguous().numpy(), axis=-1)[..., -1].copy())


def pairwise(x):
    while x.shape[-1] > 1:
        x = F.pad(x, (0, x.shape[-1] % 2))
        x = x[..., ::2] + x[..., 1::2]
    return x[..., 0]


def in_runs(x, length):
    return F.pad(x, (0, -x.shape[-1] % length)).unflatten(-1, (-1, length))


def row_sums(x):
    return x.sum(-1)


ORDERS = {
    "sequential": sequential,
    "reversed": lambda x: sequential(x.flip(-1)),
    "sorted": lambda x: sequential(x.sort().values),
    "largest first": lambda x: sequential(x.gather(-1, x.abs().argsort(descending=True))),
    "pairwise": pairwise,
    "torch": row_sums,
}
TERMS = {
    "normal": lambda *shape: randn(*shape),
    "positive": lambda *shape: torch.rand(shape),
    "squares": lambda *shape: randn(*shape).square(),
    "large mean": lambda *shape: randn(*shape, mean=1000),
    "constant": lambda rows, length: torch.rand(rows, 1).repeat(1, length),
    "masked constant": lambda rows, length: torch.rand(rows, 1) * (randn(rows, length) > 0),
}


@pytest.mark.parametrize("length", [1, 2, 3, 33, 999, 20_000])
@pytest.mark.parametrize("terms", TERMS)
def test_every_order_of_summation_is_accepted(terms, length):
    x = TERMS[terms](16, length)
    expected = reference(row_sums, x)
    for name, order in ORDERS.items():
        assert_equal(order(x), expected, name)


@pytest.mark.parametrize("terms", TERMS)
def test_a_chain_may_come_before_or_after_the_pairwise_part(terms):
    x = TERMS[terms](500, 999)
    expected = reference(row_sums, x, chain=32)
    assert_equal(pairwise(sequential(in_runs(x, 32))), expected, "runs first")
    assert_equal(sequential(pairwise(in_runs(x, 32))), expected, "runs last")


def test_a_chain_of_32_bounds_999_normal_values_by_5_8e_5():
    expected = reference(row_sums, randn(1000, 999), chain=32)
    # The bound grows with the sum, so this is promised up to two standard deviations of it.
    usual = expected.value.abs() <= 2 * 999**0.5
    assert usual.sum() > 900
    assert expected.bound[usual].max() <= 5.8e-5


def test_the_bound_follows_the_scale_of_the_terms():
    x = randn(999)
    assert reference(torch.sum, x / 1024).bound == reference(torch.sum, x).bound / 1024


@pytest.mark.parametrize("inner", [8, 256, 4096])
def test_tf32_is_not_float32(inner):
    def as_tf32(x):
        return ((x.view(torch.int32) + 2**12) & -(2**13)).view(torch.float32)

    a, b = randn(32, inner), randn(inner, 32)
    expected = reference(torch.mm, a, b)
    assert_equal(a @ b, expected)
    assert difference(as_tf32(a) @ as_tf32(b), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_16_bit_accumulator_is_rejected(dtype):
    x = randn(16, 999, dtype=dtype)
    expected = reference(row_sums, x)
    assert_equal(sequential(x.float()).to(dtype), expected)
    assert difference(sum(x.unbind(-1)), expected)
    assert difference(pairwise(x), expected)


def test_float32_is_not_float64():
    a, b = randn(8, 64, dtype=torch.float64), randn(64, 8, dtype=torch.float64)
    assert difference((a.float() @ b.float()).double(), reference(torch.mm, a, b))


@pytest.mark.parametrize("mean", [100, 1000, 10_000])
def test_a_one_pass_variance_is_rejected(mean):
    x = randn(16, 384, mean=mean)
    expected = reference(lambda x: x.var(-1, correction=0), x)
    assert_equal(x.var(-1, correction=0), expected)
    assert_equal((x - x.mean(-1, keepdim=True)).square().mean(-1), expected)
    assert difference(x.square().mean(-1) - x.mean(-1).square(), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_unbiased_variance_is_not_the_biased_one(dtype):
    def normalised(x, correction=0):
        x = x.float()
        deviation = x - x.mean(-1, keepdim=True)
        return (deviation * x.var(-1, correction=correction, keepdim=True).rsqrt()).to(dtype)

    x = randn(16, 384, dtype=dtype)
    expected = reference(normalised, x, precision=torch.float32)
    assert_equal(normalised(x), expected)
    assert difference(normalised(x, correction=1), expected)


def gradient_of(function):
    def gradient(x, y):
        x = x.detach().requires_grad_()
        result = function(x, y)
        return torch.autograd.grad(result, x, result.detach().flip(-1))[0]

    return gradient


def attention(x, y):
    x, y = x[None, None], y[None, None]
    return F.scaled_dot_product_attention(x / 4, y / 4, y, is_causal=True)


def convolution(x, y):
    return F.conv2d(x.view(1, 2, 16, 32), y[:4, :18].reshape(4, 2, 3, 3), y[5, :4])


DIFFERENTIABLE = {
    "arithmetic": lambda x, y: (x * 0.3 + y) * (x - y) / (y * y + 1),
    "alpha": lambda x, y: torch.sub(x, y, alpha=0.3).addcmul(x, y, value=-0.1),
    "lerp": lambda x, y: torch.lerp(x * y, y, 0.9) + torch.lerp(x, y, y.sigmoid()),
    "library": lambda x, y: x.sin().exp() + y.tanh() * (x * x + 2).log().sqrt(),
    "relu": lambda x, y: (x * y + 0.1).relu() * 0.7,
    "gelu": lambda x, y: F.gelu(x.t()),
    "silu": lambda x, y: F.silu(x) + y,
    "softmax": lambda x, y: x.softmax(-1),
    "log_softmax": lambda x, y: x.log_softmax(0),
    "layer_norm": lambda x, y: F.layer_norm(x, [32], y[0], y[1]),
    "batch_norm": lambda x, y: F.batch_norm(x, None, None, y[0], y[1], training=True),
    "linear": lambda x, y: F.linear(x, y, y[0]),
    "convolution": convolution,
    "attention": attention,
    "indexing": lambda x, y: torch.cat([x, y * 0.1])[torch.arange(90) % 7],
    "index_add": lambda x, y: x.index_add(0, torch.arange(32) % 3, y, alpha=-2),
    "norm": lambda x, y: x.norm(dim=1),
    "cumsum": lambda x, y: x.cumsum(1),
}
PROGRAMS = {
    **DIFFERENTIABLE,
    **{f"gradient of {name}": gradient_of(f) for name, f in DIFFERENTIABLE.items()},
    "constants": lambda x, y: torch.where(x > 0, torch.full_like(x, 0.3), 0.1),
    "fill": lambda x, y: F.pad(x.masked_fill(y > 0, 0.1), (1, 1), value=0.7),
    "infinite mask": lambda x, y: x.masked_fill(y > 1, -torch.inf).softmax(-1),
    "large mask": lambda x, y: x.masked_fill(y > 1, -30_001.0).softmax(-1),
    "selections": lambda x, y: (x * y).sort().values + (x * y).amax(0) + (x / 3).max(1).values,
    "new dtype": lambda x, y: (x * y).sum(0, dtype=torch.float16),
    "closed over": lambda x, y: x.sum() * 0.1 * torch.ones(3).to(x.dtype),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_cpu_is_within_a_bound_that_a_wrong_input_is_not(name, dtype):
    program = PROGRAMS[name]
    x, y = randn(2, 32, 32, dtype=dtype)
    expected = reference(program, x, y)
    assert_equal(program(x, y), expected)
    assert expected.bound.isfinite().all()
    error = 1 if dtype.itemsize == 2 else 0.01
    assert difference(program(x + error * randn(32, 32, dtype=dtype), y + error), expected)


CANCELLING = {
    "square": lambda d: d * d,
    "sqrt": lambda d: d.abs().sqrt(),
    "power": lambda d: d.abs() ** 0.25,
    "reciprocal": lambda d: 1 / (d + 2.0**-12),
    "sine": lambda d: (d * 1024).sin(),
    "tangent": lambda d: (d * 256).tan(),
    "sign": torch.sign,
}


@pytest.mark.parametrize("name", CANCELLING)
def test_an_operand_that_is_all_error_is_followed_through(name):
    def program(x):
        return CANCELLING[name](x * 3 / 5 * 5 / 3 - x + 2.0**-9)

    x = randn(4000, dtype=torch.bfloat16)
    assert_equal(program(x), reference(program, x))


def test_the_product_of_two_errors_counts():
    def program(x):
        noise = x * 3 - x - x - x
        return noise * noise

    x = randn(100)
    assert program(x).any()
    assert_equal(program(x), reference(program, x))


def written_through_a_view(x):
    buffer = x.new_zeros(6, 4)
    buffer.t()[:, 1:5].copy_(x)
    return buffer[1:5].t()


def written_by_index(x):
    buffer = torch.zeros_like(x)
    buffer[torch.arange(4)] = x
    return buffer


def source_overwritten(x):
    copy = torch.empty_like(x).copy_(x)
    x[1:].mul_(0.3)
    return copy


ROUND_TRIPS = {
    "views": lambda x: x.t().unsqueeze(0)[0].t(),
    "reshape": lambda x: x.t().reshape(16).view(4, 4).t(),
    "clone": lambda x: x.t().contiguous().t().clone(),
    "to": lambda x: x.to(x.dtype, copy=True),
    "cat": lambda x: torch.cat(x.split(1)),
    "index": lambda x: x.flip(0)[torch.tensor([3, 2, 1, 0])],
    "expand": lambda x: x.expand(3, 4, 4).clone()[2],
    "out": lambda x: torch.neg(-x, out=x.new_empty(0)),
    "copy_": written_through_a_view,
    "index_put_": written_by_index,
    "source overwritten": source_overwritten,
}


@pytest.mark.parametrize("name", ROUND_TRIPS)
def test_errors_travel_with_their_elements(name):
    x = randn(4, 4)
    before = reference(lambda x: x * x, x)
    after = reference(lambda x: ROUND_TRIPS[name](x * x), x)
    assert before.bound.all()
    assert torch.equal(after.value, before.value)
    assert torch.equal(after.bound, before.bound)
    assert after.dtype is torch.float32


def test_a_write_changes_the_error_of_just_the_elements_written():
    def program(x):
        x[0].mul_(0.3)
        x[1].mul_(0.3).zero_()
        return x

    x = randn(3, 4)
    original = x.clone()
    assert (reference(program, x).bound > 0).tolist() == [[True] * 4, [False] * 4, [False] * 4]
    assert torch.equal(x, original)


def test_a_write_to_a_narrower_tensor_is_rounded_to_it():
    x = randn(100, dtype=torch.bfloat16)
    assert_equal(x * 0.3, reference(lambda x: x.mul_(0.3), x, precision=torch.float32))


def test_a_module_is_copied_with_its_buffers():
    def program(module, x):
        return module(x), module.running_mean, module.running_var

    module, x = torch.nn.BatchNorm1d(4), randn(16, 4)
    expected = reference(program, module, x)
    assert not module.running_mean.any()
    assert_equal(program(module, x), expected)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (torch.lgamma, "no error rule for aten.lgamma"),
        (lambda x: torch.zeros(3).add_(x), "would lose digits"),
        (lambda x: x[7], "out of bounds"),
    ],
)
def test_a_broken_reference_says_why(program, message):
    with pytest.raises(BrokenReferenceError, match=message):
        reference(program, randn(3))
