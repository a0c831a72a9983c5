"""Note each distinct operator call of a program, with none of its data, for `run` to replay."""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch_conform.errors import ExitCode, InconclusiveError, UsageError
from torch_conform.locations import CALLS_SUFFIX, PACKAGE
from torch_conform.results import recordings
from torch_conform.results.recordings import RecordedCall
from torch_conform.results.text import counted, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "torch-conform record --out CALLS.jsonl -- COMMAND ..."
    parser.add_argument("--out", type=Path, required=True, metavar="CALLS.jsonl")
    parser.set_defaults(command=None)


def main(arguments: argparse.Namespace) -> int:
    out, command = arguments.out, arguments.command
    if not command:
        raise UsageError("give the program's command after --, such as: -- python train.py")
    _check_the_file(out)
    with tempfile.TemporaryDirectory(prefix="torch-conform-record-") as parts:
        exit_code = _run(command, parts)
        seen = [fields for part in sorted(Path(parts).iterdir()) for fields in _calls_in(part)]
    ending = f"it exited with {exit_code}" if exit_code else ""
    if not seen:
        hint = "it must call torch from Python, and keep PYTHONPATH"
        raise InconclusiveError(f"the program made no call that could be seen: {ending or hint}")
    # What a data loader does on the host is none of an accelerator's business.
    devices = sorted({fields["device"] for fields in seen} - {"cpu"}) or ["cpu"]
    calls = _merged([fields for fields in seen if fields["device"] in devices])
    try:
        recordings.write(out, calls, torch=seen[0]["torch"], device=", ".join(devices))
    except OSError as error:
        raise UsageError(f"cannot write {out}: {error.strerror}") from None
    total = sum(call.count for call in calls)
    replay = shlex.join(["torch-conform", "run", str(out), "--device"])
    lines = [f"Recorded {counted(total, 'call')} on {devices[0]}, {len(calls):,} of them distinct."]
    lines += [f"The program may not have finished: {ending}."] * bool(ending)
    print(printable("\n".join([*lines, f"Replay: {replay} NAME"])), file=sys.stderr)
    return ExitCode.UNEXPECTED if exit_code else ExitCode.OK


def _check_the_file(out: Path) -> None:
    """Before the program runs, which may take hours."""
    if out.suffix != CALLS_SUFFIX:
        raise UsageError(f"the name of a recording ends with {CALLS_SUFFIX}, unlike {out}")
    if out.is_dir() or not os.access(out if out.exists() else out.parent, os.W_OK):
        raise UsageError(f"cannot write {out}: it is a folder, or its folder is missing or locked")
    if out.exists() and out.stat().st_size and not recordings.is_recording(out):
        raise UsageError(f"{out} holds something other than a recording, which would be lost")


def _run(command: list[str], parts: str) -> int:
    paths = [str(PACKAGE / "recording" / "startup"), os.environ.get("PYTHONPATH", "")]
    variables = {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        recordings.PARTS_VARIABLE: parts,
        "TORCHDYNAMO_DISABLE": "1",  # a compiled kernel passes no dispatcher
    }
    try:
        program = subprocess.Popen(command, env=os.environ | variables)
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None
    # The calls so far are written once the program has ended. Ctrl-C reaches it by itself.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: program.terminate())
    return program.wait()


def _calls_in(part: Path) -> list[dict[str, Any]]:
    calls: list[dict[str, Any]] = []
    # After the last line's end there is nothing, or half a line of a process that was killed.
    for fields in map(json.loads, part.read_text(encoding="utf-8").split("\n")[:-1]):
        for number, count in fields.get("more", {}).items():
            calls[int(number)]["count"] += count
        calls += [fields | {"count": 1}] * ("op" in fields)
    return calls


def _merged(seen: list[dict[str, Any]]) -> list[RecordedCall]:
    """Each call once for all processes, the most used first, within the limits of a file."""
    names = ("op", "count", "left_out", "result_bytes")
    calls = _summed(
        RecordedCall(args=each.get("args", {}), **{k: each[k] for k in names if k in each})
        for each in seen
    )
    kept: list[RecordedCall] = []
    size = 0
    for call in calls:
        size += len(call.to_json())
        is_past = size > 0.9 * recordings.MOST_BYTES or len(kept) > 0.9 * recordings.MOST_CALLS
        rare = replace(call, args={}, result_bytes=0, left_out="the recording was full")
        kept.append(rare if is_past else call)
    return _summed(iter(kept))


def _summed(calls: Iterator[RecordedCall]) -> list[RecordedCall]:
    found: dict[str, RecordedCall] = {}
    for call in calls:
        first = found.get(call.identity, replace(call, count=0))
        found[call.identity] = replace(first, count=first.count + call.count)
    return sorted(found.values(), key=lambda call: (-call.count, call.identity))
