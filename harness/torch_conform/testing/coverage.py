"""Observes at the dispatcher which kernels a test's calls reach, and with what arguments.

It reads the kernel trace, which unlike a dispatch mode sees nested calls and changes none.
"""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

import torch
from torch._C import _profiler

from torch_conform.device import kernel_trace
from torch_conform.device.adapter import Adapter
from torch_conform.device.capabilities import dtype_name
from torch_conform.results import facts
from torch_conform.results.coverage import INVENTORY, REACHED, SIZES, Reach, refusal
from torch_conform.testing.kernel_inventory import inventory, is_custom

_MARKER = "torch-conform: watched"
_LEAST_ELEMENTS = (0, 1, 2**10, 2**16, 2**24, 2**31)  # of each of SIZES
_MOST_REPEATS = 64  # of one operator inside one call, after which it is not read
_LONGEST_TRACED_BATCH = 2**13
# They say where a result is to be, and not what.
_NOT_OPTIONS = ("device", "layout", "pin_memory")

_adapter: Adapter | None = None
_trace: kernel_trace.KernelTrace | None = None
#: For each block that was watched, what came of it. Those after the last verdict have none yet.
_outcomes: list[Reach] = []
_blocks = 0
_is_one_block = False
_has_listed = False


def allow(adapter: Adapter) -> None:
    """Lets the test that is starting be traced. `finish` must follow."""
    global _adapter
    _adapter = adapter if adapter.can_be_profiled else None


def begin() -> None:
    """Starts the trace. Only a test that makes calls to be watched pays for one."""
    global _trace
    if _adapter and not _trace:
        _trace = kernel_trace.running_or_new(_adapter.device_type)


def follow_whole_test() -> None:
    """For a test that makes and checks its calls in its own way: all of them are one block."""
    global _blocks, _is_one_block
    begin()
    if _trace:
        _blocks, _is_one_block = 1, True


@contextmanager
def watched(device: torch.device, operands: Sequence[torch.Tensor] = ()) -> Iterator[None]:
    """The calls in this block count as coverage, if they are on the device under test."""
    global _blocks
    __tracebackhide__ = True
    would_flood = device.type == "cpu" and any(map(_is_a_long_batch, operands))
    if not _trace or _is_one_block or device.type != _trace.device_type or would_flood:
        with kernel_trace.recording(device.type != "cpu"):
            yield
        return
    _blocks += 1
    with kernel_trace.recording(True), _profiler._RecordFunctionFast(_MARKER):
        yield


def _is_a_long_batch(operand: torch.Tensor) -> bool:
    """The CPU's kernels may make dozens of calls for each row of one, whose record takes 20 GB."""
    return operand.dim() > 2 and len(operand) > _LONGEST_TRACED_BATCH


@contextmanager
def judged() -> Iterator[None]:
    """For a block that makes watched calls, and raises unless their results are right."""
    __tracebackhide__ = True
    begin()
    try:
        with kernel_trace.recording(False):
            yield
    except Exception as error:
        conclude(Reach.WRONG if isinstance(error, AssertionError) else Reach.REFUSED)
        raise
    conclude(Reach.RIGHT)


def conclude(outcome: Reach) -> None:
    """Says what came of the blocks that were watched since this was last called."""
    _outcomes.extend([outcome] * (_blocks - len(_outcomes)))


def finish() -> None:
    """Ends the trace, and tells the runner what it shows."""
    global _adapter, _trace, _blocks, _is_one_block, _has_listed
    conclude(Reach.CALLED)
    trace, outcomes, is_one_block = _trace, list(_outcomes), _is_one_block
    _adapter, _trace, _blocks, _outcomes[:], _is_one_block = None, None, 0, [], False
    if trace:
        trace.stop()
        if reached := _Reader(trace).reached(outcomes, is_one_block):
            facts.record(**{REACHED: reached})
        if not _has_listed:
            facts.record(**{INVENTORY: inventory(trace.device_type)})
            _has_listed = True


class _Reader:
    """Turns a stopped trace into the words of `results/coverage.py`."""

    def __init__(self, trace: kernel_trace.KernelTrace) -> None:
        self._trace, self._kernels = trace, inventory(trace.device_type)

    def reached(self, outcomes: Sequence[Reach], is_one_block: bool) -> dict[str, str]:
        words: dict[str, set[str]] = defaultdict(set)
        blocks = [self._trace.roots] if is_one_block else self._blocks()
        for roots, outcome in zip(blocks, outcomes, strict=False):
            is_judged = outcome in (Reach.RIGHT, Reach.WRONG)
            for name, call, arguments in self._kernel_calls(roots):
                found = words[name]
                if is_judged:
                    found.update([outcome.name], self._described(name, call, arguments))
                elif outcome is Reach.PASSED:
                    found.add(outcome.name)
            # Only the call that came last can have raised.
            last = outcome is Reach.REFUSED and next(self._kernel_calls(roots, last=True), None)
            if last:
                dtypes = _dtypes(list(kernel_trace.tensors_among(last[2])))
                words[last[0]].update([outcome.name], map(refusal, dtypes[:1]))
        return {name: " ".join(sorted(found)) for name, found in words.items()}

    def _blocks(self) -> Iterator[list[Any]]:
        """The outermost calls of each watched block, with those on autograd's threads."""
        block: list[Any] = []
        end = 0
        for root in sorted(self._trace.roots, key=lambda call: call.start_time_ns):
            if root.name == _MARKER:
                yield from [block] * bool(end)
                block, end = root.children, root.end_time_ns
            elif root.start_time_ns < end:
                block.append(root)
        yield block

    def _kernel_calls(
        self, calls: list[Any], last: bool = False
    ) -> Iterator[tuple[str, Any, list[Any]]]:
        for call in calls[-1:] if last else calls:
            name = call.name
            name += f".{overload}" if (overload := getattr(call, "overload_name", "")) else ""
            if name in self._kernels or (is_custom(name) and _options(name) is not None):
                arguments = call.extra_fields.inputs
                places = {tensor.device.type for tensor in kernel_trace.tensors_among(arguments)}
                if places and self._trace.device_type not in places:
                    continue
                yield name, call, arguments
            if children := call.children:
                yield from self._kernel_calls(children if last else _without_loops(children), last)

    def _described(self, name: str, call: Any, arguments: list[Any]) -> Iterator[str]:
        tensors = list(kernel_trace.tensors_among(arguments))
        yield from _dtypes(tensors)
        shapes = {(tuple(x.sizes), tuple(x.strides)) for x in tensors}
        yield from (_layout(*shape) for shape in shapes)
        if counts := [math.prod(sizes) for sizes, _ in shapes]:
            yield SIZES[bisect.bisect(_LEAST_ELEMENTS, max(counts)) - 1]
        for index, word, default, is_list in _options(name) or ():
            value = arguments[index] if index < len(arguments) else None
            if is_list:
                lists = self._lists.get(call.correlation_id, ())
                value = lists[index] if index < len(lists) else None
                value = default if value and {*value} == {*(default or ())} else value
            if value is not None and value != default:
                yield word

    @cached_property
    def _lists(self) -> dict[int, Any]:
        """The tree of calls leaves out lists of numbers, which the flat record has."""
        events = self._trace.record.events()
        # It has none for some calls, and other events may have a call's number.
        return {each.correlation_id(): x for each in events if (x := each.concrete_inputs())}


def _without_loops(calls: list[Any]) -> list[Any]:
    """Of a kernel that is called for each row of a batch, the first calls say all there is."""
    if len(calls) <= _MOST_REPEATS:
        return calls
    counts: dict[str, Iterator[int]] = defaultdict(itertools.count)
    return [call for call in calls if next(counts[call.name]) < _MOST_REPEATS]


def _dtypes(tensors: list[Any]) -> list[str]:
    dtypes = []
    for tensor in tensors:
        try:
            dtypes.append(dtype_name(tensor.dtype))
        except ValueError:  # the wrapper of an undefined tensor has none
            continue
    return dtypes


@cache
def _options(name: str) -> list[tuple[int, str, Any, bool]] | None:
    """Each optional argument's position, word and default, and whether it is a list of numbers."""
    try:
        schema = torch._C._get_schema(*name.partition(".")[::2])
    except RuntimeError:  # one of the profiler's own labels
        return None
    options = []
    for index, argument in enumerate(schema.arguments):
        kind = str(argument.type)
        is_optional = argument.has_default_value() or kind.startswith("Optional") or kind == "bool"
        if is_optional and argument.name not in _NOT_OPTIONS:
            default = False if kind == "bool" and not argument.has_default_value() else None
            default = argument.default_value if default is None else default
            is_list = "List[int]" in kind or "List[float]" in kind
            options.append((index, f"{argument.name}=", default, is_list))
    return options


@cache
def _layout(sizes: tuple[int, ...], strides: tuple[int, ...]) -> str:
    if not sizes:
        return "0-dim"
    steps = [(stride, size) for stride, size in zip(strides, sizes, strict=False) if size > 1]
    if 0 in sizes or _is_dense(steps[::-1]):
        return "dense"
    if any(stride == 0 for stride, _ in steps):
        return "expanded"
    if not _is_dense(sorted(steps)):
        return "gaps"
    return "channels-last" if len(sizes) > 3 and strides[1] == 1 else "transposed"


def _is_dense(fastest_first: list[tuple[int, int]]) -> bool:
    sizes = [size for _, size in fastest_first]
    return all(stride == math.prod(sizes[:i]) for i, (stride, _) in enumerate(fastest_first))
