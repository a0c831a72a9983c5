"""Finds fallbacks by what they do: inside an operator, data leaves the device for a CPU kernel.

torch's profiler records the nested calls. Unlike a dispatch mode it changes nothing that runs,
and it sees a fallback each time, whether or not the back end says anything.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
import torch.autograd.profiler_legacy
from torch._C import _autograd, _profiler

_COPIES = frozenset(("to", "to_copy", "copy", "copy_from", "to_cpu", "contiguous"))
_STARTERS = ("_prepare_profiler", "_enable_profiler", "_enable_profiler_legacy")

_running: "KernelTrace | None" = None
_is_recording = True


@dataclass
class Findings:
    """Each by operator, with the dtypes of its operands on the device."""

    #: It downloaded an operand and called its own CPU kernel, or torch's `cpu_fallback`.
    fallbacks: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    #: It downloaded something and uploaded something, which a kernel may also do for its sizes.
    round_trips: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    #: Every combination of dtypes in which each operator was called on the device.
    calls: dict[str, set[frozenset[str]]] = field(default_factory=lambda: defaultdict(set))
    #: Whether a CPU kernel ran on the device's own memory, so that no download would betray it.
    shares_memory: bool = False


class KernelTrace:
    """Records the operators that this thread and autograd's call, from now until `finish`."""

    def __init__(self, device_type: str) -> None:
        global _running
        self._device_type = device_type
        self._roots: list[Any] = []
        _set_up()
        options: dict[str, Any] = dict.fromkeys(("profile_memory", "with_stack"), False)
        config = _profiler.ProfilerConfig(
            _profiler.ProfilerState.KINETO,
            report_input_shapes=True,
            with_flops=False,
            with_modules=False,
            experimental_config=_profiler._ExperimentalConfig(),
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
            self._roots = _autograd._disable_profiler().experimental_event_tree()

    def finish(self) -> Findings:
        self.stop()
        findings = Findings()
        for root in self._roots:
            self._examine(root, findings)
        return findings

    def _examine(self, call: Any, findings: Findings) -> None:
        children, dtypes = call.children, self._dtypes_on_device(call)
        if dtypes:
            findings.calls[call.name].add(dtypes)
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
            moved = _shapes(copies, self._device_type) & _shapes(repeats, "cpu")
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
            if tensor.device.type == self._device_type:
                with suppress(ValueError):  # the wrapper of an undefined tensor has no dtype
                    names.add(str(tensor.dtype).removeprefix("torch."))
        return frozenset(names)

    def _destinations(self, call: Any) -> Iterator[str]:
        """Where each copy between the host and the device went, in this call or below it."""
        if call.name == "aten::copy_":
            places = [tensor.device.type for tensor in _tensors(call)]
            if set(places) == {"cpu", self._device_type}:
                yield places[0]
        for child in call.children:
            yield from self._destinations(child)


def _tensors(call: Any) -> Iterator[Any]:
    for given in getattr(call.extra_fields, "inputs", ()):
        for item in given if isinstance(given, list) else [given]:
            if isinstance(item, _profiler._TensorMetadata):
                yield item


def _shapes(calls: list[Any], device_type: str) -> set[tuple[int, ...]]:
    """Of their operands on that device, leaving out scalars."""
    operands = (tensor for call in calls for tensor in _tensors(call))
    return {tuple(t.sizes) for t in operands if t.device.type == device_type and t.sizes}


def _stem(operator: str) -> str:
    """The same for `aten::add` and `aten::add_`."""
    return operator.rpartition("::")[2].strip("_")


@contextmanager
def recording(enabled: bool) -> Iterator[None]:
    """Turned off round the harness's own work on the CPU: a recorded call costs 20 µs."""
    global _is_recording
    if _running is None or enabled is _is_recording:
        yield
        return
    _autograd._enable_record_function(_is_recording := enabled)
    try:
        yield
    finally:
        _autograd._enable_record_function(_is_recording := not enabled)


@cache
def _set_up() -> None:
    """A thread has one profiler, so the trace ends where a test starts its own."""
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
