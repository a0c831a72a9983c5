"""A recording as tests. Each makes one call on new values, and has its kernels judged."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import psutil
import pytest
import torch
from torch import Tensor

from torch_conform.calls import CPU, Placement, is_inexact, leaves, map_leaves
from torch_conform.calls.schema import (
    Arguments,
    Overload,
    argument_names,
    by_name,
    computation_named,
    name_of,
)
from torch_conform.device.capabilities import dtype_name
from torch_conform.device.target import current_target
from torch_conform.errors import UsageError
from torch_conform.execute.memory import place
from torch_conform.oracle.isolation import BrokenReferenceError, reference_work
from torch_conform.recording import arguments, valid_inputs
from torch_conform.recording.arguments import Operand, Place
from torch_conform.recording.portable import is_one_makers, portable
from torch_conform.replay.blocks import SizeLimits
from torch_conform.replay.check import intercepted
from torch_conform.results import facts, recordings
from torch_conform.results.recordings import RecordedCall
from torch_conform.results.text import describe, first_line
from torch_conform.testing.marks import requires

_LIMITS = SizeLimits(whole=2**22, most=2**25)
# The host holds an operand, and a result, about this many times while it is checked.
_COPIES = 7
_SMALL = 2**28  # bytes: a larger call runs alone


class RecordingFile(pytest.File):
    """A test's id comes from its call's operator and arguments, and not from its count."""

    def collect(self) -> Iterator[pytest.Item]:
        counts: Counter[str] = Counter()
        distinct: dict[str, RecordedCall] = {}
        for call in recordings.read(self.path):
            counts[call.identity] += call.count
            distinct.setdefault(call.identity, call)
        for identity, call in distinct.items():
            try:
                yield self._test(call, counts[identity])
            except (ValueError, RecursionError) as error:
                raise UsageError(f"{self.path}, line {call.line}: {error}") from None

    def _test(self, call: RecordedCall, count: int) -> pytest.Item:
        given = {name: arguments.read(value) for name, value in call.args.items()}
        operands = [leaf for leaf in leaves(given) if isinstance(leaf, Operand)]
        dtypes = [operand.spec.dtype for operand in operands]
        dtypes += [leaf for leaf in leaves(given) if isinstance(leaf, torch.dtype)]
        size = sum(operand.nbytes for operand in operands) + call.result_bytes
        op = call.op.rpartition(".")[0]
        shown = [dtype_name(each) for each in [*filter(is_inexact, dtypes), *dtypes][:1]]
        name = f"test_recorded[{'-'.join([op, *shown, digest_of(call)])}]"
        item = pytest.Function.from_parent(
            self, name=name, callobj=partial(_replay, call, given, size)
        )
        item.add_marker(pytest.mark.conform_op(op.replace(".", "::")))
        item.add_marker(pytest.mark.conform_parameters(dtypes=tuple(dict.fromkeys(dtypes))))
        item.add_marker(pytest.mark.conform_calls(count))
        if size > _SMALL:
            item.add_marker(requires(memory_gb=round(2 * size / 2**30, 1)))
        return item


def digest_of(call: RecordedCall) -> str:
    """What its test's id ends in."""
    return hashlib.sha256(call.identity.encode()).hexdigest()[:8]


def _replay(call: RecordedCall, given: Arguments, size: int) -> None:
    __tracebackhide__ = True
    overload, device = _overload(call, given), current_target().device
    if _COPIES * size > psutil.virtual_memory().available:
        pytest.skip("the host has too little free memory to check it")
    function, ready, on_host = prepared(overload, given)
    placed = _on(device, ready, on_host)
    try:
        with intercepted(device.type, _LIMITS) as tally:
            function(**placed)
    except AssertionError:
        raise
    except Exception as error:
        _excuse(name_of(overload), error, lambda: function(**_on(CPU, ready, on_host)))
        raise
    for _, remark in tally.qualified:
        facts.label(remark)
    for _, reason in tally.unchecked:
        pytest.skip(f"it ran, but was not checked: {reason}")


def _overload(call: RecordedCall, given: Arguments) -> Overload:
    """Skips the test unless the call is of one of ATen's kernels, as this torch has it."""
    try:
        overload = computation_named(call.op)
    except KeyError as refusal:
        pytest.skip(refusal.args[0])
    if call.left_out:
        pytest.skip(f"it was not recorded: {first_line(call.left_out)}")
    needed = {a.name for a in overload._schema.arguments if not a.has_default_value()}
    if not needed <= given.keys() <= {*argument_names(overload)}:
        pytest.skip(f"in torch {torch.__version__} it has other arguments")
    return overload


@reference_work
def prepared(
    overload: Overload, given: Arguments
) -> tuple[Callable[..., Any], Arguments, set[int]]:
    """What to call, its arguments on the CPU, and the ids of the tensors that are to stay there."""
    on_host = set()

    def made(leaf: Any) -> Any:
        if not isinstance(leaf, Operand):
            return leaf
        tensor = leaf.made()
        on_host.update([id(tensor)] * leaf.is_on_host)
        return tensor

    try:
        kernel, function, ready = portable(overload, by_name(overload, (), map_leaves(made, given)))
        valid_inputs.mend(kernel, ready)
    except Exception as error:
        raise BrokenReferenceError(f"no valid inputs could be made: {describe(error)}") from error
    return function, ready, on_host


def _on(device: torch.device, ready: Arguments, on_host: set[int]) -> Arguments:
    def moved(leaf: Any) -> Any:
        if isinstance(leaf, Place):
            return CPU if leaf.is_host else device
        if not isinstance(leaf, Tensor) or id(leaf) in on_host:
            return leaf
        return place(leaf, Placement.AS_GIVEN, device).tensor

    return {name: map_leaves(moved, value) for name, value in ready.items()}


def _excuse(name: str, error: Exception, on_the_cpu: Callable[[], Any]) -> None:
    """Skips the test if the error says nothing against the device."""
    if isinstance(error, NotImplementedError):
        if is_one_makers(name):
            pytest.skip("it is one maker's kernel, and this device would be given another")
    elif not current_target().health_problem():
        try:
            reference_work(on_the_cpu)()
        except Exception as refusal:
            pytest.skip(f"the CPU refuses it too: {first_line(describe(refusal))}")
