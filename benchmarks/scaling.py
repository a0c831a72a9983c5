"""Times each command that reads runs, at two sizes, and measures its memory.

python benchmarks/scaling.py [--tests 6000]

The results are made up; the commands are the real ones. It exits with 1 if ten times the tests
take more than `MOST` times the time or the memory. Starting Python is taken off both.
"""

import argparse
import io
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

from torch_conform.results.records import Result

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from runs import result, saved_run

MOST = 15
# A child's peak includes that of the process that started it, so a small one starts the command.
_MEASURE = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(code, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""
_READ_A_LIST = "import sys, pathlib, torch_conform.results.known_files as f; f.load([pathlib.Path(sys.argv[1])])"  # noqa: E501


def measured(*arguments: object) -> tuple[float, float]:
    """Seconds of processor time, and megabytes."""
    command = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, arguments)]
    code, seconds, megabytes = subprocess.check_output(command, text=True).split()
    assert code in ("0", "1"), arguments
    return float(seconds), float(megabytes)


def made_up(count: int, failing: int) -> list[Result]:
    """One test with one parameter, one with a grid of two, and operators. Some of each fail."""
    side = math.isqrt(count // 3)
    ids = [f"test_a.py::test_line[{n}]" for n in range(count // 3)]
    ids += [f"test_a.py::test_grid[x{n // side}-y{n % side}]" for n in range(count // 3)]
    ids += [f"kind{n % 20}[op{n // 20}-float32]" for n in range(count // 3)]
    return [
        result(
            id, "pass" if n * 7919 % 101 >= failing else "fail", reached={f"aten::k{n % 99}": ""}
        )
        for n, id in enumerate(ids)
    ]


def commands(folder: Path, count: int) -> Iterator[tuple[str, tuple[float, float]]]:
    def command(*arguments: object) -> tuple[float, float]:
        return measured("-m", "torch_conform", *arguments)

    known, listed = folder / "known.toml", folder / "disabled.json"
    old = saved_run(folder / "old", made_up(count, 50))
    yield "merge, which writes every report", command("merge", old, "--out", folder / "merged")
    yield "coverage", command("coverage", old)
    yield "accept, to a new file", command("accept", old, "--expect", known, "--reason=why")
    new = saved_run(folder / "new", made_up(count, 40), expect=[known])
    yield "compare", command("compare", old, new)
    yield "accept, after fixes", command("accept", new, "--expect", known, "--reason=why")
    keys = [f"test_{n} (__main__.TestA)" for n in range(count)] + [f"test{' ' * 10 * count}a"]
    listed.write_text(json.dumps(dict.fromkeys(keys, ("", []))))
    yield "reading a disabled-tests list", measured("-c", _READ_A_LIST, listed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tests", type=int, default=6000, help="in the smaller run")
    count, sizes = parser.parse_args().tests, []
    for tests in (30, count, 10 * count):
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
            sizes.append(dict(commands(Path(folder), tests)))
    worst = 0.0
    for name in sizes[0]:
        (idle, least), (seconds, memory), (longer, more) = (size[name] for size in sizes)
        # Below these floors a measurement is noise.
        growth = (longer - idle) / max(seconds - idle, 0.1), (more - least) / max(memory - least, 5)
        worst = max(worst, *growth)
        time = f"{longer:6.1f} s, {growth[0]:4.1f} times"
        print(f"{name:<34}{time}{more:6.0f} MB, {growth[1]:4.1f} times")
    return int(worst > MOST)


if __name__ == "__main__":
    sys.exit(main())
