"""Patterns over test ids and messages. Only `*` is special: ids are full of brackets."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Generic, TypeVar

from torch_conform.results.moves import every_id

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
    """Returns a pattern for the id, in which each of the id's own stars matches only a star."""
    return test_id.replace("*", "\\*")


def has_wildcard(pattern: str) -> bool:
    return len(_parts(_as_ids_are_spelt(pattern))) > 1


@lru_cache(maxsize=2**16)
def _as_ids_are_spelt(pattern: str) -> str:
    """Turns a Windows path's backslashes into slashes, even those that TOML took for escapes."""
    path, separator, rest = re.split(r"(::|\[|$)", pattern.translate(_ESCAPES), maxsplit=1)
    return re.sub(r"[\\/]+(\.[\\/]+)*", "/", path) + separator + rest


@lru_cache(maxsize=2**16)
def _parts(pattern: str) -> list[str]:
    return [part.replace("\\*", "*") for part in _WILDCARD.split(pattern.removeprefix("./"))]


def matches_id(pattern: str, test_id: str) -> bool:
    """Whether the pattern matches the id.

    The pattern may leave out leading folders, then the file and the class, unless `./` leads.
    """
    spellings = {pattern, _as_ids_are_spelt(pattern)}
    return any(_matches_id(each, name) for each in spellings for name in every_id(test_id))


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


def spellings_in(directory: str, pattern: str) -> list[str]:
    """The pattern and, if it was written for a folder above `directory`, what it is from there.

    In `pytorch/test`, the pattern `test/test_nn.py::*` is also `./test_nn.py::*`.
    """
    spelt = _as_ids_are_spelt(pattern).removeprefix("./")
    folders = re.split(r"::|\[", spelt)[0].split("/")[:-1]
    leading = ("/".join(folders[:count]) for count in range(len(folders), 0, -1))
    shared = next((each for each in leading if each and directory.endswith(f"/{each}")), None)
    return [pattern, f".{spelt.removeprefix(shared)}"] if shared else [pattern]


def keys_of_pattern(pattern: str) -> list[str]:
    """Texts that are among the `keys_of_id` of every id that the pattern matches."""
    spelt = _as_ids_are_spelt(pattern).removeprefix("./")
    _, bracket, parameters = pattern.rpartition("[")
    is_whole = bracket and spelt.endswith(parameters) and "*" not in parameters
    return ["", *_WHOLE_WORD.findall(spelt), *[f"[{parameters}"] * bool(is_whole)]


def keys_of_id(test_id: str) -> set[str]:
    """Its words, and its parameters as a whole."""
    names = list(every_id(test_id))
    return {"", *_WORD.findall(" ".join(names)), *(f"[{n.rpartition('[')[2]}" for n in names)}


class PatternIndex(Generic[T]):
    """Finds an id's patterns by its words, so that thousands of them cost no more than a few."""

    def __init__(self, pairs: Iterable[tuple[str, T]]) -> None:
        rows = [(pattern, value, keys_of_pattern(pattern)) for pattern, value in pairs]
        uses = Counter(word for *_, words in rows for word in words)
        self._by_word: dict[str, list[tuple[int, str, T]]] = defaultdict(list)
        for order, (pattern, value, words) in enumerate(rows):
            rarest = min(reversed(words), key=uses.__getitem__)
            self._by_word[rarest].append((order, pattern, value))

    def find(self, test_id: str) -> list[tuple[str, T]]:
        """Returns the patterns that match the id, in the order in which they were given."""
        if not self._by_word:
            return []
        rows = sorted(row for word in keys_of_id(test_id) for row in self._by_word.get(word, ()))
        return [(pattern, value) for _, pattern, value in rows if matches_id(pattern, test_id)]
