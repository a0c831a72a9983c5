"""`torch-conform run`, for a clone that is not installed."""

import sys
from importlib.util import find_spec
from pathlib import Path

# Not torch: a missing or broken one gets a report of its own.
DEPENDENCIES: tuple[str, ...] = (
    "expecttest",
    "jinja2",
    "numpy",
    "packaging",
    "psutil",
    "pytest",
    "rich",
)
DEPENDENCIES += ("typing_extensions",)

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent / "harness"))
    from torch_conform.errors import ExitCode

    if missing := " ".join(name for name in DEPENDENCIES if not find_spec(name)):
        print(f"error: first run `{sys.executable} -m pip install {missing}`", file=sys.stderr)
        sys.exit(ExitCode.INCONCLUSIVE)
    from torch_conform.cli import main

    sys.exit(main(["run", *sys.argv[1:]]))
