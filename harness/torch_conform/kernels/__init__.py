"""The Triton programs that the suites run.

Most modules here import Triton, but a suite must list its tests where Triton is missing. So a
suite imports only this package, and `kernels.layer_norm` loads when a test first uses it.
"""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    if not name.isidentifier() or find_spec(f"{__name__}.{name}") is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
