"""Workers that have listed their file, kept so that running it needs no second import."""

import threading
from collections.abc import Hashable

from torch_conform.runner import resources
from torch_conform.runner.launch import Worker
from torch_conform.worker import protocol

_MOST_WORKERS = 32


class IdleWorkers:
    def __init__(self) -> None:
        self._idle: dict[str, tuple[Hashable, Worker]] = {}
        self._capacity = _MOST_WORKERS
        self._lock = threading.Lock()
        self._memory_to_leave = resources.free_memory() * 2 // 3

    def keep(self, file: str, seat: Hashable, worker: Worker) -> bool:
        with self._lock:
            if len(self._idle) >= self._capacity or resources.free_memory() < self._memory_to_leave:
                return False
            self._idle[file] = seat, worker
            return True

    def take(self, file: str, seat: Hashable) -> Worker | None:
        """Returns the file's worker if it was started for this seat, and otherwise ends it."""
        with self._lock:
            its_seat, worker = self._idle.pop(file, (None, None))
        if worker and its_seat != seat:
            worker.close()
            return None
        return worker

    def start_device(self, file: str, proceed: protocol.Proceed) -> None:
        with self._lock:
            if file in self._idle:
                self._idle[file][1].proceed(proceed)

    def end_those_on_a_card(self) -> None:
        for file, (_, worker) in self._idle.copy().items():
            if worker.has_proceeded:
                self.take(file, None)

    def end_all(self) -> bool:
        """Ends the idle workers, and says whether there were any."""
        files = list(self._idle)
        for file in files:
            self.take(file, None)
        return bool(files)

    def close(self) -> None:
        self._capacity = 0
        self.end_all()
