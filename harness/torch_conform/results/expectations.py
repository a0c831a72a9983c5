"""Known failures: reading their files, and finding the entries that speak of a test."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from torch_conform.errors import UsageError, unknown
from torch_conform.results.records import FAILURES, Status

FORMAT = 1
SIZE_LIMIT = 64 * 2**20

# Each condition is named after the field of the device's identity that it tests.
VERSION_CONDITIONS = ("torch", "triton", "python")
PATTERN_CONDITIONS = ("chip", "driver")
_KEYS = ("pattern", "status", "reason", *VERSION_CONDITIONS, *PATTERN_CONDITIONS)


@dataclass(frozen=True)
class KnownFailure:
    patterns: tuple[str, ...]
    statuses: tuple[str, ...]
    reason: str
    conditions: Mapping[str, str]
    source: str

    def applies_to(self, identity: Mapping[str, Any]) -> bool:
        return all(
            _holds(key, wanted, str(identity.get(key) or ""))
            for key, wanted in self.conditions.items()
        )


class Expectations:
    """The known failures that apply to one device, indexed by the ids that they name."""

    def __init__(self, entries: Iterable[KnownFailure], identity: Mapping[str, Any]) -> None:
        self._by_id: dict[str, list[KnownFailure]] = defaultdict(list)
        self._wildcards: list[tuple[re.Pattern[str], KnownFailure]] = []
        for entry in entries:
            for pattern in entry.patterns if entry.applies_to(identity) else ():
                if "*" in pattern:
                    self._wildcards.append((_wildcard_regex(pattern), entry))
                else:
                    self._by_id[pattern].append(entry)

    def matching(self, test_id: str) -> list[KnownFailure]:
        if not self._by_id and not self._wildcards:
            return []
        spellings = _without_leading_folders(test_id)
        exact = [entry for spelling in spellings for entry in self._by_id.get(spelling, ())]
        # A pattern for all of a file's tests must not excuse the file's failing to import.
        is_a_file = "::" not in test_id
        return exact + [
            entry
            for regex, entry in self._wildcards
            if any(map(regex.fullmatch, spellings))
            and not (is_a_file and regex.pattern.endswith(".*"))
        ]

    def explaining(self, test_id: str, status: Status) -> KnownFailure | None:
        """The entry that this result fulfils or, for a pass, contradicts."""
        for entry in self.matching(test_id):
            if status is Status.PASS or status in entry.statuses:
                return entry
        return None


def load(path: Path) -> list[KnownFailure]:
    return parse(read(path), str(path))


def read(path: Path) -> str:
    try:
        if path.stat().st_size > SIZE_LIMIT:
            raise UsageError(f"{path}: larger than the limit of {SIZE_LIMIT // 2**20} MB")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: not UTF-8 at byte {error.start}; save it as UTF-8") from None


def parse(text: str, source: str) -> list[KnownFailure]:
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{source}: not valid TOML: {error}") from None
    for key in document.keys() - {"format", "known"}:
        raise UsageError(f"{source}: {unknown('key', key, ['format', 'known'])}")
    if document.get("format", FORMAT) != FORMAT:
        raise UsageError(f"{source}: format {document['format']!r}; this version reads {FORMAT}")
    tables = document.get("known", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise UsageError(f"{source}: start each entry with [[known]], in double brackets")
    return [_entry(table, f"{source}, entry {number}") for number, table in enumerate(tables, 1)]


def _entry(table: dict[str, Any], source: str) -> KnownFailure:
    def texts(key: str, many: bool = False) -> tuple[str, ...]:
        if key not in table:
            raise UsageError(f"{source}: '{key}' is missing")
        values = table[key] if many and isinstance(table[key], list) else [table[key]]
        if not values or not all(isinstance(value, str) and value.strip() for value in values):
            raise UsageError(f"{source}: '{key}' must be text in quotes, and not empty")
        return tuple(value.strip() for value in values)

    for key in table.keys() - _KEYS:
        raise UsageError(f"{source}: {unknown('key', key, _KEYS)}")
    statuses = tuple(status.lower() for status in texts("status", many=True))
    for status in set(statuses) - set(FAILURES):
        raise UsageError(f"{source}: {unknown('status', status, FAILURES)}")
    conditions = {
        key: texts(key)[0] for key in (*VERSION_CONDITIONS, *PATTERN_CONDITIONS) if key in table
    }
    for key in conditions.keys() & VERSION_CONDITIONS:
        try:
            SpecifierSet(conditions[key])
        except InvalidSpecifier:
            raise UsageError(
                f"{source}: {key} = '{conditions[key]}' is no version range; "
                "write one like '>=2.11,<2.14' or '==2.13.*'"
            ) from None
    patterns = texts("pattern", many=True)
    return KnownFailure(patterns, statuses, texts("reason")[0], conditions, source)


def _holds(key: str, wanted: str, actual: str) -> bool:
    if key in PATTERN_CONDITIONS:
        return bool(_wildcard_regex(wanted.lower()).fullmatch(actual.lower()))
    try:
        # A vendor's '2.13.0a0+git1234' counts as 2.13.0.
        return Version(actual).base_version in SpecifierSet(wanted)
    except InvalidVersion:
        return False


def _wildcard_regex(pattern: str) -> re.Pattern[str]:
    """Only `*` is special: ids are full of brackets."""
    first, *rest = map(re.escape, pattern.split("*"))
    # Atomic groups keep a pattern with many stars from backtracking for ever.
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    return re.compile(f"{first}{middle}.*{rest[-1]}" if rest else first)


def _without_leading_folders(test_id: str) -> list[str]:
    path = test_id.partition("::")[0]
    return [test_id] + [test_id[index + 1 :] for index, char in enumerate(path) if char == "/"]
