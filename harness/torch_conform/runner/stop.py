"""How a run is told to end early."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from torch_conform.errors import ConformError, ExitCode

#: How long anything in the controller may block before it looks at the `Stop` again.
POLL_SECONDS = 0.1


class Interrupted(ConformError):
    exit_code = ExitCode.INTERRUPTED


class Stop:
    """Holds the first reason to end the run. It takes no lock, so a signal handler may set it."""

    def __init__(self) -> None:
        self.reason: BaseException | None = None

    def because(self, reason: BaseException) -> None:
        self.reason = self.reason or reason

    def check(self) -> None:
        if self.reason:
            raise self.reason

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        def handle(number: int, _: object) -> None:
            self.because(Interrupted(f"stopped by {signal.Signals(number).name}"))

        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
            numbers.append(signal.SIGHUP)
        previous = {number: signal.signal(number, handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
