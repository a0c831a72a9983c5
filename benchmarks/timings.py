"""Writes the times that order the shipped tests, and fit them in a budget, with no history.

    python run_tests.py --device cpu
    python benchmarks/timings.py --device cpu

It reads the history that the device's runs have left in the cache, so run the level first,
on an idle machine and with cold compile caches. Every device shares the times of `--level full`, so
take those on a card.
"""

import argparse
import json

from torch_conform.results.records import function_of
from torch_conform.runner.history import LONG_TEST, History, means, shipped_times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", required=True, choices=["cpu", "cuda"])
    parser.add_argument("--level", default="standard", choices=["standard", "full"])
    arguments = parser.parse_args()
    device, level = arguments.device, arguments.level
    history, path = History(device, level), shipped_times(device, level)
    tests = {name: seconds for name, seconds in history.tests.items() if name.startswith("suites/")}
    steps = {k: v for k, v in history.steps.items() if ".py" not in k or " suites/" in k}
    # A process's first test also pays for what it loads, so only a far longer one is listed.
    long_tests = {name: seconds for name, seconds in tests.items() if seconds > 2 * LONG_TEST}
    usual = {name: min(seconds, 2 * LONG_TEST) for name, seconds in tests.items()}
    tables = {"steps": steps, "functions": means(usual, function_of), "long_tests": long_tests}
    rounded = {
        title: {name: max(float(f"{seconds:.2g}"), 0.001) for name, seconds in table.items()}
        for title, table in tables.items()
    }
    path.write_text(json.dumps(rounded, indent=0, sort_keys=True) + "\n")
    print(f"{path}: {len(rounded['functions']):,} test functions, from {len(tests):,} tests")


if __name__ == "__main__":
    main()
