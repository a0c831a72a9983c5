"""Measures what isolation costs, side by side with PyTorch's runner and with bare pytest.

python benchmarks/runner.py --device cpu [files] [many] [scale] [crashes]

On a rented card, BASELINE_SECONDS limits the time that goes on PyTorch's 20 identical files.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
Row = tuple[str, str]

OURS = """\
import torch
from torch_conform import TestCase, run_tests

class TestSmall(TestCase):
{tests}
if __name__ == "__main__":
    run_tests()
"""
THEIRS = """\
import torch
from torch.testing._internal.common_device_type import instantiate_device_type_tests
from torch.testing._internal.common_utils import TestCase, run_tests

class TestSmall(TestCase):
{tests}
instantiate_device_type_tests(TestSmall, globals(), only_for="{device}")
if __name__ == "__main__":
    run_tests()
"""
SMALL_TEST = """\
    def test_{index}(self{argument}):
        x = torch.full((8,), {index}.0).to({device})
        self.assertEqual((x + x).cpu(), torch.full((8,), {index} * 2.0))

"""
TRIVIAL = """\
import pytest

@pytest.mark.parametrize("index", range({count}))
def test_trivial(index):
    {body}
"""


def timed(folder: Path, *arguments: str, exit_code: int = 0) -> tuple[float, int]:
    """The seconds that a Python command takes, and the peak memory of that one process."""
    paths = [str(ROOT / "harness"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, *arguments], cwd=folder, env=environment, stdout=subprocess.DEVNULL
    )
    while True:
        try:
            peak = max(peak, process.memory_info().rss)
            code = process.wait(0.05)
            break
        except psutil.TimeoutExpired:
            continue
    if code != exit_code:
        raise SystemExit(f"{' '.join(arguments)} exited with {code}")
    return time.perf_counter() - started, peak


def conform(folder: Path, device: str, tests: int, exit_code: int = 0) -> tuple[float, int]:
    out = Path(tempfile.mkdtemp(dir=folder, prefix=".out"))
    arguments = ["-m", "torch_conform", "run", ".", "--device", device, "-j1", "--out", str(out)]
    measured = timed(folder, *arguments, exit_code=exit_code)
    found = len(json.loads((out / "results.json").read_text())["tests"])
    if found != tests:
        raise SystemExit(f"{found} results, not {tests}")
    return measured


def bare_pytest(folder: Path, *arguments: str) -> float:
    return timed(folder, "-m", "pytest", "-q", "-pno:cacheprovider", *arguments)[0]


def write(folder: Path, files: int, source: str) -> Path:
    folder.mkdir()
    for index in range(files):
        (folder / f"test_{index}.py").write_text(source)
    return folder


def files(scratch: Path, device: str) -> Iterator[Row]:
    def tests(argument: str, device: str) -> str:
        return "".join(
            SMALL_TEST.format(index=index, argument=argument, device=device) for index in range(10)
        )

    ours = write(scratch / "ours", 20, OURS.format(tests=tests("", "self.device")))
    theirs = write(
        scratch / "theirs", 20, THEIRS.format(tests=tests(", device", "device"), device=device)
    )
    timed(theirs, "test_0.py")  # so that no one pays for a cold disk
    timed(ours, "test_0.py", "--device", device)
    unprotected = bare_pytest(ours, "-ptorch_conform.testing.standalone", "--device", device)
    isolated, _ = conform(ours, device, 200)
    each: list[float] = []
    while len(each) < 20 and sum(each) < float(os.environ.get("BASELINE_SECONDS", "inf")):
        each.append(timed(theirs, f"test_{len(each)}.py")[0])
    baseline = sum(each) * 20 / len(each)
    scaled = f", scaled from {len(each)} files" if len(each) < 20 else ""
    yield "20 files of 10 tests, PyTorch's `run_tests` on each", f"{baseline:.1f} s{scaled}"
    yield "the same tests, one unprotected pytest process", f"{unprotected:.1f} s"
    yield (
        "the same tests, `torch-conform run -j1`",
        f"{isolated:.1f} s: {baseline / isolated:.1f} times as fast as PyTorch's, "
        f"{isolated / unprotected:.2f} times pytest's time",
    )
    # Elsewhere PyTorch's base initialises the device on import, so it cannot be forked from.
    if device == "cpu":
        unchanged, _ = conform(theirs, device, 200)
        yield (
            "PyTorch's files unchanged, `torch-conform run -j1`",
            f"{unchanged:.1f} s: {baseline / unchanged:.1f} times as fast",
        )


def many(scratch: Path, device: str) -> Iterator[Row]:
    folder = write(scratch / "many", 10, TRIVIAL.format(count=2_000, body="pass"))
    bare, (ours, peak) = bare_pytest(folder), conform(folder, device, 20_000)
    yield "20,000 trivial tests, bare pytest", f"{bare / 20:.2f} ms a test"
    yield (
        "20,000 trivial tests, `torch-conform run -j1`",
        f"{ours / 20:.2f} ms a test, {ours / bare:.2f} times pytest's; controller {peak >> 20} MB",
    )


def scale(scratch: Path, device: str) -> Iterator[Row]:
    folder = write(scratch / "scale", 100, TRIVIAL.format(count=2_000, body="pass"))
    ours, peak = conform(folder, device, 200_000)
    yield "200,000 trivial tests", f"{ours / 200:.2f} ms a test; controller {peak >> 20} MB"


def crashes(scratch: Path, device: str) -> Iterator[Row]:
    body = "import ctypes; ctypes.string_at(0)"
    folder = write(scratch / "crashes", 1, TRIVIAL.format(count=100, body=body))
    seconds, _ = conform(folder, device, 100, exit_code=1)
    yield "100 segfaults in one file, with 20 reruns", f"{seconds:.1f} s"


BENCHMARKS: dict[str, Callable[[Path, str], Iterator[Row]]] = {
    benchmark.__name__: benchmark for benchmark in (files, many, scale, crashes)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(BENCHMARKS))
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    print("| Workload | Result |\n|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.names:
            for workload, result in BENCHMARKS[name](Path(scratch), arguments.device):
                print(f"| {workload} | {result} |", flush=True)


if __name__ == "__main__":
    main()
