"""Decides whether one call's outputs are right for its inputs."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torch_conform.oracle import noise_rules
from torch_conform.oracle.calls import flat
from torch_conform.oracle.compare import agree, difference, identical
from torch_conform.oracle.noise import Model, is_exact
from torch_conform.oracle.probing import Estimate
from torch_conform.oracle.rounding import widened
from torch_conform.replay import kinds, pieces, ties
from torch_conform.replay.calls import (
    Arguments,
    Call,
    UncheckableError,
    is_inexact,
    map_tensors,
    tensors_of,
)
from torch_conform.replay.on_cpu import in_float64, outputs_on_cpu
from torch_conform.replay.precision import Flags
from torch_conform.replay.stand_ins import STAND_INS


class Judge:
    def __init__(self, flags: Flags, max_elements: int) -> None:
        self._flags = flags
        self._max_elements = max_elements
        self._remarks: set[str] = set()
        self._dtypes: dict[Any, list[torch.dtype | None]] = {}

    def verdict(self, call: Call) -> tuple[str | None, set[str]]:
        """What is wrong with the call, and the ways in which the check was less strict."""
        self._remarks = set()
        problems = map(self._problem, pieces.one_for_each_operand(call))
        return next(filter(None, problems), None), self._remarks

    def _problem(self, call: Call) -> str | None:
        call = replace(call, outputs=list(map(_as_tensor, call.outputs)))
        if _has_one_answer(call):
            return _exact_problem(call)
        parts = [call]
        if pieces.is_larger(call, self._max_elements):
            parts = list(pieces.blocks(call, self._max_elements))
            self._remarks.add("only the first, middle and last rows were compared")
        if problem := self._dtype_problem(parts[0]):
            return problem
        if not any(map(is_inexact, call.outputs)):
            return _exact_problem(call)
        model, rounds_operands = self._model(call)
        return next(
            filter(None, (_rounded_problem(p, model, rounds_operands) for p in parts)), None
        )

    def _dtype_problem(self, call: Call) -> str | None:
        """The bound follows the outputs' dtypes, so a device must not get to choose them."""
        key = call.operator, *(_kind(value) for value in flat(call.arguments.values()))
        if key not in self._dtypes:
            self._dtypes[key] = _dtypes_on_cpu(call)
        operands = [x for x in tensors_of(call.arguments).values() if is_inexact(x)]
        plausible = {torch.float32, *(x.dtype for x in operands)}
        for index, (label, output) in enumerate(zip(call.labels, call.outputs, strict=True)):
            if output is None:
                continue
            wanted = next(iter(self._dtypes[key][index:]), None)
            if wanted not in (None, output.dtype):
                return f"{label}: the dtype is {output.dtype}, expected {wanted}"
            if wanted is None and is_inexact(output) and output.dtype not in plausible:
                return f"{label}: the dtype is {output.dtype}, which no operand has"
        return None

    def _model(self, call: Call) -> tuple[Model, bool]:
        """The arithmetic that the call may have, and whether it may shorten its operands first."""
        tensors = call.outputs
        if not _is_pointwise(call) and not call.arguments.get("dtype"):
            tensors = [*tensors, *tensors_of(call.arguments).values()]
        if call.arguments.get("half_to_float"):
            tensors = call.outputs
        dtype = max((x.dtype.to_real() for x in tensors if is_inexact(x)), key=_epsilon)
        if allowance := self._flags.allowance(kinds.precision_group(call.name), dtype):
            self._remarks.add(f"reduced precision was accepted, because {allowance.flag}")
            return allowance.model, True
        return Model(dtype, lenient=call.name in kinds.IMPRECISE_IN_TORCH), False


def _epsilon(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps


def _as_tensor(output: Any) -> Tensor | None:
    if output is None or isinstance(output, Tensor):
        return output
    wide = {float: torch.float64, complex: torch.complex128}.get(type(output))
    return torch.tensor(output, dtype=wide)


def _kind(value: Any) -> Any:
    """All about an argument that can decide a result's dtype."""
    if isinstance(value, Tensor):
        return value.dtype, value.dim() == 0
    return value if isinstance(value, torch.dtype | bool | str) else type(value)


def _dtypes_on_cpu(call: Call) -> list[torch.dtype | None]:
    if call.name in STAND_INS:
        return []
    try:
        outputs = list(map(_as_tensor, outputs_on_cpu(call, call.arguments)))
    except Exception:
        return []  # the CPU lacks these dtypes, or this mixture of them
    outputs = outputs[:1] if call.name in kinds.SAVE_STATISTICS else outputs
    # Whatever is written to keeps the dtype that it had.
    return [
        own.dtype if "after the call" in label else None if output is None else output.dtype
        for label, own, output in zip(call.labels, call.outputs, outputs, strict=False)
    ]


def _is_pointwise(call: Call) -> bool:
    return noise_rules.is_pointwise(call.operator, call.name)


def _has_one_answer(call: Call) -> bool:
    if call.name in kinds.IN_OWN_DTYPE:
        return True
    values = list(call.arguments.values())
    is_real = not any(x.is_complex() for x in tensors_of(call.arguments).values())
    return is_exact(call.operator, call.name, values, call.arguments, is_real)


def _comparable(call: Call, arguments: Arguments, outputs: list[Any]) -> dict[str, Any]:
    if properties := ties.PROPERTIES.get(call.name):
        return properties(arguments, outputs)
    return dict(zip(call.labels, map(_as_tensor, outputs), strict=False))


def _exact_problem(call: Call) -> str | None:
    def expected(arguments: Arguments) -> list[Any]:
        outputs = list(map(_as_tensor, outputs_on_cpu(call, arguments)))
        return [
            output.to(own.dtype) if output is not None and "after the call" in label else output
            for label, own, output in zip(call.labels, call.outputs, outputs, strict=False)
        ]

    outputs = expected(call.arguments)
    if problem := _shape_problem(call, outputs):
        return problem
    actual = _comparable(call, call.arguments, call.outputs)
    for index, (label, wanted) in enumerate(_comparable(call, call.arguments, outputs).items()):
        got = actual.get(label)
        if wanted is None or got is None or identical(got, wanted):
            continue
        if got.dtype == wanted.dtype and call.name not in ties.PROPERTIES:
            if (free := ties.unspecified(call)) is not None:
                wanted = torch.where(free, got, wanted)
            if _rounds_a_scalar(call):
                unrounded = expected(in_float64(call.arguments))[index].to(got.dtype)
                wanted = torch.where(agree(got, unrounded), got, wanted)
        if got.dtype != wanted.dtype:
            return f"{label}: the dtype is {got.dtype}, expected {wanted.dtype}"
        if problem := difference(got, wanted, label, exact=True):
            return problem.partition("\n")[0]
    return None


def _rounds_a_scalar(call: Call) -> bool:
    """A kernel may compare with a Python number before rounding it, or after."""
    is_comparison = _is_pointwise(call) or call.name.endswith("backward")
    has_number = any(type(value) is float for value in call.arguments.values())
    return is_comparison and has_number and call.name not in kinds.IN_OWN_DTYPE


def _shape_problem(call: Call, expected: list[Any]) -> str | None:
    if len(call.outputs) != len(expected):
        return f"it gave {len(call.outputs)} results, expected {len(expected)}"
    for index, (label, got, wanted) in enumerate(
        zip(call.labels, call.outputs, expected, strict=True)
    ):
        if wanted is None or (got is None and not wanted.numel()):
            continue
        if got is None:
            return f"{label} is missing"
        is_free = index and (call.name in STAND_INS or call.name in kinds.SAVE_STATISTICS)
        if got.shape != wanted.shape and not (is_free and got.numel() == wanted.numel()):
            if call.name in ties.PROPERTIES and index and got.dtype != wanted.dtype:
                continue  # indices in a form of the back end's own
            return f"{label}: the shape is {list(got.shape)}, expected {list(wanted.shape)}"
    return None


def _rounded_problem(call: Call, model: Model, rounds_operands: bool) -> str | None:
    wide = _float64_arguments(call)
    outputs: list[Any] = []
    shortened = {
        id(wide_tensor)
        for label, wide_tensor in tensors_of(wide).items()
        if rounds_operands or _is_longer(tensors_of(call.arguments)[label], model)
    }

    def compute(arithmetic: AbstractContextManager[object]) -> list[Tensor]:
        def shorten(tensor: Tensor) -> Tensor:
            # Under the oracle's noise, a product with 1 is one rounding.
            is_wide = tensor.dtype in (torch.float64, torch.complex128)
            return tensor * 1 if is_wide and id(tensor) in shortened else tensor

        with arithmetic:
            arguments = {name: map_tensors(shorten, value) for name, value in wide.items()}
            outputs[:] = map(_as_tensor, outputs_on_cpu(call, arguments))
            values = _comparable(call, arguments, outputs).values()
        return [value.detach().resolve_conj() for value in values if value is not None]

    estimate = Estimate(compute, model)
    if problem := _shape_problem(call, outputs):
        return problem
    labels = [label for label, x in _comparable(call, wide, outputs).items() if x is not None]
    is_plain = call.name not in ties.PROPERTIES or "nll_loss" in call.name
    actual = _comparable(
        call, wide, call.outputs if is_plain else map_tensors(widened, call.outputs)
    )
    for index, (label, value) in enumerate(zip(labels, estimate.values, strict=True)):
        if actual[label] is None:
            continue
        if is_inexact(value) and widened(value) is not value:
            raise UncheckableError("the CPU does not compute it in float64")
        got = actual[label].reshape(value.shape)
        if problem := difference(got, estimate.reference(index, got, got.dtype), label):
            return problem.partition("\n")[0]
    return None


def _float64_arguments(call: Call) -> Arguments:
    wide = in_float64(call.arguments)
    if "dtype" in wide and wide["dtype"] is None and not tensors_of(wide):
        wide["dtype"] = widened(call.outputs[0].new_empty(0)).dtype
    if _is_pointwise(call) and not any(map(is_inexact, wide.values())):
        # The result would have the default dtype.
        wide = {name: map_tensors(Tensor.double, value) for name, value in wide.items()}
    return wide


def _is_longer(operand: Tensor, model: Model) -> bool:
    """Whether the device rounds the operand when it converts it to the call's own dtype."""
    return not is_inexact(operand) or _epsilon(operand.dtype) < _epsilon(model.precision)
