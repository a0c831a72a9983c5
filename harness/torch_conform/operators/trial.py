"""Runs one call on the device, and watches everything that it returns and touches."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torch_conform.compat import add_note
from torch_conform.device import kernel_trace
from torch_conform.device.capabilities import DTYPES, dtype_name
from torch_conform.device.target import current_adapter, current_target
from torch_conform.operators import judges, trail
from torch_conform.operators.arrangement import PLAINLY, Arrangement, Case, Form
from torch_conform.operators.calls import Call, leaves
from torch_conform.operators.catalog import Operator
from torch_conform.operators.expected import Expected, NotApplicableError, Outcome, without_onednn
from torch_conform.operators.memory import (
    CPU,
    Placed,
    Placement,
    fetch,
    place,
    poison,
    poison_free_memory,
)
from torch_conform.operators.values import is_inexact
from torch_conform.oracle.compare import agree, assert_equal, difference, identical, wrong_elements
from torch_conform.oracle.inputs import describe_tensor
from torch_conform.oracle.isolation import reference_work
from torch_conform.oracle.rounding import widened
from torch_conform.results import facts

_FEWEST = 16  # elements, for a mean error to say anything
_SLIGHT = 2**-6  # of an element and a typical one: more than TF32 loses, less than a wrong index


class ImprecisionError(AssertionError):
    """A result is outside its bound, but nearly right."""


class InheritedError(AssertionError):
    """A result is wrong, and so is that of torch's own CPU kernel for the same call."""


_VERDICTS = (AssertionError, ImprecisionError, InheritedError)


@dataclass
class Run:
    arrangement: Arrangement
    operands: list[Placed]
    outs: list[Placed]
    incoming: list[Placed]
    outcome: Outcome = field(init=False)


class Trial:
    """One call, which can be tried in many arrangements against one reference."""

    def __init__(self, op: Operator, call: Call, backward: bool, device: torch.device) -> None:
        self.op, self.call, self.backward, self.device = op, call, backward, device
        self.expected = Expected(op, call, backward)
        for tensor in (*call.tensors, *self.expected.plain.results):
            if isinstance(tensor, Tensor) and (why := _why_not(tensor.dtype)):
                raise NotApplicableError(f"needs {dtype_name(tensor.dtype)}: {why}")
        self._accepted: dict[int, Tensor] = {}
        self._wrong: Tensor | None = None  # which elements, if the operator is elementwise

    def allows(self, form: Form) -> bool:
        results, tensors = self.expected.plain.results, self.call.tensors
        if form is Form.FUNCTION:
            return True
        if self.backward or not self.expected.has_values:
            return False
        if form is Form.OUT:
            has_out = self.op.has_out and self.op.name not in judges.OUT_IS_BROKEN_IN_TORCH
            return has_out and self.expected.count == sum(map(torch.is_tensor, results))
        return (
            self.op.in_place is not None
            and self.op.name not in judges.VIEWS | judges.READ_STORAGE  # they write nothing
            and self.call.args[0] is next(iter(tensors), None)
            and 0 not in self.call.on_host
            and 0 not in tensors[0].stride()
            and [(r.shape, r.dtype) for r in results] == [(tensors[0].shape, tensors[0].dtype)]
        )

    def check(self, arrangement: Arrangement = PLAINLY) -> Run | None:
        """Returns None where torch has no such arrangement of this call, or gets it wrong too."""
        __tracebackhide__ = True
        if not self.allows(arrangement.form):
            return None
        run, is_inherited = self.prepare(arrangement, self.device), False
        with self.blamed(run):
            try:
                self.execute(run, self.device)
            except Exception:
                if self._cpu_refuses(arrangement):
                    if self.device == CPU:
                        facts.label("a layout or a form raised, and the CPU is its own reference")
                    return None
                raise
            try:
                self.judge(run)
            except AssertionError as error:
                if is_inherited := type(error) is AssertionError and self._cpu_errs(arrangement):
                    raise InheritedError(*error.args) from None
                raise
            if self.expected.is_random:
                self._check_replay(arrangement)
            if self.call.on_host:
                self._check_host_operands_are_read_at_once(arrangement)
        return None if is_inherited else run

    def prepare(self, arrangement: Arrangement, device: torch.device) -> Run:
        operands = [
            place(
                tensor,
                arrangement.operands.get(index, Placement.AS_GIVEN),
                CPU if index in self.call.on_host else device,
            )
            for index, tensor in enumerate(self.call.tensors)
        ]
        results = self.expected.plain.results if arrangement.form is Form.OUT else []
        outs = [~r if r.dtype is torch.bool else poison(r.shape, r.dtype) for r in results]
        return Run(
            arrangement,
            operands,
            [place(out.contiguous(), arrangement.outer, device) for out in outs],
            [place(sent, arrangement.outer, device) for sent in self.expected.incoming],
        )

    def execute(self, run: Run, device: torch.device) -> None:
        __tracebackhide__ = True
        operands = [
            placed.tensor.detach().requires_grad_()
            if self.backward and given.requires_grad
            else placed.tensor
            for placed, given in zip(run.operands, self.call.tensors, strict=True)
        ]
        bound = self.call.with_tensors(operands).mapped(lambda x: device if _is_cpu(x) else x)
        function, kwargs = self.op.function, bound.kwargs
        if run.arrangement.form is Form.OUT:
            outs = [placed.tensor for placed in run.outs]
            kwargs = {**kwargs, "out": outs[0] if len(outs) == 1 else tuple(outs)}
        elif run.arrangement.form is Form.IN_PLACE and self.op.in_place:
            function = self.op.in_place
        else:
            poison_free_memory(self.expected.values[:4], device)
        with kernel_trace.recording(device != CPU):
            returned = function(*bound.args, **kwargs)
        returned = kwargs.get("out") if returned is None else returned
        if device is self.device:
            self._check_kinds(leaves(returned))
        run.outcome = self.expected.finish(self.call, operands, returned)
        if self.backward:
            with kernel_trace.recording(device != CPU):
                self.expected.add_gradients(run.outcome, operands, [p.tensor for p in run.incoming])

    def judge(self, run: Run) -> None:
        __tracebackhide__ = True
        written = [run.operands[index] for index in self.expected.written]
        targets = run.operands[:1] if run.arrangement.form is Form.IN_PLACE else run.outs
        self.check_values([*run.outcome.values, *(placed.read() for placed in written)])
        for target, result in zip(targets, run.outcome.results, strict=False):
            if not identical(target.read(), fetch(result)):
                assert_equal(target.read(), result, "the memory that was to be written", exact=True)
        for placed in (*targets, *written):
            if count := placed.stray_writes():
                raise AssertionError(f"{count} elements outside the written tensor have changed")
        changeable = [id(placed) for placed in (*targets, *written)]
        for kind, group in (("operand", run.operands), ("incoming gradient", run.incoming)):
            for index, placed in enumerate(group):
                if id(placed) not in changeable and not placed.is_untouched():
                    raise AssertionError(f"the call changed {kind} {index}, or the memory round it")

    def check_values(self, values: list[Tensor]) -> None:
        __tracebackhide__ = True
        for index, value in enumerate(values if self.expected.has_values else ()):
            actual = fetch(value)
            if self.op.name in judges.SIGN_THEIR_ZEROS and actual.is_floating_point():
                self._check_zeros(actual, index)
            if index in self._accepted and identical(actual, self._accepted[index]):
                continue
            self._check_value(index, actual)
            self._accepted[index] = actual.clone()

    def _check_value(self, index: int, actual: Tensor) -> None:
        __tracebackhide__ = True
        plain, label = self.expected.values[index], self.expected.labels[index]
        if self.expected.estimate is None:
            if not identical(actual, fetch(plain)):
                assert_equal(actual, plain, label, exact=True)
            return
        if facts.wants_errors() and actual.is_floating_point() and actual.numel() >= _FEWEST:
            facts.record_error(_mean_ulps(actual, self.expected.estimate.values[index]))
        is_slight = partial(_is_slightly_off, actual, self.expected.estimate.values[index])
        if trail.held() and is_slight():
            return
        wanted = self.expected.estimate.reference(index, actual, plain.dtype)
        problem, bounds = difference(actual, wanted), current_adapter().looser_bounds
        entry = bounds.get(f"{self.op.name}:{dtype_name(plain.dtype)}", bounds.get(self.op.name))
        if problem and entry:
            factor, reason = entry
            problem = difference(actual, wanted := replace(wanted, bound=wanted.bound * factor))
            facts.label(f"{self.op.name} needed its bound loosened {factor:g} times: {reason}")
        if problem:
            self._wrong = wrong_elements(actual, wanted) if self.op.domains else None
            if is_slight():
                raise ImprecisionError(f"{label} loses digits: {problem}")
            raise AssertionError(f"{label}: {problem}")

    def _check_zeros(self, actual: Tensor, index: int) -> None:
        __tracebackhide__ = True
        plain = self.expected.values[index]
        if not self.backward and actual.shape == plain.shape:
            zeros = (actual == 0) & (plain == 0)
            assert_equal(actual.signbit() & zeros, plain.signbit() & zeros, "the signs of zeros")

    def _check_kinds(self, results: list[Any]) -> None:
        __tracebackhide__ = True
        wanted = self.expected.plain.results
        if len(results) != self.expected.count:
            raise AssertionError(f"there are {len(results)} results, not {self.expected.count}")
        for index, (got, plain) in enumerate(zip(results, wanted, strict=False)):
            if _kind(got) != _kind(plain):
                raise AssertionError(f"result {index} is {_kind(got)}, expected {_kind(plain)}")
            if isinstance(got, Tensor) and not _is_on(got, self.device):
                raise AssertionError(f"result {index} is on {got.device}, not on {self.device}")

    def _check_replay(self, arrangement: Arrangement) -> None:
        __tracebackhide__ = True
        seed, draws = int(torch.randint(2**31, ())), []
        for _ in range(2):
            run = self.prepare(arrangement, self.device)
            torch.default_generator.manual_seed(seed)
            current_adapter().seed(seed)
            self.execute(run, self.device)
            draws.append([fetch(r) for r in run.outcome.results if isinstance(r, Tensor)])
        assert_equal(draws[1], draws[0], "a second call with the same seed", exact=True)

    def _check_host_operands_are_read_at_once(self, arrangement: Arrangement) -> None:
        __tracebackhide__ = True
        self.execute(run := self.prepare(arrangement, self.device), self.device)
        for index in self.call.on_host:
            operand = run.operands[index].tensor
            operand.copy_(poison(operand.shape, operand.dtype))
        self.check_values(run.outcome.values)

    @reference_work
    @without_onednn()
    def _cpu_refuses(self, arrangement: Arrangement) -> bool:
        try:
            self.execute(self.prepare(arrangement, CPU), CPU)
        except Exception:
            return True
        return False

    @reference_work
    @without_onednn()
    def _cpu_errs(self, arrangement: Arrangement) -> bool:
        if self.device == CPU or self._cpu_refuses(arrangement):
            return False
        wrong = self._wrong
        self.execute(run := self.prepare(arrangement, CPU), CPU)
        try:
            self.judge(run)
        except AssertionError as error:
            self._wrong = wrong
            return type(error) is AssertionError
        return False

    @contextmanager
    def blamed(self, run: Run, note: str = "") -> Iterator[None]:
        """Adds the exact call to whatever goes wrong. The lesser failures are held for the end."""
        __tracebackhide__ = True
        trail.enter(Case(self.op.name, self.call, run.arrangement, self.backward))
        try:
            yield
        except Exception as error:
            if isinstance(error, InheritedError) and isinstance(trail.held(), InheritedError):
                return
            trail.record_failure(self.expected.call_again, self._wrong)
            placed = self.call.with_tensors(operand.tensor for operand in run.operands)
            lines = [f"call: {self.op.name}({placed})"]
            lines += [f"out: {describe_tensor(out.tensor)}" for out in run.outs]
            lines += [f"incoming gradient: {describe_tensor(g.tensor)}" for g in run.incoming]
            if isinstance(error, InheritedError):
                lines += ["torch's own CPU kernel is wrong here too"]
            case = ", ".join(filter(None, (self.call.note, str(run.arrangement), note)))
            if isinstance(error, AssertionError) and type(error) in _VERDICTS:
                first = str(error).partition("\n")[0]
                blame = type(error)("\n".join([f"{case}: {first}" if case else first, *lines]))
                if type(error) is AssertionError:
                    raise blame from None
                return trail.hold(blame)
            add_note(error, "\n".join([f"case: {case}", *lines]))
            raise


def _is_slightly_off(actual: Tensor, true_value: Tensor) -> bool:
    if actual.shape != true_value.shape or not is_inexact(actual.dtype):
        return False
    got, size = widened(actual), true_value.abs().nan_to_num(0.0, 0.0)
    is_near = (got - true_value).abs() <= _SLIGHT * (size + size.flatten().median())
    return bool((is_near | agree(got, true_value)).all())


def _mean_ulps(actual: Tensor, true_value: Tensor) -> float:
    if actual.shape != true_value.shape:
        return 0.0
    got, value = actual.flatten()[:1024], true_value.flatten()[:1024]
    ulps = (got - value).abs() / (value.abs() * torch.finfo(actual.dtype).eps)
    # One element that cancels must not speak for all.
    return float(ulps.nan_to_num(0.0).clamp(max=8).mean())


def _why_not(dtype: torch.dtype) -> str | None:
    if dtype not in DTYPES:
        return "torch calls it experimental"
    return current_target().why_not(dtype_name(dtype))


def _is_cpu(value: Any) -> bool:
    return isinstance(value, str | torch.device) and str(value) == "cpu"


def _is_on(tensor: Tensor, device: torch.device) -> bool:
    return (tensor.device.type, tensor.device.index or 0) == (device.type, device.index or 0)


def _kind(result: Any) -> str:
    if isinstance(result, Tensor):
        return f"{dtype_name(result.dtype)}{list(result.shape)}"
    return type(result).__name__
