"""The one judge of the values that an operator gave."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from torch_conform.calls import agree, fetch, identical, is_inexact, widened
from torch_conform.device.capabilities import dtype_name
from torch_conform.device.target import current_adapter
from torch_conform.ops.rounding import underflow
from torch_conform.ops.rules import Kind
from torch_conform.oracle.compare import Reference, difference, wrong_elements
from torch_conform.oracle.expected import Expected
from torch_conform.oracle.outputs import gradient_label
from torch_conform.oracle.verdict import Match, Mismatch
from torch_conform.results import facts

_FEWEST = 16  # elements, for a mean error to say anything
_SLIGHT = 2**-6  # of an element and a typical one: more than TF32 loses, less than a wrong index


def judge(expected: Expected, values: Mapping[str, Tensor]) -> Match | Mismatch:
    """Judges the `values` of a device's `Outputs`. The first gross error is the one reported."""
    slight, remarks = None, set[str]()
    for label in expected.plain.values if expected.has_values else ():
        if label not in values:
            return Mismatch(f"{label} is missing")
        actual = fetch(values[label])
        zeros = _wrong_zeros(expected, label, actual)
        is_known = label in expected.accepted and identical(actual, expected.accepted[label])
        wrong = None if is_known else _wrong_values(expected, label, actual, remarks)
        # Values first, or a known failure for the sign of a zero would hide them.
        mismatch = min(filter(None, (wrong, zeros)), key=lambda m: m.is_slight, default=None)
        if mismatch and not mismatch.is_slight:
            return mismatch
        if not (mismatch or is_known):
            expected.accepted[label] = actual.clone()
        slight = slight or mismatch
    return slight or Match(frozenset(remarks))


def nearest_right(expected: Expected, label: str, actual: Tensor) -> Reference:
    """The part of the acceptance set that each element of `actual` is to be compared with."""
    op, true_value = expected.op, expected.true_value(label)
    wanted = Reference.exactly(true_value)
    if expected.estimate:
        wanted = expected.estimate.reference(label, actual, expected.dtype(label, actual))
    if actual.shape != true_value.shape:
        return wanted
    value, bound = wanted.value, wanted.bound
    if bound.any() and (is_special := _has_special_operand(expected)).any():
        is_exact = is_special & ((true_value == 0) | (true_value.abs() == 1))
        value, bound = true_value.where(is_exact, value), bound.where(~is_exact, 0.0)
    if op.gradient_errors and expected.call.backward:
        errors = enumerate(op.gradient_errors(expected.call))
        bound = bound + sum(error for index, error in errors if label == gradient_label(index))
    if op.also_right and label == next(iter(expected.plain.values)):
        is_right = None if identical(actual, true_value) else op.also_right(expected.call, actual)
        value = value if is_right is None else widened(actual).where(is_right, value)
    return replace(wanted, value=value, bound=bound)


def _wrong_values(
    expected: Expected, label: str, actual: Tensor, remarks: set[str]
) -> Mismatch | None:
    true_value, is_exact = expected.true_value(label), not expected.estimate
    if is_exact and identical(actual, true_value):
        return None
    if not is_exact and facts.wants_errors():
        _record_mean_ulps(actual, true_value)
    wanted = nearest_right(expected, label, actual)
    if not (problem := difference(actual, wanted)):
        if (
            actual.itemsize == 2
            and wanted.bound.dim()
            and (wanted.bound > wanted.value.abs()).all()
        ):
            remarks.add("in 16 bits, a result's bound was larger than the result")
        return None
    wanted = wanted if is_exact else _as_declared(expected, wanted)
    if not (problem := difference(actual, wanted)):
        return None
    is_slight = not is_exact and _is_nearly(actual, true_value)
    text = f"{label}{' loses digits' * is_slight}: {problem.splitlines()[0]}"
    wrong = wrong_elements(actual, wanted)
    return Mismatch(text, is_slight, wrong, times_the_bound=problem.times_the_bound)


def _as_declared(expected: Expected, wanted: Reference) -> Reference:
    """With the further errors that the adapter declares, each of which the report then shows."""
    op, adapter = expected.op, current_adapter()
    if op.narrow_sum_error and (narrow := adapter.float8_accumulator()):
        facts.record_loosened(
            f"{op.name} needed an accumulator of only {narrow.fraction_bits} bits: {narrow.reason}"
        )
        wanted = replace(wanted, bound=wanted.bound + op.narrow_sum_error(expected.call, narrow))
    bounds = adapter.looser_bounds
    if entry := bounds.get(f"{op.name}:{dtype_name(wanted.dtype)}", bounds.get(op.name)):
        factor, reason = entry
        facts.record_loosened(f"{op.name} needed its bound loosened {factor:g} times: {reason}")
        wanted = replace(wanted, bound=wanted.bound * factor)
    return wanted


def _has_special_operand(expected: Expected) -> Tensor:
    """Where an elementwise operator is given an infinity, or a library function a zero.

    There a result of 0, -0, 1 or -1 is exact, as in C.
    """
    op, call, found = expected.op, expected.call, torch.tensor(False)
    if (op.domains or op.rule.pointwise) and not (call.backward or op.has_parameter):
        for x in (call.argument(0, "self"), call.argument(1, "other", call.kwargs.get("exponent"))):
            if isinstance(x, Tensor) and not x.is_complex():
                found = found | x.isinf() | (x.eq(0) & (op.rule.kind is Kind.FUNCTION))
    return found


def _wrong_zeros(expected: Expected, label: str, actual: Tensor) -> Mismatch | None:
    op, true_value = expected.op, expected.true_value(label)
    is_asked = op.signs_zeros or (op.rule.kind is Kind.FUNCTION and not op.rule.steps)
    are_alike = actual.is_floating_point() and actual.shape == true_value.shape
    if not (is_asked and are_alike) or expected.call.backward or actual.all():
        return None
    zeros = (actual == 0) & (true_value == 0) & (op.signs_zeros or _has_special_operand(expected))
    problem = difference(actual.signbit() & zeros, true_value.signbit() & zeros)
    first_line = f"the signs of zeros: {problem}".splitlines()[0]
    return Mismatch(first_line, is_slight=not op.signs_zeros) if problem else None


def _is_nearly(actual: Tensor, true_value: Tensor) -> bool:
    if actual.shape != true_value.shape or not is_inexact(actual):
        return False
    got, size = widened(actual), true_value.abs().nan_to_num(0.0, 0.0)
    # Where the true value is out of the dtype's range, a zero or an infinity is right.
    near = _SLIGHT * (size + size.flatten().median()) + underflow(actual.dtype.to_real())
    is_near = (got - true_value).abs() <= near
    return bool((is_near | agree(actual, true_value.to(actual.dtype))).all())


def _record_mean_ulps(actual: Tensor, true_value: Tensor) -> None:
    is_telling = actual.is_floating_point() and actual.numel() >= _FEWEST
    if is_telling and actual.shape == true_value.shape:
        got, value = actual.flatten()[:1024], true_value.flatten()[:1024]
        ulps = (got - value).abs() / (value.abs() * torch.finfo(actual.dtype).eps)
        # One element that cancels must not speak for all.
        facts.record_error(float(ulps.nan_to_num(0.0).clamp(max=8).mean()))
