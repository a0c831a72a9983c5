"""The verdicts on one test's cases, and the test's result that follows from them."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest
from torch import Tensor

from torch_conform.calls import CPU, Call, Form, UncheckableError
from torch_conform.calls.serialization import to_json
from torch_conform.cases.source import CallSource
from torch_conform.compat import add_note
from torch_conform.device import kernel_trace
from torch_conform.device.capabilities import DTYPES, dtype_name
from torch_conform.device.target import current_adapter, current_target
from torch_conform.execute.eager import Eager, Execution, OnTheHost, has_form
from torch_conform.operators.failures import FailedCase, raise_the_first
from torch_conform.oracle.expected import Expected
from torch_conform.oracle.isolation import BrokenReferenceError, reference_work
from torch_conform.oracle.outputs import RefusedError
from torch_conform.oracle.verdict import Judgement, Match, Mismatch, Unchecked
from torch_conform.results import facts
from torch_conform.results.coverage import Reach
from torch_conform.results.records import CASES_VARIABLE
from torch_conform.results.signature import signature_of
from torch_conform.results.text import describe, first_line
from torch_conform.testing import coverage
from torch_conform.testing.outcomes import refuses_a_dtype

_DOES_NOT_APPLY = Unchecked("this kind of input does not apply to the operator")


class Scorecard:
    """Tries a test's cases on the device. The test passes if one matches, and none fails."""

    def __init__(self, source: CallSource, executor: Eager) -> None:
        self.source, self.executor = source, executor
        self._tried: list[tuple[str, Call, Judgement]] = []
        self.failed: list[FailedCase] = []
        self._unchecked: list[Unchecked] = []
        self._our_fault: BrokenReferenceError | None = None
        self._is_device_usable = True

    def __call__(self, check: "Check", calls: Iterable[Call]) -> None:
        """Runs the whole test."""
        __tracebackhide__ = True
        with self.scoring():
            check(self, filter(None, map(self.reference, calls)))

    @contextmanager
    def scoring(self) -> Iterator[None]:
        """The block tries the test's cases. Its end raises, or skips, unless the test passes."""
        __tracebackhide__ = True
        if not self.source.op.is_triton:  # which calls none of ATen's kernels
            coverage.begin()
        with kernel_trace.recording(False):  # but for the operator's own calls
            try:
                yield
            except BrokenReferenceError as error:
                self._our_fault = error
            matched = sum(isinstance(verdict, Match) for *_, verdict in self._tried)
            facts.record_cases(matched, Counter(each.reason for each in self._unchecked))
            if self.failed:
                raise_the_first(self.failed, self._tried)
        if self._our_fault:
            raise self._our_fault
        if not matched:
            why = next(iter(self._unchecked), _DOES_NOT_APPLY)
            pytest.skip(": ".join(filter(None, (why.reason, why.detail))))

    @property
    def not_matched(self) -> int:
        """How many of the cases that were tried have failed, or could not be judged."""
        return sum(not isinstance(verdict, Match) for *_, verdict in self._tried)

    def reference(self, call: Call) -> Expected | None:
        """None if there is none. That is counted, unless the call was a guess and is invalid."""
        try:
            expected = Expected(self.source.op, self._completed(call))
            _require_dtypes(expected)
        except UncheckableError as error:
            detail = first_line(describe(error.__cause__)) if error.__cause__ else ""
            if not (call.is_guess and isinstance(error, RefusedError)):
                self.leave_unchecked(str(error), detail)
        except BrokenReferenceError as error:
            add_note(error, f"call: {call}")
            self._our_fault = error
            self.leave_unchecked("the reference failed")
        else:
            return expected
        return None

    def _completed(self, call: Call) -> Call:
        """No device has seen the call yet, so an error here is not a device's."""
        try:
            return self.source.completed(call)
        except UncheckableError:
            raise
        except Exception as error:
            raise BrokenReferenceError(f"adjusting the call raised: {error!r}") from error

    def leave_unchecked(self, reason: str, detail: str = "") -> None:
        self._unchecked.append(Unchecked(reason, detail))

    def try_call(self, expected: Expected, **arrangement: Any) -> Execution | None:
        """Makes the call in this form and these placements, if it has them. None unless right."""
        op, made = expected.op, list[Execution]()
        if not has_form(expected, arrangement.get("form", Form.FUNCTION)):
            return None
        call = replace(expected.call, **arrangement)
        if call.form is Form.OUT and op.out_is_broken and op.out_is_broken(call):
            self._unchecked.append(Unchecked("code that every device shares never writes to out="))
            return None

        def check() -> Judgement:
            made.append(self.executor.make(expected, call))
            return self.executor.check(made[0])

        return made[0] if self.try_case(expected, call, check) else None

    def try_case(
        self, expected: Expected, call: Call, check: Callable[[], Judgement], note: str = ""
    ) -> bool:
        """Enters the verdict of `check`, which makes this call. Returns whether it is a match."""
        if not self._is_device_usable:
            self._unchecked.append(Unchecked("an earlier case left the device unusable"))
            return False
        name, number = ", ".join(filter(None, (call.name, note))), len(self._tried)
        _save(call, number)
        verdict = verdict_of(check)
        coverage.conclude(_reach(expected, verdict))
        if isinstance(verdict, Mismatch):
            on_cpu = _on_the_cpu(expected, call)
            coverage.conclude(Reach.CALLED)
            verdict = self._excuse(verdict, on_cpu, call) or verdict
            if isinstance(verdict, Mismatch) and self._is_device_usable:
                verdict = self.executor.diagnosed(expected, call, verdict)
                coverage.conclude(Reach.CALLED)
            if isinstance(verdict, Mismatch):
                is_shared = self.executor.device != CPU and _is_as_bad(on_cpu, verdict)
                self.failed.append(FailedCase(number, name, expected, call, verdict, is_shared))
        if isinstance(verdict, Unchecked):
            self._unchecked.append(verdict)
        for remark in verdict.remarks if isinstance(verdict, Match) else ():
            facts.label(remark)
        self._tried.append((name, call, verdict))
        return isinstance(verdict, Match)

    def _excuse(self, mismatch: Mismatch, on_cpu: Judgement, call: Call) -> Unchecked | None:
        """Why the device may raise this error, if it may."""
        op, dtype, error = self.source.op, self.source.dtype, mismatch.error
        if error is None:
            return None
        is_missing = isinstance(error, NotImplementedError)
        usual = op.usual_backward_dtypes if call.backward else op.usual_dtypes
        if not is_missing and current_target().health_problem():
            self._is_device_usable = False
        elif op.declines and re.search(op.declines, str(error)):
            return Unchecked(
                f"the device declines the call: {signature_of(first_line(str(error)))}"
            )
        elif isinstance(on_cpu, Mismatch) and on_cpu.error:
            return Unchecked("the CPU raises too in this layout or form")
        elif is_missing and call.form is Form.OUT and op.out_is_optional:
            return Unchecked("the device refuses out= here, as CUDA does")
        elif not op.usual_dtypes and op.is_direct and refuses_a_dtype(error, current_adapter()):
            return Unchecked("the device lacks this kernel, which torch can do without")
        elif dtype not in usual and refuses_a_dtype(error, current_adapter()):
            return Unchecked(f"the device refuses {dtype_name(dtype)} here, as CUDA does")
        return None


#: Tries each call in all the ways that a kind of test has, and enters those on the scorecard.
Check = Callable[[Scorecard, Iterable[Expected]], None]


def verdict_of(check: Callable[[], Judgement]) -> Judgement:
    """What the check returns or, if it raises, the mismatch that this stands for."""
    try:
        return check()
    except AssertionError as error:
        return Mismatch(str(error).partition("\n")[0])
    except Exception as error:
        raised = error.__cause__ if isinstance(error, RefusedError) else error
        assert isinstance(raised, Exception)
        return Mismatch(describe(raised), error=raised)


def _reach(expected: Expected, verdict: Judgement) -> Reach:
    """A random call's values are not judged here. An allocation has none but its shape."""
    if isinstance(verdict, Mismatch):
        return Reach.REFUSED if verdict.error else Reach.WRONG
    return Reach.RIGHT if isinstance(verdict, Match) and not expected.is_random else Reach.CALLED


@reference_work
def _on_the_cpu(expected: Expected, call: Call) -> Judgement:
    """What torch's own CPU kernel does for the call. Only the kernel's own error is a refusal."""
    try:
        return OnTheHost().make(expected, call).verdict()
    except RefusedError as error:
        return Mismatch("", error=error)
    except AssertionError as error:
        return Mismatch(str(error))
    except Exception as error:
        raise BrokenReferenceError(f"the reference raised: {error!r}") from error


def _is_as_bad(on_cpu: Judgement, mismatch: Mismatch) -> bool:
    if not isinstance(on_cpu, Mismatch) or on_cpu.error or mismatch.error:
        return False
    return mismatch.is_slight or not on_cpu.is_slight


def _require_dtypes(expected: Expected) -> None:
    values = [*expected.call.tensors, *expected.plain.results[: expected.op.public_results]]
    for dtype in {value.dtype for value in values if isinstance(value, Tensor)}:
        name = dtype_name(dtype)
        why = current_target().why_not(name) if dtype in DTYPES else "torch calls it experimental"
        if why:
            raise UncheckableError(f"needs {name}: {why}")


def _save(call: Call, number: int) -> None:
    """For `repro`. A case is saved before it is tried, so that a crash leaves it too."""
    if folder := os.environ.get(CASES_VARIABLE):
        (file := Path(folder, f"{number:06}.json")).touch()
        with suppress(TypeError):  # an argument is a function, say, and the file stays empty
            file.write_text(to_json(call), encoding="utf-8")
