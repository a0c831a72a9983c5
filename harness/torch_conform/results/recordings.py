"""The file that `record` writes: a header, and then each distinct call as a line of JSON."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from torch_conform.errors import UsageError

VERSION = 1
MOST_CALLS = 100_000
MOST_BYTES = 64 * 2**20
#: Names the folder in which each process of a recorded program writes its calls.
PARTS_VARIABLE = "TORCH_CONFORM_RECORD"
_KEY = "torch_conform_recording"
_FIELDS = {"op": str, "count": int, "args": dict, "left_out": str, "result_bytes": int}
_OPERATOR = re.compile(r"\w+\.\w+\.\w+", re.ASCII)


@dataclass(frozen=True)
class RecordedCall:
    """One distinct call, and how often the program made it."""

    op: str  # an overload, such as aten.add.Tensor
    count: int
    args: dict[str, Any]  # by name, as `recording/arguments.py` writes them
    left_out: str = ""  # why its arguments were not noted
    result_bytes: int = 0
    line: int = 0  # in its file

    @cached_property
    def identity(self) -> str:
        """What makes it distinct. The ranges of its values do not."""
        text = json.dumps([self.op, self.args, self.left_out], sort_keys=True)
        return re.sub(r'"range": \[[^\]]*\], ', "", text)

    def to_json(self) -> str:
        fields = {name: value for name in _FIELDS if (value := getattr(self, name))}
        return json.dumps(fields, separators=(",", ":"))


def is_recording(path: Path) -> bool:
    """Whether the file is one, and not a file of saved calls."""
    with path.open("rb") as file:
        start = file.read(4096)
    return _KEY.encode() in start or b'"count"' in start


def write(path: Path, calls: Iterable[RecordedCall], **about: str) -> None:
    lines = [json.dumps({_KEY: VERSION, **about}), *(call.to_json() for call in calls)]
    path.write_text("\n".join([*lines, ""]), encoding="utf-8")


def read(path: Path) -> list[RecordedCall]:
    """Raises `UsageError`, with the line, for a file that is not a recording of this version."""
    if path.stat().st_size > MOST_BYTES:
        raise UsageError(f"{path} is larger than {MOST_BYTES >> 20} MB, the limit for a recording")
    calls, has_header = [], False
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            if not (text := line.decode("utf-8-sig").strip()):
                continue
            if not isinstance(fields := json.loads(text), dict):
                raise ValueError("it is not a JSON object")
            if _KEY in fields or not has_header:  # two recordings may be joined
                has_header = _check_header(fields)
            else:
                calls.append(_call(fields, number))
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path}, line {number}: {error}") from None
        if len(calls) > MOST_CALLS:
            raise UsageError(
                f"{path} has more than {MOST_CALLS:,} calls, the limit for a recording"
            )
    return calls


def _check_header(fields: dict[str, Any]) -> bool:
    if _KEY not in fields:
        raise ValueError(f'a recording begins with {{"{_KEY}": {VERSION}}}')
    if fields[_KEY] != VERSION:
        raise ValueError(f"its version is {fields[_KEY]!r}, and this release reads {VERSION}")
    return True


def _call(fields: dict[str, Any], line: int) -> RecordedCall:
    for name, value in fields.items():
        if type(value) is not _FIELDS.get(name):
            problem = f"must be a {_FIELDS[name].__name__}" if name in _FIELDS else "is unknown"
            raise ValueError(f"the key '{name}' {problem}")
    if not _OPERATOR.fullmatch(fields.get("op", "")):
        raise ValueError("'op' must name an overload, as aten.add.Tensor does")
    if not 0 < fields.get("count", 0) < 2**63:
        raise ValueError("'count' must be at least 1, and below 2^63")
    fields.setdefault("args", {})
    return RecordedCall(**fields, line=line)
