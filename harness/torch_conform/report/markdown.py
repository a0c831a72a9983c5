"""summary.md, short enough for a CI job's summary page."""

import re
from collections.abc import Iterator, Sequence

from torch_conform.report.digest import Digest, device_line
from torch_conform.results import coverage, language
from torch_conform.results.text import first_line

_MOST_ROWS = 20


def render(digest: Digest) -> Iterator[str]:
    outcome, run = digest.outcome, digest.outcome.run
    yield f"## torch-conform: {digest.headline}\n\n{_code(outcome.conclusion)}\n\n"
    if run.identity:
        selected = run.header["selected"]
        yield f"- Device: {_code(device_line(run.identity))}\n"
        yield f"- Level: {selected['level']}, seed {selected['seed']}\n"
        yield f"- Tests: {digest.counts}\n"
    for phrase in digest.left_out:
        yield f"- Partial run: {_code(phrase)}\n"
    if digest.kernels:
        yield f"- Kernels: {coverage.headline(digest.kernels)}\n"
    if digest.triton_table:
        yield f"- Triton: {language.headline(digest.triton_table)}\n"
    if digest.causes:
        yield "\n### Likely causes\n\n"
        yield from _list(
            [f"{_code(str(c))}, such as {_code(c.failures[0].id)}" for c in digest.causes], "1."
        )
    for model in digest.models:
        yield f"\n### Model {_code(str(model))}\n\n"
        yield from _list([f"{count:,}: {_code(text)}" for text, count in model.blockers], "-")
    sections = {
        **{
            t: [f"{n:,}: {_code(text)}" for text, n in tally] for t, tally in digest.tallies.items()
        },
        "Stale known failures": list(map(_code, digest.stale)),
        "Notes": list(map(_code, run.notes)),
    }
    for title, rows in sections.items():
        if rows:
            yield f"\n### {title}\n\n"
            yield from _list(rows, "-")


def _list(rows: Sequence[str], bullet: str) -> Iterator[str]:
    yield from (f"{bullet} {row}\n" for row in rows[:_MOST_ROWS])
    if len(rows) > _MOST_ROWS:
        yield f"\n{len(rows) - _MOST_ROWS:,} more are in report.html.\n"


def _code(text: str) -> str:
    """Returns the text as a code span, in which nothing is markup, a link or a mention."""
    line = first_line(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line or not line else f"`{line}`"
