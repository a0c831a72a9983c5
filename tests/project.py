"""A user's folder, and the real command run in it."""

import json
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from xml.etree import ElementTree

import psutil

ROOT = Path(__file__).resolve().parents[1]
STAND_INS = ROOT / "tests" / "stand_ins"
COMMAND = (sys.executable, "-m", "torch_conform")


def wait_for(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def has_ended(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@dataclass
class Finished:
    code: int
    output: str
    folder: Path

    @cached_property
    def report(self):
        """results.json, once it and junit.xml have proved whole and in agreement."""
        report = json.loads((self.folder / "results.json").read_text(encoding="utf-8"))
        tests = report["tests"]
        assert len({test["id"] for test in tests}) == len(tests)
        cases = list(ElementTree.parse(self.folder / "junit.xml").iter("testcase"))
        red = [c for c in cases if c.find("failure") is not None or c.find("error") is not None]
        own = [case for case in red if case.get("classname") == "run"]
        assert len(cases) - len(own) == len(tests)
        assert len(red) - len(own) == sum(not test["expected"] for test in tests)
        assert bool(red) == (report["exit_code"] != 0)
        return report

    @cached_property
    def tests(self):
        return {test["id"]: test for test in self.report["tests"]}

    def __getitem__(self, ending):
        (test,) = (t for id, t in self.tests.items() if id == ending or id.endswith(f"::{ending}"))
        return test

    def statuses(self, file=""):
        """By name, for the tests of one file or of all."""
        return {
            id.partition("::")[2] or id: test["status"]
            for id, test in self.tests.items()
            if id.startswith(file)
        }


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.environment = {
            **{k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "TRITON_"))},
            "PYTHONPATH": str(ROOT / "harness"),
            "XDG_CACHE_HOME": str(folder / ".cache"),
        }
        self._runs = 0

    def write(self, **sources):
        """Each keyword is a module's name."""
        for name, source in sources.items():
            self.write_file(f"{name}.py", source)
        return self

    def write_file(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def put_on_path(self, folder):
        self.environment["PYTHONPATH"] += os.pathsep + str(folder)

    def start(self, *command, **options):
        return subprocess.Popen(
            list(map(str, command)),
            cwd=self.folder,
            env=self.environment | options.pop("variables", {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )

    def finish(self, process, out="."):
        try:
            output, _ = process.communicate(timeout=900)
        finally:
            process.kill()
        print(output)
        return Finished(process.returncode, output, self.folder / out)

    def execute(self, *command, out=".", **options):
        return self.finish(self.start(*command, **options), out)

    def command(self, *arguments, out=".", **options):
        finished = self.execute(*COMMAND, *arguments, out=out, **options)
        assert "Traceback (most recent call last)" not in finished.output
        return finished

    def run(self, *arguments, device="cpu", out=None, **options):
        self._runs += 1
        out = out or f".run-{self._runs}"
        return self.command("run", "--device", device, "--out", out, *arguments, out=out, **options)

    def pytest(self, *arguments, **options):
        return self.execute(
            sys.executable, "-m", "pytest", "-pno:cacheprovider", *arguments, **options
        )
