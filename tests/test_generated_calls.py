"""Generated calls find faults that need particular arguments, and name only their trigger."""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

import pytest
import torch
import torch.nn.functional as F
from faulty_operators import Port, suite

from torch_conform.calls import UncheckableError, call
from torch_conform.calls.serialization import to_json
from torch_conform.calls.values import NoSuchCallError
from torch_conform.cases.generated import Generator, Variation, call_of
from torch_conform.cases.source import CallSource
from torch_conform.operators import checks, variations
from torch_conform.operators.invalid_calls import assert_refused
from torch_conform.operators.scorecard import Scorecard
from torch_conform.ops import derivatives
from torch_conform.ops.op_db import operators
from torch_conform.oracle.expected import Expected
from torch_conform.oracle.judge import judge
from torch_conform.oracle.verdict import Match
from torch_conform.results import facts

pytestmark = pytest.mark.filterwarnings("ignore")


def drawn(name, seed, count=40):
    torch.default_generator.manual_seed(seed)
    generator = Generator(source := CallSource(operators()[name], torch.float32))
    calls = []
    for goal in (generator.goals * count)[:count]:
        with suppress(NoSuchCallError):
            calls.append(call_of(source, generator.variation(goal)))
    return calls


def test_the_seed_decides_the_calls():
    first, again, other = ([*map(to_json, drawn("nn.functional.conv1d", s, 9))] for s in (1, 1, 2))
    assert first == again and not {*first} & {*other}


def test_each_optional_argument_comes_alone_and_with_each_other():
    names = ("stride", "padding", "dilation", "groups", "bias")
    notes = [each.note for each in drawn("nn.functional.conv2d", 0, 66)]
    for first, second in combinations(names, 2):
        assert any(f"{first}=" in note and f"{second}=" in note for note in notes), (first, second)


def pools_wrongly(x, kernel_size, stride=None, padding=0, ceil_mode=False, *args, **kwargs):
    ceil_mode = ceil_mode and not x.stride(-1) > 1
    return F.avg_pool2d(x, kernel_size, stride, padding, ceil_mode, *args, **kwargs)


def swaps_dilations(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    result = F.conv2d(x, weight, bias, stride, padding, dilation, groups)
    return result.flip(1) if groups > 1 and max(torch.tensor(dilation).view(-1)) > 1 else result


def drops_a_dimension(x, dim=None, keepdim=False, **kwargs):
    is_unsorted = isinstance(dim, tuple) and len(dim) > 1 and dim[0] % x.dim() > dim[1] % x.dim()
    return torch.sum(x * 2 if is_unsorted else x, dim, keepdim, **kwargs)


def narrows_indices(x, dim, index):
    return torch.index_select(x, dim, index // 2 if index.dtype is torch.int32 else index)


@pytest.mark.parametrize(
    "name, kernel, trigger",
    [
        ("nn.functional.conv2d", swaps_dilations, r"dilation=\(.*\), groups=\d"),
        ("nn.functional.avg_pool2d", pools_wrongly, r"ceil_mode=True, operand 0 \S+"),
        ("sum", drops_a_dimension, r"dim=\(.*\)"),
        ("index_select", narrows_indices, "int32 indices"),
    ],
)
def test_a_failure_names_its_trigger_alone(run, name, kernel, trigger):
    with pytest.raises((AssertionError, RuntimeError)):
        run("generated", name, torch.float32, kernel)
    names = [case["name"] for case in facts.take()["failed_cases"]]
    assert any(re.fullmatch(trigger, each) for each in names), names


def windows_in_int32(x, output_size):
    result = F.adaptive_avg_pool1d(x, output_size)
    overflows = torch.arange(result.shape[-1]) * x.shape[-1] >= 2**31
    return result.masked_fill(overflows, 0)


def test_a_product_of_two_sizes_passes_an_int32(run):
    run("size_products", "nn.functional.adaptive_avg_pool1d", torch.float32)
    with pytest.raises(AssertionError, match=r"n=\d{5}, output_size=\d{5}: the result"):
        run("size_products", "nn.functional.adaptive_avg_pool1d", torch.float32, windows_in_int32)


def test_a_gradient_must_go_to_the_pixel_that_was_read(run):
    def reads_others(x, **options):
        exact = F.interpolate(x, **options | {"mode": "nearest-exact"})
        return F.interpolate(x, **options).detach() + (exact - exact.detach())

    op = replace(operators()["nn.functional.interpolate.nearest"], adjust=None)
    card = Scorecard(
        CallSource(op, torch.float32, True), Port(torch.device("cpu", 0), reads_others)
    )
    with pytest.raises(AssertionError, match="beside the elements that were read"):
        variations.generated(card, check=checks.gradient_follows_the_result)


@pytest.mark.parametrize("options", [{"size": 363}, {"scale_factor": 1.001}])
def test_a_pixel_on_which_torchs_kernels_differ_is_not_judged(options):
    source = CallSource(operators()["nn.functional.interpolate.nearest"], torch.float32)
    source.completed(call(torch.ones(1, 1, 384), size=100))
    with pytest.raises(UncheckableError):
        source.completed(call(torch.ones(1, 1, 384), **options))


@pytest.mark.parametrize(
    "values, is_right",
    [
        ([3, 2, 1, 1, 0, 0, -1, -1, -2, -3], True),
        ([3, 2, 2, 1, 0, 0, 0, -1, -2, -3], True),
        ([3, 2, 1, 0, 0, 0, -1, -1, -2, -3], False),
    ],
)
def test_integers_that_are_evenly_spaced_have_one_answer(values, is_right):
    expected = Expected(operators()["linspace"], call(3.7, -3, 10, dtype=torch.int64))
    assert isinstance(judge(expected, {"the result": torch.tensor(values)}), Match) is is_right


class Square(torch.autograd.Function):
    """Its first derivative is right in reverse mode alone."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x), ctx.save_for_forward(x)
        return x * x

    @staticmethod
    def backward(ctx, sent):
        return 2 * sent * ctx.saved_tensors[0].detach()

    @staticmethod
    def jvp(ctx, tangent):
        return tangent * ctx.saved_tensors[0]


@pytest.mark.parametrize("derive", [derivatives.gradient_of, derivatives.tangent_of])
def test_a_wrong_higher_or_forward_derivative_fails(run, derive):
    op = operators()["square"]
    source = CallSource(derive(op), torch.float32, derive is derivatives.gradient_of)
    calls = [call(torch.randn(5, 7, requires_grad=True))]
    Scorecard(source, Port(torch.device("cpu", 0)))(checks.every_form, calls)
    wrong = derive(replace(op, function=Square.apply)).function
    card = Scorecard(source, Port(torch.device("cpu", 0), lambda *a, **k: wrong(*a, **k)))
    with pytest.raises(AssertionError, match="elements are wrong"):
        card(checks.every_form, calls)


def test_a_device_must_refuse_what_the_cpu_refuses(run):
    assert_refused(op := operators()["dot"], torch.device("cpu"))

    def lenient(x, y):
        return torch.dot(x, y) if x.is_cpu else x.sum()

    with pytest.raises(AssertionError, match=r"it accepts dot\(.*the CPU raises RuntimeError"):
        assert_refused(replace(op, function=lenient), torch.device("meta"))


def test_a_kernel_that_reads_an_operand_late_fails(run):
    class Late(Port):
        def run(self, execution):
            execution, (x,) = super().run(execution), execution.operands
            verdict = execution.values_verdict
            result = execution.outputs.results[0]
            execution.values_verdict = lambda: (result.copy_(x.tensor.exp()), verdict())[1]
            return execution

    run("races", "exp", torch.float32)
    source = CallSource(operators()["exp"], torch.float32)
    with pytest.raises(AssertionError, match=r"^operands rewritten with no wait"):
        suite().test_races(Scorecard(source, Late(torch.device("cpu", 0))), source)


def skips_late_tensors(tensors):
    return [x.neg() if index < 110 else x.clone() for index, x in enumerate(tensors)]


def stops_at_an_empty_one(tensors):
    seen = torch.tensor([not x.numel() for x in tensors]).cumsum(0)
    return [x.clone() if count else x.neg() for x, count in zip(tensors, seen, strict=True)]


@pytest.mark.parametrize("kernel", [skips_late_tensors, stops_at_an_empty_one])
def test_lists_are_long_and_hold_empty_tensors(run, kernel):
    with pytest.raises(AssertionError, match="elements are wrong"):
        run("samples", "aten._foreach_neg", torch.float32, kernel)


def test_a_larger_shape_repeats_no_value_but_round_ones_and_stays_in_range():
    """Thousands of equal terms would make a right device's sum err by more than its bound."""
    source = CallSource(operators()["sum"], torch.float32)
    values = torch.tensor([0.0, 2.5, 0.1, 0.7, 1.3, 2.2])
    base = replace(call(values), free=(0,))
    (x,) = call_of(source, Variation(base, seed=0, shape=(30, 100))).tensors
    unlike, counts = x.unique(return_counts=True)
    assert (unlike[0], unlike[-1]) == (0, 2.5)
    assert len(unlike) > 1500
    assert min(counts[0], counts[-1]) > 400


def test_a_range_whose_other_end_is_drawn_stays_short():
    torch.default_generator.manual_seed(0)
    generator = Generator(source := CallSource(operators()["arange"], torch.int32))
    lengths = []
    for goal in (generator.goals * 200)[:200]:
        with suppress(NoSuchCallError, UncheckableError, RuntimeError):
            made = call_of(source, generator.variation(goal))
            lengths.append(len(torch.arange(*made.args, **made.kwargs | {"device": "meta"})))
    assert len(lengths) > 50 and max(lengths) <= 2**16
