"""Runs a script's lines in a new process, which may crash, hang or spoil the device."""

import multiprocessing
import os
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch import Tensor

from torch_conform.results.text import describe, first_line

_SECONDS_TO_START = 300


@dataclass(frozen=True)
class Observed:
    symptom: str = ""  # 'crashes', 'hangs' or 'raises ...'; nothing if the lines ran to their end
    values: list[Tensor] = field(default_factory=list)


class Laboratory:
    def __init__(self, preamble: Sequence[str], may_fork: bool) -> None:
        self._preamble = preamble
        self._context: Any = multiprocessing.get_context("forkserver" if may_fork else "spawn")
        if may_fork:
            self._context.set_forkserver_preload([__name__])

    def run(self, lines: Sequence[str], expressions: Sequence[str], seconds: float) -> Observed:
        reader, writer = self._context.Pipe(duplex=False)
        arguments = writer, "\n".join(self._preamble), "\n".join(lines), expressions
        process = self._context.Process(target=_observe, args=arguments, daemon=True)
        process.start()
        writer.close()
        try:
            if reader.poll(_SECONDS_TO_START) and reader.recv() and reader.poll(seconds):
                observed: Observed = pickle.loads(reader.recv_bytes())
                return observed
            return Observed("hangs")
        except EOFError:
            return Observed("crashes")
        finally:
            process.kill()
            process.join()
            reader.close()


def _observe(writer: Connection, preamble: str, body: str, expressions: Sequence[str]) -> None:
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    scope: dict[str, Any] = {}
    try:
        try:
            exec(preamble, scope)
        finally:
            writer.send(True)
        exec(body, scope)
        values = [torch.as_tensor(eval(each, scope)).detach().cpu() for each in expressions]
        observed = Observed(values=[value.resolve_conj().resolve_neg() for value in values])
    except Exception as error:
        observed = Observed(f"raises {first_line(describe(error))}")
    writer.send_bytes(pickle.dumps(observed))
