"""Each kind of command that report.html prints, pasted into a shell in another folder."""

import json
import os
import shutil
import sys
from pathlib import Path
from urllib.parse import urlencode

import pytest
from browser import is_on_screen
from project import Finished, wait_for

CONFTEST = "def pytest_addoption(parser): parser.addoption('--flavour')"
TESTS = """
    import time, pytest
    state = []

    @pytest.mark.parametrize("text", ["it's $HOME `x` !"])
    def test_option(pytestconfig, text): assert pytestconfig.getoption("flavour") != "sour lime"
    def test_spoils(): state.append(1)
    def test_innocent(): pass
    def test_victim(): assert not state
    def test_mended(): pass
    def test_slow(): time.sleep(6)
"""
KNOWN = 'format = 1\n[[known]]\npattern = "test_mended"\nstatus = "fail"\nreason = "was wrong"\n'


def commands_for(page, folder, test_id, **view):
    address = urlencode({"view": "tests", "status": "all", "test": test_id, **view})
    page.goto(f"file://{folder}/report.html#{address}")
    return page.locator("#list [open] .command pre").all_inner_texts()


def pasted(project, command):
    """The command's run is in a new folder, which it names."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = project.execute(
        "sh", "-c", f"mkdir -p elsewhere; cd elsewhere; {command}", variables={"PATH": path}
    )
    reports = project.folder.glob("**/reports/*/results.json")
    newest = max(reports, key=os.path.getmtime, default=project.folder)
    return Finished(done.code, done.output, newest.parent)


@pytest.fixture(scope="module")
def users_run(new_project):
    project = new_project().write(conftest=CONFTEST, test_a=TESTS, test_broken="import no_such")
    project.write_file("known.toml", KNOWN)
    options = "--timeout=2.5", "--expect=known.toml", "--require=streams", "-j1"
    return project, project.run(".", *options, "--", "--flavour", "sour lime")


@pytest.mark.parametrize(
    "name",
    ["test_option", "test_victim", "test_mended", "test_slow", "test_broken.py", "capability::"],
)
def test_a_tests_command_gives_its_result_again(page, users_run, name):
    project, run = users_run
    (test,) = (test for test_id, test in run.tests.items() if name in test_id)
    (command,) = commands_for(page, run.folder, test["id"])
    again = pasted(project, command.replace(" run ", " run --reruns=0 ", 1))
    assert not test["expected"]
    assert again.code == 1
    assert [again[test["id"]][key] for key in ("status", "expected")] == [test["status"], False]
    assert not any("test_innocent" in test_id for test_id in again.tests)


def test_repro_finds_the_folder_where_the_page_is_or_where_it_was(page, project):
    test_id = "suites/operators/test_operators.py::test_special_values[clamp-float32]"
    faults = {"TORCH_CONFORM_SIM_FAULTS": "clamp_loses_nan"}
    run = project.run(test_id, "--op=clamp", "--reruns=0", device="sim", variables=faults)
    moved = shutil.move(run.folder, project.folder / "it's 100% moved + more")
    repeat, repro = commands_for(page, moved, test_id)
    assert pasted(project, repeat)[test_id]["reason"] == run_reason(moved)
    script = pasted(project, repro)
    assert (script.code, "# clamp is wrong" in script.output) == (0, True)
    page.select_option("[data-key=folder]", "first")
    assert str(run.folder) in page.locator("#list [open] .command pre").nth(1).inner_text()


def run_reason(folder):
    return json.loads((folder / "results.json").read_text())["tests"][0]["reason"]


def test_a_killed_run_says_so_with_the_command_that_resumes_it(page, project):
    project.write(
        test_a="""
        import os, time
        def test_first(): pass
        def test_waits():
            while not os.path.exists("go"): time.sleep(0.05)
        """
    )
    process = project.start(sys.executable, "-m", "torch_conform", "run", ".", "-j1", "--out=a b")
    results = project.folder / "a b/results.json"
    try:
        wait_for(lambda: results.exists() and '"pass"' in results.read_text(), "a result")
    finally:
        process.kill()
        process.communicate()
    page.goto(results.with_name("report.html").as_uri())
    assert "PASSED" not in page.inner_text("h1")
    assert "was killed" in page.inner_text("#unfinished")
    assert is_on_screen(page, "#resume pre")
    (project.folder / "go").touch()
    assert pasted(project, page.inner_text("#resume pre")).code == 0
    page.reload()
    assert "PASSED" in page.inner_text("h1")
    assert page.locator("#unfinished").count() == 0
