"""The Triton programs that the suites run.

Most modules here import Triton, but a suite must list its tests where Triton is missing. So a
suite imports only this package, and `kernels.grid.fusions` loads when a test first uses it.
"""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


def lazy_submodules(package: str) -> Callable[[str], ModuleType]:
    """Returns a `__getattr__` for the package, which imports each submodule on first use."""

    def submodule(name: str) -> ModuleType:
        if not name.isidentifier() or find_spec(f"{package}.{name}") is None:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return import_module(f"{package}.{name}")

    return submodule


__getattr__ = lazy_submodules(__name__)
