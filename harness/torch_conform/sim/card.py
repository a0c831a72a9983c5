"""The state of the card on which this process computes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


class Card:
    def __init__(self) -> None:
        self.generator = torch.Generator()

    def synchronize(self) -> None:
        """Every kernel has finished by the time that it returns."""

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
