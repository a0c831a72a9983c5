"""Checks that coverage is not hollow: corrupts each judged kernel of a run on `sim`, in one test.

python benchmarks/corruption.py RUN [--sample N]

The run's workers import this file too, which is how the kernels are corrupted.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from functools import partialmethod
from pathlib import Path
from typing import Any

from torch_conform.report.command_lines import CommandLines
from torch_conform.results import journal
from torch_conform.results.coverage import REACHED, Reach, coverage_of
from torch_conform.results.records import FAILURES, Status
from torch_conform.results.run import Run

PLAN_VARIABLE = "CORRUPTED_KERNELS"
ATTEMPTS = 3


def corrupt_kernels(by_test: dict[str, str]) -> None:
    import torch

    from torch_conform.calls import leaves
    from torch_conform.sim.kernel import Kernel, PythonKernel

    def run_wrongly(kernel: Kernel, run: Any, arguments: dict[str, Any]) -> Any:
        result = run(kernel, arguments)
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]
        if by_test.get(test) != kernel.qualified_name:
            return result
        Path(os.environ[PLAN_VARIABLE]).with_name(kernel.qualified_name).touch()
        outputs = leaves([result, [arguments.get(name) for name in kernel.signature.written]])
        for x in {id(x): x for x in outputs if torch.is_tensor(x)}.values():
            x.copy_(
                ~x if x.dtype is torch.bool else x + x.abs() + 1 if x.is_floating_point() else x + 1
            )
        return not result if isinstance(result, bool) else result

    for kind in (Kernel, PythonKernel):
        kind.run = partialmethod(run_wrongly, kind.run)  # type: ignore[method-assign, assignment]


def candidates(run: Run) -> dict[str, list[str]]:
    """For each kernel, the passing tests that judged it. Those that reach few others come first."""
    passed = [r for r in run.results.values() if r.status is Status.PASS and REACHED in r.facts]
    tests: dict[str, list[str]] = {}
    passed = [r for r in passed if "::test_empty[" not in r.id]  # it has nothing to corrupt
    for result in sorted(passed, key=lambda r: (len(r.facts[REACHED]), r.seconds)):
        for kernel, words in result.facts[REACHED].items():
            if Reach.RIGHT.name in words.split():
                tests.setdefault(kernel, []).append(result.id)
    return tests


def outcomes(run: Run, by_test: dict[str, str]) -> dict[str, bool]:
    """For each kernel that was corrupted, whether its test failed."""
    with tempfile.TemporaryDirectory() as folder:
        (plan := Path(folder, "plan.json")).write_text(json.dumps(by_test))
        command = [
            sys.executable,
            "-m",
            "torch_conform",
            "run",
            *CommandLines(run).device_arguments,
            *by_test,
        ]
        command += [f"--import={__file__}", "--reruns=0", f"--out={folder}/run"]
        subprocess.run(
            command, env=os.environ | {PLAN_VARIABLE: str(plan)}, stdout=subprocess.DEVNULL
        )
        results = journal.read(Path(folder, "run")).results
        return {
            kernel: results[test].status in FAILURES
            for test, kernel in by_test.items()
            if Path(folder, kernel).exists()
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--sample", type=int, help="only so many kernels (default: all)")
    arguments = parser.parse_args()
    run = journal.read(arguments.run)
    tests = candidates(run)
    judged = sorted(
        k.name for k in coverage_of(run.results.values()) if k.is_judged and k.name in tests
    )
    left = sample = random.Random(0).sample(judged, arguments.sample or len(judged))
    is_caught: dict[str, bool] = {}
    for _ in range(ATTEMPTS):
        by_test: dict[str, str] = {}
        for kernel in sorted(left, key=lambda kernel: len(tests[kernel])):
            if test := next((each for each in tests[kernel] if each not in by_test), None):
                by_test[test] = kernel
                tests[kernel].remove(test)
        is_caught |= outcomes(run, by_test) if by_test else {}
        left = [kernel for kernel in sample if not is_caught.get(kernel)]
    print(f"a test failed for {sum(is_caught.values())} of {len(is_caught)} corrupted kernels")
    print("not for:", *(kernel for kernel in left if kernel in is_caught))
    print("could not be corrupted:", *(kernel for kernel in left if kernel not in is_caught))


if __name__ == "__main__":
    main()
elif PLAN_VARIABLE in os.environ:
    corrupt_kernels(json.loads(Path(os.environ[PLAN_VARIABLE]).read_bytes()))
