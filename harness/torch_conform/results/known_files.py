"""Reads known-failure files: ours in TOML, and PyTorch's and Ascend's in JSON."""

import gzip
import zlib
from collections.abc import Collection, Iterable
from datetime import date
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from torch_conform.compat import tomllib
from torch_conform.errors import UsageError, unknown
from torch_conform.options import LEVELS, user_path
from torch_conform.results import disabled_tests
from torch_conform.results.known import (
    PATTERN_CONDITIONS,
    STATUSES,
    VERSION_CONDITIONS,
    Known,
    KnownFailure,
    Supported,
)
from torch_conform.results.records import Status
from torch_conform.results.subjects import DTYPES

FORMAT = 1
SIZE_LIMIT = 64 * 2**20

_CONDITIONS = (*VERSION_CONDITIONS, *PATTERN_CONDITIONS)
_KEYS = ("pattern", "status", "reason", "signature", "link", "owner", "expires", "level")


def load(paths: Iterable[Path | str]) -> Known:
    return sum((parse(read(user_path(path)), str(path)) for path in paths), Known())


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
    try:
        document = _Table(tomllib.loads(text), source, ("format", "known", "supported"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{source}: not valid TOML: {error}") from None
    if (version := document.values.get("format", FORMAT)) != FORMAT:
        raise document.error(f"format {version!r}; this version reads `format = {FORMAT}`")
    tables, supported = document.values.get("known", []), document.values.get("supported", {})
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise document.error("start each entry with [[known]], in double brackets")
    if not isinstance(supported, dict):
        raise document.error("write [supported] once, in single brackets")
    entries = (
        _entry(_Table(table, f"{source}, entry {number}", (*_KEYS, *_CONDITIONS)))
        for number, table in enumerate(tables, 1)
    )
    claims = _Table(supported, f"{source}, [supported]", ("ops", "dtypes"))
    return Known(tuple(entries), Supported(claims.texts("ops"), claims.choices("dtypes", DTYPES)))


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
        chosen = tuple(text.lower().removeprefix("torch.") for text in self.texts(key, many))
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
        link=table.text("link"),
        owner=table.text("owner"),
        expires=_expiry(table),
        level="".join(table.choices("level", LEVELS, many=False)) or LEVELS[0],
    )


def _conditions(table: _Table) -> dict[str, str]:
    conditions = {key: table.text(key) for key in _CONDITIONS if key in table.values}
    for key in conditions.keys() & VERSION_CONDITIONS:
        try:
            SpecifierSet(conditions[key])
        except InvalidSpecifier:
            raise table.error(
                f"{key} = '{conditions[key]}' is no version range; "
                "write one like '>=2.11,<2.14' or '==2.13.*'"
            ) from None
    return conditions


def _expiry(table: _Table) -> str:
    if "expires" not in table.values:
        return ""
    given = table.values["expires"]
    try:
        return date.fromisoformat(str(given).strip()[:10]).isoformat()
    except ValueError:
        raise table.error(f"expires = '{given}' should look like 2027-03-31") from None
