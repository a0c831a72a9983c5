"""Finds out whether a test uses the device, without changing what it runs.

A torch function mode could see every call, but attention and transformer layers leave their fused
paths under one. So this reads the kernel trace, and looks at what the trace cannot see.
"""

import inspect
import re
import resource
import signal
import sys
import threading
from contextlib import ExitStack, suppress
from types import FrameType
from typing import Any

import torch
from typing_extensions import Self

from torch_conform.device import kernel_trace
from torch_conform.device.adapter import Adapter

#: Of processor time. A test may make millions of calls, which take long to record and to read.
TRACED_SECONDS = 0.5
# Asking the device's module for these is no use of the device.
_PASSIVE = re.compile(r"__|is_available|is_initialized|device_count|empty_cache|manual_seed")
_NAMES_A_DEVICE = re.compile(r"device\s*=|\.(to|cuda)\(")
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)

_current: "DeviceUse | None" = None


class DeviceUse:
    """A context round one test. Afterwards `is_seen` or, if it could not tell, `doubt` is set."""

    def __init__(self, adapter: Adapter, test: object, trace_all: bool) -> None:
        self._adapter, self._test, self._trace_all = adapter, test, trace_all
        self._home = getattr(test, "__module__", None)
        self._stack = ExitStack()
        self.is_seen = adapter.device_type == "cpu"
        self.doubt = ""
        self.is_cut_short = self.has_ended = False

    def __enter__(self) -> Self:
        global _current
        adapter, _current, self._children = self._adapter, self, _work_of_children()
        self._trace = kernel_trace.afresh(adapter.device_type) if adapter.can_be_profiled else None
        self._calls_before = self._trace.findings.calls_on_device if self._trace else 0
        if not self._trace:
            self._watch_this_thread()
        elif not self._trace_all and threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGVTALRM, self._cut_the_trace_short)
            self._stack.callback(signal.signal, signal.SIGVTALRM, before)
            self._stack.callback(signal.setitimer, signal.ITIMER_VIRTUAL, 0)
            signal.setitimer(signal.ITIMER_VIRTUAL, TRACED_SECONDS, TRACED_SECONDS / 5)
        if not self.is_seen:
            _note_lookups_in(adapter.module)
            # The trace has only this thread and autograd's.
            self._stack.callback(threading.setprofile, threading.getprofile())
            threading.setprofile(self._look_for_tensors)
        return self

    def __exit__(self, *error: object) -> None:
        global _current
        _current, self.has_ended = None, True
        self._stack.close()
        if self._trace and not self.is_seen:
            if not self._trace.is_running:
                self.doubt = "it ran a profiler of its own"
            found = self._trace.finish()
            self.is_seen = found.calls_on_device > self._calls_before or (
                # The trace does not say where a new tensor is, if nothing is then done with it.
                found.has_unplaced_tensors and _names_a_device(self._test)
            )
        if _work_of_children() != self._children:
            self.doubt = "it started a process"

    def _cut_the_trace_short(self, *signal_and_frame: object) -> None:
        if self._trace and self._trace.is_running and not self.has_ended:
            self._trace.pause()
            if not self.is_cut_short:
                self.is_cut_short = True
                self._watch_this_thread()

    def _watch_this_thread(self) -> None:
        if sys.getprofile():
            self.doubt = "it ran under a profiler"
        elif not self.is_seen:
            sys.setprofile(self._look_for_tensors)  # which removes itself

    def note_lookup(self, name: str, caller: FrameType) -> None:
        """Counts it as a use if the test's own file asks the device's module for this name."""
        while caller.f_back and caller.f_code.co_name == "__getattr__":  # one that forwards
            caller = caller.f_back
        self.is_seen |= caller.f_globals.get("__name__") == self._home and not _PASSIVE.match(name)

    def _look_for_tensors(self, frame: FrameType, event: str, argument: Any) -> None:
        """A profile function. It sees the tensors that are returned or whose method is called."""
        value: Any = getattr(argument, "__self__", None) if event == "c_call" else argument
        if type(value) in _PLAIN_TENSORS:
            with torch._C.DisableTorchFunction():
                self.is_seen |= value.device.type == self._adapter.device_type
        if self.is_seen or self.has_ended:
            sys.setprofile(None)


def _hide_from_dynamo(function: Any) -> None:
    """Dynamo would compile it if compiled code calls it, and tests count compilations."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


_hide_from_dynamo(DeviceUse._look_for_tensors)
_hide_from_dynamo(DeviceUse._cut_the_trace_short)


def _note_lookups_in(module: Any) -> None:
    """Gives the module a class that reports lookups. Its functions stay what they are."""
    base: Any = type(module)
    if hasattr(base, "_reports_lookups"):
        return

    def look_up(module: Any, name: str) -> Any:
        found = base.__getattribute__(module, name)
        if _current and not _current.is_seen:
            _current.note_lookup(name, sys._getframe(1))
        return found

    _hide_from_dynamo(look_up)
    members = {"__getattribute__": look_up, "_reports_lookups": True, "__slots__": ()}
    with suppress(TypeError):  # it is no instance of a class that can be swapped
        module.__class__ = type(base.__name__, (base,), members)


def _work_of_children() -> int:
    """A number that grows when a child process has ended."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt


def _names_a_device(test: Any) -> bool:
    try:
        return bool(_NAMES_A_DEVICE.search(inspect.getsource(test)))
    except (OSError, TypeError):
        return True
