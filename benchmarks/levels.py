"""Times a level with cold and with warm caches, or beside an earlier release.

    python benchmarks/levels.py [--release DIR] [--keep DIR] --device cuda [OTHER_ARGUMENTS_OF_RUN]

DIR is a checkout of the release, as from `git worktree add DIR COMMIT`. With it, the release runs
first, and then this checkout runs the very tests that the release had, each with cold caches.
`--keep` names a new folder for the runs and their caches, which are otherwise deleted.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
CACHES = (
    *("XDG_CACHE_HOME", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"),
    *("PYTORCH_KERNEL_CACHE_PATH", "CUDA_CACHE_PATH"),
)
# A level's ids are too many for a command line.
RUN = "import json, sys; from torch_conform.cli import main; sys.exit(main(json.load(sys.stdin)))"


def largest_private_memory(process: psutil.Process) -> int:
    """Of any process below it. Mapped libraries are shared, and do not count."""
    sizes = [0]
    with suppress(psutil.Error):
        for child in process.children(recursive=True):
            memory = child.memory_info()
            sizes.append(memory.rss - memory.shared)
    return max(sizes)


def timed(title: str, checkout: Path, caches: Path, out: Path, arguments: list[str]) -> list[str]:
    """Prints a row of the table, and returns the ids of the tests that were planned."""
    environment = os.environ | {name: str(caches / name) for name in CACHES}
    for name in CACHES:
        (caches / name).mkdir(parents=True, exist_ok=True)
    paths = [str(checkout / "harness"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment["PYTHONPATH"] = os.pathsep.join(paths)
    started, peak = time.monotonic(), 0
    with psutil.Popen(
        [sys.executable, "-c", RUN],
        cwd=checkout,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        text=True,
    ) as process:
        json.dump(["run", *arguments, f"--out={out}"], process.stdin)
        process.stdin.close()
        while (code := process.poll()) is None:
            peak = max(peak, largest_private_memory(process))
            time.sleep(0.5)
    seconds = time.monotonic() - started
    if not (out / "results.json").exists():
        sys.exit(f"{title}: the run ended with {code} and left no results")
    ids = [test["id"] for test in json.loads((out / "results.json").read_bytes())["tests"]]
    print(f"| {title} | {len(ids):,} | {seconds:.0f} | {peak / 2**30:.1f} | {code} |", flush=True)
    return [each for each in ids if "::" in each]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("--release", type=Path, metavar="DIR")
    parser.add_argument("--keep", type=Path, metavar="DIR")
    parser.add_argument("--seed", type=int, default=0)
    options, rest = parser.parse_known_args()
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists, so its caches might not be cold")
    seeded, reseeded = ([*rest, f"--seed={options.seed + step}"] for step in (0, 1))
    print("| Run | Tests | Seconds | Largest worker, GB | Exit code |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(options.keep or temporary).resolve()
        caches = folder / "caches"
        if options.release:
            release, its_caches = options.release.resolve(), folder / "release-caches"
            ids = timed("The release", release, its_caches, folder / "release", seeded)
            timed("Its tests, today", ROOT, caches, folder / "today", [*ids, *seeded])
        else:
            timed("Cold", ROOT, caches, folder / "cold", seeded)
            timed("Warm, with the next seed", ROOT, caches, folder / "warm", reseeded)


if __name__ == "__main__":
    main()
