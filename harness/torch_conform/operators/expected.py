"""What one call should give, worked out on the CPU."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torch_conform.device import settings
from torch_conform.operators import judges
from torch_conform.operators.calls import Call, Gradient, leaves
from torch_conform.operators.catalog import Operator
from torch_conform.operators.memory import with_storage
from torch_conform.operators.values import Draw, halves, is_inexact, one_sign, ordinary
from torch_conform.oracle.compare import identical
from torch_conform.oracle.isolation import reference_work
from torch_conform.oracle.noise import Model
from torch_conform.oracle.probing import Estimate
from torch_conform.oracle.rounding import wide_dtype, widened
from torch_conform.results.text import describe


class NotApplicableError(Exception):
    """The call asks nothing of this device: torch refuses it on the CPU too, say."""


@dataclass
class Outcome:
    results: list[Any]  # as the operator returned them
    values: list[Tensor]  # the results, or their defining properties, and then any gradients
    labels: list[str]


@contextmanager
def without_onednn() -> Iterator[None]:
    """Its kernels, and so their defects, depend on the host's instruction set."""
    with settings.preserved([settings.ONEDNN_ENABLED]):
        settings.ONEDNN_ENABLED.write(False)
        yield


class Expected:
    """The CPU, in the call's own dtypes, gives the shapes and dtypes. float64 gives the values."""

    @reference_work
    @without_onednn()
    def __init__(self, op: Operator, call: Call, backward: bool) -> None:
        self.op, self.call, self.backward = op, call, backward
        self.operands = [self._copy(tensor, tensor.dtype) for tensor in call.tensors]
        random_state = torch.get_rng_state()
        try:
            returned = self._invoke(call, self.operands)
            self.count = len(leaves(returned))
            self.plain = self.finish(call, self.operands, returned)
            self.is_random = not torch.equal(random_state, torch.get_rng_state())
            self.incoming = [self._gradient_for(v) for v in self.plain.values if v.requires_grad]
            if backward:
                self.add_gradients(self.plain, self.operands, self.incoming)
        except Exception as error:
            raise NotApplicableError(f"the CPU refuses it too: {describe(error)}") from error
        #: The operands that the call is meant to change, such as running statistics.
        self.written = [
            index
            for index, (after, before) in enumerate(zip(self.operands, call.tensors, strict=True))
            if after._version or not identical(after.detach(), before.detach())
        ]
        self.values = [v.detach() for v in self._with_written(self.plain, self.operands)]
        self.labels = self.plain.labels + [f"operand {i} after the call" for i in self.written]
        self.estimate = self._estimate()

    @property
    def has_values(self) -> bool:
        return not self.is_random and self.op.name not in judges.UNINITIALISED

    @reference_work
    @without_onednn()
    def call_again(self) -> None:
        """The bare operator and its backward pass, for whoever is watching the kernels."""
        operands = [self._copy(tensor, tensor.dtype) for tensor in self.call.tensors]
        results = leaves(self._invoke(self.call, operands))
        if roots := [r for r in results if isinstance(r, Tensor) and r.requires_grad]:
            torch.autograd.backward(roots, [torch.ones_like(root) for root in roots])

    def finish(self, call: Call, operands: list[Tensor], returned: Any) -> Outcome:
        results = leaves(returned)[: judges.PUBLIC_RESULTS.get(self.op.name)]
        values = [_as_tensor(result) for result in results if result is not None]
        properties = judges.PROPERTIES.get(self.op.name)
        if self.op.name in judges.COMPLEX_PROPERTIES and values[0].is_complex():
            properties = judges.COMPLEX_PROPERTIES[self.op.name]
        if properties:
            given = call.with_tensors(widened(tensor.detach()) for tensor in call.tensors)
            values = properties(given, [widened(value) for value in values])
            kind = "defining property"
        else:
            kind = "result"
        labels = [f"{kind} {i}" if len(values) > 1 else f"the {kind}" for i in range(len(values))]
        return Outcome(results, values, labels)

    def add_gradients(self, outcome: Outcome, operands: list[Tensor], sent: list[Tensor]) -> None:
        wanted = [index for index, operand in enumerate(operands) if operand.requires_grad]
        roots = [value for value in outcome.values if value.requires_grad]
        if len(roots) != len(sent) or not roots:
            raise AssertionError(f"{len(roots)} results require a gradient, expected {len(sent)}")
        gradients = torch.autograd.grad(
            roots,
            [operands[index] for index in wanted],
            [gradient.to(root.device) for gradient, root in zip(sent, roots, strict=True)],
            materialize_grads=True,
        )
        outcome.values += [g.cpu().to_dense() if g.is_sparse else g for g in gradients]
        outcome.labels += [f"the gradient of operand {index}" for index in wanted]

    def _gradient_for(self, value: Tensor) -> Tensor:
        style = one_sign if self.call.gradient is Gradient.POSITIVE else ordinary
        is_summed = any(tensor.numel() < value.numel() for tensor in self.call.tensors)
        if is_summed and self.op.name in judges.IN_OWN_DTYPE:
            style = halves  # these have no bound, so their sums must be exact in any order
        return self.call.gradient.made_from(Draw(value.dtype, style=style)(*value.shape))

    def _copy(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        if self.op.name in judges.READ_STORAGE:
            copy = with_storage(tensor, lambda flat: flat.to(dtype, copy=True)).detach()
        else:
            copy = tensor.detach().to(dtype, copy=True, memory_format=torch.contiguous_format)
        return copy.requires_grad_() if self.backward and tensor.requires_grad else copy

    def _invoke(self, call: Call, operands: list[Tensor]) -> Any:
        bound = call.with_tensors(operands)
        return self.op.function(*bound.args, **bound.kwargs)

    def _with_written(self, outcome: Outcome, operands: list[Tensor]) -> list[Tensor]:
        return outcome.values + [operands[index] for index in self.written]

    def _widens_first(self) -> bool:
        given = self.call.tensors[0].dtype
        asked = self.call.kwargs.get("dtype") or given
        are_floats = asked.is_floating_point and given.is_floating_point
        return are_floats and asked.itemsize > given.itemsize and not self.backward

    def _estimate(self) -> Estimate | None:
        """None where the CPU's own result is the exact answer."""
        tensors = [*self.call.tensors, *self.plain.results]
        if self.op.name in judges.TAKE_A_DTYPE and self._widens_first():
            tensors = self.plain.results
        dtypes = [t.dtype.to_real() for t in tensors if _is_inexact_tensor(t)]
        if not dtypes or not self.has_values or self.op.name in judges.IN_OWN_DTYPE:
            return None
        wide_call = self.call.mapped(_with_wide_dtypes)

        given = self.call.tensors
        if self.values and is_inexact(self.values[0].dtype):
            # These cast integers to their result's dtype before they start.
            count = len(self.op.domains) or self.op.name.startswith("masked.")
            cast = [t if is_inexact(t.dtype) else t.to(dtypes[-1]) for t in given[:count]]
            given = cast + given[count:]

        @without_onednn()
        def compute(arithmetic: AbstractContextManager[object]) -> list[Tensor]:
            operands = [self._copy(t, wide_dtype(t.dtype)) for t in given]
            incoming = [widened(gradient).contiguous() for gradient in self.incoming]
            with settings.preserved([settings.DEFAULT_DTYPE]), arithmetic:
                torch.set_default_dtype(torch.float64)
                outcome = self.finish(wide_call, operands, self._invoke(wide_call, operands))
                if self.backward:
                    self.add_gradients(outcome, operands, incoming)
            values = self._with_written(outcome, operands)
            return [widened(value.detach()).resolve_conj().resolve_neg() for value in values]

        lenient = self.op.name in judges.IMPRECISE_IN_TORCH and not self.call.strains_precision
        narrowest = max(dtypes, key=lambda dtype: torch.finfo(dtype).eps)
        repeats = self.call.gradient.is_expanded or any(0 in t.stride() for t in self.call.tensors)
        unseen = (
            self.backward
            and self.op.name in judges.UNSEEN_COMPLEX_GRADIENT
            and given[0].is_complex()
        )
        fused = self.op.name in judges.FUSED
        divides = self.backward and self.op.name in judges.PRODUCTS
        return Estimate(compute, Model(narrowest, lenient, fused, repeats, unseen, divides))


def _with_wide_dtypes(argument: Any) -> Any:
    if getattr(argument, "acc_dtype", None):  # the options of linear_cross_entropy
        return replace(argument, acc_dtype=torch.float64)
    return wide_dtype(argument) if isinstance(argument, torch.dtype) else argument


def _is_inexact_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) and is_inexact(value.dtype)


def _as_tensor(result: Any) -> Tensor:
    if isinstance(result, Tensor):
        return result
    return torch.tensor(result, dtype=wide_dtype(torch.tensor(result).dtype))
