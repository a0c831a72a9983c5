"""Where the shipped suites and adapters are, in a clone and in an installed copy."""

import hashlib
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from torch_conform._version import __version__

PACKAGE = Path(__file__).resolve().parent
INSTALLED = (PACKAGE / "suites").is_dir()
# Test ids are relative to this folder, which makes them the same in both.
ROOT = PACKAGE if INSTALLED else PACKAGE.parents[1]
SUITES = ROOT / "suites"
DEVICES = ROOT / "devices"
RECORDINGS = SUITES / "llm" / "recordings"
CALLS_SUFFIX = ".jsonl"
#: In the current folder. A run of the shipped suites repeats its calls too.
SAVED_CALLS = f"saved-calls{CALLS_SUFFIX}"


def suite_names() -> list[str]:
    return sorted({path.parent.name for path in SUITES.glob("*/test_*.py")})


def model_names() -> list[str]:
    return sorted(path.stem for path in RECORDINGS.glob(f"*{CALLS_SUFFIX}"))


@cache
def suite_version() -> str:
    """The release, and a digest that changes whenever a shipped test, input or bound may have."""
    digest = hashlib.sha256()
    for path in [*sorted(SUITES.rglob("*.py")), *sorted(_judging_code())]:
        digest.update(path.read_bytes())
    return f"{__version__}+{digest.hexdigest()[:8]}"


def _judging_code() -> Iterator[Path]:
    core = ("calls", "cases", "execute", "operators", "ops", "oracle", "recording", "replay")
    for package in (*core, "compiler", "kernels", "testing", "triton_suite", "workloads"):
        yield from (PACKAGE / package).rglob("*.py")


def cache_file(name: str) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    return Path(home, "torch-conform", name)


def child_environment() -> dict[str, str]:
    """An environment in which a new interpreter imports this very copy of the package."""
    environment = dict(os.environ)
    paths = list(filter(None, environment.get("PYTHONPATH", "").split(os.pathsep)))
    if not INSTALLED and str(PACKAGE.parent) not in paths:
        environment["PYTHONPATH"] = os.pathsep.join([str(PACKAGE.parent), *paths])
    return environment
