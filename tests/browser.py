"""A real browser, for the HTML pages."""

import os
import shutil

import pytest

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
LAPTOP = {"width": 1280, "height": 720}
HOSTILE = "</script><img src=x onerror='window.pwned=1'><!-- ` [a](b) {{ 7 * 7 }} &amp; | *x*"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("needs chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def page(browser):
    """A tab. What it opens must neither raise nor ask for another file."""
    page, mishaps = browser.new_page(viewport=LAPTOP), []
    page.on("pageerror", mishaps.append)
    page.on("console", lambda message: mishaps.append(message.text))
    page.on("request", lambda r: r.is_navigation_request() or mishaps.append(r.url))
    yield page
    page.close()
    assert not mishaps


def settled(page):
    """The page, once it has handled a change of its address."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
    return page


def listed(page):
    return settled(page).locator("#list summary code").all_inner_texts()


def rows_of(page, selector):
    """The cells of the rows that can be seen."""
    rows = settled(page).locator(f"{selector} tr:visible").all_inner_texts()
    return [[cell.strip() for cell in row.split("\t")] for row in rows]


def is_on_screen(page, selector):
    box = settled(page).locator(selector).first.bounding_box()
    return bool(box) and box["y"] >= 0 and box["y"] + box["height"] <= LAPTOP["height"]
