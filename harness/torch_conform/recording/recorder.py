"""Runs inside the recorded program, and appends its calls to a file for each process.

A call is written when it is first seen, so a program that is killed loses only its last counts.
"""

import atexit
import json
import os
import sys
import threading
import time
from collections import Counter
from multiprocessing.util import Finalize, register_after_fork
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from torch_conform.calls import leaves
from torch_conform.calls.schema import COMPOSITE, Overload, argument_names, by_name
from torch_conform.recording import arguments
from torch_conform.results.recordings import MOST_CALLS, PARTS_VARIABLE

# A schedule gives each step other scalars. Further ones count as the last of these.
_MOST_SCALARS = 4
_SECONDS_BETWEEN_COUNTS = 2
_NOT_CALLS = ("profiler", "prim")
_PLAIN = (Tensor, torch.nn.Parameter)

_libraries: list[torch.library.Library] = []


class _Log:
    """One process's distinct calls. Its file has each once, and then their further counts."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.restart()

    def restart(self) -> None:
        self._file = self._folder / f"{os.getpid()}-{time.time_ns()}.jsonl"
        self._lock = threading.RLock()
        self._numbers: dict[Any, dict[Any, int]] = {}  # by operands, and then by scalars
        self._unwritten: Counter[int] = Counter()
        self._distinct, self._written_at = 0, time.monotonic()

    def has_counted(self, operands: Any, scalars: Any) -> bool:
        """Counts the call, unless it is a new one."""
        with self._lock:
            known = self._numbers.get(operands, {})
            if scalars not in known and len(known) < _MOST_SCALARS:
                return False
            self._unwritten[known.get(scalars, next(reversed(known.values())))] += 1
            if time.monotonic() > self._written_at + _SECONDS_BETWEEN_COUNTS:
                self.write_counts()
            return True

    @property
    def is_full(self) -> bool:
        return self._distinct >= MOST_CALLS

    def add(self, operands: Any, scalars: Any, fields: dict[str, Any]) -> None:
        with self._lock:
            self._numbers.setdefault(operands, {})[scalars] = self._distinct
            self._distinct += 1
            self._append(fields | {"torch": str(torch.__version__)})

    def write_counts(self) -> None:
        with self._lock:
            if self._unwritten:
                self._append({"more": dict(self._unwritten)})
            self._unwritten, self._written_at = Counter(), time.monotonic()

    def _append(self, fields: dict[str, Any]) -> None:
        if self._folder.is_dir():  # a daemon may outlive the recording
            with self._file.open("a", encoding="utf-8") as file:
                file.write(json.dumps(fields) + "\n")


class CallRecorder(TorchDispatchMode):
    """Notes each call on plain tensors. Autograd's own threads inherit it."""

    supports_higher_order_operators = True

    def __init__(self, log: _Log) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._log = log

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if types and any(kind not in _PLAIN for kind in types):
            return NotImplemented  # a DTensor, say, comes back here as calls on plain tensors
        if not isinstance(func, Overload) or func._namespace in _NOT_CALLS:
            return func(*args, **kwargs)
        operands: list[Any] = [id(func), *kwargs]  # an overload's own hash is slow
        scalars: list[Any] = []
        _describe((*args, *kwargs.values()), operands, scalars)
        key: tuple[Any, Any] = tuple(operands), tuple(scalars)
        is_known = self._log.has_counted(*key)
        if not is_known and self._log.is_full:
            key = id(func), None
            is_known = self._log.has_counted(*key)
        if is_known:
            return func._op(*args, **kwargs)
        fields = self._fields(func, dict(zip(argument_names(func), args, strict=False)) | kwargs)
        returned = func(*args, **kwargs)
        results = [x for x in leaves(returned) if type(x) in _PLAIN and x.layout is torch.strided]
        size = 0 if func.is_view else sum(x.numel() * x.itemsize for x in results)
        self._log.add(*key, fields | {"result_bytes": size})
        return returned

    def _fields(self, func: Overload, given: dict[str, Any]) -> dict[str, Any]:
        places = (getattr(leaf, "device", leaf) for leaf in leaves(given))
        kinds = (place.type for place in places if isinstance(place, torch.device))
        device = next((kind for kind in kinds if kind != "cpu"), "cpu")
        fields: dict[str, Any] = {"op": str(func), "device": device}
        if self._log.is_full:
            return fields | {"left_out": f"the program made over {MOST_CALLS:,} distinct calls"}
        # Reading a value would end a graph's capture, and wait for a collective.
        reads = func.namespace == "aten" and not func.is_view and not _is_capturing(device)
        try:
            return fields | {
                "args": {k: arguments.written(x, device, reads) for k, x in given.items()}
            }
        except arguments.NotDataError as error:
            return fields | {"left_out": str(error)}


def _describe(values: Any, operands: list[Any], scalars: list[Any]) -> None:
    """Adds what tells this call from others. It runs for each call, so it is quick."""
    for value in values:
        if isinstance(value, Tensor):
            if value.layout is torch.strided and not value.is_nested:
                offset = value.storage_offset() % 16
                operands += value.dtype, value.shape, value.stride(), value.device, offset
        elif type(value) in (int, float, complex):
            scalars.append(repr(value))
        elif isinstance(value, list | tuple):
            sizes_only = {*map(type, value)} <= {int}
            operands.append(tuple(value) if sizes_only else len(value))
            _describe(() if sizes_only else value, operands, scalars)
        else:
            operands.append(value if isinstance(value, _FLAGS) else type(value))


_FLAGS = (bool, str, torch.dtype, torch.device, torch.layout, torch.memory_format)


def _is_capturing(device_type: str) -> bool:
    ask = getattr(getattr(torch, device_type, None), "is_current_stream_capturing", None)
    return bool(ask and ask())


def _attention_as_one_call(*args: Any, **kwargs: Any) -> Any:
    """On `meta` torch would take it apart, which no accelerator does."""
    overload = torch.ops.aten.scaled_dot_product_attention.default
    query, key, value, mask, dropout_p, is_causal, scale, _ = by_name(
        overload, args, kwargs
    ).values()
    if query.dim() != 4 or query.shape[-1] != value.shape[-1]:
        return overload._op_dk(COMPOSITE, *args, **kwargs)
    if mask is not None and mask.requires_grad:
        bias = mask.expand(*query.shape[:3], key.shape[2])
        return torch.ops.aten._scaled_dot_product_efficient_attention(
            query, key, value, bias, True, dropout_p, is_causal, scale=scale
        )[0]
    return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        query, key, value, dropout_p, is_causal, attn_mask=mask, scale=scale
    )[0]


def start() -> None:
    """Records this thread, each that starts later, and each process that is forked."""
    log = _Log(Path(os.environ[PARTS_VARIABLE]))

    def record_this_thread(*_: object) -> None:
        sys.setprofile(None)
        torch._C._push_on_torch_dispatch_stack(CallRecorder(log))

    def record_this_process() -> None:
        # A process of `multiprocessing` ends without `atexit`.
        Finalize(None, log.write_counts, exitpriority=0)

    _libraries.append(library := torch.library.Library("aten", "IMPL"))
    library.impl("scaled_dot_product_attention", _attention_as_one_call, "AutogradMeta")
    threading.setprofile(record_this_thread)
    os.register_at_fork(after_in_child=log.restart)
    register_after_fork(log, lambda _: record_this_process())
    atexit.register(log.write_counts)
    CallRecorder(log).__enter__()  # type: ignore[no-untyped-call]
