"""Finds the adapter for a `--device` name. Importing this module does not import torch."""

import ast
import importlib
import importlib.util
import inspect
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from torch_conform.errors import InconclusiveError, UsageError, did_you_mean
from torch_conform.locations import DEVICES
from torch_conform.options import DeviceChoice, is_file_name
from torch_conform.results.text import describe

if TYPE_CHECKING:
    from torch_conform.device.adapter import Adapter

ENTRY_POINTS = "torch_conform.devices"
GENERIC = DEVICES / "generic.py"


@dataclass(frozen=True)
class AdapterSource:
    """Where an adapter's code is. All of this can be read even if torch cannot be imported."""

    name: str
    path: Path
    entry_point: str | None = None

    @property
    def known_failures(self) -> Path:
        return self.path.with_suffix(".toml")

    def literal_environment(self) -> dict[str, str]:
        """The adapter's `environment`, if it is written as a plain dict."""
        with suppress(SyntaxError, ValueError, TypeError):  # such as a file of several classes
            module = ast.parse(self.path.read_bytes())
            (adapter,) = (node for node in module.body if isinstance(node, ast.ClassDef))
            for line in adapter.body:
                if isinstance(line, ast.Assign) and ast.unparse(line.targets[0]) == "environment":
                    return dict(ast.literal_eval(line.value))
        return {}

    def unusable(self, cause: str) -> InconclusiveError:
        """The error for a missing device. The advice is the docstring of the adapter's file."""
        docstring = ast.get_docstring(ast.parse(self.path.read_bytes())) or ""
        advice = docstring.partition("\n\n")[2]
        message = f"device '{self.name}' cannot be used here: {cause}"
        return InconclusiveError(f"{message}\n\n{advice}".rstrip())


@cache
def _registered() -> EntryPoints:
    return entry_points(group=ENTRY_POINTS)


def adapter_names() -> list[str]:
    shipped = {path.stem for path in DEVICES.glob("*.py")} - {GENERIC.stem}
    return sorted(shipped | _registered().names)


def locate(name: str) -> AdapterSource:
    if is_file_name(name):
        return AdapterSource(Path(name).stem, Path(name))
    # Before ours, so that a vendor can replace the adapter that we ship for their device.
    for entry_point in _registered().select(name=name):
        try:
            spec = importlib.util.find_spec(entry_point.module)
        except Exception as error:
            raise InconclusiveError(
                f"the adapter {entry_point.value} cannot be loaded: {describe(error)}"
            ) from None
        if spec is None or spec.origin is None:
            raise InconclusiveError(f"the adapter {entry_point.value} is not installed")
        return AdapterSource(name, Path(spec.origin), entry_point.value)
    return AdapterSource(name, DEVICES / f"{name}.py" if name in adapter_names() else GENERIC)


def import_torch(choice: DeviceChoice) -> AdapterSource:
    assert choice.name is not None
    source = locate(choice.name)
    # A back end that is part of torch, or that torch loads, reads its variables on that import.
    for variable, value in source.literal_environment().items():
        os.environ.setdefault(variable, value)
    try:
        import torch  # noqa: F401
    except Exception as error:
        raise source.unusable(torch_import_failure(error)) from None
    return source


def load(choice: DeviceChoice) -> tuple["Adapter", AdapterSource]:
    """Imports torch, the back end and its adapter, without touching the device."""
    source = import_torch(choice)
    import_back_ends(choice)
    adapter = _adapter_class(source)(source.name)
    for variable, why in adapter.refused_variables.items():
        if os.environ.get(variable, "0") not in ("", "0"):
            raise UsageError(f"unset {variable}: {why}")
    for variable, value in adapter.environment.items():
        os.environ.setdefault(variable, value)
    for module in adapter.imports:
        try:
            importlib.import_module(module)
        except Exception as error:
            raise source.unusable(f"`import {module}` raised {describe(error)}") from None
    if source.path == GENERIC:
        _check_device_type(source)
    if choice.compile_backend is not None:
        adapter.compile_backend = _registered_backend(choice.compile_backend)
    return adapter, source


def _registered_backend(name: str) -> str:
    import torch

    if name not in (names := torch.compiler.list_backends(exclude_tags=())):
        raise UsageError(
            f"--compile-backend: torch.compile has no back end '{name}'.{did_you_mean(name, names)}"
            " If a module registers it, give that with --import."
        )
    return name


def import_back_ends(choice: DeviceChoice) -> None:
    # Last, so that a PyTorch checkout or a stray file here cannot shadow what is installed.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    for module in choice.imports:
        try:
            import_back_end(module)
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
                raise UsageError(
                    f"--import {module}: no such module. Install it, add its folder to "
                    "PYTHONPATH, or give its file's path."
                ) from None
            raise InconclusiveError(f"--import {module} raised {describe(error)}") from None


def import_back_end(module: str) -> ModuleType:
    if not is_file_name(module):
        return importlib.import_module(module)
    return _import_file(Path(module), Path(module).stem)


def torch_import_failure(error: BaseException) -> str:
    cause = f"`import torch` raised {describe(error)}"
    if "backend extension" in cause:
        cause += "\n(TORCH_DEVICE_BACKEND_AUTOLOAD=0 makes torch start without that back end.)"
    return cause


def _import_file(path: Path, name: str) -> ModuleType:
    if getattr(sys.modules.get(name), "__file__", None) == str(path):
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise UsageError(f"{path} is not a Python file")
    if path.parent != DEVICES:
        sys.path.append(str(path.parent))  # for the modules beside it
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _adapter_class(source: AdapterSource) -> type["Adapter"]:
    from torch_conform.device.adapter import Adapter

    module_name, _, class_name = (source.entry_point or "").partition(":")
    try:
        if module_name:
            module = importlib.import_module(module_name)
        else:
            module = _import_file(source.path, f"torch_conform_adapter_{source.path.stem}")
    except SyntaxError as error:
        raise UsageError(f"{source.path}: {describe(error)}") from None
    except Exception as error:
        raise source.unusable(f"its adapter raised {describe(error)}") from None
    classes = [
        value
        for name, value in inspect.getmembers(module, inspect.isclass)
        if issubclass(value, Adapter)
        and (name == class_name if class_name else value.__module__ == module.__name__)
    ]
    if len(classes) != 1:
        raise UsageError(
            f"{source.path} must define one subclass of torch_conform.Adapter, not {len(classes)}"
        )
    return classes[0]


def _check_device_type(source: AdapterSource) -> None:
    import torch

    try:
        torch.device(source.name)
    except RuntimeError:
        names = adapter_names()
        if hint := did_you_mean(source.name, [*names, torch._C._get_privateuse1_backend_name()]):
            raise UsageError(f"unknown device '{source.name}'.{hint}") from None
        raise source.unusable(
            f"torch knows no such device type, and it is none of {', '.join(names)}"
        ) from None
