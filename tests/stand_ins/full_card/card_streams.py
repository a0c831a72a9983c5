"""Streams whose work runs only while the host waits, one step of each in turn. So races repeat."""

import threading
import time
from collections import deque
from contextlib import contextmanager
from types import SimpleNamespace

from card_defects import broken

_busy = {}


def _tick():
    for stream in list(_busy):
        place = -1 if broken("a stream reorders its work") else 0
        is_ready, run = stream.queue[place]
        if is_ready():
            del stream.queue[place]
            if not stream.queue:
                del _busy[stream]
            run()


def _run_until(condition):
    while not condition():
        _tick()


def synchronize(device=None):
    _run_until(lambda: not _busy)


class Stream:
    def __init__(self, device=None):
        self.queue = deque()
        self.stream_id = id(self)

    def put(self, run, is_ready=lambda: True):
        self.queue.append((is_ready, run))
        _busy[self] = True

    def query(self):
        _tick()
        return not self.queue or broken("Stream.query is always true")

    def synchronize(self):
        if not broken("Stream.synchronize does nothing"):
            _run_until(lambda: not self.queue)

    def record_event(self):
        event = Event()
        event.record(self)
        return event

    def wait_event(self, event):
        mark = event.mark
        if broken("a wait follows later records"):
            self.put(lambda: None, lambda: event.mark.time)
        elif not broken("wait_event does nothing"):
            self.put(lambda: None, lambda: mark.time)

    def wait_stream(self, stream):
        if not broken("wait_stream does nothing"):
            self.wait_event(stream.record_event())


class Event:
    def __init__(self, enable_timing=False):
        self.mark = None

    def record(self, stream=None):
        stream = stream or current_stream()
        if self.mark and broken("an event stays finished"):
            return
        mark = self.mark = SimpleNamespace(time=None)
        stream.put(lambda: setattr(mark, "time", time.perf_counter()))
        if broken("an event misses copies"):
            stream.queue.rotate(1)

    def query(self):
        _tick()
        return bool(self.mark.time) or broken("Event.query is always true")

    def synchronize(self):
        if not broken("Event.synchronize does nothing"):
            _run_until(lambda: self.mark.time)

    def elapsed_time(self, end):
        seconds = end.mark.time - self.mark.time
        return seconds if broken("elapsed_time is in seconds") else seconds * 1000


DEFAULT = Stream()
_thread = threading.local()


def current_stream(device=None):
    return getattr(_thread, "stream", DEFAULT)


def set_stream(stream):
    _thread.stream = stream


@contextmanager
def stream(chosen):
    before = current_stream()
    set_stream(chosen)
    try:
        yield
    finally:
        set_stream(before)
