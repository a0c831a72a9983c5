"""Edits a known-failure file as text, so that its comments and its layout stay."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from torch_conform.compat import tomllib
from torch_conform.results.known import KnownFailure

_HEADER = re.compile(r"^(?=[ \t]*\[\[?[ \t]*(?:known|supported)[ \t]*\])", re.MULTILINE)
_STRING = r""""(?:\\.|[^"\\\n])*"|'[^'\n]*'"""
_COMMENT_OR_STRING = re.compile(rf"(#.*)|({_STRING})([ \t]*,?)")
_LONGEST_LINE = 100

#: For each pattern that is to change, those that take its place.
Replacements = Mapping[str, Sequence[str]]


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def entry_text(entry: KnownFailure, comment: str) -> str:
    lines = ["[[known]]", comment]
    lines += [_assignment("pattern", entry.patterns), _assignment("status", entry.statuses)]
    lines += [_assignment("signature", entry.signatures)] if entry.signatures else []
    lines += [_assignment("cases", entry.cases)] if entry.cases else []
    lines += [f"max_difference = {entry.max_difference!r}"] if entry.max_difference else []
    texts = {"reason": entry.reason, "link": entry.link, "owner": entry.owner}
    lines += [f"{key} = {quoted(text)}" for key, text in texts.items() if text]
    lines += [f"expires = {entry.expires}"] if entry.expires else []
    return "\n".join(lines) + "\n"


def _assignment(key: str, texts: Sequence[str]) -> str:
    items = list(map(quoted, texts))
    if len(items) == 1:
        return f"{key} = {items[0]}"
    if len(line := f"{key} = [{', '.join(items)}]") <= _LONGEST_LINE:
        return line
    return "\n".join([f"{key} = [", *(f"    {item}," for item in items), "]"])


def with_patterns_replaced(text: str, changes: Mapping[int, Replacements], ours: str) -> str:
    """Entries count from 0. Of one that is left with no pattern, only the comments stay.

    `ours` begins the comments that need not.
    """
    parts, number = _HEADER.split(text), 0
    for index, part in enumerate(parts):
        if index and part.lstrip().startswith("[["):
            parts[index] = _edited(part, changes[number], ours) if number in changes else part
            number += 1
    return "".join(parts)


def _edited(entry: str, replacements: Replacements, ours: str) -> str:
    start, end, given = _pattern_lines(entry)
    patterns = [given] if isinstance(given, str) else given
    if not any(replacements.get(pattern.strip(), [pattern]) for pattern in patterns):
        comments = (match[1] for match in _COMMENT_OR_STRING.finditer(entry) if match[1])
        return "".join(f"{comment}\n" for comment in comments if not comment.startswith(ours))

    def replace(match: re.Match[str]) -> str:
        pattern = match[2] and tomllib.loads(f"_ = {match[2]}")["_"].strip()
        if pattern not in replacements:
            return match[0]
        items = [f"{quoted(each)}," for each in replacements[pattern]]
        joined = "\n    ".join(items)
        return f"[\n    {joined}\n]" if isinstance(given, str) else joined

    lines = _COMMENT_OR_STRING.sub(replace, entry[start:end]).splitlines(keepends=True)
    return entry[:start] + "".join(line for line in lines if line.strip()) + entry[end:]


def _pattern_lines(entry: str) -> tuple[int, int, str | list[str]]:
    key = re.search(r"^[ \t]*pattern[ \t]*=", entry, re.MULTILINE)
    for ending in re.finditer(r"""[\]"'][ \t]*(#.*)?(\n|$)""", entry) if key else ():
        if key and ending.end() > key.end():
            with suppress(tomllib.TOMLDecodeError):
                given = tomllib.loads(entry[key.start() : ending.end()])["pattern"]
                return key.start(), ending.end(), given
    raise ValueError("an entry's pattern is not on a line of its own")
