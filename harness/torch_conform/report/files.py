"""Writes the reports into a run's folder."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from torch_conform.report import junit, markdown, results_json
from torch_conform.report.digest import Digest
from torch_conform.report.page import run_page
from torch_conform.results.journal import cannot_save

REPORTS: dict[str, Callable[[Digest, Path], Iterator[str]]] = {
    "results.json": lambda digest, folder: results_json.render(digest),
    "junit.xml": lambda digest, folder: junit.render(digest),
    "report.html": run_page.render,
    "summary.md": lambda digest, folder: markdown.render(digest),
}


def write_reports(digest: Digest, folder: Path, check_folder: Callable[[], None]) -> None:
    """Writes every report. `check_folder` raises once the folder is another run's."""
    for name, render in REPORTS.items():
        parts = list(render(digest, folder))  # first, since it can take seconds
        check_folder()
        try:
            replace_file(folder / name, parts)
        except OSError as error:
            raise cannot_save(folder / name, error) from None


def replace_file(path: Path, parts: Iterable[str]) -> None:
    """Replaces a file atomically: no reader finds half of it, and an error leaves the old one."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            file.writelines(parts)
        if path.exists():
            partial.chmod(path.stat().st_mode)
        partial.replace(path)
    finally:
        if partial.is_file():
            partial.unlink()
