"""The known-failure file: what its entries match, and how a wrong file is refused."""

import pytest
from runs import result, saved_run

from torch_conform.errors import UsageError
from torch_conform.locations import DEVICES, SUITES
from torch_conform.results import known_files
from torch_conform.results.expectations import Expectations
from torch_conform.results.records import Result, Status

ID = "suites/a/test_a.py::TestA::test_b[float16-2x3]"
ENTRY = '[[known]]\npattern = "*"\nstatus = "fail"\nreason = "why"\n'
IDENTITY = {"torch": "2.13.0a0+git123", "triton": None, "chip": "Ascend910B3"}
IDENTITY |= {"python": "3.11.7", "isa": "avx2 bf16"}


def expecting(text, level="standard", today="2026-06-15"):
    return Expectations(known_files.parse(text, "known.toml"), IDENTITY, level, today)


def explains(text, status=Status.FAIL, reason="", **circumstances):
    return expecting(text, **circumstances).explaining(Result(ID, status, reason)) is not None


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        (ID, True),
        ("test_a.py::TestA::test_b[float16-2x3]", True),
        ("a/test_a.py::*", True),
        ("*[float16-*]", True),
        ("*test_b*16*3]", True),
        ("./suites/a/test_a.py::*", True),
        (r"suites\\a\\test_a.py::*", True),
        (r".\\suites\\a\test_a.py::*", True),  # TOML takes the last backslash for a tab's
        ("./a/test_a.py::*", False),
        (r"*[float16-2\\*3]", False),
        ("_a.py::*", False),
        ("suites/a/test_a.py", False),
        ("*test_b", False),
        ("*[bfloat16-*]", False),
        ("*[f]*", False),
        ("*t" * 40 + "x", False),
    ],
)
def test_patterns(pattern, matches):
    assert explains(ENTRY.replace("*", pattern)) is matches


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ('torch = ">=2.13,<2.14.1"', True),
        ('torch = "==2.13.*"', True),
        ('torch = "<2.13"', False),
        ('torch = "==2.13.0a0+git123"', True),
        ('torch = "==2.13.0+cpu"', False),
        ('python = "==3.11"', True),
        ('python = "===3.11"', True),
        ('python = "<=3.11"', True),
        ('python = "!=3.11"', False),
        ('python = "==3.1"', False),
        ('isa = "AVX2, not AVX-512"', True),
        ('isa = "avx512"', False),
        ('isa = "avx2, not bf16"', False),
        ('triton = ">=3"', False),
        ('chip = "ascend910*"', True),
        ('chip = "Ascend310*"', False),
    ],
)
def test_conditions(condition, holds):
    assert explains(ENTRY + condition) is holds


def test_a_version_holds_as_the_run_prints_it():
    (entry,) = known_files.parse(ENTRY + 'torch = "==2.13.0+cpu"', "known.toml").entries
    assert entry.applies_to({"torch": "2.13.0+cpu"})


@pytest.mark.parametrize(
    ("versions", "is_empty"),
    [(">=2.14,<2.11", True), ("==2.9,==2.11", True), (">2.9,<2.10", False), ("!=2.9.*", False)],
)
def test_a_range_with_nothing_in_it_is_noted(versions, is_empty):
    notes = known_files.parse(f'{ENTRY}torch = "{versions}"', "known.toml").notes
    assert any("entry 1 can never apply" in note for note in notes) is is_empty


def test_a_key_of_json_is_no_pattern_and_a_long_reason_is_no_key():
    text = ENTRY.replace("*", "test_y (__main__.TestU.test_y)").replace("why", "so." * 200)
    (note,) = known_files.parse(f"{text}# {'.' * 200}", "known.toml").notes
    assert note.endswith("as 'TestU::test_y'")


def test_a_files_whole_path_is_said_to_match_no_test(tmp_path, capsys):
    (known := tmp_path / "known.toml").write_text(
        ENTRY.replace("*", f"{tmp_path}/run/a.py::test_x")
    )
    saved_run(tmp_path / "run", [result("a.py::test_x", "fail")], [known], targets=["a.py"])
    assert "entry 1: matches no test" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("pattern", "is_stale"), [("*::test_gone", True), ("*::test_recorded[aten.histc-*]", False)]
)
def test_a_run_of_the_suites_cannot_speak_for_a_recording(tmp_path, capsys, pattern, is_stale):
    (known := tmp_path / "known.toml").write_text(ENTRY.replace("*", pattern))
    saved_run(tmp_path / "run", [result("a.py::test_x", "pass")], [known])
    assert ("matches no test" in capsys.readouterr().out) is is_stale


def test_a_dtype_may_have_torchs_other_name():
    known = known_files.parse('[supported]\ndtypes = ["float", "torch.half", "bf16"]', "known.toml")
    assert known.supported.dtypes == ("float32", "float16", "bfloat16")


@pytest.mark.parametrize(("pattern", "matches"), [("*_a.py", True), ("test_a.py*", False)])
def test_a_files_fault_must_be_named(pattern, matches):
    known = expecting(ENTRY.replace("*", pattern))
    assert bool(known.naming("suites/a/test_a.py")) is matches


def test_an_entry_does_not_hide_another_kind_of_failure():
    assert not explains(ENTRY, Status.CRASH)
    assert explains(ENTRY.replace('"fail"', '["fail", "crash"]'), Status.CRASH)


def test_a_file_as_windows_saves_it_reads_the_same(tmp_path):
    path = tmp_path / "known.toml"
    path.write_bytes(ENTRY.replace("fail", "Fail").replace("\n", "\r\n").encode("utf-8-sig"))
    assert known_files.load([path]) == known_files.parse(ENTRY, str(path))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (ENTRY.replace("reason", "reasn"), "entry 1: unknown key 'reasn'. Did you mean 'reason'"),
        (ENTRY + ENTRY.replace('reason = "why"', ""), "entry 2: 'reason' is missing"),
        (ENTRY.replace("fail", "failed"), "Did you mean 'fail'"),
        (ENTRY.replace('"why"', '" "'), "not empty"),
        (ENTRY + 'torch = "2.13"', "no version range"),
        (ENTRY + "torch = 2.13", "text in quotes"),
        (ENTRY.replace("[[known]]", "[known]"), "double brackets"),
        (ENTRY.replace('"why"', "why"), "line 4"),
        (ENTRY + 'isa = "avx521"', "Did you mean 'avx512'"),
        (ENTRY.replace("*", r"suites\jit\*"), "single quotes"),
        pytest.param("format = " + "1" * 5000, "not valid TOML", id="long number"),
        pytest.param("format = 0x" + "f" * 5000, "too large to show", id="long hexadecimal"),
        pytest.param("a." * 40_000 + "a = 1", "more than 100 parts", id="long key"),
        pytest.param("[" + '"a".' * 40_000 + "a]", "more than 100 parts", id="long table name"),
        pytest.param(" " * 200 + r'"\"".' * 200 + "a = 1", "more than 100 parts", id="odd key"),
        pytest.param("a = " + "[" * 40_000, "not valid TOML", id="deep list"),
        ("format = 2", "this version reads `format = 1`"),
        (ENTRY.encode("utf-16"), "save it as UTF-8"),
        (None, "No such file"),
    ],
)
def test_a_wrong_file_is_refused_with_its_name_and_the_cause(tmp_path, content, words):
    path = tmp_path / "known.toml"
    if content:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(UsageError) as refusal:
        known_files.load([path])
    assert str(path) in str(refusal.value)
    assert words in str(refusal.value)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (path := tmp_path / "known.toml").open("wb") as file:
        file.truncate(known_files.SIZE_LIMIT + 1)
    with pytest.raises(UsageError, match="64 MB"):
        known_files.load([path])


@pytest.mark.parametrize("path", sorted(DEVICES.glob("*.toml")), ids=lambda path: path.name)
def test_each_shipped_entry_names_a_test_file_that_exists(path):
    for entry in known_files.load([path]).entries:
        for pattern in entry.patterns:
            assert list(SUITES.rglob(pattern.partition("::")[0].removeprefix("suites/"))), pattern


def test_a_file_includes_others_from_beside_it(tmp_path):
    (tmp_path / "shared.toml").write_text(ENTRY)
    (tmp_path / "one.toml").write_text('include = "shared.toml"\n' + ENTRY)
    (tmp_path / "other.toml").write_text('include = ["shared.toml"]')
    entries = known_files.load([tmp_path / "one.toml", tmp_path / "other.toml"]).entries
    assert [entry.source for entry in entries] == [
        f"{tmp_path / name}.toml, entry 1" for name in ("one", "shared")
    ]


@pytest.mark.parametrize(
    ("name", "words"), [("a.toml", "includes itself"), ("b.toml", "b.toml: No such")]
)
def test_a_bad_include_names_its_cause(tmp_path, name, words):
    (tmp_path / "a.toml").write_text(f'include = "{name}"')
    with pytest.raises(UsageError, match=words):
        known_files.load([tmp_path / "a.toml"])
