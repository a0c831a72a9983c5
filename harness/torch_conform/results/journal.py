"""A run's journal: one JSON event on each line, only ever appended to."""

import fcntl
import json
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from typing_extensions import Self

from torch_conform.errors import InconclusiveError, UsageError
from torch_conform.results.run import Event, Run

FORMAT = 1
NAME = "journal.jsonl"


class Journal:
    """Records events in `run` and, unless `folder` is None, on disk. Safe to use from threads."""

    def __init__(self, folder: Path | None, mode: str = "xb") -> None:
        self.folder = folder
        self.run = Run()
        self.lock = threading.RLock()
        self._file = (folder / NAME).open(mode, buffering=0) if folder else None
        self._write_error: OSError | None = None
        if self._file:
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(f"the run in {folder} is still going") from None
            except OSError:
                pass  # a network file system without locks

    @classmethod
    def create(cls, folder: Path, **header: Any) -> Self:
        if (folder / NAME).exists():
            raise UsageError(
                f"{folder} holds a run already: continue it with --resume, or give another --out"
            )
        try:
            folder.mkdir(parents=True, exist_ok=True)
            journal = cls(folder)
        except OSError as error:
            raise UsageError(f"cannot write to {folder}: {error.strerror}") from None
        try:
            journal.add("start", format=FORMAT, **header)
        except InconclusiveError:
            (folder / NAME).unlink()  # it could be neither resumed nor started again
            raise
        return journal

    @classmethod
    def reopen(cls, folder: Path) -> Self:
        read(folder)  # for its errors, before anything is opened for writing
        try:
            journal = cls(folder, "r+b")
        except OSError as error:
            raise UsageError(f"cannot write to {folder}: {error.strerror}") from None
        journal.run = read(folder)
        assert journal._file
        # Drops a last line that a kill or a full disk cut short.
        journal._file.seek(journal._file.truncate((folder / NAME).read_bytes().rfind(b"\n") + 1))
        return journal

    def add(self, kind: str, **fields: Any) -> None:
        event = {"event": kind, **fields}
        line = memoryview(f"{json.dumps(event)}\n".encode())
        with self.lock:
            self.run.apply(event)
            # After one failed write nothing more is appended, so that the file stays readable.
            if self._file is None or self._write_error:
                return
            try:
                while line:
                    line = line[self._file.write(line) :]
            except OSError as error:
                self._write_error = error
                raise cannot_save(self._file.name, error) from None

    @property
    def is_cut_short(self) -> bool:
        return self._write_error is not None

    @property
    def is_lost(self) -> bool:
        """Whether the file is gone from its folder, which may by now be another run's."""
        if self._file is None:
            return False
        try:
            return not os.path.samestat(os.fstat(self._file.fileno()), Path(self._file.name).stat())
        except OSError:
            return True

    def check_folder(self) -> None:
        if self.is_lost:
            raise InconclusiveError(f"{self.folder} was deleted or replaced during the run")

    def close(self) -> None:
        if self._file:
            self._file.close()


def cannot_save(path: object, error: OSError) -> InconclusiveError:
    return InconclusiveError(f"cannot write {path}: {error.strerror}")


def events(folder: Path) -> Iterator[Event]:
    path = folder / NAME
    try:
        with path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                if line.endswith(b"\n"):
                    try:
                        yield json.loads(line)
                    except ValueError as error:
                        raise UsageError(f"{path}, line {number}: damaged: {error}") from None
    except (FileNotFoundError, NotADirectoryError):
        raise UsageError(f"{folder} is not a run's folder: it has no {NAME}") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def read(folder: Path) -> Run:
    run = Run()
    for number, event in enumerate(events(folder), 1):
        try:
            if number == 1 and event["format"] != FORMAT:
                raise UsageError(
                    f"{folder} has format {event['format']}; this version reads {FORMAT}"
                )
            run.apply(event)
        except (KeyError, TypeError, ValueError) as error:
            raise UsageError(f"{folder / NAME}, line {number}: damaged: {error!r}") from None
    if not run.header:
        raise UsageError(f"{folder / NAME} is empty: delete the folder and start again")
    return run
