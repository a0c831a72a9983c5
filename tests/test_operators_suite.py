"""Each test of the operator suite fails for a fault of its kind, and says why."""

import random
from itertools import count

import pytest
import torch
import torch.nn.functional as F
from judging import accepts, completed, expected_of

from torch_conform.calls import UncheckableError
from torch_conform.cases.source import CallSource, ordinary
from torch_conform.device import target
from torch_conform.device.adapter import Adapter
from torch_conform.errors import UsageError
from torch_conform.operators import plan
from torch_conform.ops import op_db
from torch_conform.ops.op_db import operators
from torch_conform.ops.spec import DEFINED, define
from torch_conform.oracle.expected import Expected
from torch_conform.results import facts

pytestmark = pytest.mark.filterwarnings("ignore")


def in_memory_order(x):
    return x.as_strided(x.shape, torch.empty(x.shape).stride()) if x.dim() else x


def as_if_dense(x):
    return torch.exp(in_memory_order(x))


def overruns(x, out=None):
    result = torch.exp(x, out=out)
    if out is not None and out.numel() % 8 == 7:
        out.as_strided((out.numel() + 1,), (1,))[-1] = 0
    return result


def skips_empty_sums(a, b, out=None):
    return out if out is not None and not a.shape[1] else torch.mm(a, b, out=out)


def reuses_its_result():
    buffers = {}
    return lambda x: buffers.setdefault(x.shape, torch.empty(x.shape)).copy_(x.exp())


def forgets_statistics(x, mean, variance, *args, **kwargs):
    copies = [None if t is None else t.clone() for t in (mean, variance)]
    return F.batch_norm(x, *copies, *args, **kwargs)


def loses_an_index(x, *args, **kwargs):
    values, indices = torch.sort(x, *args, **kwargs)
    return values, indices.clamp(min=1)


def truncates(a, b, **kwargs):
    return ((a.float() + b.float()).view(torch.int32) & ~0xFFFF).view(torch.float32).to(a.dtype)


def host_scalar_at_zero(a, b):
    return torch.mul(a, b.as_strided((), (), 0) if torch.is_tensor(b) and not b.dim() else b)


def in_bulk(faulty, true):
    return lambda x: faulty(x) if x.numel() >= 1024 else true(x)


def keeps_the_first_norm():
    plans = {}

    def rfft(x, *args, norm=None, **kwargs):
        norm = plans.setdefault(x.shape, norm) if x.numel() >= 1024 else norm
        return torch.fft.rfft(x, *args, norm=norm, **kwargs)

    return rfft


def returns_before_copying(x, dim, index, source, **kwargs):
    return x.index_add(dim, index, source, **kwargs) * bool(index.numel())


f32, f64, bf16, i64 = torch.float32, torch.float64, torch.bfloat16, torch.int64
FAULTS = [
    ("samples", "exp", f32, lambda x: x.exp().double(), "is float64"),
    ("samples", "exp", f32, lambda x: x.exp_().clone(), "changed operand 0"),
    ("samples", "nn.functional.batch_norm", f32, forgets_statistics, "operand 1 after the call"),
    ("samples", "sort", f32, loses_an_index, "defining property"),
    ("layouts", "exp", f32, as_if_dense, "operand 0 transposed"),
    ("layouts", "exp", f32, in_bulk(as_if_dense, torch.exp), "n=72, rows=64, operand 0 transposed"),
    ("layouts", "isnan", f32, lambda x: in_memory_order(x).isnan(), "operand 0 transposed"),
    ("layouts", "eq", f32, lambda a, b: in_memory_order(a) == b, "operand 0 transposed"),
    ("offsets", "exp", f32, lambda x: x.as_strided(x.shape, x.stride(), 0).exp(), "odd offset"),
    ("stride_zero", "exp", f32, lambda x: x.exp() * (0 not in x.stride()), "expanded"),
    ("long_dimensions", "amax", f32, lambda x, **k: x[..., : 2**16].amax(**k), "n=65603"),
    ("tails", "exp", f32, overruns, "outside the written tensor"),
    ("tails", "exp", f64, in_bulk(lambda x: x.float().exp().double(), torch.exp), "n=1025"),
    ("empty", "mm", f32, skips_empty_sums, "k=0, out="),
    ("empty", "index_add", f32, returns_before_copying, "nothing to put"),
    ("special_values", "maximum", f32, lambda a, b: torch.fmax(a, b), "expected nan"),
    ("precision", "log1p", f32, lambda x: (1 + x).log(), "values: tiny"),
    ("rounding_ties", "add", bf16, truncates, "nearest even"),
    ("wide_integers", "gt", i64, lambda a, b: a.double() > b.double(), r"past 2\^53"),
    ("scalars_and_promotion", "mul", f32, host_scalar_at_zero, "CPU operand at an offset"),
    ("call_history", "exp", f32, reuses_its_result(), "after later calls"),
    ("call_history", "fft.rfft", f32, keeps_the_first_norm(), "after another option"),
    ("aliasing", "t", f32, lambda x: x.t().clone(), "a write to the results"),
    ("strides", "exp", f32, lambda x: x.exp().contiguous(), "the strides"),
]


@pytest.mark.parametrize(
    ("test", "name", "dtype", "faulty", "message"), FAULTS, ids=[f"{f[0]}-{f[1]}" for f in FAULTS]
)
def test_a_fault_is_caught_by_the_test_of_its_kind(run, test, name, dtype, faulty, message):
    run(test, name, dtype)
    with pytest.raises(AssertionError, match=message) as failure:
        run(test, name, dtype, faulty)
    assert f"call: {name}(" in str(failure.value)


def test_a_scalar_cache_with_too_few_digits_is_caught(run):
    seen = {}

    def clamp(x, *tensors, **bounds):
        return x.clamp(*tensors, **{k: seen.setdefault(f"{v:f}", v) for k, v in bounds.items()})

    with pytest.raises(AssertionError, match="after a nearby scalar"):
        run("call_history", "clamp", f32, clamp)


def test_a_wrong_gradient_is_caught(run):
    def tanh(x):
        return x.tanh().detach() + (x - x.detach()) * (1 - x.tanh().detach() ** 2) * 1.001

    with pytest.raises(AssertionError, match="the gradient of operand 0"):
        run("samples", "tanh", f32, tanh, backward=True)


def test_ties_may_be_sorted_in_any_order(run):
    def last_first(x, dim=-1, descending=False, stable=False):
        if stable:
            return torch.sort(x, dim=dim, descending=descending, stable=True)
        values, indices = x.flip(dim).sort(dim=dim, descending=descending, stable=True)
        return values, x.shape[dim] - 1 - indices

    def sort(x, dim=-1, out=None, **kwargs):
        results = last_first(x, dim, **kwargs)
        return results if out is None else tuple(map(torch.Tensor.copy_, out, results))

    run("precision", "sort", f32, sort)


def test_a_missing_operator_keeps_its_exception(run):
    def missing(x):
        if x.dim() > 3:
            raise NotImplementedError("Could not run 'aten::exp'")
        return x.exp()

    with pytest.raises(NotImplementedError) as failure:
        run("samples", "exp", f32, missing)
    assert "call: exp(float32[2, 3, 4, 5])" in failure.value.__notes__[0]


def test_a_looser_bound_is_used_only_as_far_as_it_goes_and_is_shown(run, monkeypatch):
    monkeypatch.setattr(Adapter, "looser_bounds", {"exp:float32": (8, "a fast unit")})
    facts.take()
    run("offsets", "exp", f32, lambda x: x.exp() * (1 + 2e-6))
    assert facts.take()["labels"] == ["exp needed its bound loosened 8 times: a fast unit"]
    with pytest.raises(AssertionError):
        run("offsets", "exp", f32, lambda x: x.exp() * (1 + 2e-5))


def test_every_recipe_makes_a_call_that_torch_accepts():
    for op in (op for op in operators().values() if op.recipes):
        source = CallSource(
            op, f32 if f32 in op.dtypes else max(op.dtypes, key=lambda d: (d is i64, str(d)))
        )
        calls = list(ordinary(source))
        assert len(calls) >= len(source.recipes)
        for call in calls:
            Expected(op, call)


def test_the_specs_name_real_operators_and_few_are_left_out():
    unknown = {
        name for name in DEFINED if name not in operators() and not hasattr(torch.ops.aten, name)
    }
    assert unknown <= {"_foreach_mm"}  # which a later torch has
    assert set(plan.SMOKE) <= operators().keys()
    assert sum(bool(op.unchecked) for op in operators().values()) < 0.025 * len(operators())


def test_an_operator_is_defined_in_one_place():
    with pytest.raises(ValueError, match="add is defined twice"):
        define("add", keeps_layout=False)


def test_an_unknown_operator_is_a_usage_error():
    assert len(plan.chosen(["div"])) == 3
    with pytest.raises(UsageError, match=r"Did you mean 'nn\.functional\.softplus'"):
        plan.chosen(["nn.functional.softpuls"])


@pytest.mark.parametrize(("limit", "error"), [(10**9, NotImplementedError), (512, AssertionError)])
def test_a_missing_out_form_fails_but_hides_no_wrong_value(run, limit, error):
    def without_out(x, out=None):
        if out is not None:
            raise NotImplementedError
        return x.exp() * (x.shape[-1] < limit)

    with pytest.raises(error):
        run("tails", "exp", torch.float32, without_out)


def test_an_out_form_that_cuda_lacks_may_be_missing_but_not_wrong(run):
    def without_out(*args, out=None):
        if out is not None:
            raise NotImplementedError
        return torch.narrow_copy(*args)

    run("tails", "narrow_copy", torch.float32, without_out)
    with pytest.raises(pytest.skip.Exception, match="refuses out= here, as CUDA does"):
        run("out_layouts", "narrow_copy", torch.float32, without_out)
    with pytest.raises(AssertionError, match="out="):
        run(
            "tails",
            "narrow_copy",
            torch.float32,
            lambda *args, out=None: torch.narrow_copy(*args) if out is None else out,
        )


def test_different_values_are_never_unpooled_to_one_place():
    name, indices = "nn.functional.max_unpool1d", torch.tensor([[[1, 3, 1], [0, 1, 2]]])
    agreeing = torch.tensor([[[5.0, 6, 5], [7, 8, 9]]])
    assert completed(name, agreeing, indices, 2).args[0] is agreeing
    with pytest.raises(UncheckableError):
        completed(name, torch.rand(1, 2, 3), indices, 2)


@pytest.mark.parametrize("can_queue", [False, True])
def test_uploads_are_queued_only_where_the_adapter_allows_it(run, monkeypatch, can_queue):
    queued = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            queued.append((kwargs or {}).get("non_blocking"))
            return func(*args, **(kwargs or {}))

    monkeypatch.setattr(target.current_adapter(), "can_queue_uploads", can_queue)
    with Watch():
        run("offsets", "neg", torch.int64)
    assert any(queued) is can_queue


def test_a_lost_sign_of_zero_fails(run):
    with pytest.raises(AssertionError, match="the signs of zeros"):
        run("special_values", "neg", torch.float32, lambda x: 0 - x)


def test_a_test_that_never_calls_its_operator_is_no_pass(run):
    with pytest.raises(pytest.skip.Exception):
        run("layouts", "eye", torch.float32)


def test_bfloat16_products_are_required_though_no_cuda_card_is_here(run):
    def refuses(a, b):
        raise NotImplementedError("no bfloat16")

    with pytest.raises((NotImplementedError, pytest.skip.Exception)) as outcome:
        run("samples", "bmm", torch.bfloat16, refuses)
    assert outcome.type is NotImplementedError


@pytest.mark.parametrize(
    ("limit", "words"), [(10**9, "the result loses digits: "), (512, "the result: ")]
)
def test_a_loss_of_digits_fails_but_hides_no_gross_error(run, limit, words):
    with pytest.raises(AssertionError, match=words):
        run("tails", "exp", torch.float32, lambda x: x.exp() * 1.001 * (x.shape[-1] < limit))


@pytest.mark.parametrize(
    ("own_limit", "words"),
    [(10**9, r"=33[^:]*: .*CPU kernel is wrong here too"), (512, "=1024[^:]*: ")],
)
def test_a_defect_that_the_cpu_shares_fails_but_hides_no_other(run, own_limit, words):
    def on_the_cpu(x, out=None):
        return torch.mul(x.exp(), x.shape[-1] not in (33, 255), out=out)

    def on_the_port(x):
        return on_the_cpu(x) * (x.shape[-1] < own_limit)

    with pytest.raises(AssertionError, match=f"(?s)^[^:]*{words}"):
        run("tails", "exp", torch.float32, on_the_port, function=on_the_cpu, reference=torch.exp)


def test_a_gradient_that_torch_never_stores_can_be_wrong_too(run):
    with pytest.raises(AssertionError, match="the gradient of operand 0"):
        run("samples", "sgn", torch.float32, lambda x: x.sgn() + (x - x.detach()), backward=True)


def test_triage_hears_only_of_the_elements_that_are_wrong(run):
    with pytest.raises(AssertionError):
        run("special_values", "tanh", torch.float32, lambda x: x.tanh().where(~x.isinf(), 0))
    traits = facts.take()["traits"]
    assert "the input is large" in traits
    assert "an operand holds NaN" not in traits


def test_samples_depend_on_the_seed_and_not_on_the_test_that_first_asks():
    op = operators()["nn.functional.huber_loss"]  # its delta comes from `random`
    deltas = []
    for state in (1, 2):
        random.seed(state)
        found = op_db.samples.__wrapped__(op, torch.float32, False, 0, 8)
        deltas.append([sample.kwargs["delta"] for sample in found])
        assert random.random() == random.Random(state).random()
    assert deltas[0] == deltas[1]


@pytest.mark.parametrize(
    ("name", "dtype", "shape", "options"),
    [
        ("prod", torch.complex64, (50, 1), {"dim": 1}),
        ("linalg.vector_norm", torch.complex128, (50, 1), {"ord": torch.inf, "dim": 1}),
        ("norm", torch.complex64, (20000, 2), {"p": torch.inf, "dim": 1}),
    ],
)
def test_a_complex_gradient_may_round_where_no_probe_sees_it(name, dtype, shape, options):
    torch.default_generator.manual_seed(0)
    x = torch.randn(shape, dtype=dtype, requires_grad=True)
    expected = expected_of(name, x, backward=True, **options)
    for ulps, is_right in [(2, True), (200, False)]:
        gradient = expected.plain.values["the gradient of operand 0"]
        assert accepts(expected, 1, gradient * (1 + ulps * torch.finfo(dtype).eps)) is is_right


def test_every_sample_with_its_own_accumulator_has_a_reference():
    op = operators().get("nn.functional.linear_cross_entropy.chunked")
    if op is None:
        pytest.skip("this torch has no linear_cross_entropy")
    found = op_db.samples(op, torch.float16, False, 0, 1000)
    own = [s for s in found if getattr(s.kwargs.get("options"), "acc_dtype", None)]
    assert own
    assert all(Expected(op, sample).estimate for sample in own[:3])


@pytest.mark.parametrize("thorough", [False, True])
def test_huge_samples_wait_for_the_full_level(thorough):
    op = operators()["grid_sampler_3d"]
    samples = CallSource(op, torch.float32, thorough=thorough).samples(32)
    assert (max(sample.tensors[0].numel() for sample in samples) > 2**19) is thorough


def test_a_complex_logcumsumexp_may_be_off_by_whole_turns_only(run):
    def turned(turns):
        return lambda x, dim: torch.logcumsumexp(x, dim) + 2j * torch.pi * turns

    run("offsets", "logcumsumexp", torch.complex64, turned(1))
    with pytest.raises(AssertionError, match="defining property"):
        run("offsets", "logcumsumexp", torch.complex64, turned(0.5))


def test_round_may_scale_in_the_tensors_own_dtype():
    x = torch.linspace(0.001, 0.02, 4000).bfloat16()
    expected = expected_of("round.decimals_3", x, decimals=4)
    scale = torch.tensor(1e4).bfloat16()
    assert accepts(expected, 0, (x * scale).round() / scale)
    assert not accepts(expected, 0, (x * scale).floor() / scale)


def test_attention_may_find_softmaxs_correction_by_another_sum():
    torch.default_generator.manual_seed(0)
    q, k, v = (torch.randn(64, 1, 6, 8).mul(3).requires_grad_() for _ in range(3))
    name = "nn.functional.scaled_dot_product_attention"
    mask = torch.zeros(6, 6).index_fill(1, torch.tensor(0), 99).requires_grad_()
    expected = expected_of(name, q, k, v, mask, scale=1.0, backward=True)
    with torch.no_grad():
        (sent,), weights = expected.incoming, (q @ k.mT + mask).softmax(-1)
        correction = (sent * (weights @ v)).flip(-1).sum(-1, keepdim=True)
        gradient = weights * (sent @ v.mT - correction) @ k
    assert accepts(expected, 1, gradient)
    assert not accepts(expected, 1, gradient * 1.01 + 0.01)


def test_the_terms_of_that_sum_may_cancel_though_their_errors_do_not():
    torch.default_generator.manual_seed(0)
    q, k = (torch.randn(4, 1, 6, 8).requires_grad_() for _ in range(2))
    v = torch.randn(4, 1, 6, 8) + torch.tensor([100, -100] * 4)
    mask = torch.zeros(6, 6).index_fill(1, torch.tensor(0), 9)
    name = "nn.functional.scaled_dot_product_attention"
    expected = expected_of(name, q, k, v, mask, scale=1.0, backward=True, draw=torch.ones_like)
    q, k, v = (x.detach().double() for x in (q, k, v))
    weights = (q @ k.mT + mask).softmax(-1)

    def gradient(roundings):
        terms = weights @ v
        correction = (terms + terms.abs() * roundings * 2**-24).sum(-1, keepdim=True)
        return (weights * (v.sum(-1).unsqueeze(-2) - correction) @ k).float()

    assert accepts(expected, 1, gradient(3))
    assert not accepts(expected, 1, gradient(100))


def test_the_reference_for_log_ndtrs_gradient_is_finite():
    x = -torch.logspace(0, 12, 99).requires_grad_()
    expected = expected_of("special.log_ndtr", x, backward=True)
    assert expected.estimate.values["the gradient of operand 0"].isfinite().all()


def test_a_complex_logcumsumexp_must_not_overflow(run):
    with pytest.raises(AssertionError):
        run("samples", "logcumsumexp", torch.complex64, lambda x, d: x.exp().cumsum(d).log())


def test_one_refusal_of_an_optional_out_form_hides_no_wrong_one(run):
    calls = count()

    def refuses_once(x, *args, out=None):
        if out is not None and not next(calls):
            raise NotImplementedError
        return torch.narrow_copy(x, *args) if out is None else out

    with pytest.raises(AssertionError, match="out="):
        run("tails", "narrow_copy", torch.float32, refuses_once)


def test_a_mean_loss_may_scale_before_it_multiplies_by_the_gradient():
    torch.default_generator.manual_seed(0)
    x, y = torch.randn(2, 131206).half()
    name, sent = "nn.functional.smooth_l1_loss", torch.tensor(3.5).half()
    expected = expected_of(name, x.requires_grad_(), y, backward=True, draw=lambda _: sent)
    slope = (x.detach() - y).clamp(-1, 1)
    assert accepts(expected, 1, torch.tensor(1 / len(x)).half() * slope * 3.5)
    assert not accepts(expected, 1, torch.tensor(1.1 / len(x)).half() * slope * 3.5)


def test_lcm_is_not_asked_for_a_multiple_that_overflows():
    a, b = torch.tensor([[7, 14, 0], [22, 5, 0]], dtype=torch.int8)
    call = completed("lcm", a, b)
    assert torch.lcm(*call.args).tolist() == [7, 70, 0]


def test_a_gradient_that_must_be_exact_does_not_depend_on_the_order_of_its_sum():
    x = torch.randn(50, 1).requires_grad_()
    expected = expected_of("nextafter", x, torch.randn(99), backward=True)
    (sent,) = expected.incoming
    assert expected.estimate is None
    assert torch.equal(
        expected.plain.values["the gradient of operand 0"], sent.flip(1).cumsum(1)[:, -1:]
    )


def test_the_median_of_no_integers_is_not_asked_for():
    with pytest.raises(UncheckableError):
        completed("median", torch.ones(0).long())
