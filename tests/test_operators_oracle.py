"""The rules of the probing oracle and of the judges of random draws, on seeded inputs."""

import math

import numpy
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from torch_conform.ops.attention import step_by_step
from torch_conform.ops.rounding import Arithmetic
from torch_conform.oracle.compare import difference
from torch_conform.oracle.isolation import BrokenReferenceError
from torch_conform.oracle.noise import Noise
from torch_conform.oracle.probing import Estimate
from torch_conform.oracle.products import ByDivision
from torch_conform.oracle.statistics import assert_distributed_as, assert_independent

seeded = settings(max_examples=12, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 2**31)
narrow = st.sampled_from([torch.float16, torch.bfloat16])


def accepts(actual, function, *inputs):
    def compute(noise):
        wide = [x.double().clone() for x in inputs]
        with noise:
            return {"y": function(*wide)}

    wanted = Estimate(compute, Arithmetic(inputs[0].dtype)).reference("y", actual, actual.dtype)
    return difference(actual, wanted) is None


def randn(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def one_by_one(x):
    # numpy accumulates in the dtype itself, where torch's cumsum would use float64.
    return torch.from_numpy(numpy.add.accumulate(x.numpy(), axis=-1)[..., -1].copy())


def pairwise(x):
    x = F.pad(x, (0, 2 ** (x.shape[-1] - 1).bit_length() - x.shape[-1]))
    while x.shape[-1] > 1:
        x = x[..., ::2] + x[..., 1::2]
    return x[..., 0]


def in_lanes(x):
    return one_by_one(one_by_one(F.pad(x, (0, -x.shape[-1] % 32)).unflatten(-1, (-1, 32)).mT))


ORDERS = [one_by_one, pairwise, in_lanes, lambda x: one_by_one(x.sort().values)]


@seeded
@given(seeds, st.sampled_from([2, 33, 1025, 20000]), st.sampled_from([0, 1, 1000]))
def test_every_order_of_summation_is_accepted(seed, count, mean):
    x = randn(seed, 8, count) + mean
    for order in ORDERS:
        assert accepts(order(x), lambda x: x.sum(1), x)


@seeded
@given(seeds, st.sampled_from([16, 128, 512]))
def test_tf32_does_not_pass_for_float32(seed, inner):
    a, b = randn(seed, 16, inner), randn(seed + 1, inner, 16)
    a_short, b_short = (
        (x.view(torch.int32) + 0x1000 & ~0x1FFF).view(torch.float32) for x in (a, b)
    )
    assert accepts(one_by_one(a[:, None] * b.T), torch.mm, a, b)
    assert not accepts(a_short @ b_short, torch.mm, a, b)


@seeded
@given(seeds)
def test_float32_does_not_pass_for_float64(seed):
    a, b = randn(seed, 9, 40).double(), randn(seed + 1, 40, 9).double()
    assert accepts(one_by_one(a[:, None] * b.T), torch.mm, a, b)
    assert not accepts((a.float() @ b.float()).double(), torch.mm, a, b)


@seeded
@given(seeds, narrow)
def test_a_16_bit_accumulator_is_rejected(seed, dtype):
    x = (randn(seed, 16, 256) + 1).to(dtype)
    total = torch.zeros(16, dtype=dtype)
    for column in x.T:
        total += column
    assert accepts(one_by_one(x.float()).to(dtype), lambda x: x.sum(1), x)
    assert not accepts(total, lambda x: x.sum(1), x)


@seeded
@given(seeds, st.sampled_from([37, 1025]))
def test_a_one_pass_variance_is_rejected(seed, count):
    x = randn(seed, 5, count) + 3000
    mean = one_by_one(x)[:, None] / count
    two_passes = one_by_one((x - mean).square()) / count
    one_pass = x.square().mean(1) - x.mean(1).square()
    for variance, verdict in ((two_passes, True), (one_pass, False)):
        assert accepts(variance, lambda x: x.var(1, correction=0), x) is verdict
        normalised = (x - mean) * (variance[:, None].clamp(min=0) + 1e-5).rsqrt()
        assert accepts(normalised, lambda x: F.layer_norm(x, [count]), x) is verdict


@seeded
@given(seeds)
def test_the_error_of_a_function_is_relative_near_zero(seed):
    x = randn(seed, 50) * 1e-4
    assert accepts(x.expm1(), torch.expm1, x)
    assert not accepts(x.exp() - 1, torch.expm1, x)


def test_a_few_ulps_are_accepted_and_many_are_not():
    x = randn(0, 200)
    for ulps, verdict in ((2, True), (16, False)):
        moved = (x.exp().view(torch.int32) + ulps).view(torch.float32)
        assert accepts(moved, torch.exp, x) is verdict


def test_cancellation_in_the_textbook_formula_is_accepted_but_another_function_is_not():
    x = torch.linspace(-6, 6, 200)
    assert accepts(0.5 * x * (1 + torch.erf(x / math.sqrt(2))), F.gelu, x)
    assert not accepts(F.gelu(x, approximate="tanh"), F.gelu, x)


@pytest.mark.parametrize("function", [torch.neg, torch.relu, lambda x: x.flip(0), torch.floor])
def test_exact_operators_get_no_slack(function):
    x = randn(0, 50).abs() + 1
    assert accepts(function(x), function, x)
    assert not accepts(function(x).nextafter(torch.zeros(())), function, x)


@pytest.mark.parametrize("wrong", [math.nan, 0.0, -math.inf])
def test_an_infinite_input_does_not_excuse_any_result(wrong):
    x = torch.tensor([math.inf, 1.0])
    result = F.softplus(x)
    assert accepts(result, F.softplus, x)
    result[0] = wrong
    assert not accepts(result, F.softplus, x)


def test_float16_may_overflow_between_kernels_but_not_inside_a_mean():
    x = torch.full((4,), 60000.0).half()
    infinity = torch.tensor(math.inf).half()
    assert accepts(infinity, lambda x: x.sum() / 4, x)
    assert not accepts(infinity, torch.mean, x)


def test_an_error_in_the_reference_is_not_the_devices():
    with pytest.raises(BrokenReferenceError):
        Estimate(lambda _: {"y": torch.ones(2) @ torch.ones(3)}, Arithmetic(torch.float32))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_statistics_tell_a_normal_distribution_from_its_neighbours(dtype):
    draws = randn(0, 2**18)
    assert_distributed_as(draws.to(dtype), torch.special.ndtr)
    for wrong in (draws * 1.1, draws + 0.05, draws.clamp(-2, 2)):
        with pytest.raises(AssertionError, match="draws are at most"):
            assert_distributed_as(wrong.to(dtype), torch.special.ndtr)


def test_a_single_draw_outside_the_range_is_seen():
    draws = torch.special.ndtr(randn(0, 1000))
    draws[5] = 1.01
    with pytest.raises(AssertionError, match="leave their range"):
        assert_distributed_as(draws, lambda x: x.clamp(0, 1))


@pytest.mark.parametrize("period", [1, 1024, 2**15 + 1])
def test_draws_that_repeat_are_seen(period):
    draws = randn(0, 2**17)
    assert_independent(draws)
    draws[period : 2**16] = draws[:period].repeat(2**16 // period)[: 2**16 - period]
    with pytest.raises(AssertionError, match="apart are correlated"):
        assert_independent(draws)


@seeded
@given(seeds)
def test_the_incomplete_gamma_function_may_err_as_much_as_its_exponent(seed):
    a, x = randn(seed, 20000).abs() + 95, randn(seed + 1, 20000).abs() * 4 + 25
    assert accepts(torch.igamma(a, x), torch.igamma, a, x)
    a, x = a / 50, x / 50
    assert not accepts(torch.igamma(a, x) * (1 + 300 * 2**-24), torch.igamma, a, x)


@pytest.mark.parametrize("junk", [0, 1e9, 1e300])
def test_memory_that_a_kernel_never_wrote_does_not_change_a_bound(junk):
    class Junk(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            if func.overloadpacket is torch.ops.aten._ctc_loss:
                result[1][:, 40:] = junk  # past the inputs' lengths
            return result

    targets = torch.arange(40).view(4, 10) % 7 + 1

    def gradient(scores):
        loss = F.ctc_loss(scores.requires_grad_(), targets, [40] * 4, [10] * 4, reduction="sum")
        return torch.autograd.grad(loss, scores)[0]

    scores = randn(0, 50, 4, 8).log_softmax(-1)
    right = gradient(scores.clone())
    with Junk():
        assert accepts(right, gradient, scores)
        assert not accepts(right + 0.02, gradient, scores)


def test_a_fused_kernel_may_round_a_subnormal_near_a_tie_either_way():
    spacing = 2.0**-24
    exact = torch.tensor([79.499 * spacing], dtype=torch.float64)
    for steps, is_right in [(79, True), (80, True), (81, False)]:
        actual = torch.tensor([steps * spacing]).half()
        estimate = Estimate(lambda _: {"y": exact}, Arithmetic(torch.float16, fused=True))
        assert (
            difference(actual, estimate.reference("y", actual, actual.dtype)) is None
        ) is is_right


@pytest.mark.parametrize("softmax", [torch.softmax, torch.ops.aten._safe_softmax])
def test_softmax_may_round_a_subnormal_twice_but_not_flush_it(softmax):
    lowest = torch.arange(-19, -9, 1 / 64)
    x = torch.stack([torch.zeros_like(lowest), torch.full_like(lowest, -0.5), lowest]).half()
    exponentials = x.float().exp()
    twice = (exponentials.half() / exponentials.sum(0)).half()
    assert accepts(twice, lambda x: softmax(x, 0), x)
    assert not accepts(twice.where(twice != 4 * 2**-24, 0), lambda x: softmax(x, 0), x)


PRODUCTS = [
    torch.prod,
    lambda x: x.prod(-2),
    lambda x: torch.prod(x, dim=0, keepdim=True),
    lambda x: torch.cumprod(x, 1),
    lambda x: x.cumprod(dim=-2),
]


@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("corner", [0, 2])
def test_a_probe_finds_torchs_gradient_of_a_product(product, dtype, corner):
    x = torch.randn(3, 4, dtype=dtype, generator=torch.Generator().manual_seed(0))
    x[0, 0] = corner
    sent = product(x).cos()
    (wanted,) = torch.autograd.grad(product(x.requires_grad_()), x, sent)
    with ByDivision():
        (got,) = torch.autograd.grad(product(x), x, sent)
    torch.testing.assert_close(got, wanted)


@pytest.mark.parametrize("product", [torch.prod, lambda x: x.cumprod(0)])
def test_a_probe_divides_a_product_in_a_few_steps(product):
    kernels = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            kernels.append(func.overloadpacket.__name__)
            return func(*args, **(kwargs or {}))

    x = torch.full((100,), 1.01, requires_grad=True)
    with ByDivision(), Watch():
        product(x).sum().backward()
    assert "div" in kernels
    assert len(kernels) < 30


def test_probes_leave_a_long_16_bit_product_a_bound_of_its_own_size():
    x = torch.ones(65603, dtype=torch.float64)
    with Noise(Arithmetic(torch.float16, leniency=0.5), seed=1, by_formula=False):
        assert 0.1 < x.prod() < 10


def test_a_sum_of_mostly_equal_terms_may_drift_but_one_of_different_terms_may_not():
    def softmax(x):
        weights = (x - x.max()).exp()
        return weights / one_by_one(weights)

    # After the first, each term is 0.45 of the sum's last place, and so is lost.
    equal = torch.tensor([0.0, *[math.log(0.45 * 2**-23)] * 4000])
    assert accepts(softmax(equal), lambda x: x.softmax(0), equal)
    different = equal + randn(0, 4001) * 3
    drift = softmax(equal)[0] / equal.double().softmax(0)[0]
    assert not accepts(different.softmax(0) * drift.float(), lambda x: x.softmax(0), different)
    assert not accepts(softmax(equal) * drift.float() ** 4, lambda x: x.softmax(0), equal)


def test_leniency_never_narrows_a_bound():
    x = randn(0, 65603).bfloat16()

    def compute(noise):
        wide = x.double().requires_grad_()
        with noise:
            return {"y": torch.autograd.grad(wide.logcumsumexp(0), wide, x.flip(0).double())[0]}

    strict, lenient = (
        Estimate(compute, Arithmetic(x.dtype, leniency)).reference("y", x + 1e9, x.dtype).bound
        for leniency in (0, 0.5)
    )
    assert (lenient >= strict).all()


def test_attentions_weights_need_not_add_up_to_one_when_they_are_found_again():
    """Between two equal scores, their errors move no gradient, unless they are not normalised."""
    query = randn(0, 1, 1, 1, 80) * 8
    across = randn(1, 80) * 8
    across -= query.flatten() * (across @ query.flatten()) / query.square().sum()
    key = torch.cat([query / 4 + across, query / 4 - across], 2)
    operands = query, key, torch.tensor([1.0, -1.0]).view(1, 1, 2, 1)

    def gradient(query, *others):
        return torch.autograd.grad(step_by_step(query.requires_grad_(), *others).sum(), query)[0]

    right = gradient(*(x.double() for x in operands)).float()
    # The scores are near 160, where float32's numbers are 1.5e-5 apart.
    assert accepts(right * (1 + 5e-5), gradient, *operands)
    assert not accepts(right * (1 + 2e-3), gradient, *operands)
