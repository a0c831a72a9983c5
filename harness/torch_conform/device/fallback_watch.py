"""Says which operators fell back to the CPU, from the back end's messages and a kernel trace."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import torch

from torch_conform.device.adapter import Adapter
from torch_conform.device.kernel_trace import Findings, KernelTrace, running_or_new
from torch_conform.errors import InconclusiveError
from torch_conform.results import fallbacks
from torch_conform.results.fallbacks import Fallbacks
from torch_conform.results.text import first_line

# torch's C++ puts the time and the place before a warning that it prints.
_LOG_PREFIX = re.compile(r"^.*?\] Warning: ")


class FallbackWatch:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        own = [f"(?:{adapter.fallback_warning})"] if adapter.fallback_warning else []
        #: Matches a message that announces a fallback, in any letter case.
        self.wording = "|".join([*own, fallbacks.COMMON_WORDING])
        #: Returns the lines with that wording that the process has printed since the last call.
        self.read_printed: Callable[[], Sequence[str]] = list
        #: A message that the back end may never repeat, about a fallback that no trace showed.
        self.said_once: str | None = None
        self.said_early: str | None = None
        self._warned: Counter[str] = Counter()
        self._times_heard: Counter[str] = Counter()
        self._trace: KernelTrace | None = None
        self._listen_to_warnings()

    def _listen_to_warnings(self) -> None:
        """Counts the warnings that announce a fallback.

        It hooks in below `showwarning`, which pytest and `catch_warnings` replace.
        """
        module: Any = warnings
        show = module._showwarnmsg

        def note_and_show(warning: warnings.WarningMessage) -> None:
            if re.search(self.wording, text := str(warning.message), re.IGNORECASE):
                self._warned[text] += 1
            show(warning)

        module._showwarnmsg = note_and_show
        torch.set_warn_always(True)
        self._let_warnings_repeat()

    def _let_warnings_repeat(self) -> None:
        warnings.filterwarnings("always", f"(?s).*(?:{self.wording})")

    def take_messages(self) -> list[str]:
        """Returns the distinct messages that have announced a fallback since the last call."""
        heard = self._warned + Counter(_LOG_PREFIX.sub("", line) for line in self.read_printed())
        self._warned.clear()
        self._times_heard += heard
        return list(heard)

    def note_early_messages(self, refuse: bool) -> None:
        """Notes a fallback that was announced before any test, or with `refuse` raises.

        The health check or a file's import may cause a message that never comes again.
        """
        for message in self.take_messages():
            if refuse:
                raise InconclusiveError(f"--no-fallback: already at the start, {message}")
            self.said_early = self.said_early or first_line(message)

    def begin(self) -> None:
        self.take_messages()
        self._let_warnings_repeat()
        if self._adapter.can_be_profiled:
            self._trace = running_or_new(self._adapter.device_type)

    def end(self) -> Fallbacks:
        """What fell back since `begin`."""
        return self._fallbacks(self._end_trace() or Findings())

    def _end_trace(self) -> Findings | None:
        trace, self._trace = self._trace, None
        return trace.finish() if trace else None

    def _fallbacks(self, traced: Findings) -> Fallbacks:
        found = dict(traced.fallbacks)
        for message in self.take_messages():
            operator = self._operator_in(message)
            is_traced = (
                any(name.rstrip("_") == operator.rstrip("_") for name in traced.fallbacks)
                if operator
                else bool(traced.fallbacks)
            )
            if not is_traced and self._times_heard[message] == 1:
                self.said_once = message
            if operator and not is_traced:
                found[operator] = _dtypes_of(operator, traced)
            elif not is_traced:
                found |= traced.round_trips or {fallbacks.UNNAMED: set()}
        return {operator: sorted(dtypes) for operator, dtypes in found.items()}

    def _operator_in(self, message: str) -> str | None:
        match = re.search(self.wording, message, re.IGNORECASE)
        bare = match and match.groupdict().get("operator")
        return fallbacks.operator_in(message) or (f"aten::{bare}" if bare else None)

    def why_blind(self, device: torch.device) -> str | None:
        """Returns why a fallback could go unnoticed, or None.

        To find out, it calls an operator that only the CPU has.
        """
        x = torch.ones(4).to(device)
        self.begin()
        has_run = False
        with suppress(RuntimeError, TypeError):
            _host_only_operator()[1](x)
            has_run = True
        with suppress(RuntimeError):
            x + x
        traced = self._end_trace()
        if self._fallbacks(traced or Findings()):
            return None
        if has_run:
            return "an operator that only the CPU has ran, with no warning and no copy to the host"
        would_show = self._adapter.fallback_warning or (traced and not traced.shares_memory)
        return None if would_show else fallbacks.NEVER_HEARD


def _dtypes_of(operator: str, traced: Findings) -> set[str]:
    """Returns the dtypes in which the operator fell back, as far as the trace shows them.

    A back end's message names none. If the operator was called in several, none is returned.
    """
    if operator in traced.round_trips:
        return traced.round_trips[operator]
    calls = traced.calls.get(operator, set())
    return set(*calls) if len(calls) == 1 else set()


@cache
def _host_only_operator() -> tuple[torch.library.Library, Callable[[torch.Tensor], object]]:
    """Defines an operator that only the CPU has.

    It is returned with its library, without which it would be unregistered.
    """
    library = torch.library.Library("torch_conform", "FRAGMENT")
    library.define("host_only(Tensor self) -> Tensor")
    library.impl("host_only", torch.clone, "CPU")
    return library, torch.ops.torch_conform.host_only
