"""The lines that make a draft's call on a device, and what they should leave behind."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import Form, Gradient, Placement, TensorSpec, poison, widened
from torch_conform.ops.op_db import operator_named
from torch_conform.ops.rules import Kind
from torch_conform.ops.triton_kernels import RESULT
from torch_conform.oracle.compare import Reference
from torch_conform.oracle.expected import Expected
from torch_conform.oracle.judge import nearest_right
from torch_conform.repro import compiled_source, kernel_source
from torch_conform.repro.call_source import call_source, returned_by
from torch_conform.repro.draft import Aspect, Draft, evaluated
from torch_conform.repro.source import NoScriptError, tensor_source

_STRIDED = """\
def strided(values, size, *layout):  # .to() would make a view dense, so it is made on the device
    memory = values.new_full([size], float("nan") if values.is_floating_point() else 91)
    memory.as_strided(values.shape, *layout).copy_(values)
    memory = memory.to(device)
    return memory.as_strided(values.shape, *layout), memory
"""
_SPARE_ELEMENTS = 8

#: From what came to what should have: the oracle probes only as far as it must.
Wanted = Callable[[Tensor], Reference]


@dataclass(frozen=True)
class Observation:
    """An expression that a script may check, and what it should come to."""

    expression: str
    wanted: Wanted


class Program:
    """A draft as lines of Python. Raises `UncheckableError` if the CPU refuses the call."""

    def __init__(self, draft: Draft) -> None:
        call = draft.call
        self._draft, self._call, self._op = draft, call, operator_named(call.op)
        self._expected = Expected(self._op, call, draw=partial(evaluated, draft.gradient))
        self._views: dict[str, TensorSpec] = {}
        self._names = [f"x{index}" for index in range(len(call.tensors))]
        if self._op.is_snippet or self._op.is_triton:
            self._names = [name for name, x in call.kwargs.items() if isinstance(x, Tensor)]
        self._operands = dict(zip(self._names, call.tensors, strict=True))
        paths = _paths("result", returned_by(self._op.reference or self._op.function, call))
        public = self._expected.plain.results[: self._op.public_results]
        self._results = dict(zip(paths, public, strict=False))
        self._outs = [f"out{i}" for i in range(len(self._results))] * (call.form is Form.OUT)
        self._differentiated = [
            n for n, x in self._operands.items() if x.requires_grad and call.backward
        ]
        # The indices of a selection are unique unless values tie, and a draft's formulas do not.
        self._selects = self._op.rule.kind is Kind.SELECTS
        body = [*self._set_up(), *self._forward(), *(self._backward() if call.backward else ())]
        if draft.aspect is Aspect.ALIASING:
            body.append(f"{paths[0]}.fill_(101)")
        self.lines = [*([_STRIDED] if self._views else []), *body]
        self.observations = list(
            self._values() if draft.aspect is Aspect.VALUES else self._as_on_the_cpu()
        )

    def _set_up(self) -> Iterator[str]:
        if self._draft.empties_cache:
            yield 'os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp()'
        if self._draft.backend:
            yield from compiled_source.definition(
                self._op, self._call, self._names, self._outs, self._draft.backend
            )
        if self._op.is_triton:
            yield from kernel_source.definition(self._call)
        for before in self._draft.before:
            tensors = [f"{tensor_source(tensor)}.to(device)" for tensor in before.tensors]
            if self._draft.backend:
                yield from compiled_source.earlier_call(self._op, before, self._names, tensors)
            elif self._op.is_triton:
                yield from kernel_source.launch(before, tensors)
            else:
                yield call_source(self._op, replace(before, form=Form.FUNCTION), tensors)
        for index, (name, tensor) in enumerate(self._operands.items()):
            if index not in self._call.on_host:
                yield self._placed(
                    name, tensor, self._call.placement(index), self._draft.formulas.get(index)
                )
            elif tensor.storage_offset() and not tensor.dim():
                first = f"torch.zeros([], dtype={tensor.dtype})"
                yield f"{name} = torch.stack([{first}, {tensor_source(tensor)}])[1]"
            else:
                yield f"{name} = {tensor_source(tensor)}"
        if names := self._differentiated:
            leaves = (f"{name}.detach().requires_grad_()" for name in names)
            yield f"{', '.join(names)} = {', '.join(leaves)}"
        for name, result in zip(self._outs, self._results.values(), strict=False):
            is_bool = result.dtype is torch.bool
            unwritten = (~result if is_bool else torch.full_like(result, 91)).contiguous()
            yield self._placed(
                name, unwritten, self._call.outer, None if is_bool else "torch.full([{n}], 91)"
            )

    def _placed(self, name: str, values: Tensor, placement: Placement, formula: str | None) -> str:
        spec = TensorSpec.of(values, placement)
        if spec.conjugated:
            return f"{name} = {tensor_source(values.conj())}.to(device).conj()"
        if placement is not Placement.AS_GIVEN:
            spec = replace(spec, offset=min(spec.offset, spec.offset % 16 or 16))
        elif values.numel() and 0 in spec.strides:
            single = values[tuple(slice(None) if stride else slice(1) for stride in spec.strides)]
            return f"{name} = {tensor_source(single)}.to(device).expand({list(spec.shape)})"
        elif values.is_contiguous() and not spec.offset:
            return f"{name} = {tensor_source(values, formula)}.to(device)"
        self._views[name] = spec
        layout = f"{spec.end + _SPARE_ELEMENTS}, {list(spec.strides)}, {spec.offset}"
        return f"{name}, {name}_memory = strided({tensor_source(values, formula)}, {layout})"

    def _forward(self) -> Iterator[str]:
        before, source, after = self._invocation()
        yield from before
        if self._draft.warms_up:
            turn = "; ".join(
                f"{n}.neg_()" for n, x in self._operands.items() if x.is_floating_point()
            )
            yield from (turn, source, turn)
        first = next(filter(torch.is_tensor, self._results.values()), None)
        if self._draft.poisons and self._call.form is Form.FUNCTION and first is not None:
            junk = f"torch.full({list(first.shape)}, 91, dtype={first.dtype})"
            yield f"{junk}.to(device)  # freed at once, so that the result starts as junk"
        yield from (f"result = {source}", *after)
        if len(self._outs) > 1:
            yield f"result = {', '.join(self._outs)}"

    def _invocation(self) -> tuple[list[str], str, list[str]]:
        if self._draft.backend:
            return compiled_source.invocation(self._op, self._call, self._names, self._outs)
        if self._op.is_triton:
            results = "".join(f"{name}, " for name in self._names if name.startswith(RESULT))
            return kernel_source.launch(self._call, self._names), f"({results.strip()})", []
        return [], call_source(self._op, self._call, self._names, self._outs), []

    def _backward(self) -> Iterator[str]:
        if self._expected.plain.are_properties and not self._selects:
            raise NoScriptError("its gradient is judged through its defining properties")
        roots = [
            path for path, r in self._results.items() if torch.is_tensor(r) and r.requires_grad
        ]
        sent = [f"sent{index}" for index in range(len(roots))]
        is_plain = self._call.gradient in (Gradient.ORDINARY, Gradient.POSITIVE)
        for name, root, gradient in zip(sent, roots, self._expected.incoming, strict=False):
            values = gradient.to(self._results[root].dtype)
            yield self._placed(
                name, values, self._call.outer, self._draft.gradient if is_plain else None
            )
        arguments = ", ".join(
            f"[{', '.join(names)}]" for names in (roots, self._differentiated, sent)
        )
        yield f"gradients = torch.autograd.grad({arguments}, materialize_grads=True)"

    def _as_on_the_cpu(self) -> Iterator[Observation]:
        result = next(iter(self._results))
        expressions = [f"{name} == 101" for name in self._operands]
        if self._draft.aspect is Aspect.STRIDES:
            pairs = f"zip({result}.stride(), {result}.shape)"
            expressions = [f"torch.tensor([stride for stride, size in {pairs} if size > 1])"]
        scope: dict[str, Any] = {"torch": torch, "device": "cpu"}
        exec("\n".join(self.lines), scope)
        return (Observation(each, _exactly(eval(each, scope))) for each in expressions)

    def _values(self) -> Iterator[Observation]:
        expected, operands = self._expected, list(self._operands)
        oracles = [partial(nearest_right, expected, label) for label in expected.plain.values]
        results = {path: result for path, result in self._results.items() if result is not None}
        targets = operands[:1] if self._call.form is Form.IN_PLACE else self._outs
        for index, (path, result) in enumerate(results.items()):
            if expected.has_values and not expected.plain.are_properties:
                yield Observation(
                    path if torch.is_tensor(result) else f"torch.tensor({path})", oracles[index]
                )
                yield from (
                    self._in_memory(name, oracles[index]) for name in targets[index : index + 1]
                )
            else:
                is_unique = expected.has_values and self._selects
                yield Observation(path, _exactly(result) if is_unique else _any_values(result))
        # The oracles end with those of the gradients, and then those of the operands that change.
        changed = [operands[index] for index in expected.written]
        last = [*(f"gradients[{index}]" for index in range(len(self._differentiated))), *changed]
        for name, oracle in (
            zip(last, oracles[-len(last) :], strict=False) if expected.has_values else ()
        ):
            yield self._in_memory(name, oracle)
        for name, tensor in self._operands.items():
            if name not in (*changed, *targets):
                yield self._in_memory(name, _exactly(tensor))

    def _in_memory(self, name: str, wanted: Wanted) -> Observation:
        """For a view its whole memory, which shows a write that missed it or went past it."""
        if not (spec := self._views.get(name)):
            return Observation(name, wanted)

        def wanted_memory(actual: Tensor) -> Reference:
            inside, filler = wanted(spec.view(actual)), poison(actual.shape, spec.dtype)
            value = widened(filler.fill_(91) if filler.is_complex() else filler)
            bound = torch.zeros(actual.shape, dtype=torch.float64)
            spec.view(value).copy_(inside.value)
            spec.view(bound).copy_(inside.bound)
            return replace(inside, value=value, bound=bound)

        return Observation(f"{name}_memory", wanted_memory)


def _exactly(values: Tensor) -> Wanted:
    return lambda actual: Reference.exactly(values)


def _any_values(result: Any) -> Wanted:
    """Only the shape and the dtype are known."""
    like = torch.as_tensor(result)
    return lambda actual: Reference.exactly(
        actual.to(like.dtype) if actual.shape == like.shape else like
    )


def _paths(name: str, tree: Any) -> list[str]:
    if isinstance(tree, list | tuple):
        return [path for i, branch in enumerate(tree) for path in _paths(f"{name}[{i}]", branch)]
    return [name]
