"""Patterns over test ids and messages. Only `*` is special: ids are full of brackets."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Generic, TypeVar

_WORD = re.compile(r"[\w.]+")
_WHOLE_WORD = re.compile(r"(?<![\w.*])[\w.]++(?!\*)")

T = TypeVar("T")


@lru_cache(maxsize=2**16)
def _regex(pattern: str) -> re.Pattern[str]:
    first, *rest = map(re.escape, pattern.split("*"))
    # Atomic groups keep a pattern with many stars from backtracking for ever.
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    return re.compile(f"{first}{middle}.*{rest[-1]}" if rest else first, re.DOTALL)


def matches(pattern: str, text: str) -> bool:
    return bool(_regex(pattern).fullmatch(text)) if "*" in pattern else pattern == text


def matches_id(pattern: str, test_id: str) -> bool:
    """The pattern may leave out leading folders, and then the file and the class."""
    # A pattern for all of a file's tests must not excuse the file's failing to import.
    if pattern.endswith("*") and "::" not in test_id:
        return False
    path = test_id.partition("::")[0]
    starts = [0, *(slash.end() for slash in re.finditer("/", path))]
    starts += [colons.end() for colons in re.finditer("::", test_id.partition("[")[0])]
    return any(matches(pattern, test_id[start:]) for start in starts)


class PatternIndex(Generic[T]):
    """Finds an id's patterns by its words, so that thousands of them cost no more than a few."""

    def __init__(self, pairs: Iterable[tuple[str, T]]) -> None:
        rows = [(pattern, value, _WHOLE_WORD.findall(pattern)) for pattern, value in pairs]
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
