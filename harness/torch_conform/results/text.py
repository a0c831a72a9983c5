"""Makes text from tests safe and short enough for a terminal, JSON and XML."""

import re

# Control characters other than tab and newline, lone surrogates, and XML's two non-characters.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")

LINE_LIMIT = 400
TEXT_LIMIT = 16_000


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_id(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def first_line(text: str) -> str:
    line = text.lstrip()[: 2 * LINE_LIMIT].partition("\n")[0].rstrip()
    return printable(line if len(line) <= LINE_LIMIT else line[:LINE_LIMIT] + "...")


def head_and_tail(text: str) -> str:
    if len(text) > TEXT_LIMIT:
        half = TEXT_LIMIT // 2
        text = f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"
    return printable(text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def describe(error: BaseException) -> str:
    """The error and its causes, outermost first, without stacks."""
    lines: list[str] = []
    link: BaseException | None = error
    while link is not None and len(lines) < 5:
        lines.append(f"{type(link).__name__}: {link}".removesuffix(": "))
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    return "\n  caused by ".join(lines)


def innermost(error: BaseException) -> str:
    """Triton's compilation error starts with a place and the source, and says why further in."""
    while error.__cause__:
        error = error.__cause__
    return getattr(error, "error_message", None) or describe(error)
