"""Serves any torch device type that has no adapter of its own.

An out-of-tree back end must be imported before torch knows its device:
    torch-conform run --import my_backend --device mydev
"""

from torch_conform import Adapter


class Generic(Adapter):
    def is_started(self) -> bool:
        # Back ends written in Python always say yes. A real driver shows by its files and threads.
        return False
