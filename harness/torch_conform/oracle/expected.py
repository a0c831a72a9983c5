"""The reference for one call, worked out on the CPU."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import (
    Call,
    Gradient,
    TensorSpec,
    UncheckableError,
    fetch,
    identical,
    is_inexact,
    storage_of,
    wide_dtype,
    widened,
)
from torch_conform.calls.float8 import decoded
from torch_conform.calls.values import Draw, halves, one_sign, ordinary
from torch_conform.device import settings
from torch_conform.ops.rounding import Arithmetic, narrowest
from torch_conform.ops.rules import Kind
from torch_conform.ops.spec import OpSpec
from torch_conform.oracle.isolation import BrokenReferenceError, reference_work
from torch_conform.oracle.outputs import Outputs, invoke
from torch_conform.oracle.probing import Estimate
from torch_conform.oracle.products import ByDivision
from torch_conform.oracle.wide_casts import WideCasts


class Expected:
    """What a call should give: shapes and dtypes as on the CPU, and values as in float64.

    Raises `UncheckableError` if the CPU refuses the call, and `BrokenReferenceError` for our fault.

    arithmetic: for a call whose results' dtypes are known to be right. Only float64 then runs.
    draw: makes the values of an incoming gradient that is like the given tensor.
    """

    @reference_work
    def __init__(
        self,
        op: OpSpec,
        call: Call,
        arithmetic: Arithmetic | None = None,
        draw: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self.op, self.call = op, call
        self.incoming: list[Tensor] = []
        #: The operands that the call is meant to change, such as running statistics.
        self.written: list[int] = []
        self.is_random = False
        #: The outputs in the call's own dtypes or, if an arithmetic was given, in float64.
        self.plain = Outputs([], {})
        #: By label, a value that was found right, which need not be judged again.
        self.accepted: dict[str, Tensor] = {}
        self._has_own_dtypes = arithmetic is None
        try:
            if self._has_own_dtypes:
                self._run_in_own_dtypes(draw or self._drawn_gradient)
            self.arithmetic = arithmetic = arithmetic or self._arithmetic()
            #: None where the CPU's own result is the exact answer.
            self.estimate = Estimate(self._run_in_float64, arithmetic) if arithmetic else None
        except (UncheckableError, BrokenReferenceError):
            raise
        except Exception as error:
            raise BrokenReferenceError(f"the reference raised: {error!r}") from error

    @property
    def has_values(self) -> bool:
        return self.op.has_values and not self.is_random

    def true_value(self, label: str) -> Tensor:
        return (self.estimate or self.plain).values[label]

    def dtype(self, label: str, actual: Tensor) -> torch.dtype:
        return self.plain.values[label].dtype if self._has_own_dtypes else actual.dtype

    def _run(self, call: Call, operands: list[Tensor]) -> Outputs:
        args, kwargs = call.bound(operands)
        function = self.op.reference or self.op.function
        return Outputs.of(self.op, call, invoke(function, *args, **kwargs))

    def _run_in_own_dtypes(self, draw: Callable[[Tensor], Tensor]) -> None:
        call, random_state = self.call, torch.get_rng_state()
        operands = [self.operand(tensor, tensor.dtype) for tensor in call.tensors]
        self.plain = plain = self._run(call, operands)
        self.is_random = not torch.equal(random_state, torch.get_rng_state())
        if call.backward:
            if not plain.roots:
                raise UncheckableError("none of its results has a gradient")
            self.incoming = [call.gradient.made_from(draw(root)) for root in plain.roots]
            _add_gradients(plain, operands, self.incoming)
        for index, (after, before) in enumerate(zip(operands, call.tensors, strict=True)):
            if after._version or not identical(after.detach(), before.detach()):
                self.written.append(index)
        plain.add_written({index: operands[index] for index in self.written})
        plain.values = {label: fetch(value) for label, value in plain.values.items()}

    def _drawn_gradient(self, like: Tensor) -> Tensor:
        style = one_sign if self.call.gradient is Gradient.POSITIVE else ordinary
        if self.op.in_own_dtype and any(t.numel() < like.numel() for t in self.call.tensors):
            style = halves  # there is no bound, so the gradient's sum must be exact in any order
        return Draw(like.dtype, style=style)(*like.shape)

    def operand(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        """A copy in this dtype that the CPU may write to."""
        if self.op.reads_storage:
            copy = TensorSpec.of(tensor).view(storage_of(tensor).to(dtype, copy=True)).detach()
        else:
            source = tensor.detach() if dtype is tensor.dtype else decoded(tensor.detach())
            copy = source.to(dtype, copy=True, memory_format=torch.contiguous_format)
        return copy.requires_grad_() if self.call.backward and tensor.requires_grad else copy

    def _arithmetic(self) -> Arithmetic | None:
        op, call = self.op, self.call
        results = [r for r in self.plain.results[: op.public_results] if isinstance(r, Tensor)]
        is_widened = not call.backward and narrowest(results) and self._widens_first()
        precision = narrowest(results if is_widened else [*call.tensors, *results])
        if not precision or not self.has_values or op.in_own_dtype:
            return None
        has_complex_gradient = call.backward and any(map(Tensor.is_complex, call.tensors))
        return Arithmetic(
            precision,
            leniency=0 if call.strains_precision else op.leniency,
            fused=op.fused,
            contracts=op.is_snippet,
            equal_terms=call.gradient.is_expanded or any(0 in t.stride() for t in call.tensors),
            unseen_steps=op.unseen_complex_gradient and has_complex_gradient,
        )

    def _widens_first(self) -> bool:
        if not self.op.takes_dtype:
            return self.op.widens or self.op.rule.kind is Kind.FUNCTION
        given = self.call.tensors[0].dtype
        asked = self.call.kwargs.get("dtype") or given
        are_floats = asked.is_floating_point and given.is_floating_point
        return are_floats and asked.itemsize > given.itemsize

    def _run_in_float64(self, noise: AbstractContextManager[object]) -> dict[str, Tensor]:
        assert self.arithmetic
        call, given = self.call.mapped(_with_wide_dtype), list(self.call.tensors)
        # Integers are cast to the dtype of the result before the operator starts.
        promoted: torch.dtype | None = self.arithmetic.precision
        if self._has_own_dtypes:
            promoted = narrowest([*self.plain.values.values()][:1])
        for index, tensor in enumerate(given[: self.op.promotes] if promoted else ()):
            given[index] = tensor if is_inexact(tensor) else tensor.to(promoted)
        operands = [self.operand(tensor, wide_dtype(tensor.dtype)) for tensor in given]
        incoming = [widened(gradient).contiguous() for gradient in self.incoming]
        with ExitStack() as stack:
            if self._has_own_dtypes:  # a model's own threads must not see the default change
                stack.enter_context(settings.preserved([settings.DEFAULT_DTYPE]))
                torch.set_default_dtype(torch.float64)
            if call.backward and self.op.divides_gradient:
                stack.enter_context(ByDivision())
            stack.enter_context(noise)
            if self.op.has_formula:
                stack.enter_context(WideCasts())  # type: ignore[no-untyped-call]
            for index in self.arithmetic.rounded_operands:
                operands[index] = operands[index] * 1  # under noise, this is one rounding
            outputs = self._run(call, operands)
            if call.backward:
                _add_gradients(outputs, operands, incoming)
        outputs.add_written({index: operands[index] for index in self.written})
        if not self._has_own_dtypes and not self.plain.results:
            self.plain = outputs
        return {label: widened(fetch(value)) for label, value in outputs.values.items()}


def _add_gradients(outputs: Outputs, operands: list[Tensor], incoming: list[Tensor]) -> None:
    """Empty results send back zeros, where the CPU's kernel may return early and write nothing."""
    results = set(outputs.values)
    outputs.add_gradients(operands, incoming)
    if not any(map(Tensor.numel, incoming)):
        for label in outputs.values.keys() - results:
            outputs.values[label] = torch.zeros_like(outputs.values[label])


def _with_wide_dtype(argument: Any) -> Any:
    if getattr(argument, "acc_dtype", None):  # the options of linear_cross_entropy
        return replace(argument, acc_dtype=torch.float64)
    return wide_dtype(argument) if isinstance(argument, torch.dtype) else argument
