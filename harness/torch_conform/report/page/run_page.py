"""report.html."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from torch_conform.report import models
from torch_conform.report.command_lines import CommandLines
from torch_conform.report.digest import Digest, build_line, device_line
from torch_conform.report.page.assembly import assemble, flattened
from torch_conform.report.page.marks import LEGEND, Mark, abbreviated
from torch_conform.report.page.rows import Rows
from torch_conform.results import coverage, language
from torch_conform.results.fallbacks import fallbacks_of
from torch_conform.results.subjects import DTYPES

# The page has sections of its own for these.
_NOT_TALLIED = ("Fallbacks", "Known failures")


def render(digest: Digest, folder: Path) -> Iterator[str]:
    outcome, run, rows = digest.outcome, digest.outcome.run, Rows(digest)
    in_triton = {dtype for row in digest.triton_table for dtype in row.by_first_dtype()}
    return assemble(
        "run.html",
        digest=digest,
        run=run,
        rows=rows,
        folder=str(folder.resolve()),
        resume=CommandLines(run).resume if outcome.can_be_continued else "",
        device=device_line(run.identity) if run.identity else "no device",
        build=build_line(run.identity),
        facts=dict(flattened({**run.identity, **run.circumstances})),
        legend=LEGEND,
        totals=sum(rows.by_suite.values(), Counter[Mark]()),
        tests_that_fell_back=sum(bool(fallbacks_of(v.result)) for v in outcome.verdicts),
        tallies={k: tally for k, tally in digest.tallies.items() if k not in _NOT_TALLIED},
        model_outcomes=models.OUTCOMES,
        kernels=[kernel.to_json() for kernel in digest.kernels],
        kernels_headline=digest.kernels and coverage.headline(digest.kernels),
        triton_headline=digest.triton_table and language.headline(digest.triton_table),
        triton_dtypes={dtype: abbreviated(dtype) for dtype in DTYPES if dtype in in_triton},
    )
