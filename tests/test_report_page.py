"""report.html in a real browser, and summary.md."""

import os
import shutil

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright
from runs import IDENTITY, result, saved_run

HOSTILE = "</script><img src=x onerror='window.pwned=1'><!-- ` [a](b) {{ 7 * 7 }} &amp; | *x*"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
RESULTS = [
    result("layouts[addcdiv-float32]", "fail", traits=["the target is not contiguous"]),
    result("samples[addcdiv-float32]", bound_used=0.25),
    result("samples[addcdiv-float16]", bound_used=0.5),
    result(
        "samples[erf-float32]", bound_used=0.9, labels=["erf needed its bound loosened 4 times"]
    ),
    result("samples[atan-float32]", labels=["aten::atan fell back to the CPU"]),
    result("samples[atan-float64]", "skip", "needs float64"),
    *(result(f"test_a.py::test_many[{number}]") for number in range(150)),
]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a run's page. It must neither raise nor ask for another file."""
    page, mishaps = browser.new_page(), []
    page.on("pageerror", mishaps.append)
    page.on("request", lambda r: r.url.endswith("/report.html") or mishaps.append(r.url))

    def open_run(*arguments, **settings):
        page.goto((saved_run(tmp_path, *arguments, **settings) / "report.html").as_uri())
        return page

    yield open_run
    page.close()
    assert not mishaps


def listed(page):
    return page.locator("#list summary code").all_inner_texts()


def test_the_verdict_and_the_device_come_first_and_all_else_is_there(opened):
    page = opened(RESULTS)
    assert page.inner_text("body").startswith("✗ FAILED\n\n1 unexpected result\n\nnpu (Ascend910B3")
    titles = ["Likely causes", "Operators", "Tests", "Skipped", "Fallbacks", "Loosened bounds"]
    assert page.locator("h2").all_inner_texts() == titles


def test_the_map_needs_no_colour_and_leads_to_the_failure_and_its_command(opened):
    page = opened(RESULTS, seed=3)
    rows = [row.split("\t") for row in page.locator("#map tr").all_inner_texts()]
    assert rows[1:3] == [["addcdiv", "✗1", "✓", "", "50%"], ["atan", "✓", "", "–", "0%"]]  # noqa: RUF001
    page.select_option("#operator-order", "bound")
    assert page.locator("#map th[scope=row]").all_inner_texts() == ["erf", "addcdiv", "atan"]
    page.select_option("#show", "all")
    page.click("#map .unexpected button")
    assert listed(page) == [RESULTS[0].id]
    shown = page.inner_text("#list")
    assert "3 of 5 elements are wrong" in shown
    assert f"torch-conform run --device npu --seed=3 '{RESULTS[0].id}'" in shown


def test_search_filters_and_causes_narrow_the_list(opened):
    page = opened(RESULTS)
    page.select_option("#show", "all")
    assert len(listed(page)) == 100
    page.click("#more")
    assert len(listed(page)) == len(RESULTS)
    page.fill("#search", "ATAN fell")
    assert listed(page) == [RESULTS[4].id]
    page.click("#causes button")
    assert listed(page) == [RESULTS[0].id]
    page.click("#narrowed")
    page.select_option("#show", "skip")
    assert listed(page) == [RESULTS[5].id]


def hostile_run():
    failure = result(f"test_a.py::test_a[{HOSTILE}]", "fail", HOSTILE, labels=[HOSTILE])
    failure.detail = HOSTILE
    settings = {"identity": IDENTITY | {"chip": HOSTILE}, "events": [("note", {"text": HOSTILE})]}
    return [failure, result("test_a.py::test_b", "skip", HOSTILE)], settings


def test_hostile_text_is_text_on_the_page(opened):
    results, settings = hostile_run()
    page = opened(results, **settings)
    page.click("#causes button")
    assert page.inner_text("body").count(HOSTILE) >= 8
    assert (page.locator("img").count(), page.evaluate("window.pwned")) == (0, None)


def test_hostile_text_is_text_in_the_summary(tmp_path):
    results, settings = hostile_run()
    text = (saved_run(tmp_path, results, **settings) / "summary.md").read_text()
    inline = [child for token in MarkdownIt().parse(text) for child in token.children or ()]
    assert {token.type for token in inline} == {"text", "code_inline"}
    assert sum(HOSTILE in token.content for token in inline if token.type == "code_inline") >= 5


def test_the_summary_stays_short(tmp_path):
    results = [result(f"test_{n}.py::test_a", "fail", "x" * 400) for n in range(3000)]
    assert (saved_run(tmp_path, results) / "summary.md").stat().st_size < 20_000
