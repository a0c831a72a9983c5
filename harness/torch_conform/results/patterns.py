"""Patterns over test ids and messages. Only `*` is special: ids are full of brackets."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Generic, TypeVar

_WORD = re.compile(r"[\w.]+")
_WHOLE_WORD = re.compile(r"(?<![\w.*])[\w.]+(?![\w.*])")
_WILDCARD = re.compile(r"(?<!\\)\*")
_ESCAPES = str.maketrans({"\b": r"\b", "\f": r"\f", "\n": r"\n", "\r": r"\r", "\t": r"\t"})

T = TypeVar("T")


def matches(pattern: str, text: str) -> bool:
    return _has_in_order(pattern.split("*"), text)


def _has_in_order(parts: Sequence[str], text: str) -> bool:
    """Whether the text is these parts with anything between them. It never backtracks."""
    if len(parts) == 1:
        return text == parts[0]
    position, end = len(parts[0]), len(text) - len(parts[-1])
    if position > end or not (text.startswith(parts[0]) and text.endswith(parts[-1])):
        return False
    for part in parts[1:-1]:
        if (position := text.find(part, position, end)) < 0:
            return False
        position += len(part)
    return True


def literal(test_id: str) -> str:
    """The pattern in which each of the id's own stars matches only a star."""
    return test_id.replace("*", "\\*")


def has_wildcard(pattern: str) -> bool:
    return len(_parts(_as_ids_are_spelt(pattern))) > 1


@lru_cache(maxsize=2**16)
def _as_ids_are_spelt(pattern: str) -> str:
    """With slashes for the backslashes of a Windows path, even those that TOML took for escapes."""
    path, separator, rest = re.split(r"(::|\[|$)", pattern.translate(_ESCAPES), maxsplit=1)
    return re.sub(r"[\\/]+(\.[\\/]+)*", "/", path) + separator + rest


@lru_cache(maxsize=2**16)
def _parts(pattern: str) -> list[str]:
    return [part.replace("\\*", "*") for part in _WILDCARD.split(pattern.removeprefix("./"))]


def matches_id(pattern: str, test_id: str) -> bool:
    """The pattern may leave out leading folders, then the file and the class, unless `./` leads."""
    return any(_matches_id(each, test_id) for each in {pattern, _as_ids_are_spelt(pattern)})


def _matches_id(pattern: str, test_id: str) -> bool:
    parts = _parts(pattern)
    # A pattern for all of a file's tests must not excuse the file's failing to import.
    if not parts[-1] and "::" not in test_id:
        return False
    starts = [0]
    if not pattern.startswith("./") or test_id.startswith("/"):
        starts += [slash.end() for slash in re.finditer("/", test_id.partition("::")[0])]
        starts += [colons.end() for colons in re.finditer("::", test_id.partition("[")[0])]
    return any(_has_in_order(parts, test_id[start:]) for start in starts)


def _words(pattern: str) -> list[str]:
    return _WHOLE_WORD.findall(_as_ids_are_spelt(pattern).removeprefix("./"))


class PatternIndex(Generic[T]):
    """Finds an id's patterns by its words, so that thousands of them cost no more than a few."""

    def __init__(self, pairs: Iterable[tuple[str, T]]) -> None:
        rows = [(pattern, value, _words(pattern)) for pattern, value in pairs]
        uses = Counter(word for *_, words in rows for word in words)
        self._by_word: dict[str, list[tuple[int, str, T]]] = defaultdict(list)
        for order, (pattern, value, words) in enumerate(rows):
            rarest = min(reversed(words), key=uses.__getitem__, default="")
            self._by_word[rarest].append((order, pattern, value))

    def find(self, test_id: str) -> list[tuple[str, T]]:
        """In the order in which they were given."""
        if not self._by_word:
            return []
        words = {"", *_WORD.findall(test_id)}
        rows = sorted(row for word in words for row in self._by_word.get(word, ()))
        return [(pattern, value) for _, pattern, value in rows if matches_id(pattern, test_id)]
