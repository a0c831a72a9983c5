"""`torch-conform run`, for a clone that is not installed."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent / "harness"))
    from torch_conform.cli import main

    sys.exit(main(["run", *sys.argv[1:]]))
