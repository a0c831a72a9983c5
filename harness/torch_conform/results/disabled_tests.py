"""PyTorch's and Ascend's lists of disabled tests, which name tests that are never to be run.

{"test_add_npu_float32 (__main__.TestOpsPRIVATEUSE1)": ["a link or a reason", ["a tag"]]}
"""

import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch_conform.errors import UsageError
from torch_conform.results.known import Known, KnownFailure
from torch_conform.results.moves import on_device
from torch_conform.results.records import Status
from torch_conform.results.subjects import DTYPES
from torch_conform.results.text import first_line

# The class follows its module, and may have dots of its own.
_NAME = re.compile(r"(\S.*?)(?<!\s)\s+\((?:[a-z_]\w*\.)*(\w[^\s()]*)\)")
_DTYPE_SUFFIX = re.compile(f"_(?:{'|'.join(DTYPES)}|complex32)$")
_PLATFORMS = {"linux": "linux", "mac": "darwin", "macos": "darwin", "win": "win", "windows": "win"}
_MODES = {"dynamo_wrapped": "dynamo"} | {m: m for m in ("asan", "dynamo", "inductor", "slow")}
_DEVICE_TAGS = ("rocm", "xpu", "910a", "a2")
_MOST_SHOWN = 10


def parse(text: str, source: str) -> Known:
    groups: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    unreadable: list[str] = []
    for key, value in _pairs(text, source):
        name, why = _NAME.fullmatch(key.strip()), _reason_and_tags(value)
        if name and why:
            # From Python 3.11, unittest repeats the test's name after its class.
            groups[why].append(f"{name[2].removesuffix(f'.{name[1]}')}::{name[1]}")
        else:
            unreadable.append(key)
    entries: list[KnownFailure] = []
    strange_tags: list[str] = []
    for (reason, tags), names in groups.items():
        strange = [tag for tag in tags if not _is_a_tag(tag.lower())]
        strange_tags += [", ".join(strange)] * len(names) if strange else []
        known = [tag.lower() for tag in tags if _is_a_tag(tag.lower())]
        entries.append(_entry(names, reason or "; ".join(strange), known, source))
    notes = [
        _note(source, unreadable, "cannot be understood, and so disable nothing"),
        _note(source, strange_tags, "have a tag that means nothing here, and count as without it"),
    ]
    return Known(tuple(entries), notes=tuple(filter(None, notes)))


def _pairs(text: str, source: str) -> list[tuple[str, Any]]:
    """Parses the list into pairs, since a name may be there twice with different tags."""
    try:
        document = json.loads(text, object_pairs_hook=tuple)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise UsageError(f"{source}, {place}: not valid JSON: {error.msg}") from None
    except (RecursionError, ValueError) as error:
        raise UsageError(f"{source}: not valid JSON: {error}") from None
    if not isinstance(document, tuple):
        raise UsageError(f'{source}: expected {{"test_x (__main__.TestX)": ["reason", []], ...}}')
    return list(document)


def _reason_and_tags(value: Any) -> tuple[str, tuple[str, ...]] | None:
    match value:
        case [str(reason), list(tags)] if all(isinstance(tag, str) for tag in tags):
            return reason.strip(), tuple(filter(None, map(str.strip, tags)))
    return None


def _is_a_tag(tag: str) -> bool:
    return tag in _PLATFORMS or tag in _MODES or tag in _DEVICE_TAGS


def _is_this_host(tag: str) -> bool:
    if tag in _MODES:
        return os.environ.get(f"PYTORCH_TEST_WITH_{_MODES[tag].upper()}") == "1"
    return tag in _PLATFORMS and sys.platform.startswith(_PLATFORMS[tag])


def _entry(names: list[str], reason: str, tags: list[str], source: str) -> KnownFailure:
    """Returns the known failure that skips these tests where any tag holds, or if there is none."""
    conditions = {}
    if tags and not any(map(_is_this_host, tags)):
        conditions["tags"] = ",".join(tags)
    link = reason if reason.startswith(("https://", "http://")) else ""
    why = f"disabled in {Path(source).name}"
    why += f": {first_line(reason)}" if reason else ""
    statuses = (Status.SKIP,)
    return KnownFailure(tuple(names), statuses, why, conditions, source, link=link, upstream=True)


def _note(source: str, items: list[str], what: str) -> str:
    distinct = list(dict.fromkeys(items))
    shown = [repr(first_line(item)[:100]) for item in distinct[:_MOST_SHOWN]]
    shown += [f"and {len(distinct) - _MOST_SHOWN:,} more"] if len(distinct) > _MOST_SHOWN else []
    return f"{source}: {len(items):,} of its entries {what}: {', '.join(shown)}" if items else ""


class NameIndex:
    """Finds a test's entries as PyTorch does: by its class's start, with or without its dtype."""

    def __init__(self, entries: Iterable[KnownFailure], device_type: str) -> None:
        self._device_type = device_type
        self._by_test: dict[str, list[tuple[str, str, KnownFailure]]] = defaultdict(list)
        for entry in entries:
            for pattern in entry.patterns:
                owner, _, test = self.on_this_device(pattern).partition("::")
                self._by_test[test].append((owner, pattern, entry))

    def on_this_device(self, name: str) -> str:
        device = self._device_type
        if on_device("PRIVATEUSE1", device) == "PRIVATEUSE1":
            return name
        return on_device(name, device).replace("_privateuse1", f"_{device}")

    def find(self, test_id: str) -> list[tuple[str, KnownFailure]]:
        if not self._by_test or test_id.count("::") < 2:
            return []
        _, owner, test = self.on_this_device(test_id).split("::", 2)
        generic, had_dtype = _DTYPE_SUFFIX.subn("", test)
        names = [test, *[generic.removesuffix(f"_{self._device_type}")] * had_dtype]
        return [
            (pattern, entry)
            for name in names
            for start, pattern, entry in self._by_test.get(name, ())
            if owner.startswith(start)
        ]
