"""Compares `torch-conform run` with bare pytest, test by test, on PyTorch's or a vendor's tests.

    python benchmarks/upstream.py CHECKOUT test/test_indexing.py test/nn/test_pooling.py \
        --device sim --import torch_conform.sim.install [--as-cuda] [--variants 8]

It exits with 1 if a result differs in a way that docs/existing-tests.md does not list. With
--as-cuda, for which pytest has no counterpart, it says how many of the CUDA-only tests run.

This file is also the pytest plugin that samples the tests and records pytest's own results.
"""

import argparse
import faulthandler
import json
import os
import re
import subprocess
import sys
import tempfile
import zlib
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from torch_conform.results.moves import on_device

TIMEOUT = 120
# The manual's differences: pytest's outcome, our status, and what our reason says.
LISTED = {
    "used only the CPU": ("pass", "skip", "used only the CPU"),
    "left state changed": ("pass|skip", "fail", "left state changed"),
    "a class that is not made for the device": ("absent", "skip", "its class"),
    "a file that makes no class for the device": ("absent", "fail", "make no tests for"),
    "too little free memory for PyTorch's check": ("pass", "skip", r"^Insufficient \w+ memory"),
    "a dtype that the device lacks": (".*", "skip", r"^needs \w+: "),
    "an error in a thread, a finalizer or a subtest": ("pass", "fail", "thread|Unraisable|subtest"),
}
_BY_ORDER = "harmed by an earlier test: pytest agrees when it runs the test alone"
_MOST_ALONE = 20
_outcomes: dict[str, str] = {}


def _family(item: pytest.Item) -> str:
    function = getattr(item, "function", None)
    return f"{item.parent.nodeid}::{getattr(function, '__name__', item.name)}"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Keeps a few variants of each test, and none that pytest has a result for already."""
    families = defaultdict(list)
    for item in sorted(items, key=lambda item: zlib.crc32(item.name.encode())):
        families[_family(item)].append(item)
    most = int(os.environ["UPSTREAM_VARIANTS"])
    kept = {id(item) for family in families.values() for item in family[:most]}
    done = _read(Path(log)) if (log := os.environ.get("UPSTREAM_LOG")) else {}
    items[:] = [item for item in items if id(item) in kept and item.nodeid not in done]
    with Path(os.environ["UPSTREAM_FAMILIES"]).open("a") as file:
        file.writelines(json.dumps([item.nodeid, _family(item)]) + "\n" for item in items)


def pytest_runtest_logstart(nodeid: str) -> None:
    if "UPSTREAM_LOG" in os.environ:
        _write(nodeid, "crash")  # unless a later line says otherwise
        faulthandler.dump_traceback_later(TIMEOUT, exit=True, file=sys.__stderr__)


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.failed or (report.skipped and hasattr(report, "wasxfail")):
        _outcomes[report.nodeid] = "fail"
    elif not hasattr(report, "context") and (report.skipped or report.when == "call"):
        _outcomes.setdefault(report.nodeid, "skip" if report.skipped else "pass")
    if report.failed and "Unexpected success" in report.longreprtext:
        _outcomes[report.nodeid] = "pass"
    if report.when == "teardown" and "UPSTREAM_LOG" in os.environ:
        _write(report.nodeid, _outcomes[report.nodeid])


def _write(test_id: str, outcome: str) -> None:
    with Path(os.environ["UPSTREAM_LOG"]).open("a") as file:
        print(json.dumps([test_id, outcome]), file=file)


def _read(log: Path) -> dict[str, str]:
    return dict(map(json.loads, log.read_text().splitlines())) if log.exists() else {}


class Checkout:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.out = arguments, Path(arguments.out or tempfile.mkdtemp()).resolve()
        self.out.mkdir(parents=True, exist_ok=True)

    def _python(self, *command: str, **variables: str) -> int:
        paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
        variables |= {
            "PYTHONPATH": os.pathsep.join(paths),
            "UPSTREAM_VARIANTS": str(self.arguments.variants),
            "UPSTREAM_FAMILIES": str(self.out / "families.jsonl"),
        }
        with (self.out / "output.log").open("a") as log:
            return subprocess.call(
                [sys.executable, "-m", *command],
                cwd=self.arguments.checkout,
                env=os.environ | variables,
                stdout=log,
                stderr=log,
            )

    def under_pytest(self, file: str, only: str = "") -> dict[str, str]:
        """Starts pytest again after each crash. `only` is the name of the one test to run."""
        log, device = self.out / f"{file.replace('/', '.')}{only}.jsonl", self.arguments.device
        plugins = [f"-p{name}" for name in (*self.arguments.imports, "upstream", "no:faulthandler")]
        # Asked for an out-of-tree device alone, older torches make only the first class.
        others = ",".join({"cpu", "cuda", "lazy"} - {device})
        variables = {"UPSTREAM_LOG": str(log), "PYTORCH_TESTING_DEVICE_EXCEPT_FOR": others}
        while True:
            before = len(_read(log))
            self._python("pytest", file, "--rootdir=.", "-q", f"-k={only}", *plugins, **variables)
            outcomes = _read(log)
            if len(outcomes) == before or list(outcomes.values())[-1] != "crash":
                return {on_device(test_id, device): each for test_id, each in outcomes.items()}

    def under_us(self, name: str, *options: str) -> dict[str, dict]:
        if not (self.out / name).exists():
            self._python(
                *("torch_conform", "run", *self.arguments.files, *options, "--reruns=0"),
                *("--device", self.arguments.device, "--out", str(self.out / name)),
                *(f"--import={module}" for module in self.arguments.imports),
                *(f"--timeout={TIMEOUT}", f"-j{self.arguments.jobs}", "--", "-pupstream"),
            )
        tests = json.loads((self.out / name / "results.json").read_text())["tests"]
        return {test["id"]: test for test in tests}


def _kind_of_difference(outcome: str, test: dict) -> str | None:
    same = {"unsupported": "fail", "timeout": "crash"}
    if outcome == same.get(test["status"], test["status"]):
        return f"the same: {outcome}"
    found = outcome, test["status"], test["reason"]
    return next((name for name, rule in LISTED.items() if all(map(re.search, rule, found))), None)


def compare(checkout: Checkout) -> int:
    ours = checkout.under_us("ours")
    with ThreadPoolExecutor(checkout.arguments.jobs) as pool:
        parts = list(pool.map(checkout.under_pytest, checkout.arguments.files))
    theirs = {test_id: outcome for part in parts for test_id, outcome in part.items()}
    kinds = Counter()
    for test_id in ours | theirs:
        outcome = theirs.get(test_id, "absent")
        test = ours.get(test_id, {"status": "absent", "reason": ""})
        kind = _kind_of_difference(outcome, test)
        if not kind and test_id in theirs and kinds[_BY_ORDER] + kinds["NOT LISTED"] < _MOST_ALONE:
            alone = checkout.under_pytest(test_id.split("::")[0], test_id.split("::")[-1])
            kind = _BY_ORDER if _kind_of_difference(alone.get(test_id, "absent"), test) else None
        kinds[kind or "NOT LISTED"] += 1
        if not kind:
            print(f"{test_id}: pytest {outcome}, we {test['status']} {test['reason']}")
    print("\n".join(f"{count:>7,}  {kind}" for kind, count in sorted(kinds.items()) if count))
    return int(bool(kinds["NOT LISTED"]))


def count_cuda_tests(checkout: Checkout) -> int:
    """A test is CUDA-only if without --as-cuda it is absent, or skipped for want of CUDA."""
    plain, translated = checkout.under_us("ours"), checkout.under_us("as-cuda", "--as-cuda")
    family = _read(checkout.out / "families.jsonl")
    wants_cuda = re.compile(r"cuda|gpu|cudnn|platform|support fused|SM ?\d\d", re.IGNORECASE)
    general = {
        family.get(test_id)
        for test_id, test in plain.items()
        if test["status"] != "skip" or not wants_cuda.search(test["reason"])
    }
    tests = [test for test_id, test in translated.items() if family.get(test_id) not in general]
    statuses = Counter(test["status"] for test in tests)
    for reason, count in Counter(t["reason"] for t in tests if t["status"] == "skip").most_common():
        print(f"{count:>7,}  {reason}")
    share = 1 - statuses["skip"] / len(tests)
    print(f"{share:.1%} of {len(tests):,} CUDA-only tests ran: {dict(statuses)}")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkout", type=Path)
    parser.add_argument("files", nargs="+", help="relative to the checkout")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--import", dest="imports", action="append", default=[])
    parser.add_argument("--as-cuda", action="store_true")
    parser.add_argument("--variants", type=int, default=8, help="of each parametrized test")
    parser.add_argument("-j", "--jobs", type=int, default=2)
    parser.add_argument("--out", help="keeps the runs, and reuses those that are there")
    arguments = parser.parse_args()
    return (count_cuda_tests if arguments.as_cuda else compare)(Checkout(arguments))


if __name__ == "__main__":
    sys.exit(main())
