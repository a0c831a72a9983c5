"""The device that this process tests."""

import os
import platform
from collections.abc import Sequence
from typing import Any

import psutil
import torch

from torch_conform.device import builds, host, registry, settings, versions
from torch_conform.device.adapter import Adapter, backend_name
from torch_conform.device.capabilities import PROBES, MissingCapabilityError
from torch_conform.device.fallback_watch import FallbackWatch
from torch_conform.device.health import health_problem
from torch_conform.errors import InconclusiveError, UsageError, unknown
from torch_conform.locations import suite_version
from torch_conform.options import DeviceChoice
from torch_conform.results.text import counted, describe, first_line

_current: "Target | None" = None


class Target:
    """An adapter, and the cards of it that this process may use."""

    def __init__(self, choice: DeviceChoice) -> None:
        """Imports what the device needs. Nothing touches it before `available_cards` or `start`."""
        self.choice = choice
        self.adapter: Adapter
        self.adapter, self.source = registry.load(choice)
        self.devices: list[torch.device] = []
        self.fallbacks = FallbackWatch(self.adapter) if self.adapter.can_fall_back else None
        #: Whether a card serves only one process at a time.
        self.is_exclusive = False
        #: Each probed capability, with the reason why it is missing or None if it is there.
        self.probed: dict[str, str | None] = {}
        self.capabilities = [*PROBES, *(name for name in self.adapter.probes if name not in PROBES)]
        asked = [*choice.required, *["compile"] * bool(choice.compile_backend)]
        self.declared = sorted({"float32", *self.adapter.declares, *asked})
        for name in (*self.declared, *self.adapter.lacks):
            self.check_capability_name(name)

    @property
    def device(self) -> torch.device:
        return self.devices[0]

    @property
    def interprets_triton(self) -> bool:
        return os.environ.get("TRITON_INTERPRET") == "1"

    def available_cards(self) -> list[int]:
        """The chosen cards. Raises if the device, or one of them, is not here."""
        try:
            cause = self.adapter.unavailable()
            count = 0 if cause else self.adapter.count()
        except Exception as error:
            cause, count = describe(error), 0
        if count == 0:
            raise self.source.unusable(cause or "it has no cards")
        if self.choice.cards and max(self.choice.cards) >= count:
            raise InconclusiveError(
                f"device '{self.adapter.name}' has no card {max(self.choice.cards)}: "
                f"{counted(count, 'card')} visible, numbered from 0"
            )
        return list(self.choice.cards or range(count))

    def assign(self, cards: Sequence[int]) -> None:
        """Makes these cards the ones that tests use, which is enough for listing tests."""
        global _current
        try:
            self.adapter.start()
            self.devices = [self.adapter.device(card) for card in cards]
            for flag in (*settings.REDUCED_PRECISION, *self.adapter.precision_flags()):
                flag.write(False)
        except Exception as error:
            raise self.source.unusable(describe(error)) from None
        _current = self

    def start(self, cards: Sequence[int] = ()) -> None:
        """Starts these cards, or the assigned ones. Raises if one of them does not work."""
        if cards:
            self.assign(cards)
        try:
            self.adapter.select(self.device)
            problem = self.health_problem()
        except Exception as error:
            problem = describe(error)
        if problem:
            raise self.source.unusable(problem)

    def health_problem(self) -> str | None:
        problem = next(filter(None, map(health_problem, self.devices)), None)
        return problem and self.adapter.summarize_error(problem)

    def synchronize(self) -> None:
        if len(self.devices) > 1:
            for device in reversed(self.devices):
                self.adapter.select(device)
                self.adapter.synchronize()
        else:
            self.adapter.synchronize()

    def memory(self) -> int:
        return self.adapter.memory(self.device) or psutil.virtual_memory().total

    def check_capability_name(self, name: str) -> None:
        if name not in self.capabilities:
            raise UsageError(unknown("capability", name, self.capabilities))

    def why_not(self, capability: str) -> str | None:
        """Why the device lacks the capability, or None if it has it."""
        if capability not in self.probed:
            self.check_capability_name(capability)
            self.probed[capability] = self._probe(capability)
        return self.probed[capability]

    def _probe(self, capability: str) -> str | None:
        if capability in self.adapter.lacks:
            return self.adapter.lacks[capability]
        try:
            if own_probe := self.adapter.probes.get(capability):
                own_probe(self.device)
            else:
                PROBES[capability](self)
            self.synchronize()
        except MissingCapabilityError as error:
            return first_line(str(error))
        except Exception as error:
            return first_line(self.adapter.summarize_error(describe(error)))
        return None

    def notes(self) -> list[str]:
        found = {"torch": str(torch.__version__), "triton": builds.triton_version()}
        return list(versions.warnings_about(**found))

    def identity(self) -> dict[str, Any]:
        """What was tested. Results belong together only if all of this is equal."""
        adapter = self.adapter
        return {
            "name": adapter.name,
            "type": adapter.device_type,
            **adapter.identity(self.device),
            **({"isa": host.instruction_sets()} if adapter.computes_on_host else {}),
            "torch": str(torch.__version__),
            "torch_commit": torch.version.git_version,
            "torch_libraries": builds.of_torch(),
            "triton": builds.triton_version(),
            "compile_backend": backend_name(adapter.compile_backend),
            "python": platform.python_version(),
            "suite": suite_version(),
            "back_ends": builds.of_back_ends(adapter, self.source, self.choice),
            "flags": {
                variable: os.environ[variable]
                for variable in ("TRITON_INTERPRET", *adapter.recorded_variables)
                if variable in os.environ
            },
        }


def current_target() -> Target:
    if _current is None:
        raise RuntimeError(
            "no device is selected: run this test with `torch-conform run FILE`, "
            "`pytest FILE --device NAME`, or as a script that ends with run_tests()"
        )
    return _current


def current_adapter() -> Adapter:
    """The tested device's adapter or, outside a test run, a plain one."""
    return _current.adapter if _current else Adapter("cpu")
