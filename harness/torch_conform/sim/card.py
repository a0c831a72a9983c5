"""The state of the card on which this process computes. Only a planted fault disturbs it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from torch_conform.sim.catalogue import DAMAGE_VARIABLE


class Card:
    def __init__(self) -> None:
        self.generator = torch.Generator()
        #: Work that is put off until the next kernel.
        self.queue: list[Callable[[], object]] = []
        #: Raised once, when the host next waits for the card.
        self.late_error: str | None = None
        #: Whether the late error, once raised, is raised again by everything.
        self.errors_stick = False
        self.is_poisoned = False
        self.is_replaying = False  # a graph
        self._stuck_error: str | None = None
        self._damage_mark: Path | None = None

    def open(self, number: int) -> None:
        if folder := os.environ.get(DAMAGE_VARIABLE):
            self._damage_mark = Path(folder, f"card-{number}")
            self.is_poisoned = self._damage_mark.exists()

    def poison(self) -> None:
        self.is_poisoned = True
        if self._damage_mark:
            self._damage_mark.parent.mkdir(parents=True, exist_ok=True)
            self._damage_mark.touch()

    def catch_up(self) -> None:
        if self._stuck_error:
            raise RuntimeError(self._stuck_error)
        while self.queue:
            self.queue.pop(0)()

    def synchronize(self) -> None:
        self.catch_up()
        error, self.late_error = self.late_error, None
        if error:
            self._stuck_error = error if self.errors_stick else None
            raise RuntimeError(error)

    @contextmanager
    def drawing(self) -> Iterator[None]:
        """Lends the card's random state to the CPU's kernels, not all of which take a generator."""
        host = torch.default_generator
        saved = host.get_state()
        host.set_state(self.generator.get_state())
        try:
            yield
        finally:
            self.generator.set_state(host.get_state())
            host.set_state(saved)


CARD = Card()
