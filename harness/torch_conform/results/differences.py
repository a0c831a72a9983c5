"""The numbers in the message of a failed `assert_close`, whose first line has none."""

import math
import re

_GREATEST = re.compile(
    r"^(?:Greatest absolute|Absolute|Max absolute) difference[\w ]*: (?P<size>[-+.\w]+)"
    r"(?: at index (?P<index>\(.*?\)|\d+))?(?: \(up to (?P<allowed>\S+) allowed\))?",
    re.MULTILINE,
)
_SHARE = re.compile(r"^Mismatched elements: (\d+) / (\d+)", re.MULTILINE)
_SCALARS = re.compile(r"^Expected (\S+) but got (\S+)\.$", re.MULTILINE)
_NOT_FINITE = "differ, and not all are finite"
_SAID = re.compile(r" differ by up to (\d[\d.e+-]*)")


def in_one_line(message: str) -> str:
    """How far the values are apart, to follow the message's first line, if it says so."""
    if not (greatest := _GREATEST.search(message)):
        return ""
    try:
        size = float(greatest["size"])
    except ValueError:
        return ""
    share, scalars = _SHARE.search(message), _SCALARS.search(message)
    what = f"{share[1]} of {share[2]} elements" if share else "They"
    what = f"{scalars[2]} and {scalars[1]}" if scalars else what
    if not math.isfinite(size):
        text = f" {what} {_NOT_FINITE}"
    else:
        allowed = f" ({greatest['allowed']} allowed)" if greatest["allowed"] else ""
        text = f" {what} differ by up to {size:.3g}{allowed}"
    return text + (f"; worst at {greatest['index']}" if greatest["index"] else "")


def difference_in(reason: str) -> float:
    """The greatest difference that a reason with `in_one_line` states, or 0."""
    return max(map(float, _SAID.findall(reason)), default=0.0)


def is_about_values(reason: str) -> bool:
    return bool(_SAID.search(reason)) or _NOT_FINITE in reason
