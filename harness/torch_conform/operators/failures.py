"""Turns a test's failed cases into its failure, and into facts for triage and known failures."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from torch_conform.calls import Call, Form, TensorSpec, leaves
from torch_conform.calls.schema import name_of
from torch_conform.compat import add_note
from torch_conform.device.target import current_adapter
from torch_conform.operators.traits import traits_of, traits_of_kernel
from torch_conform.ops.triton_kernels import TritonKernel
from torch_conform.oracle.expected import Expected
from torch_conform.oracle.isolation import reference_work
from torch_conform.oracle.verdict import EAGER_MODE, Judgement, Match, Mismatch
from torch_conform.results import facts
from torch_conform.results.records import SLIGHT, CaseResult, Status
from torch_conform.results.signature import signature_of
from torch_conform.results.subjects import COMPILED
from torch_conform.results.text import counted, first_line
from torch_conform.testing.outcomes import classify

_MOST_COMPARED, _MOST_SHOWN = 100, 8
_UNNAMED = "as given"
_PLUMBING = ("_to_copy", "clone", "copy", "empty", "empty_like", "ones_like", "zeros", "zeros_like")


@dataclass
class FailedCase:
    """A case whose verdict is a mismatch."""

    number: int
    name: str
    expected: Expected
    call: Call
    mismatch: Mismatch
    is_shared: bool  # torch's own CPU kernel is wrong here too

    @cached_property
    def status_and_reason(self) -> tuple[Status, str]:
        if self.mismatch.error:
            return classify(self.mismatch.error, Path(), current_adapter())
        parts = self.name, self.mismatch.diagnosis, self.mismatch.problem
        return Status.FAIL, first_line(": ".join(filter(None, parts)))

    @property
    def rank(self) -> tuple[bool, bool, bool]:
        """The port's own failures come first, and of those a wrong result before a missing one."""
        is_missing = self.status_and_reason[0] is Status.UNSUPPORTED
        return self.is_shared, self.mismatch.is_slight, is_missing

    def lines(self) -> list[str]:
        call, results = self.call, self.expected.plain.results
        if self.expected.op.is_triton:
            return list(TritonKernel(*call.args).described(call))
        outs = [result.contiguous() for result in results] if call.form is Form.OUT else []
        return [
            f"call: {call}",
            *(f"out: {TensorSpec.of(out, call.outer)}" for out in outs),
            *(f"incoming gradient: {TensorSpec.of(x, call.outer)}" for x in self.expected.incoming),
            *[self.mismatch.diagnosis] * bool(self.mismatch.error and self.mismatch.diagnosis),
            *["torch's own CPU kernel is wrong here too"] * self.is_shared,
        ]


def raise_the_first(
    failed: list[FailedCase], tried: Sequence[tuple[str, Call, Judgement]]
) -> NoReturn:
    __tracebackhide__ = True
    first, *others = failed = sorted(failed, key=lambda case: case.rank)
    before = tried[max(first.number - _MOST_COMPARED, 0) : first.number]
    passed = [call for _, call, verdict in before if isinstance(verdict, Match)]
    traits, harmless = _traits(failed, passed)
    if first.mismatch.stage not in ("", EAGER_MODE):
        # So that triage keeps the compiler's defects apart from the kernels'.
        traits = [*(f"{COMPILED} and {trait}" for trait in traits), COMPILED]
        harmless = [f"{COMPILED} and {trait}" for trait in harmless]
    facts.record(
        failed_cases=_records(failed, [name for name, _, _ in tried]),
        traits=traits,
        harmless_traits=harmless,
        kernels=sorted(_kernels(first.expected).difference(_PLUMBING)),
    )
    facts.record_times_the_bound(first.mismatch.times_the_bound)
    if first.mismatch.stage:
        facts.record(stage=first.mismatch.stage, diagnosis=first.mismatch.diagnosis)
    lines = first.lines() + [f"{counted(len(others), 'other case')} failed too:"] * bool(others)
    lines += [f"  {case.status_and_reason[1]}" for case in others[:_MOST_SHOWN]]
    if error := first.mismatch.error:
        add_note(error, "\n".join([f"case: {first.name}", *lines]))
        raise error
    raise AssertionError("\n".join([first.status_and_reason[1], *lines]))


def _traits(failed: list[FailedCase], passed: list[Call]) -> tuple[list[str], list[str]]:
    """Those that may be the trigger, and those that a case had and passed."""
    first, op = failed[0], failed[0].expected.op
    read = traits_of_kernel if op.is_triton else traits_of
    if op.is_triton or first.mismatch.stage:  # one such test has every kind of input
        each = [read(case.call) for case in failed]
        traits = [trait for trait in each[0] if all(trait in others for others in each)]
    else:
        traits = traits_of(first.call, first.mismatch.wrong if op.domains else None)
    return traits, sorted({trait for call in passed for trait in read(call)})


def _records(failed: list[FailedCase], names: list[str]) -> list[dict[str, Any]]:
    """A case stands for all whose names differ only in numbers if half of those fail.

    One that loses digits stands for all that do, since which those are depends on the seed.
    """
    tried = Counter(map(signature_of, names))
    failing = Counter(signature_of(case.name) for case in failed)
    records = []
    for case in failed:
        name, alike = case.name or _UNNAMED, signature_of(case.name)
        pattern = alike if case.name and 2 * failing[alike] >= tried[alike] else name
        pattern = f"*{SLIGHT}" if case.mismatch.is_slight else pattern
        outcome = *case.status_and_reason, case.mismatch.is_slight, case.is_shared
        records.append(CaseResult(case.number, name, pattern, *outcome))
    return [record._asdict() for record in records]


@reference_work
def _kernels(expected: Expected) -> set[str]:
    """The names of the ATen kernels that the bare operator and its backward pass call."""
    call, names = expected.call, set[str]()
    if expected.op.is_triton:
        return names

    class KernelNames(TorchDispatchMode):
        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            names.update(() if func.is_view else [name_of(func)])
            return func(*args, **(kwargs or {}))

    args, kwargs = call.bound(expected.operand(t, t.dtype) for t in call.tensors)
    with KernelNames(), suppress(Exception):  # type: ignore[no-untyped-call]
        results = leaves(expected.op.function(*args, **kwargs))
        if roots := [r for r in results if isinstance(r, Tensor) and r.requires_grad]:
            torch.autograd.backward(roots, [torch.ones_like(root) for root in roots])
    return names
