"""Reads known-failure files: ours in TOML, and PyTorch's and Ascend's in JSON."""

import gzip
import re
import sys
import zlib
from collections.abc import Collection, Iterable, Iterator
from datetime import date
from pathlib import Path
from typing import Any

from torch_conform.compat import tomllib
from torch_conform.errors import UsageError, unknown
from torch_conform.options import LEVELS, unaliased, user_path
from torch_conform.results import conditions, disabled_tests
from torch_conform.results.known import (
    STATUSES,
    Known,
    KnownFailure,
    Supported,
)
from torch_conform.results.records import Status
from torch_conform.results.subjects import DTYPES
from torch_conform.results.text import first_line

FORMAT = 1
SIZE_LIMIT = 64 * 2**20

# tomllib takes time and memory in the square of a key's parts. None of our keys has three.
_LONG_KEY = re.compile(r"^(?:[^.\n]*\.){100}", re.MULTILINE)
_TEXT_OR_COMMENT = re.compile(
    r"""("{3}|'{3})[\s\S]*?(?:\1|\Z)|"[^"\\\n]*(?:\\.[^"\\\n]*)*"?|'[^'\n]*'?|#.*"""
)
_KEYS = (
    *("pattern", "status", "reason", "signature", "cases", "max_difference"),
    *("link", "owner", "expires", "level"),
)


def load(paths: Iterable[Path | str]) -> Known:
    return parse_all(pair for path in paths for pair in with_includes(path))


def parse_all(files: Iterable[tuple[str, str]]) -> Known:
    """Joins files that are given as their paths and texts. One that comes twice counts once."""
    return sum((parse(text, source) for source, text in dict(files).items()), Known())


def with_includes(path: Path | str, within: tuple[Path, ...] = ()) -> list[tuple[str, str]]:
    """The path and the text of the file, and of each file that it includes."""
    text = read(file := user_path(path))
    if file.resolve() in within:
        raise UsageError(f"{path} includes itself")
    files = [(str(path), text)]
    for name in () if is_json(text, str(path)) else _document(text, str(path)).texts("include"):
        files += with_includes(file.parent / name, (*within, file.resolve()))
    return files


def read(path: Path) -> str:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            content = file.read(SIZE_LIMIT + 1)
        if len(content) > SIZE_LIMIT:
            raise UsageError(f"{path}: larger than the limit of {SIZE_LIMIT // 2**20} MB")
        return content.decode("utf-8-sig")
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: not UTF-8; save it as UTF-8") from None


def is_json(text: str, source: str) -> bool:
    return text.lstrip().startswith("{") or source.lower().endswith((".json", ".json.gz"))


def parse(text: str, source: str) -> Known:
    if is_json(text, source):
        return disabled_tests.parse(text, source)
    document = _document(text, source)
    if (version := document.values.get("format", FORMAT)) != FORMAT:
        raise document.error(f"format {_shown(version)}; this version reads `format = {FORMAT}`")
    tables, supported = document.values.get("known", []), document.values.get("supported", {})
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise document.error("start each entry with [[known]], in double brackets")
    if not isinstance(supported, dict):
        raise document.error("write [supported] once, in single brackets")
    entries = tuple(
        _entry(_Table(table, f"{source}, entry {number}", (*_KEYS, *conditions.KEYS)))
        for number, table in enumerate(tables, 1)
    )
    claims = _Table(supported, f"{source}, [supported]", ("ops", "dtypes"))
    return Known(
        entries,
        Supported(claims.texts("ops"), claims.choices("dtypes", DTYPES)),
        notes=tuple(
            f"{entry.source} can never apply: {why}" for entry in entries for why in _futile(entry)
        ),
        devices=((source, document.texts("device")),) * ("device" in document.values),
    )


def _document(text: str, source: str) -> "_Table":
    keys = ("format", "device", "include", "known", "supported")
    return _Table(_toml(text, source), source, keys)


def _futile(entry: KnownFailure) -> Iterator[str]:
    for key, wanted in entry.conditions.items():
        if not conditions.can_hold(key, wanted):
            yield f"no version is {key} = '{wanted}'"
    for pattern in entry.patterns:
        if key_of_json := re.fullmatch(r"(\S+) \(__main__\.(\w+)[\w.]*\)", pattern):
            yield f"in TOML, write '{pattern}' as '{key_of_json[2]}::{key_of_json[1]}'"


def _toml(text: str, source: str) -> dict[str, Any]:
    bare = _TEXT_OR_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text)
    if long_key := _LONG_KEY.search(bare):
        line = bare.count("\n", 0, long_key.end()) + 1
        raise UsageError(f"{source}, line {line}: a key of more than 100 parts")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        cause = str(error).partition("; use sys.")[0]
        if "\\" in cause or "hex value" in cause:
            cause += ". Write text that has backslashes in single quotes"
        raise UsageError(f"{source}: not valid TOML: {cause}") from None


def _shown(value: object) -> str:
    """Python refuses to print a huge number, or a deep table."""
    try:
        return first_line(repr(value) if isinstance(value, list | dict | str) else str(value))
    except (ValueError, RecursionError):
        return "(too large to show)"


class _Table:
    """A table of the file, whose errors say where it is."""

    def __init__(self, values: dict[str, Any], place: str, keys: Collection[str]) -> None:
        self.values = values
        self.place = place
        for key in values:
            if key not in keys:
                raise self.error(unknown("key", key, keys))

    def error(self, cause: str) -> UsageError:
        return UsageError(f"{self.place}: {cause}")

    def texts(self, key: str, many: bool = True) -> tuple[str, ...]:
        if key not in self.values:
            return ()
        given = self.values[key]
        texts = given if many and isinstance(given, list) else [given]
        if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
            raise self.error(f"'{key}' must be text in quotes, and not empty")
        return tuple(text.strip() for text in texts)

    def text(self, key: str) -> str:
        return "".join(self.texts(key, many=False))

    def choices(self, key: str, allowed: Collection[str], many: bool = True) -> tuple[str, ...]:
        chosen = tuple(unaliased(text.lower()) for text in self.texts(key, many))
        for text in chosen:
            if text not in allowed:
                raise self.error(unknown("dtype" if key == "dtypes" else key, text, allowed))
        return chosen


def _entry(table: _Table) -> KnownFailure:
    for key in ("pattern", "status", "reason"):
        if key not in table.values:
            raise table.error(f"'{key}' is missing")
    statuses = table.choices("status", STATUSES)
    if Status.SKIP in statuses and (len(statuses) > 1 or "signature" in table.values):
        raise table.error("a test that is never run can have no other status, and no signature")
    return KnownFailure(
        patterns=table.texts("pattern"),
        statuses=statuses,
        reason=table.text("reason"),
        conditions=_conditions(table),
        source=table.place,
        signatures=table.texts("signature"),
        cases=table.texts("cases"),
        max_difference=_max_difference(table),
        link=table.text("link"),
        owner=table.text("owner"),
        expires=_expiry(table),
        level="".join(table.choices("level", LEVELS, many=False)) or LEVELS[0],
    )


def _conditions(table: _Table) -> dict[str, str]:
    found = {key: table.text(key) for key in conditions.KEYS if key in table.values}
    for key, wanted in found.items():
        if mistake := conditions.mistake_in(key, wanted):
            raise table.error(first_line(mistake))
    return found


def _max_difference(table: _Table) -> float:
    given = table.values.get("max_difference")
    if given is not None and not (type(given) in (int, float) and 0 < given < sys.float_info.max):
        raise table.error(f"max_difference = {_shown(given)} should be a number above 0")
    return float(given or 0)


def _expiry(table: _Table) -> str:
    if "expires" not in table.values:
        return ""
    given = _shown(table.values["expires"]).strip("' ")
    try:
        return date.fromisoformat(given[:10]).isoformat()
    except ValueError:
        raise table.error(f"expires = '{given}' should look like 2027-03-31") from None
