"""Compares the operator suite with the usual method, which is in `operators_plain.py`.

python benchmarks/operators.py detection               faults caught on the simulated device
python benchmarks/operators.py alarms --device cuda    tests that fail on a healthy device
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from torch_conform.sim.catalogue import Fault, all_faults
from torch_conform.sim.detection import CommandRunner, SimRun, detect

METHODS = {"suite": "operators", "plain": str(Path(__file__).with_name("operators_plain.py"))}


def detection(method: str, folder: Path, options: Sequence[str]) -> str:
    faults = [fault for fault in all_faults().values() if fault.ops and fault.kind != "breakdown"]
    command = CommandRunner(folder, options, lambda text: print(text, file=sys.stderr))

    def run(planted: Sequence[Fault], arguments: Sequence[str]) -> SimRun:
        return command(planted, [METHODS[method] if a == "operators" else a for a in arguments])

    missed = [
        detection.fault.name for detection in detect(faults, run, {}) if not detection.caught_by
    ]
    return f"caught {len(faults) - len(missed)} of {len(faults)}; missed {', '.join(missed)}"


def alarms(method: str, folder: Path, options: Sequence[str]) -> str:
    """A known failure counts too: the question is how many entries a vendor has to keep."""
    command = [sys.executable, "-m", "torch_conform", "run", METHODS[method], "--reruns=0"]
    subprocess.run([*command, f"--out={folder / 'run'}", *options], stdout=sys.stderr, check=False)
    tests = json.loads((folder / "run/results.json").read_text())["tests"]
    statuses = Counter(test["status"] for test in tests)
    ran = len(tests) - statuses["skip"]
    unexpected = sum(not test["expected"] for test in tests)
    return (
        f"{ran - statuses['pass']} of {ran} tests failed, {unexpected} of them not known failures"
    )


def main() -> None:
    measures = {"detection": detection, "alarms": alarms}
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `run`.")
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--method", choices=METHODS, action="append")
    arguments, options = parser.parse_known_args()
    for method in arguments.method or METHODS:
        with tempfile.TemporaryDirectory() as folder:
            start = time.monotonic()
            figure = measures[arguments.measure](method, Path(folder), options)
            print(f"{method}: {figure} ({time.monotonic() - start:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
