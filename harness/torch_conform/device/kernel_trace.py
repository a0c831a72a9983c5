"""Finds fallbacks by what they do: inside an operator, data leaves the device for a CPU kernel.

torch's profiler records the nested calls. Unlike a dispatch mode it changes nothing that runs,
and it sees a fallback each time, whether or not the back end says anything.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
import torch.autograd.profiler_legacy
from torch._C import _autograd, _profiler

_COPIES = frozenset(("to", "to_copy", "copy", "copy_from", "to_cpu", "contiguous"))
_MAKERS = ("aten::empty", "aten::new_empty", "aten::to")
_STARTERS = ("_prepare_profiler", "_enable_profiler", "_enable_profiler_legacy")

_running: "KernelTrace | None" = None
_is_recording = True


@dataclass
class Findings:
    """What a trace shows of each operator, with the dtypes of its operands on the device."""

    #: It downloaded an operand and called its own CPU kernel, or torch's `cpu_fallback`.
    fallbacks: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    #: It downloaded something and uploaded something, which a kernel may also do for its sizes.
    round_trips: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    #: Every combination of dtypes in which each operator was called on the device.
    calls: dict[str, set[frozenset[str]]] = field(default_factory=lambda: defaultdict(set))
    #: Whether a CPU kernel ran on the device's own memory, so that no download would betray it.
    shares_memory: bool = False
    calls_on_device: int = 0
    #: Whether the program made a tensor, and the trace does not show where.
    has_unplaced_tensors: bool = False


class KernelTrace:
    """Records the operators that this thread and autograd's call, from now until `finish`."""

    def __init__(self, device_type: str) -> None:
        self.device_type = device_type
        self.findings = Findings()
        #: Once it has stopped: the outermost calls, each with those that it made, and the record.
        self.roots: list[Any] = []
        self.record: Any = None
        self._unexamined: list[Any] = []
        _set_up()
        self._start()

    @property
    def is_running(self) -> bool:
        return _running is self

    def _start(self) -> None:
        global _running
        self.is_paused = False
        options: dict[str, Any] = dict.fromkeys(("profile_memory", "with_stack"), False)
        config = _profiler.ProfilerConfig(
            _profiler.ProfilerState.KINETO,
            report_input_shapes=True,
            with_flops=False,
            with_modules=False,
            experimental_config=_profiler._ExperimentalConfig(capture_overload_names=True),
            **options,
        )
        activities = {_profiler.ProfilerActivity.CPU}
        _autograd._prepare_profiler(config, activities)
        _autograd._enable_profiler(config, activities, {_profiler.RecordScope.FUNCTION})  # type: ignore[call-arg]
        _running = self

    def stop(self) -> None:
        global _running
        if _running is self:
            _running = None
            if self.is_paused:
                _autograd._enable_record_function(True)
            self.record = _autograd._disable_profiler()
            self.roots = self._unexamined = self.record.experimental_event_tree()

    def pause(self) -> None:
        """Records no further call. Unlike `stop`, it is safe while an operator is running.

        Autograd puts the thread's state back after each step, so a pause within one ends with it.
        """
        if self.is_running:
            self.is_paused = True
            _autograd._enable_record_function(False)

    def restart(self) -> None:
        """Keeps the findings so far, but drops the calls, which hold weak references to tensors."""
        self.finish()
        self.roots, self.record = [], None
        self._start()

    def finish(self) -> Findings:
        self.stop()
        roots, self._unexamined = self._unexamined, []
        for root in roots:
            self.findings.has_unplaced_tensors |= root.name.startswith(_MAKERS)
            self._examine(root, self.findings)
        return self.findings

    def _examine(self, call: Any, findings: Findings) -> None:
        children, dtypes = call.children, self._dtypes_on_device(call)
        if dtypes:
            findings.calls[call.name].add(dtypes)
            findings.calls_on_device += 1
        if dtypes and children and _stem(call.name) not in _COPIES:
            names = [_stem(child.name) for child in children]
            copies = [c for c, name in zip(children, names, strict=True) if name in _COPIES]
            destinations = {place for copy in copies for place in self._destinations(copy)}
            repeats = [
                child
                for child, name in zip(children, names, strict=True)
                if name == _stem(call.name) and not self._dtypes_on_device(child)
            ]
            # A port with a `_to_copy` of its own shows no `copy_`, but its operand reappears.
            moved = _shapes(copies, self.device_type) & _shapes(repeats, "cpu")
            if "to_cpu" in names or (repeats and "cpu" in destinations) or moved:
                findings.fallbacks[call.name] |= dtypes
                return
            if len(destinations) > 1:
                findings.round_trips[call.name] |= dtypes
            findings.shares_memory |= bool(repeats)
        for child in children:
            self._examine(child, findings)

    def _dtypes_on_device(self, call: Any) -> frozenset[str]:
        names = set()
        for tensor in _tensors(call):
            if tensor.device.type == self.device_type:
                with suppress(ValueError):  # the wrapper of an undefined tensor has no dtype
                    names.add(str(tensor.dtype).removeprefix("torch."))
        return frozenset(names)

    def _destinations(self, call: Any) -> Iterator[str]:
        """Where each copy between the host and the device went, in this call or below it."""
        if call.name == "aten::copy_":
            places = [tensor.device.type for tensor in _tensors(call)]
            if set(places) == {"cpu", self.device_type}:
                yield places[0]
        for child in call.children:
            yield from self._destinations(child)


def _tensors(call: Any) -> Iterator[Any]:
    return tensors_among(getattr(call.extra_fields, "inputs", ()))


def tensors_among(arguments: Iterable[Any]) -> Iterator[Any]:
    """The profiler's descriptions of the tensors among a recorded call's arguments."""
    for given in arguments:
        for item in given if isinstance(given, list) else [given]:
            if isinstance(item, _profiler._TensorMetadata):
                yield item


def _shapes(calls: list[Any], device_type: str) -> set[tuple[int, ...]]:
    """Returns the shapes of the calls' operands on that device, leaving out scalars."""
    operands = (tensor for call in calls for tensor in _tensors(call))
    return {tuple(t.sizes) for t in operands if t.device.type == device_type and t.sizes}


def _stem(operator: str) -> str:
    """Returns the name that an operator such as `aten::add` shares with its in-place form."""
    return operator.rpartition("::")[2].strip("_")


def running_or_new(device_type: str) -> KernelTrace | None:
    """None if another profiler is running, or this build of torch has none."""
    if not _running and not _autograd._profiler_enabled():
        with suppress(RuntimeError):
            KernelTrace(device_type)
    return _running


def afresh(device_type: str) -> KernelTrace | None:
    """Like `running_or_new`, but its calls begin now."""
    if _running:
        _running.restart()
    return running_or_new(device_type)


@contextmanager
def recording(enabled: bool) -> Iterator[None]:
    """Turns the trace on or off for a block.

    A recorded call costs 20 µs, so the harness turns it off for its own work on the CPU.
    """
    global _is_recording
    if _running is None or _running.is_paused or enabled is _is_recording:
        yield
        return
    _autograd._enable_record_function(_is_recording := enabled)
    try:
        yield
    finally:
        _autograd._enable_record_function(_is_recording := not enabled)


@cache
def _set_up() -> None:
    """Quietens the profiler, and keeps the trace out of the way of the code that it watches.

    A thread can have only one profiler, and a tensor with a weak reference cannot be swapped.
    """
    if "KINETO_LOG_LEVEL" not in os.environ:
        os.putenv("KINETO_LOG_LEVEL", "6")  # or it prints two lines for each test

    def after_stopping(start: Any) -> Any:
        def stop_and_start(*args: Any, **kwargs: Any) -> Any:
            if _running:
                _running.stop()
            return start(*args, **kwargs)

        return stop_and_start

    for module in (torch.autograd, torch.autograd.profiler, torch.autograd.profiler_legacy):
        for name in vars(module).keys() & _STARTERS:
            setattr(module, name, after_stopping(getattr(module, name)))

    def swap_after_forgetting(*tensors: torch.Tensor) -> None:
        if _running and _autograd._profiler_enabled():
            _running.restart()
        swap(*tensors)

    swap = torch._C._swap_tensor_impl
    torch._C._swap_tensor_impl = swap_after_forgetting  # type: ignore[assignment]
