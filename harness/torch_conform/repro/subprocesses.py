"""Runs a script's lines in a new process, which may crash, hang or spoil the device."""

import io
import multiprocessing
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import fetch
from torch_conform.ops.triton_kernels import defined
from torch_conform.results.text import describe, first_line

_SECONDS_TO_START = 300
_SECONDS_OF_A_HANG, _SECONDS_TO_COMPILE = 10, 120


@dataclass(frozen=True)
class ScriptResult:
    """How a script's lines ended, and the values of the expressions that were asked for."""

    symptom: str = ""  # 'crashes', 'hangs' or 'raises ...'; nothing if the lines ran to their end
    values: list[Tensor] = field(default_factory=list)


#: Of a process whose own memory a kernel has overwritten. No script can be relied on to show that.
GARBLED = ScriptResult("sends back what cannot be read")


class ScriptRunner:
    """Runs each script in a new process, after the same preamble."""

    def __init__(self, preamble: Sequence[str], may_fork: bool, compiles: bool = False) -> None:
        self._preamble = preamble
        #: After so long, a script is taken to hang.
        self.seconds = _SECONDS_TO_COMPILE if compiles else _SECONDS_OF_A_HANG
        # Inductor's own workers would be children, which a daemon may not have.
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        self._context: Any = multiprocessing.get_context("forkserver" if may_fork else "spawn")
        if may_fork:
            self._context.set_forkserver_preload([__name__, *["torch._dynamo"] * compiles])

    def run(self, lines: Sequence[str], expressions: Sequence[str]) -> ScriptResult:
        reader, writer = self._context.Pipe(duplex=False)
        arguments = writer, "\n".join(self._preamble), "\n".join(lines), expressions
        process = self._context.Process(target=_observe, args=arguments, daemon=True)
        process.start()
        writer.close()
        try:
            if reader.poll(_SECONDS_TO_START) and reader.recv() and reader.poll(self.seconds):
                return _loaded(reader.recv_bytes())
            return ScriptResult("hangs")
        except EOFError:
            return ScriptResult("crashes")
        finally:
            process.kill()
            process.join()
            reader.close()


def _loaded(saved: bytes) -> ScriptResult:
    try:
        return ScriptResult(*torch.load(io.BytesIO(saved)))
    except Exception:
        return GARBLED


def _observe(writer: Connection, preamble: str, body: str, expressions: Sequence[str]) -> None:
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    scope: dict[str, Any] = {}
    try:
        try:
            exec(preamble, scope)
        finally:
            writer.send(True)
        defined(body, scope)
        observed = ScriptResult(
            values=[fetch(torch.as_tensor(eval(x, scope))) for x in expressions]
        )
    except Exception as error:
        observed = ScriptResult(f"raises {first_line(describe(error))}")
    # Not by `pickle`, which cannot load a float8 tensor.
    torch.save((observed.symptom, observed.values), saved := io.BytesIO())
    writer.send_bytes(saved.getvalue())
