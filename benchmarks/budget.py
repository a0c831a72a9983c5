"""Measures `--budget`: how long its run takes, and how many planted faults its plan catches.

    python benchmarks/budget.py --device cuda --budget 1m [-j 16] [--selfcheck DIR] [--plan-only]

DIR is the folder of a `torch-conform selfcheck --out DIR` that began with an empty cache, so it
ran every test of each fault's operators. A fault counts as caught if a planned test had an
unexpected failure there in which that fault alone fired.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from torch_conform.options import duration
from torch_conform.results import journal
from torch_conform.results.records import FAILURES, function_of
from torch_conform.results.run import Run
from torch_conform.runner.history import History
from torch_conform.sim.detection import fired_in


def catchers(selfcheck: Path) -> dict[str, set[str]]:
    """By each fault that fired, the tests that caught it."""
    found: dict[str, set[str]] = defaultdict(set)
    for log in selfcheck.glob("run-*.fired"):
        run, fired = journal.read(log.with_suffix("")), fired_in(log)
        for fault in set().union(*fired.values()):
            found.setdefault(fault, set())
        for verdict in run.verdicts():
            faults = fired.get(verdict.result.id, ())
            if verdict.is_news and verdict.result.status in FAILURES and len(faults) == 1:
                found[min(faults)].add(verdict.result.id)
    return found


def print_surprises(run: Run) -> None:
    """The unexpected results, and the test functions that took longest beyond their estimates."""
    history, beyond = History(run.identity["name"], "standard"), Counter[str]()
    for verdict in run.verdicts():
        result = verdict.result
        beyond[function_of(result.id)] += result.seconds - history.seconds_for_test(result.id)
        if not verdict.expected:
            print(f"unexpected: {result.id}: {verdict.reason}")
    for function, seconds in beyond.most_common(5):
        print(f"{seconds:+.0f} s of a worker: {function}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--budget", type=duration, required=True)
    parser.add_argument("--selfcheck", type=Path, metavar="DIR")
    parser.add_argument("--plan-only", action="store_true")
    arguments, for_the_run = parser.parse_known_args()
    command = [sys.executable, "-m", "torch_conform", "run", f"--budget={arguments.budget}s"]
    with tempfile.TemporaryDirectory() as out:
        started = time.monotonic()
        mode = "--list" if arguments.plan_only else f"--out={out}"
        done = subprocess.run([*command, *for_the_run, mode], stdout=subprocess.PIPE, text=True)
        seconds = time.monotonic() - started
        if arguments.plan_only:
            planned = set(done.stdout.splitlines())
        else:
            run = journal.read(Path(out))
            planned = {verdict.result.id for verdict in run.verdicts()}
            print_surprises(run)
            share = seconds / arguments.budget
            print(f"{seconds:.0f} s, {share:.0%} of the budget; exit {done.returncode}")
    print(f"{len(planned):,} tests planned")
    if arguments.selfcheck:
        by_fault = catchers(arguments.selfcheck)
        missed = sorted(fault for fault, tests in by_fault.items() if planned.isdisjoint(tests))
        print(f"missed: {', '.join(missed)}")
        print(f"the plan catches {len(by_fault) - len(missed)} of {len(by_fault)} faults")


if __name__ == "__main__":
    main()
