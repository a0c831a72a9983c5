"""Wrong results that a loose oracle would accept: in the suite, a model's check and `reference`."""

import math
from dataclasses import replace

import numpy
import pytest
import torch
import torch.nn.functional as F
from torch import bfloat16, complex64, complex128, float16, float32, float64, tensor
from torch.utils._python_dispatch import TorchDispatchMode

from torch_conform import assert_equal, check_operators, reference
from torch_conform.calls import call
from torch_conform.ops.op_db import operators
from torch_conform.oracle.compare import difference
from torch_conform.oracle.expected import Expected
from torch_conform.oracle.judge import judge
from torch_conform.oracle.outputs import Outputs
from torch_conform.oracle.verdict import Match

aten = torch.ops.aten
FLOATS = [float32, float16, bfloat16, float64]
pytestmark = pytest.mark.filterwarnings("ignore")


class Gives(TorchDispatchMode):
    """A device on which one kernel's first result is changed, unseen by the reference's thread."""

    def __init__(self, packet, change):
        super().__init__()
        self.packet, self.change = packet, change

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        return self.change(result) if func.overloadpacket is self.packet else result


def is_accepted(packet, change, *args, **kwargs):
    """Whether `check_operators` takes the changed result for right. It must take the true one."""
    with check_operators("cpu", strict=True):
        packet(*args, **kwargs)
    try:
        with Gives(packet, change), check_operators("cpu", strict=True):
            packet(*args, **kwargs)
    except AssertionError:
        return False
    return True


def always(value):
    return lambda result: torch.full_like(result, value)


# The kernel, its operands and keywords, and wrong results.
JUMPS = [
    (aten.remainder, (9, 3), {}, [3, 1.5, 2.99]),
    (aten.remainder, (96, 3), {}, [3, 0.25]),
    (aten.floor_divide, (9, 3), {}, [4.5, 2, 2.5, 4]),
    (aten.div, (9, 3), {"rounding_mode": "floor"}, [2, 2.5, 4]),
    (aten.div, (-9, 3), {"rounding_mode": "trunc"}, [-2, -2.5]),
    (aten.round, (2.5,), {"decimals": 0}, [3, 2.5]),
    (aten.round, (0.125,), {"decimals": 2}, [0.13, 0.125]),
    (aten.erfinv, (1,), {}, [math.nan, 4]),
    (aten.erfinv, (-1,), {}, [math.nan, math.inf]),
    (aten.erfinv, (1 - 2**-8,), {}, [math.nan, math.inf]),
    (aten.logit, (1,), {}, [math.nan, 16]),
    (aten.lgamma, (-2,), {}, [12]),
    (aten.hardsigmoid_backward, (1, 3), {}, [1 / 6, 1 / 12]),
    (aten.softplus, (1.5,), {"beta": 2, "threshold": 2.75}, [1.6]),
    (aten.softplus_backward, (1, 0.5), {"beta": 2, "threshold": 1}, [1, 0.86]),
]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("packet", "operands", "kwargs", "wrong"), JUMPS, ids=str)
def test_nothing_lies_between_the_sides_of_a_jump_or_a_pole(packet, operands, kwargs, wrong, dtype):
    operands = [torch.full((40,), float(x), dtype=dtype) for x in operands]
    assert not [x for x in wrong if is_accepted(packet, always(x), *operands, **kwargs)]


@pytest.mark.parametrize("dtype", [complex64, complex128], ids=str)
@pytest.mark.parametrize(
    ("packet", "z", "wrong"),
    [(aten.sqrt, -4, [3, -2j, 0]), (aten.log, -1, [0, -math.pi * 1j]), (aten.acosh, -2, [1.317])],
    ids=str,
)
def test_a_point_on_a_branch_cut_has_one_side(packet, z, wrong, dtype):
    assert not [
        x for x in wrong if is_accepted(packet, always(x), torch.full((9,), z, dtype=dtype))
    ]


def test_the_degree_of_a_polynomial_is_exact():
    x, n = torch.linspace(-0.9, 0.9, 9), torch.full((9,), 3.0)
    lower = aten.special_chebyshev_polynomial_t(x, n - 1)
    assert not is_accepted(aten.special_chebyshev_polynomial_t, lambda _: lower, x, n)


def test_a_quotient_near_a_whole_number_has_two_right_values():
    a, b = tensor([1.0]), tensor([0.1])  # a little over a tenth, so the quotient rounds up to 10
    verdicts = {
        x: is_accepted(aten.div, always(x), a, b, rounding_mode="trunc")
        for x in (8, 9, 9.5, 10, 11)
    }
    assert verdicts == {8: False, 9: True, 9.5: False, 10: True, 11: False}


def test_in_a_sum_of_quotients_one_may_round_to_a_whole_number_and_another_not():
    a = tensor([-1.09, -0.49, -1.2, 1.45], dtype=bfloat16, requires_grad=True)
    b = tensor([-0.365], dtype=bfloat16, requires_grad=True)  # 2.995 rounds to 3; -3.98 stays
    expected = Expected(
        operators()["fmod"], replace(call(a, b), backward=True), draw=torch.ones_like
    )
    *_, label = expected.estimate.values

    def is_right(value):
        actual = tensor([value], dtype=bfloat16)
        return not difference(actual, expected.estimate.reference(label, actual, bfloat16))

    assert [x for x in (-5, -4, -3.5, -3, -2) if is_right(x)] == [-4, -3]


def test_an_empty_result_sends_back_zeros_whatever_the_cpu_gives():
    class Unwritten(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x[:0].clone())
        backward = staticmethod(lambda _, sent: sent.new_full([3], 7.0))

    op = replace(operators()["clone"], function=Unwritten.apply)
    expected = Expected(op, replace(call(torch.ones(3, requires_grad=True)), backward=True))
    label = "the gradient of operand 0"
    assert expected.true_value(label).tolist() == expected.plain.values[label].tolist() == [0] * 3


def test_the_nan_beside_an_infinite_part_may_be_infinite():
    a, b = tensor([1 + 0j]), tensor([0j])
    assert repr(aten.div(a, b).item()) == "(inf+nanj)"
    verdicts = [
        is_accepted(aten.div, always(complex(*parts)), a, b)
        for parts in [(math.inf, math.inf), (math.inf, 0), (-math.inf, math.inf)]
    ]
    assert verdicts == [True, False, False]


def test_beside_a_part_that_overflows_the_other_errs_by_a_share_of_the_modulus():
    x = tensor([95 + 2**-20 * 1j])  # its exponential is 1.81e41 + 1.72e35j
    verdicts = [
        is_accepted(aten.exp, always(complex(*parts)), x)
        for parts in [(math.inf, 1.8e35), (math.inf, 1e38), (-math.inf, 1.8e35), (3e38, 1.8e35)]
    ]
    assert verdicts == [True, False, False, False]


def test_a_wrong_value_is_reported_before_the_sign_of_a_zero():
    expected = Expected(operators()["neg"], call(tensor([0.0, 1.0])))
    problems = [judge(expected, {"the result": tensor([0.0, y])}).problem for y in (-1.0, 5.0)]
    assert [problem.partition(":")[0] for problem in problems] == [
        "the signs of zeros",
        "the result",
    ]


@pytest.mark.parametrize(
    ("name", "x", "limits"),
    [
        ("i0", math.inf, [math.inf]),
        ("special.i1", math.inf, [math.inf]),
        ("special.bessel_j0", -math.inf, [0.0]),
        ("special.bessel_y1", math.inf, [0.0]),
        ("special.bessel_y1", -math.inf, []),
    ],
)
def test_a_bessel_function_of_infinity_may_be_its_limit(name, x, limits):
    expected = Expected(operators()[name], replace(call(tensor([x])), op=name))

    def is_right(y):
        return isinstance(judge(expected, {"the result": tensor([y])}), Match)

    assert is_right(math.nan)
    assert list(filter(is_right, (math.inf, -math.inf, 0.0))) == limits


def test_a_slight_error_stays_slight_beside_results_that_are_out_of_range():
    x = tensor([1.0, 100.0, -90.0, -200.0, -200.0])
    flushed = (x.exp() * 1.0001).where(x > 0, 0.0)
    assert judge(Expected(operators()["exp"], call(x)), {"the result": flushed}).is_slight


def test_a_complex_logcumsumexp_has_a_reference_however_far_apart_its_terms_are():
    op = operators()["logcumsumexp"]
    adjusted = op.adjust(call(tensor([398 - 66j, -321 - 131j]), 0))
    assert Expected(op, adjusted).true_value("defining property 0 (its size)").isfinite().all()


def test_an_operand_that_is_given_by_keyword_has_rounding_errors_too():
    x, weight = tensor([0.5, 0.5, 1.5, 1.5]), tensor([1.1, 0.7, -0.9, -0.8999])  # these cancel
    expected = Expected(operators()["histogram"], call(x, 2, weight=weight, density=True))

    def is_right(error):
        actual = (expected.true_value("result 0") * (1 + error)).float()
        return not difference(actual, expected.estimate.reference("result 0", actual, float32))

    assert (is_right(1e-3), is_right(0.2)) == (True, False)


def test_a_python_number_may_be_rounded_before_it_is_compared_or_not():
    x = tensor([0.1, 0.2]).half()  # the first is a little under a tenth
    for first, second, is_right in [(0, 1, True), (1, 1, True), (1, 0, False)]:
        assert is_accepted(aten.ge, lambda _: tensor([first, second]).bool(), x, 0.1) is is_right  # noqa: B023


@pytest.mark.parametrize(
    ("packet", "x", "wrong"),
    [
        (aten.exp, 0.0, 1 - 2**-24),
        (aten.tanh, math.inf, 1 - 2**-24),
        (aten.sigmoid, math.inf, 1 - 2**-24),
        (aten.sqrt, -0.0, 0.0),
        (aten.reciprocal, -math.inf, 0.0),
    ],
    ids=str,
)
def test_special_values_are_exact(packet, x, wrong):
    assert not is_accepted(packet, always(wrong), torch.full((9,), x))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("draw", [torch.randn, torch.rand])
@pytest.mark.parametrize(("packet", "dim"), [(aten.nansum, ()), (aten.cumsum, (0,))], ids=str)
def test_leniency_never_excuses_zeros(packet, dim, draw, seed):
    x = draw(2049, generator=torch.Generator().manual_seed(seed)).bfloat16()
    assert not is_accepted(packet, always(0), x, *dim)


INDEX, VALUES = tensor([1, 1, 3, 1]), tensor([5.0, 6, 7, 8])
RACES = {
    aten.index_put: ([INDEX], VALUES),
    aten.put: (INDEX, VALUES),
    aten.scatter: (0, INDEX, VALUES),
    aten.index_copy: (0, INDEX, VALUES),
}


@pytest.mark.parametrize("packet", RACES, ids=str)
def test_of_the_values_written_to_one_element_any_may_win_but_no_other(packet):
    def wins(x):
        return is_accepted(packet, lambda _: tensor([0, x, 0, 7.0]), torch.zeros(4), *RACES[packet])

    assert [x for x in (0, 5, 6, 6.5, 7, 8, 19, math.nan) if wins(x)] == [5, 6, 8]


def test_the_first_of_equal_elements_is_the_largest_but_any_may_be_sorted_first():
    x = tensor([1.0, 7, 7])
    assert not is_accepted(aten.argmax, always(2), x)
    assert not is_accepted(aten.max, lambda r: (r[0], r[1] + 1), x, 0)
    assert is_accepted(aten.sort, lambda r: (r[0], tensor([0, 2, 1])), x)
    assert not is_accepted(aten.sort, lambda r: (r[0], tensor([0, 2, 2])), x)


def at_multiples(true, wrong):
    def kernel(a, b, **kwargs):
        result = true(a, b, **kwargs)
        return torch.where(a.fmod(b) == 0, wrong(result, b), result)

    return kernel


def nan_at_one(true):
    return lambda x, *args, **kwargs: true(x, *args, **kwargs).masked_fill(x == 1, math.nan)


def on_the_cut(true, value):
    return lambda z: true(z).masked_fill((z.imag == 0) & (z.real < 0), value)


def rounds_away(x, decimals):
    return (x + x.sign() / 2).trunc().where(x.frac().abs() == 0.5, x.round())


def long_product(x, *dim):
    return x.float().prod(*dim).to(x.dtype) * (1 if x.numel() < 4000 else 1.25)


def naive_soft_margin(x, target, reduction="mean"):
    return F.l1_loss((-x * target).exp().log1p(), torch.zeros_like(x), reduction=reduction)


IN_THE_SUITE = [
    ("precision", "remainder", float32, at_multiples(torch.remainder, lambda r, b: b)),
    ("precision", "floor_divide", float32, at_multiples(torch.floor_divide, lambda q, b: q * 1.5)),
    (
        "precision",
        "floor_divide",
        bfloat16,
        at_multiples(torch.floor_divide, lambda q, b: q - (q.abs() < 9) * 1),
    ),
    ("precision", "round.decimals_0", float32, rounds_away),
    ("special_values", "erfinv", float32, nan_at_one(torch.erfinv)),
    ("special_values", "logit", float32, nan_at_one(torch.logit)),
    ("samples", "sqrt", complex64, on_the_cut(torch.sqrt, 3)),
    ("samples", "log", complex64, on_the_cut(torch.log, 0)),
    ("precision", "prod", bfloat16, long_product),
    ("precision", "prod", float16, long_product),
    ("precision", "nn.functional.soft_margin_loss", float32, naive_soft_margin),
    ("empty", "nn.functional.pixel_unshuffle", float32, lambda x, n: x.clone()),
    ("samples", "clone", float32, lambda x, **kwargs: x.to_sparse()),
]


@pytest.mark.parametrize(
    ("test", "name", "dtype", "kernel"), IN_THE_SUITE, ids=[f"{x[1]}-{x[2]}" for x in IN_THE_SUITE]
)
def test_the_suite_makes_the_call_and_rejects_the_result(run, test, name, dtype, kernel):
    with pytest.raises(AssertionError):
        run(test, name, dtype, kernel)


def test_a_port_passes_where_it_is_right_and_the_cpu_is_not(run):
    def soft_margin(x, target, reduction="mean"):
        return F.softplus(-x.double() * target).mean().to(x.dtype)

    def unshuffle(x, n):
        b, c, h, w = x.shape
        return F.pixel_unshuffle(x, n) if x.numel() else x.new_empty(b, c * n * n, h // n, w // n)

    def multi_margin(x, target, reduction="mean"):
        return x.sum() if reduction == "sum" and not len(x) else F.multi_margin_loss(x, target)

    run("precision", "nn.functional.soft_margin_loss", float32, soft_margin)
    run("empty", "nn.functional.pixel_unshuffle", float32, unshuffle)
    run("empty", "nn.functional.multi_margin_loss", float32, multi_margin)
    run("precision", "prod", bfloat16, lambda x, *dim: x.float().prod(*dim).to(x.dtype))


@torch.library.custom_op("conform_tests::of_aten", mutates_args=())
def of_aten(x: torch.Tensor) -> torch.Tensor:
    return (x * 0.3).sin() * x.sum()


@torch.library.custom_op("conform_tests::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(numpy.exp(x.numpy()))


@pytest.mark.parametrize("operator", [of_aten, opaque])
def test_a_custom_operator_has_a_bound_and_passes_errors_on(operator):
    x = torch.rand(999, generator=torch.Generator().manual_seed(0)) * 3
    expected = reference(lambda x: operator(x * 1.7), x)
    assert_equal(operator(x * 1.7), expected)
    assert difference(operator(x * 1.7) * 1.001, expected)


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
def test_rounding_to_decimals_is_not_exact(dtype):
    x = torch.randn(999, generator=torch.Generator().manual_seed(0)).to(dtype)
    expected = reference(lambda x: x.round(decimals=2), x)
    assert_equal(x.round(decimals=2), expected)
    assert difference(x.round(decimals=1), expected)


@torch.library.custom_op("conform_tests::masks", mutates_args=())
def masks(x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return x.masked_fill(mask == 1, 0)[x.floor() > 0]


@torch.library.custom_op("conform_tests::writes", mutates_args=("out",))
def writes(x: torch.Tensor, out: torch.Tensor) -> None:
    numpy.exp(x.numpy(), out=out.numpy())


@torch.library.custom_op("conform_tests::inverts", mutates_args=())
def inverts(x: torch.Tensor) -> torch.Tensor:
    return torch.linalg.inv(x).contiguous()


def test_a_custom_operator_may_jump_write_or_call_what_has_no_rule():
    def written(x):
        writes(x, out := torch.empty_like(x))
        return out

    x = tensor([1.5, 2.5, 3.25, 0.5])
    for function, inputs in [
        (masks, (x, tensor([1.0, 0, 0, 1]))),
        (written, (x,)),
        (inverts, (x.view(2, 2),)),
    ]:
        expected = reference(function, *inputs)
        assert_equal(function(*inputs), expected)
        assert difference(function(*inputs) + 0.001, expected)


def test_a_result_of_zeros_or_of_another_kind_is_rejected():
    ones, index = (
        torch.rand(4096, generator=torch.Generator().manual_seed(0)) / 16,
        torch.zeros(4096).long(),
    )
    assert not is_accepted(aten.index_add, always(0), ones[:1].half(), 0, index, ones.half())
    assert not is_accepted(aten._softmax, always(0), (ones * 64 + 200).bfloat16(), 0, False)
    assert not is_accepted(aten.histc, always(0), tensor([4.0, 4, 4]), 4, 0, 4)
    assert not is_accepted(aten.relu, torch.Tensor.to_sparse, ones)
    matrix, identity = ones[:4].view(2, 2), torch.eye(2)
    assert not is_accepted(aten.linalg_lu, lambda _: (matrix, identity, identity), matrix)


def test_a_nan_that_only_random_errors_give_is_rejected():
    class Spoils(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            return (args[0][0].fill_(math.nan), result)[1] if "_fused_adam" in str(func) else result

    parameter = torch.ones(7, dtype=bfloat16, requires_grad=True)
    parameter.grad = torch.ones_like(parameter)
    with pytest.raises(AssertionError, match="_fused_adam"), Spoils(), check_operators("cpu"):
        torch.optim.Adam([parameter], fused=True).step()


@pytest.mark.parametrize("width", [1, 2])
def test_the_gradient_of_a_short_normalised_row_may_keep_its_roundings(run, width):
    def samples(dtype, backward):
        x, weight = (torch.randn(shape, requires_grad=True) for shape in ((500, width), (width,)))
        return [call(x, (width,), weight, None, 0.125)]

    run("samples", "native_layer_norm", float32, backward=True, samples=samples, recipes=())


@pytest.mark.parametrize("name", ["scatter_reduce.prod", "index_reduce.prod"])
def test_a_product_by_index_may_overflow_only_if_some_order_of_its_factors_does(name):
    factors = tensor([100, 100, 2**-10, 10, 10, 2**-10], dtype=float16)
    given = call(tensor([100, 10], dtype=float16), 0, tensor([0, 0, 0, 1, 1, 1]), factors, "prod")
    expected = Expected(operators()[name], given)
    first, second = expected.true_value("the result").tolist()
    results = [math.inf, second], [first, math.inf], [first * 2, second]
    verdicts = [judge(expected, {"the result": tensor(y, dtype=float16)}) for y in results]
    assert [isinstance(verdict, Match) for verdict in verdicts] == [True, False, False]


def test_a_pool_may_point_at_any_nan_but_only_at_the_first_of_equal_numbers():
    x = tensor([[[math.nan, 0, 5, 5], [0, math.nan, 1, 1]]])
    op = operators()["nn.functional.max_pool2d"]
    expected = Expected(op, given := call(x, 2, return_indices=True))
    results = [(tensor([[[math.nan, 5]]]), tensor([[i]])) for i in ([0, 2], [5, 2], [1, 2], [5, 3])]
    verdicts = [judge(expected, Outputs.of(op, given, each).values) for each in results]
    assert [isinstance(verdict, Match) for verdict in verdicts] == [True, True, False, False]


def test_a_bags_gradient_is_scaled_by_frequency_also_when_its_rows_are_shortened():
    weight = torch.full((2, 4), 3.0, requires_grad=True)
    given = call(weight, tensor([[0, 1, 1]]), mode="sum", max_norm=1.0, scale_grad_by_freq=True)
    op = operators()["nn.functional.embedding_bag"]
    expected = Expected(op, replace(given, backward=True), draw=torch.ones_like)
    assert expected.true_value("the gradient of operand 0").eq(1).all()
    assert expected.true_value("the result").allclose(tensor(1.5, dtype=float64))
