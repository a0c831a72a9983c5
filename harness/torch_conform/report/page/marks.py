"""The one word, and the one sign, with which the pages sum up a test's result."""

from torch_conform.compat import StrEnum
from torch_conform.results.fallbacks import fallbacks_of
from torch_conform.results.records import Status
from torch_conform.results.run import Verdict


class Mark(StrEnum):
    """The worst comes first."""

    UNEXPECTED = "unexpected"
    MISSING = "missing"
    KNOWN = "known"
    FALLBACK = "fallback"
    PASSED = "passed"
    SKIPPED = "skipped"


#: Each mark's sign, which says without colour what colour does, and its title.
LEGEND = {
    Mark.UNEXPECTED: ("✗", "unexpected"),
    Mark.MISSING: ("?", "not run"),
    Mark.KNOWN: ("K", "known failure"),
    Mark.FALLBACK: ("F", "fell back"),
    Mark.PASSED: ("✓", "passed"),
    Mark.SKIPPED: ("\N{EN DASH}", "skipped"),
}


def mark_of(verdict: Verdict) -> Mark:
    result = verdict.result
    if result.status is Status.NOT_RUN:
        return Mark.MISSING
    if not verdict.expected:
        return Mark.UNEXPECTED
    if result.status is Status.PASS:
        return Mark.FALLBACK if fallbacks_of(result) else Mark.PASSED
    return Mark.SKIPPED if result.status is Status.SKIP else Mark.KNOWN


def abbreviated(dtype: str) -> str:
    """Short enough for a column of a map, such as bf16 or e4m3."""
    for long, short in (("float8_", ""), ("fnuz", " uz"), ("fn", ""), ("float", "f")):
        dtype = dtype.replace(long, short)
    return dtype.replace("complex", "c").replace("uint", "u").replace("int", "i")
