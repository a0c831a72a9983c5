"""Makes a call on a device in eager mode, and checks all that it returns and touches."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import CPU, Call, Form, fetch, identical, leaves, poison
from torch_conform.device.capabilities import dtype_name
from torch_conform.device.target import current_adapter
from torch_conform.execute.memory import Placed, place, poison_free_memory
from torch_conform.ops.spec import OpSpec
from torch_conform.oracle.compare import assert_equal, difference
from torch_conform.oracle.expected import Expected
from torch_conform.oracle.judge import judge
from torch_conform.oracle.outputs import BackwardPass, Outputs, add_gradients, invoke
from torch_conform.oracle.verdict import Match, Mismatch, Unchecked
from torch_conform.testing import coverage


@dataclass
class Execution:
    """A call's tensors on a device and, once it has been made, its outputs."""

    expected: Expected
    call: Call
    operands: list[Placed]
    outs: list[Placed]
    incoming: list[Placed]
    outputs: Outputs = field(init=False)
    given: list[Tensor] = field(init=False)  # the operands as the operator got them

    def backward_pass(self) -> BackwardPass:
        if (count := len(self.outputs.roots)) != (wanted := len(self.incoming)):
            raise AssertionError(f"{count} results require a gradient, expected {wanted}")
        return BackwardPass(self.outputs, self.given, [placed.tensor for placed in self.incoming])

    def values_verdict(self) -> Match | Mismatch:
        self.outputs.add_written({i: self.operands[i].read() for i in self.expected.written})
        return judge(self.expected, self.outputs.values)

    def verdict(self) -> Match | Mismatch:
        """Judges the values, and then the memory that the call should and should not write."""
        verdict = self.values_verdict()
        if isinstance(verdict, Mismatch) and not verdict.is_slight:
            return verdict
        problem = self._memory_problem()
        return Mismatch(problem.splitlines()[0]) if problem else verdict

    def _memory_problem(self) -> str | None:
        is_in_place = self.call.form is Form.IN_PLACE
        targets = self.operands[: len(self.outputs.results)] if is_in_place else self.outs
        for target, result in zip(targets, self.outputs.results, strict=False):
            if not identical(target.read(), fetch(result)):
                what = "the memory that was to be written"
                return difference(target.read(), result, what, exact=True)
        written = [*targets, *(self.operands[index] for index in self.expected.written)]
        for placed in written:
            if count := placed.stray_writes():
                return f"{count} elements outside the written tensor have changed"
        for kind, group in (("operand", self.operands), ("incoming gradient", self.incoming)):
            for index, placed in enumerate(group):
                if all(placed is not each for each in written) and not placed.is_untouched():
                    return f"the call changed {kind} {index}, or the memory round it"
        return None


def has_form(expected: Expected, form: Form) -> bool:
    """Whether torch lets this call be made with `out=`, or in place."""
    op, call, results = expected.op, expected.call, expected.plain.results
    if form is Form.FUNCTION or call.backward or not expected.has_values:
        return form is Form.FUNCTION
    if form is Form.OUT:
        has_scratch = len(results[: op.public_results]) < len(results)
        return op.has_out and all(map(torch.is_tensor, results)) and not has_scratch
    targets = leaves(call.args[:1]) if op.has_lists else call.args[:1]
    return (
        op.in_place is not None
        and not (op.is_view or op.reads_storage)  # they write nothing
        and 0 not in call.on_host
        and all(isinstance(x, Tensor) and 0 not in x.stride() for x in targets)
        and list(map(_kind, results)) == list(map(_kind, targets))
    )


@dataclass(frozen=True)
class Eager:
    """The executor that calls an operator as a model does. Another overrides `operator`.

    Its methods raise `RefusedError` if the operator raises, and `AssertionError` if it is wrong.
    """

    device: torch.device

    def operator(self, op: OpSpec, form: Form) -> Callable[..., Any]:
        return op.in_place if form is Form.IN_PLACE and op.in_place else op.function

    def check(self, execution: Execution) -> Match | Mismatch:
        """The verdict on a call that was made. A random one, say, has to be made again for it."""
        expected, call, verdict = execution.expected, execution.call, execution.verdict()
        if isinstance(verdict, Match) and expected.is_random:
            self._check_the_seed_replays(expected, call)
        if isinstance(verdict, Match) and call.on_host:
            # An operand on the CPU must be read at once, however late the kernel runs.
            execution = self.make(expected, call)
            for operand in (execution.operands[index].tensor for index in call.on_host):
                is_index = operand.dim() > 0  # and so must stay in range
                operand.copy_(torch.tensor(0) if is_index else poison((), operand.dtype))
            return execution.values_verdict()
        return verdict

    def make(self, expected: Expected, call: Call) -> Execution:
        return self.run(self.prepare(expected, call))

    def prepare(self, expected: Expected, call: Call) -> Execution:
        operands = [
            place(tensor, call.placement(index), CPU if index in call.on_host else self.device)
            for index, tensor in enumerate(call.tensors)
        ]
        results = expected.plain.results if call.form is Form.OUT else []
        unwritten = [~r if r.dtype is torch.bool else poison(r.shape, r.dtype) for r in results]
        outs = [place(out.contiguous(), call.outer, self.device) for out in unwritten]
        incoming = [place(sent, call.outer, self.device) for sent in expected.incoming]
        return Execution(expected, call, operands, outs, incoming)

    def run(self, execution: Execution) -> Execution:
        __tracebackhide__ = True
        args, kwargs = self._arguments(execution)
        operator = self.operator(execution.expected.op, execution.call.form)
        with coverage.watched(self.device, execution.given):
            returned = invoke(operator, *args, **kwargs)
        self._receive(execution, returned, args, kwargs)
        if execution.call.backward:
            backward_pass = execution.backward_pass()
            with coverage.watched(self.device, execution.given):
                add_gradients([backward_pass])
        return execution

    def diagnosed(self, expected: Expected, call: Call, mismatch: Mismatch) -> Mismatch | Unchecked:
        """The mismatch with what more this executor can tell, or why it is not the device's."""
        return mismatch

    def _arguments(self, execution: Execution) -> tuple[Any, dict[str, Any]]:
        expected, call = execution.expected, execution.call
        execution.given = operands = [placed.tensor for placed in execution.operands]
        for index, given in enumerate(call.tensors):
            if call.backward and given.requires_grad:
                operands[index] = operands[index].detach().requires_grad_()
        args, kwargs = call.bound(operands, self.device)
        if outs := [placed.tensor for placed in execution.outs]:
            kwargs["out"] = outs[0] if len(outs) == 1 else tuple(outs)
        elif call.form is Form.FUNCTION:
            poison_free_memory(islice(expected.plain.values.values(), 4), self.device)
        return args, kwargs

    def _receive(self, execution: Execution, returned: Any, args: Any, kwargs: Any) -> None:
        expected, call = execution.expected, execution.call
        if returned is None:
            returned = args[0] if call.form is Form.IN_PLACE else kwargs.get("out")
        self._check_kinds(expected, leaves(returned))
        execution.outputs = Outputs.of(expected.op, call, returned)

    def _check_kinds(self, expected: Expected, results: list[Any]) -> None:
        wanted, device = expected.plain.results, self.device
        if len(results) != len(wanted):
            raise AssertionError(f"there are {len(results)} results, not {len(wanted)}")
        for index, got in enumerate(results[: expected.op.public_results]):
            if _kind(got) != (kind := _kind(wanted[index])):
                raise AssertionError(f"result {index} is {_kind(got)}, expected {kind}")
            place = got.device if isinstance(got, Tensor) else device
            if (place.type, place.index or 0) != (device.type, device.index or 0):
                raise AssertionError(f"result {index} is on {place}, not on {device}")

    def _check_the_seed_replays(self, expected: Expected, call: Call) -> None:
        seed, draws = int(torch.randint(2**31, ())), []
        for _ in range(2):
            execution = self.prepare(expected, call)
            torch.default_generator.manual_seed(seed)
            current_adapter().seed(seed)
            results = self.run(execution).outputs.results[: expected.op.public_results]
            draws.append([fetch(result) for result in results if isinstance(result, Tensor)])
        assert_equal(draws[1], draws[0], "a second call with the same seed", exact=True)


@dataclass(frozen=True)
class OnTheHost(Eager):
    """Shows what the CPU does for a call. Where that is a formula, its reference stands in."""

    device: torch.device = CPU

    def operator(self, op: OpSpec, form: Form) -> Callable[..., Any]:
        return op.reference if op.has_formula and op.reference else super().operator(op, form)


def _kind(result: Any) -> str:
    if not isinstance(result, Tensor):
        return type(result).__name__
    layout = "" if result.layout is torch.strided else f" {result.layout}"
    return f"{dtype_name(result.dtype)}{list(result.shape)}{layout}"
