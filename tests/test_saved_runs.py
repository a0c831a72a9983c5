"""What a release wrote, every later one must open, merge and compare.

Each folder of saved_runs/ holds two shards of a real run on the simulated device, with only the
paths in them changed, and its known failures. Never edit one; a new format adds a folder.
"""

import json
import shutil

import pytest
from project import ROOT
from runs import command, outcome_of

from torch_conform.results import known_files


@pytest.fixture(params=sorted((ROOT / "tests/saved_runs").iterdir()), ids=lambda path: path.name)
def saved(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "saved")


def reported(*folders):
    reports = (json.loads((folder / "results.json").read_text()) for folder in folders)
    return {test["id"]: test for report in reports for test in report["tests"]}


def test_it_opens_with_the_verdicts_that_it_had(saved):
    for shard in (saved / "shard-1", saved / "shard-2"):
        now = {v.result.id: (v.result.status, v.expected) for v in outcome_of(shard).verdicts}
        assert now == {id: (t["status"], t["expected"]) for id, t in reported(shard).items()}


def test_merging_loses_nothing(saved, capsys):
    shards = saved / "shard-1", saved / "shard-2"
    assert command(capsys, "merge", *shards, "--out", saved / "whole")[0] == 1
    before, after = reported(*shards), reported(saved / "whole")
    assert after.keys() == before.keys()
    assert {t["status"] for t in after.values()} == {"pass", "fail", "crash", "unsupported", "skip"}
    for id, test in before.items():
        test.pop("cause", None)  # a number in that report's own list
        assert {key: after[id].get(key) for key in test} == test


def test_it_compares_with_a_run_of_this_version(saved, capsys):
    command(capsys, "merge", saved / "shard-1", saved / "shard-2", "--out", saved / "whole")
    code, output = command(capsys, "compare", saved / "whole", saved / "shard-1")
    assert code == 1
    assert f"Vanished tests ({len(reported(saved / 'shard-2'))})" in output
    assert command(capsys, "compare", saved / "whole", saved / "whole")[0] == 0


def test_its_known_failures_read_as_they_did(saved):
    def contents(entries):
        return [vars(entry) | {"source": ""} for entry in entries]

    now, then = known_files.load([saved / "known.toml"]), outcome_of(saved / "shard-1").run.known
    assert contents(now.entries) == contents(e for e in then.entries if "known.toml" in e.source)
    assert now.supported == then.supported
    assert len(now.entries) == 3
