"""Python runs this as it starts, since `record` puts this folder on PYTHONPATH.

It waits for the program to import torch, and then starts the recorder.
"""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent


class _AfterTorch(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self._is_searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec:
            execute = spec.loader.exec_module

            def execute_and_record(module: Any) -> None:
                execute(module)
                _start_recording()

            spec.loader.exec_module = execute_and_record
        return spec


def _start_recording() -> None:
    # The program's Python need not have this package.
    sys.path.append(home := str(_HERE.parents[2]))
    try:
        importlib.import_module("torch_conform.recording.recorder").start()
    finally:
        sys.path.remove(home)


def _run_the_one_that_this_hides() -> None:
    others = [folder for folder in sys.path if Path(folder) != _HERE]
    if (spec := importlib.machinery.PathFinder.find_spec("sitecustomize", others)) and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, _AfterTorch())
_run_the_one_that_this_hides()
