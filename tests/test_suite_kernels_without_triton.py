"""Without Triton, the tests of Triton kernels do not vanish: each is listed, and says why."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SUITES = ["suites/kernels", "suites/triton", "suites/optimizers/test_fused_adam_swa.py"]
# A None in sys.modules makes the import fail as it does where the package is missing.
HIDE_TRITON = "import sys; sys.modules['triton'] = None"


def run_pytest(*arguments, prelude="pass"):
    program = f"{prelude}; import pytest; raise SystemExit(pytest.main())"
    options = [
        "--device",
        "cpu",
        "--level",
        "full",
        "-q",
        "-pno:cacheprovider",
        "--disable-plugin-autoload",
    ]
    command = [sys.executable, "-c", program, *options, *arguments]
    environment = os.environ | {"COLUMNS": "400"}
    return subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=300
    )


def test_the_same_ids_are_listed_and_each_is_skipped_with_the_reason():
    listed = re.findall(r"^suites/.*", run_pytest(*SUITES, "--co").stdout, re.MULTILINE)
    finished = run_pytest(*SUITES, "-rs", "--no-fold-skipped", prelude=HIDE_TRITON)
    reason = r"^SKIPPED (.*) - .*needs triton\w*: triton is not installed$"
    assert len(listed) > 500
    assert re.findall(reason, finished.stdout, re.MULTILINE) == listed
    assert finished.returncode == 3, "no test ran, so the run must not be green"


def test_requiring_triton_turns_the_skips_into_failures():
    suite = "suites/triton/test_triton_globals.py"
    finished = run_pytest(suite, "--require", "triton", prelude=HIDE_TRITON)
    assert finished.returncode == 1
    assert "the device must have triton, but triton is not installed" in finished.stdout
    assert "skipped" not in finished.stdout
