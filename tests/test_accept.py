"""`accept`, and the entries that rot."""

import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from runs import IDENTITY, command, outcome_of, result, saved_run

from torch_conform.results import known_files

DTYPES = ("float32", "float16", "int64")
TESTS = [f"{k}[{op}-{d}]" for k in ("samples", "tails") for op in ("add", "cos") for d in DTYPES]
BY_HAND = """\
# Keep this list short.
[[known]]  # the oldest
pattern = [
    '*::test_samples[add-*]',  # see the errata
    # and its cousin
    "*::test_tails[add-int64]",
]
status = "FAIL"
reason = "by hand # not a comment"

# About what follows.
[supported]
dtypes = ["float32", "float16", "int64"]
"""


class Vendor:
    def __init__(self, folder, capsys):
        self.folder, self.capsys, self.file = folder, capsys, folder / "known.toml"
        self._numbers = itertools.count()

    def run(self, failing, status="fail", reason="", **settings):
        results = [result(t, status, reason) if t in failing else result(t) for t in TESTS]
        return self.run_of(results, **settings)

    def run_of(self, results, **settings):
        expect = [self.file] * self.file.exists()
        return saved_run(self.folder / f"run-{next(self._numbers)}", results, expect, **settings)

    def accept(self, run, *more):
        return command(self.capsys, "accept", run, "--expect", self.file, "--reason", "why", *more)

    def patterns(self):
        entries = known_files.load([self.file]).entries
        return [pattern.partition("::")[2] for entry in entries for pattern in entry.patterns]


@pytest.fixture
def vendor(tmp_path, capsys):
    return Vendor(tmp_path, capsys)


def test_after_any_history_of_runs_the_last_is_as_expected(tmp_path_factory, capsys):
    @settings(max_examples=25, derandomize=True, deadline=None, database=None)
    @given(st.lists(st.sets(st.sampled_from(TESTS)), min_size=1, max_size=3))
    def check(history):
        vendor = Vendor(tmp_path_factory.mktemp("vendor"), capsys)
        for failing in history:
            assert vendor.accept(vendor.run(failing))[0] == 0
            assert outcome_of(vendor.run(failing)).exit_code == 0
            for other in set(TESTS) - failing:
                assert not outcome_of(vendor.run(())).run.expectations.naming(result(other).id)
                break

    check()


def test_it_is_compact_and_changes_nothing_the_second_time(vendor):
    run = vendor.run([test for test in TESTS if "cos" in test], "crash", "killed")
    vendor.accept(run, "--owner=kernels", "--expires=2027-01-31", "--link=https://example.com/1")
    written = vendor.file.read_text()
    assert len(vendor.patterns()) <= 2
    assert 'owner = "kernels"\nexpires = 2027-01-31' in written
    assert vendor.accept(run)[0] == 0
    assert vendor.file.read_text() == written


def test_a_narrowed_run_does_not_speak_for_the_tests_that_it_left_out(vendor):
    vendor.accept(vendor.run(TESTS, dtypes=["float32", "float16", "int64"]))
    assert not any("*" in pattern for pattern in vendor.patterns())
    vendor.file.write_text(BY_HAND)
    code, output = vendor.accept(vendor.run(["tails[add-int64]"], level="smoke"))
    assert (code, vendor.file.read_text()) == (1, BY_HAND)
    assert "Still unexpected" in output


@pytest.mark.parametrize(("status", "reason"), [("fail", "KeyError: 1"), ("crash", "killed")])
def test_a_different_failure_is_not_hidden(vendor, status, reason):
    vendor.accept(vendor.run(TESTS[:1]))
    (news,) = (v for v in outcome_of(vendor.run(TESTS[:1], status, reason)).verdicts if v.is_news)
    assert "fails in another way" in news.near_miss


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_comments_and_the_way_of_saving_are_kept(vendor, encoding, newline):
    vendor.file.write_text(BY_HAND, encoding=encoding, newline=newline)
    for failing, patterns in [(TESTS[:2], 2), ((), 0)]:
        assert vendor.accept(vendor.run(failing))[0] == 0
        saved = vendor.file.read_bytes()
        assert saved.startswith("# Keep this".encode(encoding))
        assert saved.count(b"\n") == saved.count(newline.encode())
        for comment in (b"the oldest", b"see the errata", b"its cousin", b"About what follows"):
            assert comment in saved
        assert len(vendor.patterns()) == patterns
        assert known_files.load([vendor.file]).supported.dtypes


def test_hostile_text_stays_text(vendor):
    results = [result('test_a.py::test_a["]\\[[known]] # \U0001f600]', "fail", '"""\\ # \x7f')]
    reason = 'a"\n[[known]]\n\\'
    code, _ = vendor.accept(vendor.run_of(results), "--reason", reason)
    assert [entry.reason for entry in known_files.load([vendor.file]).entries] == [reason]
    assert (code, outcome_of(vendor.run_of(results)).exit_code) == (0, 0)


def test_a_flake_is_accepted_as_one(vendor):
    rerun = {"id": result(TESTS[0]).id, "recurrence": "flaky", "note": ""}
    vendor.accept(vendor.run(TESTS[:1], events=[("rerun", rerun)]))
    assert [outcome_of(vendor.run(failing)).exit_code for failing in (TESTS[:1], ())] == [0, 0]
    assert outcome_of(vendor.run(TESTS[:1], "crash")).exit_code == 1


@pytest.mark.parametrize(
    "content",
    ["[[known]\n", "{}", 'known = [{pattern = "*[add-*", status = "fail", reason = "inline"}]'],
)
def test_an_error_leaves_the_old_file(vendor, content):
    run = vendor.run(TESTS[:1])
    vendor.file.write_text(content)
    code, output = vendor.accept(run)
    assert (code, vendor.file.read_text()) == (2, content)
    assert str(vendor.file) in output


def test_a_failed_write_leaves_the_old_file(vendor):
    vendor.file.write_text(BY_HAND)
    (vendor.folder / ".known.toml.partial").mkdir()
    assert vendor.accept(vendor.run(TESTS))[0] == 2
    assert vendor.file.read_text() == BY_HAND


def test_entries_that_match_nothing_have_expired_or_pass_are_reported(vendor):
    entries = [
        ("*[tan-*]", "2026-06-15"),
        ("*::test_samples[add-float32]", "2026-06-14"),
        ("*[cos-int64]", "2030-01-01"),
    ]
    vendor.file.write_text(
        "".join(
            f'[[known]]\npattern = "{pattern}"\nstatus = "fail"\nreason = "r"\nexpires = {day}\n'
            for pattern, day in entries
        )
    )
    report = json.loads((vendor.run(TESTS[:1]) / "results.json").read_text())
    assert [text.partition(", entry ")[2] for text in report["stale_known_failures"]] == [
        "1: matches no test: *[tan-*]",
        "2: expired on 2026-06-14",
        "3: names 2 tests that passed",
    ]
    assert "expired" in report["tests"][0]["known_failure_missed"]
    assert not report["tests"][0]["expected"]
    narrowed = json.loads((vendor.run((), ops=["add", "cos"]) / "results.json").read_text())
    assert "matches no test" not in str(narrowed["stale_known_failures"])


def test_an_expired_entry_is_left_for_its_owner(vendor):
    entry = f'[[known]]\npattern = "{result(TESTS[0]).id}"\nstatus = "fail"\nreason = "theirs"\n'
    vendor.file.write_text(f"{entry}expires = 2020-01-01\n")
    assert vendor.accept(vendor.run(TESTS[:1]))[0] == 0
    assert entry in vendor.file.read_text()
    assert outcome_of(vendor.run(TESTS[:1])).exit_code == 0


def test_a_run_that_knew_the_file_by_another_path_can_be_accepted(vendor, tmp_path):
    vendor.accept(vendor.run(TESTS[:1]))
    mended = vendor.run(())
    (tmp_path / "elsewhere").mkdir()
    vendor.file = vendor.file.rename(tmp_path / "elsewhere/known.toml")
    assert vendor.accept(mended)[0] == 0
    assert not known_files.load([vendor.file]).entries


def test_a_misspelt_supported_operator_is_reported(vendor):
    vendor.file.write_text('[supported]\nops = ["add", "ad"]')
    stale = json.loads((vendor.run(()) / "results.json").read_text())["stale_known_failures"]
    assert stale == ["[supported]: no operator is called 'ad'. Did you mean 'add'?"]


def test_a_required_dtype_cannot_be_left_out_of_supported(vendor, capsys):
    vendor.file.write_text('[supported]\ndtypes = ["float32"]')
    code, output = command(capsys, "run", "--require=float64", "--expect", vendor.file, "--list")
    assert (code, "[supported] leaves it out" in output) == (2, True)


@pytest.mark.parametrize(
    ("failing", "other"),
    [
        ("test_a.py::test_op[*]", "test_a.py::test_op[+]"),
        ("test_a.py::test_op[a*b]", "test_a.py::test_op[a**b]"),
        ("test_a.py::test_op", "sub/test_a.py::test_op"),
    ],
)
def test_an_accepted_id_excuses_only_itself(vendor, failing, other):
    vendor.accept(vendor.run_of([result(failing, "fail"), result(other)]))
    outcome = outcome_of(vendor.run_of([result(failing, "fail"), result(other, "fail")]))
    assert {v.result.id: v.expected for v in outcome.verdicts} == {failing: True, other: False}


@pytest.mark.parametrize("shown_by", ["its device", "the adapter beside it"])
def test_another_devices_file_is_left_alone(vendor, shown_by):
    if shown_by == "its device":
        vendor.accept(vendor.run(TESTS[:1], identity=IDENTITY | {"name": "known"}))
    else:
        vendor.file.write_text(BY_HAND)
        vendor.file.with_suffix(".py").write_text("class Mine(Adapter): ...")
    before = vendor.file.read_text()
    code, output = vendor.accept(vendor.run(TESTS[-1:]))
    assert (code, vendor.file.read_text()) == (2, before)
    assert "holds the known failures of known, not of npu" in output


def test_a_file_with_a_shipped_devices_name_is_that_devices(tmp_path, capsys):
    run, file = saved_run(tmp_path / "run", [result("a", "fail")]), tmp_path / "cuda.toml"
    file.write_text("format = 1\n")
    code, output = command(capsys, "accept", run, "--expect", file, "--reason", "seen")
    assert (code, "of cuda, not of npu" in output) == (2, True)
    file.write_text('device = "NPU"\n')
    assert command(capsys, "accept", run, "--expect", file, "--reason", "seen")[0] == 0
