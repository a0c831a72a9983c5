"""Shards cover a run exactly once, and only a whole, matching set merges."""

import pytest
from runs import command, result, saved_run

from torch_conform.runner.plan import in_shard

TESTS = """
    import pytest
    @pytest.mark.parametrize("index", range(20))
    def test_it(index): assert index != 7
"""


@pytest.fixture(scope="module")
def shards(new_project):
    project = new_project().write(test_a=TESTS, test_broken="raise ValueError")
    project.runs = [project.run(".", "--shard", f"{i}/2", out=f"shard{i}") for i in (1, 2)]
    project.run(".", "--shard", "2/2", "--seed", "1", out="other-seed")
    project.run(".", "--shard", "2/2", device="sim", out="other-device")
    project.write(test_a=TESTS.replace("7", "8")).run(".", "--shard", "2/2", out="other-code")
    project.write(test_a=TESTS.replace("20", "21")).run(".", "--shard", "2/2", out="other-tests")
    return project


def test_merged_shards_are_the_whole_run(shards):
    first, second = (set(run.tests) for run in shards.runs)
    assert first & second == {"test_broken.py"}
    merged = shards.command("merge", "shard2", "shard1", "--out", "merged", out="merged")
    assert merged.code == 1
    assert merged.report["counts"] == {"pass": 19, "fail": 2}
    assert merged["test_it[7]"]["recurrence"] == "steady"
    assert merged.report["complete"]


@pytest.mark.parametrize(
    ("folders", "words"),
    [
        (["shard1"], "missing: shard 2/2"),
        (["shard1", "shard2", "shard1"], "more than once: shard 1/2"),
        (["shard1", "other-seed"], "seed is 1, not 0"),
        (["shard1", "other-device"], "name is 'sim', not 'cpu'"),
        (["shard1", "other-tests"], "other tests"),
        (["shard1", "other-code"], "the checksum of test_a.py"),
        (["shard1", "."], "not a run's folder"),
    ],
)
def test_merge_refuses(shards, folders, words):
    refused = shards.command("merge", *folders, "--out", "refused")
    assert refused.code == 2
    assert words in refused.output
    assert not (shards.folder / "refused").exists()


@pytest.mark.parametrize("difference", ['torch = "<2"', 'level = "full"', "expires = 2020-01-01"])
@pytest.mark.parametrize("order", ["12", "21"])
def test_entries_must_agree_in_all_that_changes_a_verdict(tmp_path, capsys, difference, order):
    for index, more in (1, ""), (2, difference):
        known = tmp_path / "known.toml"
        known.write_text(f'[[known]]\npattern = "*"\nstatus = "fail"\nreason = "why"\n{more}')
        results = [result(f"test_a.py::test_{index}", "fail")]
        saved_run(tmp_path / str(index), results, [known], shard=[index, 2])
    folders = [tmp_path / index for index in order]
    code, output = command(capsys, "merge", *folders, "--out", tmp_path / "merged")
    assert (code, "other known failures" in output) == (2, True)


def test_a_shard_that_was_cut_short_leaves_the_merged_run_incomplete(shards):
    lines = (shards.folder / "shard2/journal.jsonl").read_text().splitlines(keepends=True)
    kept = [line for line in lines if '"event": "result"' not in line]
    shards.write_file("short/journal.jsonl", "".join(kept))
    merged = shards.command("merge", "shard1", "short", "--out", "partial", out="partial")
    assert not merged.report["complete"]
    assert merged.report["counts"]["not_run"] == len(shards.runs[1].tests) - 1


def test_the_hash_never_changes():
    """CI matrices rely on it from one release to the next."""
    ids = [f"suites/a/test_a.py::test_{index}" for index in range(8)]
    assert [next(i for i in (1, 2, 3) if in_shard(id, [i, 3])) for id in ids] == [
        2,
        2,
        3,
        3,
        3,
        2,
        1,
        3,
    ]
