"""What a worker prints, in bounded memory."""

import os
import re

_KEPT_BYTES = 8_000
_MOST_MATCHES = 2_000
_HARNESS_FRAME = re.compile(
    r'  File ".*/(_pytest|pluggy|torch_conform/worker|unittest)/'
    r'|  File "(<frozen|<string>", line 1 in <module>|.*/runpy\.py)'
)


class Capture:
    """Reads a pipe, and keeps the head and the tail of what came since the last `take`."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self._head = self._tail = b""
        self._size = 0
        #: Lines that match it are kept too, from anywhere in the output.
        self.wanted: re.Pattern[str] | None = None
        self._matches: list[str] = []
        self._open_line = ""

    def read(self) -> bool:
        """Returns False once every writer has gone."""
        try:
            chunk = os.read(self.descriptor, 2**16)
        except BlockingIOError:
            return True
        self._size += len(chunk)
        room = _KEPT_BYTES - len(self._head)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[room:][-_KEPT_BYTES:])[-_KEPT_BYTES:]
        if self.wanted:
            self._search(self.wanted, chunk.decode(errors="replace"))
        return bool(chunk)

    def _search(self, wanted: re.Pattern[str], text: str) -> None:
        *lines, rest = (self._open_line + text).split("\n")
        self._open_line = rest[-_KEPT_BYTES:]
        for line in filter(wanted.search, (line[-_KEPT_BYTES:] for line in lines)):
            # Whether a message comes again matters, but not how often.
            if len(self._matches) < _MOST_MATCHES and self._matches.count(line) < 2:
                self._matches.append(line)

    def take_matches(self) -> list[str]:
        if self.wanted:
            self._search(self.wanted, "\n")
        matches, self._matches = self._matches, []
        return matches

    def take(self) -> str:
        left_out = self._size - len(self._head) - len(self._tail)
        gap = f"\n[{left_out:,} bytes left out]\n".encode() if left_out else b""
        text = (self._head + gap + self._tail).decode(errors="backslashreplace")
        self._head = self._tail = b""
        self._size = 0
        return text


def tidy_stacks(dump: str) -> str:
    """faulthandler's output, without idle threads and the frames that every test has."""
    dump = re.sub(r"\nExtension modules: .*", "", dump)
    dump = re.sub(r"(Current t|T)hread .*\n  <no Python frame>\n+", "", dump)
    return "\n".join(line for line in dump.splitlines() if not _HARNESS_FRAME.match(line)).strip()


def crashed_in_the_collector(stacks: str) -> bool:
    """It runs at any time and visits any object, so the stack below it shows no culprit."""
    return "\n  Garbage-collecting" in _crashed_thread(stacks)


def crashed_in_the_reference(stacks: str) -> bool:
    is_inside = " in run_the_reference" in _crashed_thread(stacks)
    return is_inside and not crashed_in_the_collector(stacks)


def _crashed_thread(stacks: str) -> str:
    return stacks.partition("Current thread")[2].partition("\n\n")[0]


def last_place_in(stacks: str, file_name: str) -> str:
    """Such as ' at test_x.py:12', from the innermost frame in that file."""
    frame = re.search(rf'File ".*/{re.escape(file_name)}", line (\d+)', stacks)
    return f" at {file_name}:{frame[1]}" if frame else ""
