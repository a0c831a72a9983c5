"""Workers that have listed their file, kept so that running it needs no second import."""

import threading
from collections.abc import Hashable

from torch_conform.runner import resources
from torch_conform.runner.launch import Worker

_MOST_WORKERS = 32


class WaitingRoom:
    def __init__(self) -> None:
        self._waiting: dict[str, tuple[Hashable, Worker]] = {}
        self._places = _MOST_WORKERS
        self._lock = threading.Lock()
        self._memory_to_leave = resources.free_memory() * 2 // 3

    def admit(self, file: str, seat: Hashable, worker: Worker) -> bool:
        with self._lock:
            if (
                len(self._waiting) >= self._places
                or resources.free_memory() < self._memory_to_leave
            ):
                return False
            self._waiting[file] = seat, worker
            return True

    def claim(self, file: str, seat: Hashable) -> Worker | None:
        """The file's worker, if it was started for this very seat. Otherwise it is ended."""
        with self._lock:
            its_seat, worker = self._waiting.pop(file, (None, None))
        if worker and its_seat != seat:
            worker.close()
            return None
        return worker

    def empty(self) -> bool:
        """Ends the waiting workers, and says whether there were any."""
        files = list(self._waiting)
        for file in files:
            self.claim(file, None)
        return bool(files)

    def close(self) -> None:
        self._places = 0
        self.empty()
