"""Measures the reports and the known failures at a large vendor's scale.

python benchmarks/report.py [--tests 60000] [--expect DISABLED_TESTS.json]

It needs chromium and the development extra. The results are made up; the code that handles them
is the real one.
"""

import argparse
import io
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path

from playwright.sync_api import sync_playwright

from torch_conform.results import known_files
from torch_conform.results.expectations import Expectations
from torch_conform.results.records import Result
from torch_conform.results.subjects import DTYPES

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from runs import IDENTITY, WRONG, result, saved_run

FAILURES = 10_000


def seconds(work: Callable[[], object], times: int = 5) -> float:
    taken = []
    for _ in range(times):
        start = time.perf_counter()
        work()
        taken.append(time.perf_counter() - start)
    return statistics.median(taken)


def made_up_results(count: int) -> list[Result]:
    """`FAILURES` of them fail, each with its own message and a stack. One in ten is skipped."""
    names = product(range(count), (f"kind{n}" for n in range(8)), DTYPES[:12])
    results = []
    for index, (op, kind, dtype) in zip(range(count), names, strict=False):
        has_failed = index % (count // FAILURES) == 0
        status = "fail" if has_failed else "skip" if index % 10 == 1 else "pass"
        reason = {"fail": f"{WRONG} in case {index}", "skip": "needs float64"}.get(status, "")
        reached = {f"aten::kernel{op + n}.out": f"RIGHT {dtype} dense" for n in range(6)}
        facts = {"bound_used": index % 9 / 10, "reached": reached}
        results.append(result(f"{kind}[op{op}-{dtype}]", status, reason, **facts))
        if has_failed:
            own = [f"operand {n} of case {index}: {'its values ' * 7}" for n in range(10)]
            stack = [f'  File "suites/{kind}.py", line {n}, in test_{kind}' for n in range(30)]
            results[-1].detail = "\n".join([reason, *own, *stack])
    return results


def page(results: list[Result]) -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        with redirect_stdout(io.StringIO()):
            written = seconds(lambda: saved_run(Path(folder), results), times=1)
        path = Path(folder, "report.html")
        print(f"journal and reports of {len(results):,} results: written in {written:.1f} s")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        def open_page() -> None:
            tab = browser.new_page()
            tab.goto(path.as_uri())
            tab.wait_for_selector("#list summary")
            tab.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
            tab.close()

        size = path.stat().st_size / 2**20
        print(f"report.html, {size:.0f} MB: opens and is painted in {seconds(open_page):.2f} s")
        tab = browser.new_page()
        tab.goto(path.as_uri())
        words = iter(range(100, 200))
        searched = seconds(lambda: tab.fill("#search", f"operand case {next(words)}"))
        print(f"a search of three words takes {searched:.2f} s")


def disabled_tests(path: Path) -> None:
    def load() -> Expectations:
        return Expectations(known_files.load([path]), IDENTITY, "standard", "2026-01-01")

    expectations = load()
    names = [pattern for entry in expectations.entries for pattern in entry.patterns]
    matching = seconds(lambda: [expectations.why_not_run(f"test_a.py::{name}") for name in names])
    print(f"{len(names):,} disabled tests: loaded in {seconds(load):.2f} s")
    print(f"matching: {matching / len(names) * 1e6:.1f} µs a test")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--expect", type=Path)
    parser.add_argument("--tests", type=int, default=60_000)
    arguments = parser.parse_args()
    if arguments.expect:
        disabled_tests(arguments.expect)
    page(made_up_results(arguments.tests))
