"""The vacuity sweep: gives the judge wrong results, made from right ones, for it to reject.

`selfcheck` runs this file as it runs any other test file. It is in no suite, as it tests no device.
"""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import islice

import pytest
import torch
from torch import Tensor

from torch_conform.calls import UncheckableError, identical, is_inexact, values, widened
from torch_conform.cases.hostile import LONG_SUM
from torch_conform.cases.source import CallSource, ordinary
from torch_conform.device.capabilities import DTYPES
from torch_conform.operators import plan
from torch_conform.ops.spec import sizes_of
from torch_conform.oracle.expected import Expected
from torch_conform.oracle.judge import judge
from torch_conform.oracle.outputs import Outputs
from torch_conform.oracle.verdict import Match

pytest_generate_tests = plan.generate_tests

# Well past the rules, and yet less than any narrower type or a wrong constant would lose.
_STEPS = {torch.bfloat16: 2**-2, torch.float16: 2**-5, torch.float32: 2**-10, torch.float64: 2**-29}


def _sizes(x: Tensor) -> Tensor:
    return (widened(x).abs() if is_inexact(x) else x.double()).nan_to_num(0.0, 0.0, 0.0)


def _off_by_a_step(x: Tensor) -> None:
    """Changes a large element, though not the largest, which may lie beside a pole."""
    order = (sizes := _sizes(x)).argsort(descending=True)
    index = order[int(sizes.count_nonzero()) // 4]
    if is_inexact(x):
        x[index] *= 1 + _STEPS[x.dtype.to_real()]
    else:
        x[index] = ~x[index] if x.dtype is torch.bool else x[index] - 1


def _stale(x: Tensor) -> None:
    """Gives the last element a value that is far from its own."""
    if is_inexact(x):
        x[-1] = 2 * _sizes(x).max() + 1
    else:
        x[-1] = x[(x != x[-1]).double().argmax()]


def _swapped(x: Tensor) -> None:
    real = _sizes(x) if x.is_complex() else x.double().nan_to_num(0.0, 0.0, 0.0)
    if real.max() - real.min() > real.abs().max() / 2 or not is_inexact(x):
        places = torch.stack([real.argmin(), real.argmax()])
        x[places] = x[places.flip(0)]


#: Each spoils a flat copy of a result, or leaves one alone that it cannot make plainly wrong.
MISTAKES: dict[str, Callable[[Tensor], object]] = {
    "zeros": Tensor.zero_,
    "NaN": lambda x: is_inexact(x) and x[len(x) // 2].fill_(math.nan),
    "a flipped sign": lambda x: x.logical_not_() if x.dtype is torch.bool else x.neg_(),
    "one element off by a step": _off_by_a_step,
    "the last element stale": _stale,
    "two elements swapped": _swapped,
}

_STEP, _STALE, _SWAP = "one element off by a step", "the last element stale", "two elements swapped"
#: Why the judge may accept some of them: the mistakes, and patterns for the tests' ids.
EXCEPTIONS: dict[str, tuple[Collection[str], str]] = {
    "an eigenvector may have either sign": (["a flipped sign"], "linalg.eig-* *linalg?eigh-*"),
    "an index may point at any of several equal elements": (
        [_STEP, _STALE, _SWAP],
        "argsort-* sort-* topk-* cummax-bool cummin-bool mode-bool *_with_indices-*int*",
    ),
    "at a pole, any huge value stands for infinity": ([_STEP, _STALE], "*polygamma_n_*-int*"),
    "its value is nearly 0, and its error absolute": (MISTAKES, "sinc-*int* special.airy_ai-uint*"),
    "its sample's gradient is nearly 0": (MISTAKES, "corrcoef-*-backward cov-bfloat16-backward"),
    "torch's gradient takes the exponential of a rounded logarithm": (
        [_STEP],
        "*log*sumexp-*16-backward *softm*16-backward *entropy*16-backward *ctc_loss-*-backward",
    ),
    "torch's gradient adds in 16 bits": (
        [_STEP],
        "cummax-*16-backward cummin-*16-backward *grid_sample*16-backward",
    ),
    "its sample is ill-conditioned, or has an operand in a narrower dtype": (
        [_STEP],
        "cov-* *triplet_margin_loss-bfloat16* linalg.eigvalsh-*-backward linalg.svdvals-*-backward"
        " aten._fused_ada*-float64 aten.binary_cross_entropy-*16 aten.nll_loss_forward-*16",
    ),
}


def _references(source: CallSource) -> Iterator[Expected]:
    """For an ordinary call and, where a sum or a product can be long, for a long one."""
    calls, family = list(islice(ordinary(source), 1)), source.op.family
    if family and family.long_styles and is_inexact(source.dtype) and not source.op.is_inner:
        usual = sizes_of(recipe := source.recipes[0])
        calls += source.made(recipe, **{max(usual, key=usual.__getitem__): LONG_SUM})
    if source.op.leniency and source.dtype.itemsize == 2:
        calls += [replace(call, strains_precision=True) for call in calls]
    for call in calls:
        with suppress(UncheckableError):
            expected = Expected(source.op, source.completed(call))
            dtypes = {value.dtype for value in expected.plain.values.values()}
            if expected.has_values and dtypes.issubset(DTYPES):
                yield expected


def _spoiled(tensor: Tensor, is_lenient: bool) -> Iterator[tuple[str, Tensor]]:
    for name, spoil in MISTAKES.items() if tensor.numel() else ():
        wrong = tensor.detach().clone(memory_format=torch.contiguous_format)
        spoil(wrong.view(-1))
        if not identical(wrong, tensor) and not (is_lenient and spoil is _off_by_a_step):
            yield name, wrong


def _accepted(expected: Expected) -> Iterator[tuple[str, str]]:
    op, call, plain = expected.op, expected.call, expected.plain
    right = plain.values
    if expected.estimate:  # the CPU's own may be wrong
        right = {label: x.to(right[label].dtype) for label, x in expected.estimate.values.items()}
    assert isinstance(judge(expected, right), Match)
    is_lenient = bool(expected.arithmetic and expected.arithmetic.leniency)
    forward = Outputs.of(op, call, plain.results).values
    if plain.are_properties and not call.backward:
        results = plain.results[: op.public_results]
        for index, result in enumerate(results):
            for name, wrong in _spoiled(result, is_lenient):
                outputs = Outputs.of(op, call, [*results[:index], wrong, *results[index + 1 :]])
                if isinstance(judge(expected, outputs.values), Match):
                    yield name, f"result {index} of {call}"
        return
    for label in right.keys() - forward.keys() if call.backward else right:
        for name, wrong in _spoiled(right[label], is_lenient):
            if isinstance(judge(expected, right | {label: wrong}), Match):
                yield name, f"{label} of {call}"


def _exception(test: str, mistake: str) -> str | None:
    for reason, (mistakes, patterns) in EXCEPTIONS.items():
        if mistake in mistakes and any(fnmatchcase(test, each) for each in patterns.split()):
            return reason
    return None


def sweep(source: CallSource) -> str | None:
    """Raises if the judge accepts a wrong result. Else says why it was not tried on all, if so."""
    if not (references := list(_references(source))):
        return "no call of it has values to be wrong"
    test = plan.id_of(source.op, source.dtype, source.backward)
    accepted = [each for expected in references for each in _accepted(expected)]
    unlisted = [f"{name} for {where}" for name, where in accepted if not _exception(test, name)]
    if unlisted:
        raise AssertionError("\n".join(f"the judge accepts {each}" for each in unlisted))
    return f"listed: {_exception(test, accepted[0][0])}" if accepted else None


@plan.for_each_operator(values.EVERY_DTYPE, backward=values.EVERY_FLOAT)
def test_wrong_results_are_rejected(request: pytest.FixtureRequest, planned: plan.Planned) -> None:
    if reason := sweep(plan.source_of(request, planned)):
        pytest.skip(reason)
