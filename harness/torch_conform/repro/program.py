"""The lines that make a sketch's call on a device, and what they should leave behind."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torch_conform.operators import judges
from torch_conform.operators.arrangement import Form
from torch_conform.operators.calls import Gradient
from torch_conform.operators.catalog import Operator, operators
from torch_conform.operators.expected import Expected
from torch_conform.operators.memory import Placement, poison
from torch_conform.oracle.reference import Reference
from torch_conform.oracle.rounding import widened
from torch_conform.repro.call_spelling import call_source
from torch_conform.repro.sketch import Sketch, Watch, evaluated
from torch_conform.repro.spelling import UnspeakableError, tensor_source

_STRIDED = """\
def strided(values, size, *layout):  # .to() would make a view dense, so it is made on the device
    memory = values.new_full([size], float("nan") if values.is_floating_point() else 91)
    memory.as_strided(values.shape, *layout).copy_(values)
    memory = memory.to(device)
    return memory.as_strided(values.shape, *layout), memory
"""
_SPARE_ELEMENTS = 8
_EXACTLY = torch.zeros((), dtype=torch.float64)
# Their results other than the first are indices, which are unique unless values tie.
_SELECTIONS = judges.CHOOSE_AMONG_TIES | {"argsort"}

#: From what came to what should have: the oracle probes only as far as it must.
Wanted = Callable[[Tensor], Reference]


@dataclass(frozen=True)
class Observation:
    expression: str
    wanted: Wanted


@dataclass(frozen=True)
class _View:
    size: int
    strides: tuple[int, ...]
    offset: int


class _Expected(Expected):
    def __init__(self, op: Operator, sketch: Sketch) -> None:
        self._formula = sketch.gradient
        super().__init__(op, sketch.case.call, sketch.case.backward)

    def _gradient_for(self, value: Tensor) -> Tensor:
        return self.call.gradient.made_from(evaluated(self._formula, value))


class Program:
    """Raises `NotApplicableError` if the CPU refuses the call, and `UnspeakableError`."""

    def __init__(self, sketch: Sketch) -> None:
        self._sketch, self._case = sketch, sketch.case
        self._op = operators()[sketch.case.op]
        self._expected = _Expected(self._op, sketch)
        self._views: dict[str, _View] = {}
        self._names = [f"x{index}" for index in range(len(self._case.call.tensors))]
        self._results = _paths("result", self._returned())[: len(self._expected.plain.results)]
        self._outs = [f"out{i}" for i in range(len(self._results))] * (self._form is Form.OUT)
        body = [*self._earlier_call(), *self._operands(), *self._call(), *self._backward()]
        if sketch.watch is Watch.ALIASING:
            body.append(f"{self._results[0]}.fill_(101)")
        self.lines = [*([_STRIDED] if self._views else []), *body]
        self.observations = list(self._observe())

    @property
    def _form(self) -> Form:
        return self._case.arrangement.form

    def _returned(self) -> Any:
        plain = self._case.call.with_tensors(t.detach().clone() for t in self._case.call.tensors)
        return self._op.function(*plain.args, **plain.kwargs)

    def _earlier_call(self) -> Iterator[str]:
        if before := self._sketch.before:
            tensors = [f"{tensor_source(t)}.to(device)" for t in before.call.tensors]
            yield call_source(self._op, before.call, tensors)

    def _operands(self) -> Iterator[str]:
        case, formulas = self._case, self._sketch.formulas
        for index, (name, tensor) in enumerate(zip(self._names, case.call.tensors, strict=True)):
            placement = case.arrangement.operands.get(index, Placement.AS_GIVEN)
            if index in case.call.on_host:
                source = tensor_source(tensor)
                inside = f"torch.stack([torch.zeros([], dtype={tensor.dtype}), {source}])[1]"
                is_inside = tensor.storage_offset() and not tensor.dim()
                yield f"{name} = {inside if is_inside else source}"
            else:
                yield self._placed(name, tensor, placement, formulas.get(index))
        if wanting := self._differentiated():
            yield f"{', '.join(wanting)} = " + ", ".join(
                f"{name}.detach().requires_grad_()" for name in wanting
            )
        for name, result in zip(self._outs, self._expected.plain.results, strict=False):
            unwritten = ~result if result.dtype is torch.bool else torch.full_like(result, 91)
            formula = None if result.dtype is torch.bool else "torch.full([{n}], 91)"
            yield self._placed(name, unwritten.contiguous(), case.arrangement.outer, formula)

    def _differentiated(self) -> list[str]:
        pairs = zip(self._names, self._case.call.tensors, strict=True)
        return [name for name, tensor in pairs if tensor.requires_grad and self._case.backward]

    def _placed(self, name: str, values: Tensor, placement: Placement, formula: str | None) -> str:
        shape, strides, offset = values.shape, values.stride(), int(values.storage_offset())
        if placement is Placement.CONJUGATED:
            return f"{name} = {tensor_source(values.conj())}.to(device).conj()"
        if placement is not Placement.AS_GIVEN:
            strides, offset = tuple(placement.strides(shape)), placement.offset
            offset = min(offset, offset % 16 or 16)
        elif values.numel() and 0 in strides:
            single = values[tuple(slice(None) if stride else slice(1) for stride in strides)]
            return f"{name} = {tensor_source(single)}.to(device).expand({list(shape)})"
        elif values.is_contiguous() and not offset:
            return f"{name} = {tensor_source(values, formula)}.to(device)"
        extent = sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
        view = self._views[name] = _View(offset + extent + 1 + _SPARE_ELEMENTS, strides, offset)
        layout = f"{view.size}, {list(strides)}, {offset}"
        return f"{name}, {name}_memory = strided({tensor_source(values, formula)}, {layout})"

    def _call(self) -> Iterator[str]:
        call, names = self._case.call, self._names
        source = call_source(self._op, call, names, self._form, self._outs)
        if self._sketch.warms_up:
            floats = [n for n, t in zip(names, call.tensors, strict=True) if t.is_floating_point()]
            turn = "; ".join(f"{name}.neg_()" for name in floats)
            yield from (turn, source, turn)
        first = next(filter(torch.is_tensor, self._expected.plain.results), None)
        if self._sketch.poisons and self._form is Form.FUNCTION and first is not None:
            junk = f"torch.full({list(first.shape)}, 91, dtype={first.dtype})"
            yield f"{junk}.to(device)  # freed at once, so that the result starts as junk"
        yield f"result = {source}"
        if len(self._outs) > 1:
            yield f"result = {', '.join(self._outs)}"

    def _backward(self) -> Iterator[str]:
        if not self._case.backward:
            return
        if self._op.name in judges.PROPERTIES and self._op.name not in _SELECTIONS:
            raise UnspeakableError("its gradient is judged through its defining properties")
        results = zip(self._results, self._expected.plain.results, strict=True)
        roots = [(name, r) for name, r in results if isinstance(r, Tensor) and r.requires_grad]
        sent = [f"sent{index}" for index in range(len(roots))]
        for name, (_, root) in zip(sent, roots, strict=True):
            gradient = self._expected._gradient_for(root)
            is_plain = self._case.call.gradient in (Gradient.ORDINARY, Gradient.POSITIVE)
            formula = self._sketch.gradient if is_plain else None
            yield self._placed(name, gradient, self._case.arrangement.outer, formula)
        lists = ([name for name, _ in roots], self._differentiated(), sent)
        arguments = ", ".join(f"[{', '.join(names)}]" for names in lists)
        yield f"gradients = torch.autograd.grad({arguments}, materialize_grads=True)"

    def _observe(self) -> Iterator[Observation]:
        if self._sketch.watch is Watch.VALUES:
            return self._values()
        if self._sketch.watch is Watch.ALIASING:
            expressions = [f"{name} == 101" for name in self._names]
        else:
            pairs = f"zip({self._results[0]}.stride(), {self._results[0]}.shape)"
            expressions = [f"torch.tensor([stride for stride, size in {pairs} if size > 1])"]
        scope: dict[str, Any] = {"torch": torch, "device": "cpu"}
        exec("\n".join(self.lines), scope)
        return (Observation(each, _exactly(eval(each, scope))) for each in expressions)

    def _values(self) -> Iterator[Observation]:
        expected, name = self._expected, self._op.name
        results = zip(self._results, expected.plain.results, strict=True)
        named = [(path, result) for path, result in results if result is not None]
        targets = self._names[:1] if self._form is Form.IN_PLACE else self._outs
        if not expected.has_values or name in judges.PROPERTIES:
            for path, result in named:
                is_unique = expected.has_values and name in _SELECTIONS
                yield Observation(path, _exactly(result) if is_unique else _any_values(result))
        else:
            for index, (path, result) in enumerate(named):
                as_tensor = path if isinstance(result, Tensor) else f"torch.tensor({path})"
                yield Observation(as_tensor, self._oracle(index))
                if index < len(targets):
                    yield self._through_memory(targets[index], result, self._oracle(index))
        wanting = self._differentiated()
        first = len(expected.plain.values) - len(wanting)
        for index in range(len(wanting) * expected.has_values):
            yield Observation(f"gradients[{index}]", self._oracle(first + index))
        for index, tensor in enumerate(self._case.call.tensors):
            if index in expected.written and expected.has_values:
                position = len(expected.plain.values) + expected.written.index(index)
                yield self._through_memory(self._names[index], tensor, self._oracle(position))
            elif index not in expected.written and self._names[index] not in targets:
                yield self._through_memory(self._names[index], tensor, _exactly(tensor))

    def _oracle(self, index: int) -> Wanted:
        estimate, plain = self._expected.estimate, self._expected.values[index]
        if estimate is None:
            return _exactly(plain)
        return lambda actual: estimate.reference(index, actual, plain.dtype)

    def _through_memory(self, name: str, like: Tensor, wanted: Wanted) -> Observation:
        """A view's whole memory, which shows a write that missed it or went past it."""
        if not (view := self._views.get(name)):
            return Observation(name, wanted)

        def window(memory: Tensor) -> Tensor:
            return memory.as_strided(like.shape, view.strides, view.offset)

        def wanted_memory(actual: Tensor) -> Reference:
            inside = wanted(window(actual))
            filler = poison((view.size,), like.dtype)
            value = widened(filler if filler.is_floating_point() else filler.fill_(91))
            bound = torch.zeros(view.size, dtype=torch.float64)
            window(value).copy_(inside.value)
            window(bound).copy_(inside.bound)
            return replace(inside, value=value, bound=bound)

        return Observation(f"{name}_memory", wanted_memory)


def _exactly(values: Tensor) -> Wanted:
    return lambda actual: Reference(widened(values.detach()), _EXACTLY, values.dtype)


def _any_values(like: Any) -> Wanted:
    """Only the shape and the dtype are known."""
    like = torch.as_tensor(like)

    def wanted(actual: Tensor) -> Reference:
        return Reference(
            widened(actual if actual.shape == like.shape else like), _EXACTLY, like.dtype
        )

    return wanted


def _paths(name: str, tree: Any) -> list[str]:
    if isinstance(tree, list | tuple):
        return [path for i, branch in enumerate(tree) for path in _paths(f"{name}[{i}]", branch)]
    return [name]
