"""Where the shipped suites and adapters are, in a clone and in an installed copy."""

import hashlib
import os
from functools import cache
from pathlib import Path

from torch_conform import __version__

PACKAGE = Path(__file__).resolve().parent
INSTALLED = (PACKAGE / "suites").is_dir()
# Test ids are relative to this folder, which makes them the same in both.
ROOT = PACKAGE if INSTALLED else PACKAGE.parents[1]
SUITES = ROOT / "suites"
DEVICES = ROOT / "devices"


def suite_names() -> list[str]:
    return sorted({path.parent.name for path in SUITES.glob("*/test_*.py")})


@cache
def suite_version() -> str:
    """The release, and a digest that changes whenever a shipped test does."""
    digest = hashlib.sha256()
    for path in sorted(SUITES.rglob("*.py")):
        digest.update(path.read_bytes())
    return f"{__version__}+{digest.hexdigest()[:8]}"


def child_environment() -> dict[str, str]:
    """An environment in which a new interpreter imports this very copy of the package."""
    environment = dict(os.environ)
    paths = list(filter(None, environment.get("PYTHONPATH", "").split(os.pathsep)))
    if not INSTALLED and str(PACKAGE.parent) not in paths:
        environment["PYTHONPATH"] = os.pathsep.join([str(PACKAGE.parent), *paths])
    return environment
