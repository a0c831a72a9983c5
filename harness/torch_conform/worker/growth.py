"""Says when a worker holds so much more of the host's memory that a new one should take over."""

import time

import psutil

# A card's worker starts with up to 1 GB, one test may add as much, and a run allows it 3.
MOST_GROWTH = 2**30
# Or a back end that takes that much at every start would spend the run starting.
FEWEST_SECONDS = 60.0


class Growth:
    """What a process has gained since it started its device: libraries, kernels and caches."""

    def __init__(self) -> None:
        self._started, self._at_first = time.monotonic(), _private_memory()

    def is_too_much(self) -> bool:
        has_done_its_share = time.monotonic() - self._started >= FEWEST_SECONDS
        return has_done_its_share and _private_memory() - self._at_first > MOST_GROWTH


def _private_memory() -> int:
    """Mapped files are shared with the other workers. Only Linux tells them apart."""
    memory = psutil.Process().memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))
