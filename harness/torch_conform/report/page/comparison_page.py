"""compare.html."""

from collections.abc import Iterator

from torch_conform.report.comparison import Change, Comparison, described
from torch_conform.report.digest import build_line
from torch_conform.report.page.assembly import assemble
from torch_conform.report.scope import left_out


def render(comparison: Comparison) -> Iterator[str]:
    return assemble(
        "comparison.html",
        comparison=comparison,
        changes={
            change: comparison.changes[change] for change in Change if change in comparison.changes
        },
        described=described,
        build_line=build_line,
        left_out=left_out,
    )
