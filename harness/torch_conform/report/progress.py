"""Live progress: a bar on a terminal, and plain lines anywhere else."""

import sys
import time
from contextlib import suppress

from torch_conform.report.summary import failure_line
from torch_conform.results.run import Verdict
from torch_conform.results.text import printable

_MOST_LIVE_FAILURES = 40
_SECONDS_BETWEEN_LINES = 10


def say(text: str) -> None:
    # A reader that has gone away, as `head` does, must not cost the run its results.
    with suppress(OSError):
        print(printable(text), flush=True)


class Progress:
    def __init__(self) -> None:
        self._done = self._total = self._unexpected = 0
        self._started = self._last_line = time.monotonic()

    def say(self, text: str) -> None:
        say(text)

    def start(self, total: int) -> None:
        self._total = total

    def advance(self, verdict: Verdict) -> None:
        self._done += "::" in verdict.result.id
        if verdict.is_news:
            self._unexpected += 1
            if self._unexpected <= _MOST_LIVE_FAILURES:
                self.say(failure_line(verdict))

    def tick(self) -> None:
        now = time.monotonic()
        if self._total and now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            self.say(
                f"[{now - self._started:4.0f} s] {self._done:,} of {self._total:,} done, "
                f"{self._unexpected:,} unexpected"
            )

    def close(self) -> None:
        pass


class ProgressBar(Progress):
    def __init__(self) -> None:
        from rich import progress

        super().__init__()
        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.BarColumn(),
            progress.TextColumn("{task.description}"),
            progress.TimeElapsedColumn(),
            transient=True,
        )
        self._task = self._bar.add_task("starting", total=None)
        self._bar.start()

    def say(self, text: str) -> None:
        self._bar.console.out(printable(text), highlight=False)

    def tick(self) -> None:
        if self._total:
            text = f"{self._done:,} of {self._total:,}, {self._unexpected:,} unexpected"
            self._bar.update(self._task, description=text, completed=self._done, total=self._total)

    def close(self) -> None:
        self._bar.stop()


def for_this_terminal() -> Progress:
    return ProgressBar() if sys.stdout.isatty() else Progress()


class StderrProgress(Progress):
    """Prints progress on standard error, for a command whose standard output is data."""

    def say(self, text: str) -> None:
        print(printable(text), file=sys.stderr)
