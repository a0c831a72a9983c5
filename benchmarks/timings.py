"""Writes the times that `--budget` assumes for the shipped tests on a machine with no history.

    python run_tests.py --device cpu
    python benchmarks/timings.py --device cpu

It reads the history that the device's runs have left in the cache, so run the standard level first,
on an idle machine and with cold compile caches.
"""

import argparse
import json

from torch_conform.results.records import function_of
from torch_conform.runner.history import SHIPPED, History, means


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", required=True)
    history = History(parser.parse_args().device, "standard")
    tests = {name: seconds for name, seconds in history.tests.items() if name.startswith("suites/")}
    steps = {k: v for k, v in history.steps.items() if ".py" not in k or " suites/" in k}
    tables = {"steps": steps, "functions": means(tests, function_of)}
    rounded = {
        title: {name: max(float(f"{seconds:.2g}"), 0.001) for name, seconds in table.items()}
        for title, table in tables.items()
    }
    SHIPPED.write_text(json.dumps(rounded, indent=0, sort_keys=True) + "\n")
    print(f"{SHIPPED}: {len(rounded['functions']):,} test functions, from {len(tests):,} tests")


if __name__ == "__main__":
    main()
