"""`explore`, from a port's faults to scripts and to calls that later runs repeat."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

from torch_conform.results.coverage import REACHED
from torch_conform.results.records import Result, Status
from torch_conform.results.run import Run
from torch_conform.runner.exploration import Exploration
from torch_conform.runner.targets import files_of

SAVED = Path(__file__).with_name("saved_calls") / "format-1.jsonl"
PORT = """
import os
import torch_conform.sim.install
from torch_conform.sim import kernel


def rolls(self, arguments, on_cpu):
    shifts = [abs(shift) for shift in arguments["shifts"]]
    return self.run(arguments | {"shifts": shifts})


def crashes(self, arguments, on_cpu):
    return os.abort() if arguments.get("diagonal", 0) < 0 else self.run(arguments)


if not os.environ.get("MENDED"):
    kernel.REPLACEMENTS.update(roll=rolls, triu=crashes)
"""


@pytest.mark.skipif(torch.__version__ < "2.10", reason="sim needs torch 2.10")
def test_it_survives_a_crash_and_its_findings_are_repeated(project):
    project.write(port=PORT)
    device = "--device=sim", "--import=port.py"
    chosen = "--op=roll", "--op=triu", "--op=neg", "--dtype=int64", "-j1"
    done = project.command(
        "explore", *device, *chosen, "--for=200s", "--rounds=1", "--save", "--out=out"
    )
    assert done.code == 1 and "2 findings in " in done.output
    scripts = sorted(project.folder.glob("out/finding-*.py"))
    assert len(scripts) == 2
    for script in scripts:
        assert len(script.read_text().splitlines()) < 25
        run = partial(subprocess.run, [sys.executable, script], capture_output=True)
        assert run(env=project.environment).returncode != 0
        assert run(env=project.environment | {"MENDED": "1"}).returncode == 0
    again = project.command("run", "saved-calls.jsonl", *device, "--out=again", out="again")
    assert again.report["counts"] == {"fail": 1, "crash": 1}


def test_a_run_of_the_shipped_suites_repeats_the_saved_calls(tmp_path):
    (tmp_path / "saved-calls.jsonl").write_bytes(SAVED.read_bytes())
    assert "saved-calls.jsonl" in [file.id for file in files_of([], tmp_path)]
    assert "saved-calls.jsonl" not in [file.id for file in files_of(["runtime"], tmp_path)]


def test_a_file_of_calls_as_an_editor_saves_it_has_the_same_tests(project):
    lines = SAVED.read_bytes().splitlines()
    (project.folder / "clean.jsonl").write_bytes(SAVED.read_bytes())
    edited = b"\xef\xbb\xbf" + b" \r\n\r\n".join([*lines[::-1], lines[0]])
    (project.folder / "edited.jsonl").write_bytes(edited)
    run = project.run("clean.jsonl", "edited.jsonl")
    assert run.code == 0 and len(run.tests) == 2 * len(lines)
    assert run.statuses("clean") == run.statuses("edited")


def test_a_line_that_is_no_call_is_named(project):
    project.write_file("calls.jsonl", SAVED.read_text() + '{"op": "add"\n')
    run = project.run("calls.jsonl")
    assert run.code == 2 and "calls.jsonl, line 3: it is not a saved call" in run.output


@pytest.mark.parametrize("time", ["30", "0s", "-1m", "soon"])
def test_a_time_needs_its_unit(project, time):
    done = project.command("explore", f"--for={time}")
    assert done.code == 2 and "should look like 90s, 30m or 2h" in done.output


def learnt(exploration, **words):
    run = Run()
    for op, word in words.items():
        id = f"suites/operators/test_operators.py::test_generated[{op}-float32]"
        run.results[id] = Result(id, Status.PASS, facts={REACHED: {f"aten::{op}": word}})
    exploration.learn(run, 1, words)


def test_it_prefers_the_untried_and_then_what_still_shows_something_new():
    exploration = Exploration(["dull", "rich", "untried"], seed=0)
    learnt(exploration, dull="dense", rich="dense")
    learnt(exploration, dull="dense", rich="gaps")
    orders = [exploration.next_ops(3) for _ in range(200)]
    assert {order[0] for order in orders} == {"untried"}
    assert 140 < sum(order[1] == "rich" for order in orders) < 180
