"""Writes the reports into a run's folder."""

from collections.abc import Callable, Iterator
from pathlib import Path

from torch_conform.report import junit, results_json
from torch_conform.results.journal import cannot_save
from torch_conform.results.outcome import Outcome

REPORTS: dict[str, Callable[[Outcome], Iterator[str]]] = {
    "results.json": results_json.render,
    "junit.xml": junit.render,
}


def write_reports(outcome: Outcome, folder: Path) -> None:
    """Each file is replaced in one step, so a reader never finds half of one."""
    for name, render in REPORTS.items():
        partial = folder / f".{name}.partial"
        try:
            with partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
                file.writelines(render(outcome))
            partial.replace(folder / name)
        except OSError as error:
            if partial.exists():
                partial.unlink()
            raise cannot_save(folder / name, error) from None
