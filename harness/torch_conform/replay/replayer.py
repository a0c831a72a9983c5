"""Has the oracle judge a kernel call that a model made."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import UncheckableError, is_inexact, leaves, wide_dtype
from torch_conform.calls.schema import tensors_of
from torch_conform.ops.distributions import DISTRIBUTIONS
from torch_conform.ops.rounding import Arithmetic, narrowest, unit_roundoff
from torch_conform.oracle.expected import Expected
from torch_conform.oracle.judge import judge
from torch_conform.oracle.outputs import Outputs, as_tensor
from torch_conform.oracle.statistics import assert_distributed_as
from torch_conform.oracle.verdict import Match, Mismatch
from torch_conform.replay import blocks
from torch_conform.replay.kernels import FLOAT32_ARGUMENTS, Observed, require_strides
from torch_conform.replay.precision import PrecisionFlags

_IN_PART = "only the first, middle and last rows were compared"
_MOST_DRAWS = 2**20


class Replayer:
    """Chooses the arithmetic that a call may have, and the parts of it that float64 can afford."""

    def __init__(self, flags: PrecisionFlags, limits: blocks.SizeLimits) -> None:
        self._flags, self._limits = flags, limits
        self._dtypes: dict[Any, dict[int, torch.dtype]] = {}

    def verdict(self, whole: Observed) -> Match | Mismatch:
        remarks: set[str] = set()
        if problem := _layout_problem(whole):
            return Mismatch(problem)
        if whole.op.name in DISTRIBUTIONS:
            return _verdict_on_draws(whole)
        for observed in blocks.one_for_each_operand(whole):
            parts, arithmetic = [observed], None
            if not _has_one_answer(observed):
                if blocks.is_larger(observed, self._limits.whole):
                    parts = list(blocks.some_rows(observed, self._limits))
                    remarks.update([_IN_PART] * (parts[0] is not observed))
                if problem := self._dtype_problem(parts[0]):
                    return Mismatch(problem)
                arithmetic = self._arithmetic(observed, remarks)
            for part in parts:
                if isinstance(verdict := _verdict(part, arithmetic), Mismatch):
                    return verdict
                remarks |= verdict.remarks
        return Match(frozenset(remarks))

    def _dtype_problem(self, observed: Observed) -> str | None:
        """The bound follows the outputs' dtypes, so a device must not get to choose them."""
        key = observed.overload, *map(_deciding_a_dtype, leaves(observed.call.kwargs))
        if key not in self._dtypes:
            self._dtypes[key] = _dtypes_on_the_cpu(observed)
        plausible = {torch.float32, *(x.dtype for x in observed.call.tensors)}
        for index, (label, output) in enumerate(observed.outputs.items()):
            dtype, wanted = getattr(output, "dtype", None), self._dtypes[key].get(index)
            if dtype and wanted not in (None, dtype):
                return f"{label}: the dtype is {dtype}, expected {wanted}"
            if not wanted and is_inexact(dtype) and dtype not in plausible:
                return f"{label}: the dtype is {dtype}, which no operand has"
        return None

    def _arithmetic(self, observed: Observed, remarks: set[str]) -> Arithmetic:
        op, call, outputs = observed.op, observed.call, observed.tensors
        widens = op.rule.pointwise or call.kwargs.get("dtype") or call.kwargs.get("half_to_float")
        precision = ((widens or op.widens) and narrowest(outputs)) or narrowest(
            [*outputs, *call.tensors]
        )
        assert precision
        arithmetic, flag = self._flags.allowance(op.precision_flag, precision) or (None, "")
        remarks.update([f"reduced precision was accepted, because {flag}"] if flag else ())
        rounded = [
            index
            for index, (name, x) in enumerate(tensors_of(call.kwargs).items())
            if is_inexact(x) and not name.startswith(FLOAT32_ARGUMENTS)
            if flag or unit_roundoff(x.dtype) < unit_roundoff(precision)
        ]
        arithmetic = arithmetic or Arithmetic(precision, leniency=op.leniency)
        return replace(arithmetic, rounded_operands=tuple(rounded))


def _verdict_on_draws(observed: Observed) -> Match | Mismatch:
    draws, cdf = (
        observed.tensors[0].flatten(),
        DISTRIBUTIONS[observed.op.name](observed.call.kwargs),
    )
    if draws.is_complex() or cdf(torch.zeros(1, dtype=torch.float64)).isnan():
        raise UncheckableError("it is random")
    try:
        if len(draws):
            assert_distributed_as(draws[:: len(draws) // _MOST_DRAWS + 1], cdf)
    except AssertionError as error:
        return Mismatch(str(error))
    return Match()


def _layout_problem(observed: Observed) -> str | None:
    for label, output in observed.outputs.items():
        if output is not None and output.layout is not torch.strided:
            require_strides(as_tensor(observed.spec().function(**observed.call.kwargs)[label]))
            return f"{label}: the layout is {output.layout}, expected {torch.strided}"
    return None


def _deciding_a_dtype(argument: Any) -> Any:
    """All about an argument that can decide a result's dtype."""
    if isinstance(argument, Tensor):
        return argument.dtype, argument.dim() == 0
    return argument if isinstance(argument, torch.dtype | bool | str) else type(argument)


def _dtypes_on_the_cpu(observed: Observed) -> dict[int, torch.dtype]:
    """By position, for the outputs whose dtypes every back end shares."""
    op = observed.op
    try:
        outputs = {} if op.reference else observed.spec().function(**observed.call.kwargs)
    except Exception:
        return {}  # the CPU lacks these dtypes, or this mixture of them
    shared = enumerate(list(outputs.values())[: 1 if op.saves_statistics else None])
    return {index: as_tensor(output).dtype for index, output in shared if output is not None}


def _has_one_answer(observed: Observed) -> bool:
    """Whether the CPU's result in the same dtypes is the only right one."""
    op, call = observed.op, observed.call
    rule = op.rule.for_call(list(call.kwargs.values()), call.kwargs)
    numbers, dtype = [x for x in call.kwargs.values() if type(x) is float], narrowest(call.tensors)
    if rule.is_exact and rule.pointwise and dtype and not op.in_own_dtype:
        # A kernel may compare with a Python number before rounding it, or after.
        return not any(map(Arithmetic(dtype).scalar_error, numbers))
    return op.in_own_dtype or rule.is_exact or not any(map(is_inexact, observed.outputs.values()))


def _verdict(observed: Observed, arithmetic: Arithmetic | None) -> Match | Mismatch:
    call, outputs = observed.call, dict(observed.outputs)
    has_only_integers = observed.op.rule.pointwise and not narrowest(call.tensors)
    op = observed.spec(in_own_dtype=not arithmetic, promotes=len(call.tensors) * has_only_integers)
    if arithmetic and not call.tensors and call.kwargs.get("dtype", False) is None:
        call = call.with_keywords(dtype=observed.tensors[0].dtype)
    expected = Expected(op, call, arithmetic)
    if not expected.has_values:
        raise UncheckableError("it is random")
    if len(outputs) != len(expected.plain.results):
        return Mismatch(f"it gave {len(outputs)} results, expected {len(expected.plain.results)}")
    any_shape = op.saves_statistics or observed.op.reference
    remarks = set()
    for index, (label, got) in enumerate(observed.outputs.items()):
        if (wanted := expected.plain.results[index]) is None:
            continue
        wanted = as_tensor(wanted)
        if arithmetic and wanted.dtype is not wide_dtype(wanted.dtype):
            raise UncheckableError("the CPU does not compute it in float64")
        if got is None and wanted.numel():
            return Mismatch(f"{label} is missing")
        if got is None or (index and op.opaque_indices and got.dtype != wanted.dtype):
            outputs[label] = wanted
            remarks |= set() if got is None else {"its indices have a form of the back end's own"}
        elif got.shape == wanted.shape or (index and any_shape and got.numel() == wanted.numel()):
            outputs[label] = got.reshape(wanted.shape)
        else:
            return Mismatch(
                f"{label}: the shape is {list(got.shape)}, expected {list(wanted.shape)}"
            )
        if not arithmetic and (dtype := as_tensor(outputs[label]).dtype) != wanted.dtype:
            return Mismatch(f"{label}: the dtype is {dtype}, expected {wanted.dtype}")
    verdict = judge(expected, Outputs.of(op, call, outputs).values)
    return Match(verdict.remarks | remarks) if isinstance(verdict, Match) else verdict
