"""report.html in a real browser, and summary.md."""

import pytest
from browser import HOSTILE, LAPTOP, is_on_screen, listed, rows_of, settled
from markdown_it import MarkdownIt
from runs import IDENTITY, result, saved_run

from torch_conform.locations import suite_names
from torch_conform.report.page import rows
from torch_conform.results.subjects import DTYPES

SKIPPED = "\N{EN DASH}"
RESULTS = [
    result(
        "layouts[addcdiv-float32]",
        "fail",
        traits=["the target is not contiguous"],
        bound_used=0.1,
        times_the_bound=312.0,
    ),
    result("samples[addcdiv-float32]", bound_used=0.25),
    result("samples[addcdiv-float16]", bound_used=0.5),
    result(
        "samples[erf-float32]", bound_used=0.9, labels=["erf needed its bound loosened 4 times"]
    ),
    result("samples[atan-float32]", fallbacks={"aten::atan": ["float32"]}),
    result("samples[atan-float64]", "skip", "needs float64"),
    *(result(f"test_a.py::test_many[{number}]") for number in range(150)),
]
PASSES = RESULTS[1:4]


@pytest.fixture
def opened(page, tmp_path):
    def open_run(*arguments, **settings):
        page.goto((saved_run(tmp_path / "run", *arguments, **settings) / "report.html").as_uri())
        return page

    return open_run


def test_the_first_screen_has_the_build_the_verdict_each_suite_and_what_to_fix(opened):
    results = [result(f"suites/{name}/test_{name}.py::test_a", "fail") for name in suite_names()]
    identity = IDENTITY | {"back_ends": {"torch_npu": "2.7.1 0badcafe"}}
    page = opened([*results, *RESULTS], identity=identity, shard=[1, 2])
    assert page.inner_text("h1") == "✗ FAILED"
    assert "npu (Ascend910B3" in page.inner_text("header")
    assert page.inner_text("#build") == "torch_npu 2.7.1 0badcafe"
    assert rows_of(page, "#suites")[0] == ["", "unexpected", "fell back", "passed", "skipped"]
    assert ["operators", "2", "1", "3", "1"] in rows_of(page, "#suites")
    assert is_on_screen(page, "#suites table")
    assert is_on_screen(page, "#causes ol")


@pytest.mark.parametrize(
    ("narrowed", "says"),
    [
        ({"shard": [2, 4]}, "only shard 2 of 4"),
        ({"ops": ["erf", "addcdiv"]}, "--op erf, addcdiv"),
        ({"dtypes": ["float16"]}, "--dtype float16"),
        ({"pytest_arguments": ["-k", "not slow"]}, "-k 'not slow'"),
        ({"level": "smoke"}, "only the smoke level"),
        ({"targets": ["operators"]}, "only operators; nothing of compile, distributed"),
    ],
)
def test_a_narrowed_run_says_at_the_top_what_it_left_out(opened, tmp_path, narrowed, says):
    page = opened(PASSES, **narrowed)
    assert page.inner_text("h1") == "✓ PASSED, in part"
    assert says in page.inner_text("header #left-out")
    assert says.partition(";")[0] in (tmp_path / "run/summary.md").read_text()


@pytest.mark.parametrize("whole", [{}, {"shard": [1, 1]}, {"targets": suite_names()}])
def test_a_whole_run_simply_passed(opened, whole):
    page = opened(PASSES, **whole)
    assert (page.inner_text("h1"), page.locator("#left-out").count()) == ("✓ PASSED", 0)


@pytest.mark.parametrize(
    "facts", [{"fallbacks": {"aten::atan": []}}, {"labels": ["aten::atan fell back to the CPU"]}]
)
def test_a_fallback_is_no_tick_and_is_counted_in_the_header(opened, facts):
    fell_back = result("samples[atan-float32]", **facts)
    page = opened([fell_back, result("layouts[atan-float32]"), *PASSES])
    assert page.inner_text("header #fell-back") == "1 operator fell back to the CPU, in 1 test"
    assert rows_of(page, "#map")[1][:2] == ["atan", "F"]
    page.click("#fell-back >> text=1 test")
    assert listed(page) == [fell_back.id]
    assert page.inner_text("#list summary b") == "F pass"
    page.select_option("#fallback", "none")
    assert len(listed(page)) == 4


@pytest.mark.parametrize(
    "failure",
    [
        RESULTS[0],
        result(
            "layouts[addcdiv-float32]", "fail", "of 2, 312 times the bound of 1", bound_used=0.1
        ),
    ],
    ids=["now", "first release"],
)
def test_a_failure_says_how_far_past_its_bound_it_is(opened, failure):
    page = opened([failure, *PASSES, result("samples[sum-int32]", "fail", bound_used=0.1)])
    assert [(row[0], row[-1]) for row in rows_of(page, "#map")[1:]] == [
        ("addcdiv", "312 \N{MULTIPLICATION SIGN} its bound"),
        ("sum", "fails"),
        ("erf", "90%"),
    ]
    for summary in page.locator("#list summary").all():
        summary.click()
    assert page.inner_text("#list").count("Its error is 312 times its bound.") == 1
    assert "10%" not in page.inner_text("#list")


def test_the_map_fits_a_laptop_and_shows_skips_with_their_reasons(opened):
    name = "nn.functional.multilabel_soft_margin_loss.with_a_long_variant"
    results = [result(f"samples[{name}-{dtype}]", "fail") for dtype in DTYPES]
    page = opened([*results, *RESULTS])
    assert page.evaluate("document.documentElement.scrollWidth") <= LAPTOP["width"]
    overflows = "cells => cells.some(cell => cell.scrollWidth > cell.clientWidth)"
    assert not page.locator("#map :is(td, th)").evaluate_all(overflows)
    shown = rows_of(page, "#map")
    assert shown[0][:5] == ["operator", "f32", "f16", "bf16", "f64"]
    assert shown[3][:5] == ["atan", "F", "", "", SKIPPED]
    assert shown[4] == ["skipped: needs float64 (1 in f64)"]


def test_each_cell_of_the_map_leads_to_its_tests(opened):
    not_run = result("samples[cos-float32]", "not_run")
    page = opened([*RESULTS, not_run])
    page.fill("#search", "something else")
    page.click("#map td.missing a")
    assert listed(page) == [not_run.id]
    assert is_on_screen(page, "#list summary")
    page.click("#map td.unexpected a")
    assert listed(page) == [RESULTS[0].id, RESULTS[1].id]
    page.click("#map td.skipped a")
    assert listed(page) == [RESULTS[5].id]


def test_the_map_is_searched_and_ordered(opened):
    page = opened([*RESULTS, result("samples[add-float32]", bound_used=0.1)])
    page.select_option("#operator-order", "bound")
    assert page.locator("#map th[scope=row]").all_inner_texts() == ["addcdiv", "erf", "add", "atan"]
    page.fill("#operator-search", "aten::add")
    assert page.locator("#map th[scope=row]").all_inner_texts() == ["add", "addcdiv"]


def view_of(page):
    controls = page.locator("#tests [data-key]").evaluate_all("all => all.map(each => each.value)")
    return listed(page), controls, page.locator("#list [open] summary code").all_inner_texts()


def test_the_view_is_in_the_address(opened, browser):
    page = opened(RESULTS)
    views = [view_of(page)]
    for act in (
        lambda: page.select_option("#show", "pass"),
        lambda: page.select_option("#tests [data-key=suite]", "test_a.py"),
        lambda: page.type("#search", "many[1"),
        lambda: page.click("#more"),
        lambda: page.locator("#list summary").nth(50).click(),
    ):
        act()
        assert view_of(page) != views[-1]
        views.append(view_of(page))
    page.reload()
    assert view_of(page) == views[-1]
    colleague = browser.new_page(viewport=LAPTOP)
    colleague.goto(page.url)
    assert view_of(colleague) == views[-1]
    assert is_on_screen(colleague, "#list [open] summary")
    colleague.close()
    for view in reversed(views[:-1]):
        page.go_back()
        assert view_of(settled(page)) == view


def test_an_address_of_another_run_shows_its_filter_and_no_tests(opened):
    page = opened(RESULTS)
    page.goto(f"{page.url}#view=tests&owner=nobody&entry=7&rows=x&map.order=toString")
    assert (listed(page), page.input_value("#owner")) == ([], "nobody")
    page.click("#clear")
    assert page.inner_text("#found") and len(listed(page)) == 25


def test_filters_and_causes_narrow_the_list(opened):
    own = result("test_a.py::TestANPU::test_b_npu_float16")
    page = opened([*RESULTS, own])
    assert listed(page) == [RESULTS[0].id]
    page.select_option("#dtype", "float16")
    assert listed(page) == [RESULTS[2].id, own.id]
    page.click("#causes a")
    assert listed(page) == [RESULTS[0].id]
    page.click("#narrowed button")
    page.select_option("#show", "skip")
    assert listed(page) == [RESULTS[5].id]
    page.click("#suites .passed a >> nth=0")
    assert listed(page) == [each.id for each in PASSES]
    page.click("#skipped a")
    assert listed(page) == [RESULTS[5].id]


@pytest.mark.parametrize(
    ("status", "outcome"),
    [("fail", "fail"), ("skip", "skip"), ("flaky", "pass"), ("crash", "fail")],
)
def test_an_entrys_owner_and_link_are_on_the_row_and_are_found(opened, tmp_path, status, outcome):
    link, known = "https://example.com/NPU-4711", tmp_path / "known.toml"
    known.write_text(
        f'format = 1\n[[known]]\npattern = "test_mine"\nstatus = "{status}"\n'
        f'reason = "odd"\nowner = "graph team"\nlink = "{link}"\n'
    )
    mine = result("test_a.py::test_mine", outcome)
    page = opened([*RESULTS, mine], expect=[known])
    for query in ("GRAPH team", "npu-4711"):
        page.fill("#search", query)
        assert listed(page) == [mine.id]
    page.fill("#search", "")
    page.select_option("#owner", "graph team")
    assert listed(page) == [mine.id]
    assert "owner: graph team" in page.inner_text("#list summary")
    assert page.get_attribute("#list summary a", "href") == link
    tests, excused, _, *shown = rows_of(page, "#known")[1][:6]
    assert shown == ["odd", "graph team", link]
    assert (tests, excused) == ("1", "1" if status == "fail" else "0")


def test_an_entry_that_does_not_excuse_a_failure_says_so(opened, tmp_path):
    (known := tmp_path / "known.toml").write_text(
        'format = 1\n[[known]]\npattern = "test_mine"\nstatus = "crash"\nreason = "odd"\n'
    )
    page = opened([result("test_a.py::test_mine", "fail")], expect=[known])
    assert page.inner_text("#list summary .known") == "not excused by: odd"


def test_an_xfail_is_among_the_known_failures(opened):
    failure = result("test_a.py::test_a", "fail")
    failure.xfail = "torch's fault"
    page = opened([failure])
    assert rows_of(page, "#known")[1][:4] == ["1", "1", "xfail in its source", "torch's fault"]


def test_a_search_reads_whole_messages_and_puts_exact_matches_first(opened):
    deep = result("test_a.py::test_deep", "fail", "RuntimeError: it broke")
    deep.detail = "RuntimeError: it broke\nin the tiling of aten::add.out\nerror EZ9999"
    found = [
        result("samples[add-float32]"),
        result("samples[cos-float32]", fallbacks={"aten::add": []}),
        deep,
        result("samples[lerp-float32]", reached={"aten::add.Tensor": "RIGHT"}),
        result("samples[addmm-float32]", "unsupported", "no aten::addmm"),
    ]
    page = opened([*RESULTS, *reversed(found)])
    page.fill("#search", "aten::add")
    assert listed(page) == [each.id for each in found]
    page.fill("#search", "ez9999 broke")
    assert listed(page) == [deep.id]
    page.fill("#search", "(*[\\")
    assert listed(page) == []


def test_messages_that_find_no_room_are_counted(opened, monkeypatch):
    monkeypatch.setattr(rows, "_CHARACTERS_OF_DETAIL", 150)
    failures = [result(f"test_a.py::test_{letter}", "fail") for letter in "abc"]
    for failure in failures:
        failure.detail = failure.id[-1] * 100
    assert "no room for 2 long messages" in opened(failures).inner_text("#tests")


def test_a_cause_that_blocks_a_model_comes_first_and_the_model_says_so(opened):
    def call(model, op, *outcome, **facts):
        return result(f"{model}.jsonl::test_recorded[{op}-float32-1]", *outcome, **facts)

    replayed = [
        call("bert", "gelu", "unsupported", "no aten::gelu"),
        call("t5", "mm"),
        call("vit", "erf", fallbacks={"aten::erf": []}),
    ]
    calls = {r.id.partition("::")[0]: {r.id.partition("::")[2]: 9} for r in replayed}
    wrong = [result(f"{kind}[cos-float32]", "fail") for kind in ("samples", "layouts")]
    page = opened([*wrong, *replayed], calls=calls)
    assert page.inner_text("#causes li") == "aten::gelu: missing 1 test and 1 model"
    assert [row[:2] for row in rows_of(page, "#models")[1:]] == [
        ["bert", "blocked"],
        ["t5", "ready"],
        ["vit", "runs, with fallbacks"],
    ]
    assert "1 of 3 ready" in page.inner_text("header")
    page.click("#models >> text=bert")
    assert listed(page) == [replayed[0].id]


def test_the_views_of_kernels_and_of_triton_lead_to_their_tests(opened):
    inventory = {f"aten::kernel{number}": "" for number in range(30)}
    mm = result("samples[mm-float32]", reached={"aten::mm.out": "RIGHT"}, inventory=inventory)
    summed = result(
        "suites/triton/test_a.py::test_values[tl.sum-float16]",
        "fail",
        triton_functions={"tl.sum": "", "tl.dot": ""},
        triton_shown={
            "tl.sum": {"float16": "wrong", "int8": "refused", "float32": "right"},
            "tl.dot": {"float32-int8": "wrong", "float32-bool": "right"},
        },
    )
    page = opened([*RESULTS, mm, summed])
    assert len(rows_of(page, "#coverage")) == 11
    page.click("#coverage >> text=1 right")
    assert [row[:3] for row in rows_of(page, "#coverage")[1:]] == [["aten::mm.out", "right", "1"]]
    page.click("#coverage td a")
    assert listed(page) == [mm.id]
    assert rows_of(page, "#triton")[1:] == [
        ["tl.dot", "wrong", "✗", "", "", "wrong: float32-int8."],
        ["tl.sum", "wrong", "✓", "✗", "R", ""],
    ]
    page.click("#triton >> text=tl.sum")
    assert listed(page) == [summed.id]


def test_it_can_be_worked_by_keyboard(opened):
    page = opened(RESULTS)
    page.focus("#operator-order")
    for key in ("Tab", "ArrowRight", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert listed(page) == [RESULTS[5].id]
    page.focus("#operator-order")
    for key in ("Tab", "Tab"):
        page.keyboard.press(key)
    assert page.evaluate("document.activeElement.id") == "search"
    page.focus("#clear")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    assert page.locator("#list [open] summary:focus").count() == 1
    page.keyboard.type("/x")
    assert page.input_value("#search") == "x"


def hostile_run():
    failure = result(f"test_a.py::test_a[{HOSTILE}]", "fail", HOSTILE, labels=[HOSTILE])
    failure.detail = HOSTILE
    settings = {"identity": IDENTITY | {"chip": HOSTILE}, "events": [("note", {"text": HOSTILE})]}
    return [failure, result("test_a.py::test_b", "skip", HOSTILE)], settings


def test_hostile_text_is_text_on_the_page(opened, tmp_path):
    results, settings = hostile_run()
    (known := tmp_path / "known.toml").write_text(
        f'format = 1\n[[known]]\npattern = "*"\nstatus = "crash"\nlink = "javascript:alert(1)"\n'
        f'reason = "{HOSTILE}"\nowner = "{HOSTILE}"\n'
    )
    page = opened(results, expect=[known], ops=[HOSTILE], **settings)
    page.click("#list summary code")
    assert page.inner_text("body").count(HOSTILE) >= 14
    assert page.locator("img, a:not([href^='#'])").count() == 0
    assert page.evaluate("window.pwned") is None
    page.click("#skipped a")
    assert listed(page) == [results[1].id]


def test_hostile_text_is_text_in_the_summary(tmp_path):
    results, settings = hostile_run()
    text = (saved_run(tmp_path, results, **settings) / "summary.md").read_text()
    inline = [child for token in MarkdownIt().parse(text) for child in token.children or ()]
    assert {token.type for token in inline} == {"text", "code_inline"}
    assert sum(HOSTILE in token.content for token in inline if token.type == "code_inline") >= 5


def test_the_summary_stays_short(tmp_path):
    results = [result(f"test_{n}.py::test_a", "fail", "x" * 400) for n in range(3000)]
    assert (saved_run(tmp_path, results) / "summary.md").stat().st_size < 20_000


def test_a_model_is_not_ready_on_a_part_of_its_calls(opened):
    name = "test_recorded[mm-float32-1]"
    page = opened([result(f"t5.jsonl::{name}")], calls={"t5.jsonl": {name: 9}}, shard=[1, 2])
    assert rows_of(page, "#models")[1][:2] == ["t5", "not all checked"]
