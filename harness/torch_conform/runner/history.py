"""How long each file's tests took last time, so that the slowest can start first."""

import json
from collections import defaultdict
from contextlib import suppress

from torch_conform.locations import cache_file
from torch_conform.results.records import file_of
from torch_conform.results.run import Run

_UNKNOWN_SECONDS = 0.1
_MOST_FILES = 5_000


class History:
    """It is only a cache: if it cannot be read or written, the order is a little worse."""

    def __init__(self, device: str) -> None:
        self._path = cache_file(f"seconds-per-test-{device}.json")
        self._seconds: dict[str, float] = {}
        with suppress(OSError, ValueError, TypeError, AttributeError):
            self._seconds = {k: float(v) for k, v in json.loads(self._path.read_bytes()).items()}

    def seconds_per_test(self, file: str) -> float:
        return self._seconds.get(file, _UNKNOWN_SECONDS)

    def save(self, run: Run) -> None:
        by_file = defaultdict(list)
        for result in run.results.values():
            by_file[file_of(result.id)].append(result.seconds)
        seconds = {file: sum(each) / len(each) for file, each in by_file.items()}
        older = [(file, value) for file, value in self._seconds.items() if file not in seconds]
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_text(json.dumps(seconds | dict(older[:_MOST_FILES])))
