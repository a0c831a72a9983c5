"""The commands of docs/walkthrough.md, run as they are written there."""

import json
import re
import sys
from pathlib import Path

import pytest
from project import ROOT

MANUAL = (ROOT / "docs/walkthrough.md").read_text()
TRIGGERS = {
    "addcdiv": "the target is not contiguous",
    "amax": "a dimension is longer than 256",
    "atan2": "operand 1 is expanded",
    "clamp": "an operand holds NaN",
    "expm1": "the input is near zero",
}


@pytest.fixture(scope="module")
def week(new_project):
    """The folder, and what each command printed."""
    project, lines = new_project(), ["set -e"]
    project.environment["PATH"] = f"{Path(sys.executable).parent}:{project.environment['PATH']}"
    for line in "".join(re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)).splitlines():
        command, _, code = line.partition("  # exit ")
        if re.match(r"(check|torch-conform|python) ", command):
            lines += [f"cat <<'END'\n$ {command}\nEND", f"code=0; {command} || code=$?"]
            lines.append(f"test $code = {code or 0}")
        else:
            lines.append(line)
    finished = project.execute("bash", "-c", "\n".join(lines))
    assert finished.code == 0
    sections = (part.partition("\n") for part in re.split(r"^\$ ", finished.output, flags=re.M))
    return project.folder, {command: output for command, _, output in sections}


def test_the_causes_are_the_five_faults(week):
    causes = json.loads((week[0] / "monday/results.json").read_text())["causes"]
    named = dict(cause["cause"].split(": ", 1) for cause in causes)
    assert len(causes) == 5
    for op, trigger in TRIGGERS.items():
        assert trigger in named[op]


def test_one_more_fault_is_the_only_news(week):
    output = week[1]["torch-conform compare tuesday wednesday"]
    assert re.findall(r"^(\w.*) \(\d+\):$", output, re.M) == ["New failures"]
    assert {*re.findall(r"::test_\w+\[([\w.]+)", output)} == {"nn.functional.relu"}


def test_a_removed_fault_is_a_fix_and_leaves_the_list(week):
    output = week[1]["torch-conform compare tuesday thursday"]
    assert re.findall(r"^(\w.*) \(\d+\):$", output, re.M) == ["Fixes"]
    known = (week[0] / "known.toml").read_text()
    assert [op for op in TRIGGERS if op not in known] == ["addcdiv"]


def test_the_manual_shows_the_real_output(week):
    printed = "".join(week[1].values()) + (week[0] / "addcdiv.py").read_text()
    for block in re.findall(r"\n\n```(?:python)?\n(.*?)```", MANUAL, re.DOTALL):
        for line in block.splitlines():
            assert line in printed or "(simulated card" in line
