"""Lets bare `pytest suites --device NAME` work in a clone, installed or not."""

import os
import sys
from pathlib import Path

HARNESS = str(Path(__file__).resolve().parent / "harness")
if HARNESS not in sys.path:
    sys.path.insert(0, HARNESS)
    # For the processes that tests start.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [HARNESS, os.getenv("PYTHONPATH")]))

pytest_plugins = ["torch_conform.testing.standalone"]
