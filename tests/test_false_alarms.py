"""Right results that a tight oracle would reject, each beside a wrong one that it still must."""

import math

import pytest
import torch
from judging import accepts, expected_of
from torch import complex128, float16, float32, tensor

from torch_conform.calls import UncheckableError
from torch_conform.calls.values import Draw
from torch_conform.ops.llm.attention import attention_call

RESULT, GRADIENT = 0, 1  # among a call's values


def test_two_real_signals_may_share_one_transform():
    x = torch.zeros(2, 95)
    x[0, :2] = 1
    both = torch.fft.fft(torch.complex(x[0], x[1]))
    mirrored = both.roll(-1).flip(0).conj()
    shared = torch.stack([(both + mirrored) / 2, (both - mirrored) / 2j])[:, :48]
    assert shared[1].any()
    expected = expected_of("fft.rfft", x)
    assert accepts(expected, RESULT, shared)
    assert not accepts(expected, RESULT, shared + tensor([[0], [1e-4]]))


def test_the_gradient_of_softmax_may_store_its_products_in_16_bits():
    seeded = torch.Generator().manual_seed(0)
    x = torch.randn(2048, 72, generator=seeded).half().requires_grad_()
    incoming = (torch.randn(2048, 1, generator=seeded) * 1e-5).half().expand(x.shape)
    expected = expected_of("softmax", x, 1, backward=True, draw=lambda like: incoming.contiguous())
    y = x.detach().softmax(1)
    products = (incoming * y).float()
    gradient = (products - y.float() * products.sum(1, keepdim=True)).to(float16)
    assert accepts(expected, GRADIENT, gradient)
    assert not accepts(expected, GRADIENT, gradient + 2**-21)


def attention_gradients(query, key, value, incoming):
    """As a fused kernel has them: the weights, their gradient and each head's share in 16 bits."""
    groups = query.shape[1] // key.shape[1]
    q, g = query.detach().float(), incoming.float()
    k, v = (x.detach().float().repeat_interleave(groups, 1) for x in (key, value))
    weights = (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1)
    of_scores = weights * (g @ v.mT - (g * (weights @ v)).sum(-1, True)) * q.shape[-1] ** -0.5
    weights, of_scores = weights.half().float(), of_scores.half().float()
    shared = (
        x.half().unflatten(1, (-1, groups)).sum(2) for x in (of_scores.mT @ q, weights.mT @ g)
    )
    return [(of_scores @ k).half(), *shared]


@pytest.mark.parametrize(("operand", "heads", "keys", "size"), [(1, 2, 65603, 8), (2, 6, 300, 160)])
def test_fused_attention_may_round_its_weights_to_subnormals(operand, heads, keys, size):
    torch.manual_seed(0)
    query, key, value = (torch.randn(1, *n, size) for n in ((heads, 1), (2, keys), (2, keys)))
    given = [x.half().requires_grad_() for x in (query * 2, key * 2, value)]
    name = "nn.functional.scaled_dot_product_attention"
    expected = expected_of(name, *given, enable_gqa=True, backward=True)
    gradient = attention_gradients(*given, *expected.incoming)[operand]
    assert accepts(expected, GRADIENT + operand, gradient)
    assert not accepts(expected, GRADIENT + operand, gradient + 2**-19)
    assert not accepts(expected, GRADIENT + operand, gradient * (gradient.abs() >= 2**-14))


@pytest.mark.parametrize("scale", [None, 1.0, -0.2])
def test_very_negative_scores_have_one_size_whatever_the_scale(scale):
    made = attention_call(Draw(float32), 5, "own", "none", 256, "very negative", scale=scale)
    scores = made.args[0] @ made.args[1].mT * (scale or 1 / 16)
    assert scores.abs().sub(1e5).abs().max() < 100


def test_the_peak_of_a_spectrum_may_leak_but_only_into_its_own_signal():
    x = torch.randn(2, 129, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
    x[0] += 3000
    expected = expected_of("fft.fft", x)
    true = expected.true_value("the result")
    leak = torch.zeros_like(true)
    leak[0, 1] = true[0, 0] * 35 * 2**-24
    assert accepts(expected, RESULT, (true + leak).cfloat())
    assert not accepts(expected, RESULT, (true + leak * 4).cfloat())
    assert not accepts(expected, RESULT, (true + leak.flip(0)).cfloat())


@pytest.mark.parametrize("dtype", [torch.float64, complex128])
def test_a_scan_of_products_with_zeros_has_torchs_gradient(dtype):
    torch.manual_seed(0)
    x = (torch.randn(40, 6, dtype=dtype) * (torch.rand(40, 6) > 0.2)).requires_grad_()
    for dim in (0, 1):
        expected = expected_of("cumprod", x, dim, backward=True)
        label = "the gradient of operand 0"
        torch.testing.assert_close(expected.true_value(label), expected.plain.values[label])


def test_a_scan_of_products_may_divide_a_subnormal_before_its_first_zero():
    x = tensor([7e-4, 3e-4, 0]).half().requires_grad_()
    expected = expected_of("cumprod", x, 0, backward=True, draw=torch.ones_like)
    gradient = expected.plain.values["the gradient of operand 0"]
    assert accepts(expected, GRADIENT, gradient)
    assert not accepts(expected, GRADIENT, gradient * 1.5)


@pytest.mark.parametrize("name", ["renorm", "nn.functional.pairwise_distance"])
def test_the_complex_gradient_of_a_largest_modulus_may_round_otherwise(name):
    x = torch.randn(320, 7, dtype=complex128, generator=torch.Generator().manual_seed(0))
    args = () if name == "renorm" else (x.roll(1, 0),)
    options = {"dim": -1, "maxnorm": 1.0} if name == "renorm" else {}
    expected = expected_of(name, x.requires_grad_(), *args, p=math.inf, **options, backward=True)
    gradient = expected.true_value("the gradient of operand 0")
    assert accepts(expected, GRADIENT, gradient * (1 + 2**-52))
    assert not accepts(expected, GRADIENT, gradient * (1 + 2**-40))


@pytest.mark.parametrize("name", ["sigmoid", "nn.functional.silu.complex"])
def test_a_complex_sigmoid_far_to_the_left_is_zero(name):
    x = tensor([-1e5 + 1j, -720 - 3j], dtype=complex128)
    assert expected_of(name, x).true_value("the result").abs().lt(1e-290).all()


@pytest.mark.parametrize("name", ["std", "std_mean"])
def test_a_deviation_of_equal_values_has_no_gradient_to_judge(name):
    x = torch.randn(3, 1).expand(3, 9).requires_grad_()
    expected_of(name, x, dim=0, backward=True)
    expected_of(name, x, backward=True)
    with pytest.raises(UncheckableError, match="equal values"):
        expected_of(name, x, dim=-1, backward=True)
    with pytest.raises(UncheckableError, match="refuses"):
        expected_of(name, x, dim=2, backward=True)


def test_the_gradient_of_digamma_is_not_tried_where_its_poles_crowd():
    x = tensor([-2.5, -300000.03125], requires_grad=True)
    assert expected_of("digamma", x, backward=True).call.tensors[0].tolist() == [-2.5, 300001.03125]


def test_the_terms_of_a_complex_gradient_by_the_largest_modulus_may_cancel():
    x = torch.randn(5, 64, dtype=complex128, generator=torch.Generator().manual_seed(0))
    name = "nn.functional.normalize"
    expected = expected_of(name, x.requires_grad_(), p=math.inf, dim=0, backward=True)
    gradient = expected.true_value("the gradient of operand 0")
    assert accepts(expected, GRADIENT, gradient + 2**-51)
    assert not accepts(expected, GRADIENT, gradient + 2**-40)


def test_the_cpu_is_no_reference_for_one_column_of_uint8():
    x, name = torch.ones(1, 5, 6, 2, dtype=torch.uint8), "nn.functional.interpolate.bilinear"
    expected_of(name, x, size=(3, 2), mode="bilinear")
    expected_of(name, x.float(), size=(3, 1), mode="bilinear")
    with pytest.raises(UncheckableError, match="one column"):
        expected_of(name, x, size=(3, 1), mode="bilinear")


def test_a_position_that_the_float64_kernel_rounds_up_to_a_pixel_is_unchecked():
    # 713 * 52,321 / 70,254 is 530.99999, for which that kernel takes pixel 531.
    x, name = torch.ones(1, 1, 2, 52321), "nn.functional.interpolate.nearest"
    expected_of(name, x, size=(2, 2 * 52321), mode="nearest")
    with pytest.raises(UncheckableError, match="which of two pixels"):
        expected_of(name, x, size=(2, 70254), mode="nearest")


def test_a_sum_of_few_values_may_round_each_of_them_its_own_way():
    x = torch.randint(-13, 14, (3773,), generator=torch.Generator().manual_seed(0)) / 2
    in_turn = torch.tensor(x.abs().sqrt().numpy().cumsum()[-1]).square()
    expected = expected_of("norm", x, 0.5)
    assert accepts(expected, RESULT, in_turn)
    assert not accepts(expected, RESULT, in_turn * 1.001)
