"""compare.html in a real browser."""

import pytest
from browser import HOSTILE, rows_of
from runs import command, result, saved_run


@pytest.fixture
def runs(tmp_path):
    many = [f"test_a.py::test_gone[{number}]" for number in range(30)]
    old = [
        result("samples[cos-float32]"),
        result("samples[sin-float32]", "fail"),
        result("samples[erf-float32]"),
        result("samples[exp-float32]", mean_ulps=0.2),
        *map(result, many),
    ]
    new = [
        result("samples[cos-float32]", "fail", HOSTILE),
        result("samples[sin-float32]"),
        result("samples[erf-float32]", fallbacks={"aten::erf": ["float32"]}),
        result("samples[exp-float32]", mean_ulps=1.5),
    ]
    return saved_run(tmp_path / "old", old), saved_run(tmp_path / "new", new)


def test_it_shows_each_kind_of_change(page, runs, capsys):
    code, output = command(capsys, "compare", *runs)
    assert (code, f"Page: {runs[1] / 'compare.html'}" in output) == (1, True)
    page.goto((runs[1] / "compare.html").as_uri())
    assert page.inner_text("h1") == "✗ WORSE: 33 tests got worse"
    assert rows_of(page, "#new_failure")[1][1:] == ["pass", f"fail ({HOSTILE})"]
    assert rows_of(page, "#fix")[1][2] == "pass"
    assert rows_of(page, "#falls_back")[1][2] == "pass (aten::erf (float32))"
    assert rows_of(page, "#less_accurate")[1][1:] == ["0.2 ULPs", "1.5 ULPs"]
    assert len(rows_of(page, "#vanished")) == 11
    page.fill("#vanished input", "gone[17]")
    page.reload()
    assert rows_of(page, "#vanished")[1:] == [["test_a.py::test_gone[17]", "pass", "absent"]]
    assert page.locator("img").count() == 0


def test_a_folder_that_cannot_take_the_page_changes_no_verdict(runs, capsys):
    (runs[0] / "compare.html").mkdir()
    code, output = command(capsys, "compare", runs[0], runs[0])
    assert (code, "give --out FILE" in output) == (0, True)


@pytest.mark.parametrize(
    ("name", "code"), [("page.html", 1), ("nowhere/page.html", 2), ("old/journal.jsonl", 2)]
)
def test_out_names_the_page_and_replaces_nothing_else(runs, capsys, tmp_path, name, code):
    assert command(capsys, "compare", *runs, "--out", tmp_path / name)[0] == code
    assert (tmp_path / "page.html").exists() == (code == 1)
    assert not (runs[1] / "compare.html").exists()
    assert command(capsys, "compare", runs[0], runs[0])[0] == 0


def test_a_capability_that_one_run_did_not_probe_is_no_difference(tmp_path, capsys):
    def run(name, **capabilities):
        events = [("circumstances", {"circumstances": {"capabilities": capabilities}})]
        return saved_run(tmp_path / name, [result("samples[cos-float32]")], events=events)

    old, new = run("old", bool=True, streams=True), run("new", streams="it has none")
    output = command(capsys, "compare", old, new)[1]
    assert ("streams is 'it has none'" in output, "bool" in output) == (True, False)
