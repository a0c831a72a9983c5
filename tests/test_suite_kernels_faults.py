"""The Triton suites catch the defects that published kernels had, and typical miscompiles.

Set KERNEL_FAULTS_DEVICE=cuda to include the fault that only a compiler shows.
"""

import importlib.util
import json
import os
import subprocess
import sys

import kernel_faults
import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    file = tmp_path_factory.mktemp("kernel_faults") / "results.json"
    device = os.environ.get("KERNEL_FAULTS_DEVICE", "cpu")
    subprocess.run([sys.executable, kernel_faults.__file__, device, file], check=True, timeout=600)
    return json.loads(file.read_text())


def needs_a_compiler(outcome, text):
    return outcome == "skipped" and "needs triton_compiler" in text


def test_the_same_tests_pass_without_the_faults(results):
    assert len(results["healthy"]) == len(kernel_faults.FAULTS)
    for outcome, text in results["healthy"]:
        assert outcome == "passed" or needs_a_compiler(outcome, text), text


@pytest.mark.parametrize("name", kernel_faults.FAULTS)
def test_a_fault_is_caught(results, name):
    [(outcome, text)] = results["faulty"][name]
    if "global" in name and needs_a_compiler(outcome, text):
        pytest.skip("Triton's interpreter lets a kernel read any global")
    assert outcome == "failed"
    assert kernel_faults.FAULTS[name].symptom in text
