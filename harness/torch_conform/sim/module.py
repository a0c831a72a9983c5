"""The device module: what `torch.cuda` is to CUDA."""

import atexit
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

from torch_conform.errors import UsageError
from torch_conform.sim import graphs
from torch_conform.sim.card import CARD

CARDS_VARIABLE = "TORCH_CONFORM_SIM_CARDS"


def _let_autograd_finish() -> None:
    """Yields to autograd's thread, which frees a backward pass after that has returned.

    It needs the GIL for that, and aborts the process if Python is finalizing by then. torch has no
    way to wait for it.
    """
    time.sleep(0.05)


@dataclass(frozen=True)
class DeviceProperties:
    name: str = "simulated card"
    total_memory: int = 16 * 2**30


class SimModule(ModuleType):
    """The simulated device's module. Subclass it to imitate a vendor's.

    Variables are read on use, so after any fork.
    """

    visibility_variable = "SIM_VISIBLE_DEVICES"
    SIMGraph, graph = graphs.Graph, graphs.GraphCapture

    def __init__(self, name: str = "sim") -> None:
        super().__init__(f"torch.{name}")
        self._current = 0
        self._initialized = False

    def visible_cards(self) -> list[int]:
        """Returns the visible cards. As with CUDA, they end at the first entry that is not one."""
        count = os.environ.get(CARDS_VARIABLE, "1")
        if not count.isdecimal():
            raise UsageError(f"{CARDS_VARIABLE} must be a number of cards, not '{count}'")
        if self.visibility_variable not in os.environ:
            return list(range(int(count)))
        cards: list[int] = []
        for entry in os.environ[self.visibility_variable].split(","):
            if not entry.strip().isdecimal() or int(entry) >= int(count) or int(entry) in cards:
                break
            cards.append(int(entry))
        return cards

    def device_count(self) -> int:
        return len(self.visible_cards())

    def is_available(self) -> bool:
        return self.device_count() > 0

    def _lazy_init(self) -> None:
        """Starts the device. torch calls this before it makes the first tensor there."""
        if not self.is_available():
            raise RuntimeError(f"no card of {self.__name__} is visible")
        if not self._initialized:
            CARD.open(self.visible_cards()[self._current])
            atexit.register(_let_autograd_finish)
        self._initialized = True

    def is_initialized(self) -> bool:
        return self._initialized

    def _is_in_bad_fork(self) -> bool:
        return False

    def current_device(self) -> int:
        return self._current

    def set_device(self, device: torch.device | str | int | None) -> None:
        index = device if device is None or isinstance(device, int) else torch.device(device).index
        if index is not None and index >= self.device_count():
            raise RuntimeError(f"invalid device ordinal {index}: {self.device_count()} visible")
        if index is not None and index >= 0:
            self._current = index

    @contextmanager
    def device(self, device: torch.device | str | int | None) -> Iterator[None]:
        previous = self._current
        self.set_device(device)
        try:
            yield
        finally:
            self._current = previous

    def synchronize(self, device: Any = None) -> None:
        CARD.synchronize()

    def manual_seed(self, seed: int) -> None:
        CARD.generator.manual_seed(seed)

    def manual_seed_all(self, seed: int) -> None:
        self.manual_seed(seed)

    def initial_seed(self) -> int:
        return CARD.generator.initial_seed()

    def get_rng_state(self, device: Any = None) -> torch.Tensor:
        return CARD.generator.get_state()

    def set_rng_state(self, new_state: torch.Tensor, device: Any = None) -> None:
        CARD.generator.set_state(new_state)

    def get_device_properties(self, device: Any = None) -> Any:
        return DeviceProperties()

    def get_device_name(self, device: Any = None) -> str:
        return str(self.get_device_properties(device).name)

    def get_amp_supported_dtype(self) -> list[torch.dtype]:
        return [torch.float16, torch.bfloat16]

    def is_bf16_supported(self) -> bool:
        return True

    def empty_cache(self) -> None:
        """Nothing is cached."""
