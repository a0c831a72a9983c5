"""Right results that a tight oracle would reject, each beside a wrong one that it still must."""

import pytest
import torch
from judging import accepts, expected_of
from torch import complex128, float16, tensor

from torch_conform.calls import UncheckableError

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


def test_the_complex_gradient_of_renorm_may_round_otherwise():
    x = torch.randn(4, 65, dtype=complex128, generator=torch.Generator().manual_seed(0))
    expected = expected_of("renorm", x.requires_grad_(), float("inf"), -1, 1.0, backward=True)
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
