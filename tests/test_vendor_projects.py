"""Nothing in a vendor's own project turns a failure green, or stops a sound test."""

import socket

import pytest
from project import Project

FILES = {
    "pytest.ini": """
        [pytest]
        addopts = -p no:warnings --ff test_other.py
        required_plugins = pytest-xdist
    """,
    "conftest.py": """
        import sys, pytest
        sys.stdout.reconfigure(line_buffering=True)
        def pytest_addoption(parser): parser.addoption("--device", default="cpu")
        @pytest.fixture
        def device(request): return request.config.getoption("--device")
    """,
    "test_other.py": "def test_other(cache): cache.set('key', 1)",
    "test_bad_mark.py": "import pytest\n@pytest.mark.timeout('10m')\ndef test_it(): pass",
    "own_loop/conftest.py": """
        import pytest
        @pytest.hookimpl(tryfirst=True)
        def pytest_runtestloop(session):
            session.items[0].ihook.pytest_runtest_protocol(item=session.items[0], nextitem=None)
            return True
    """,
    "own_loop/test_own_loop.py": "def test_it(): assert False",
    "test_own_card.py": """
        import os
        os.environ["SIM_VISIBLE_DEVICES"] = "0"
        def test_stays_pinned(): assert os.environ["SIM_VISIBLE_DEVICES"] == "1"
    """,
    "test_a.py": """
        import os, sys, threading, unittest, pytest, torch
        from torch_conform import deterministic_algorithms
        def test_own_option(device): assert device == "sim"
        @pytest.mark.parametrize("device", ["cpu", "sim"])
        def test_own_parameter(device): pass
        def test_thread(): (t := threading.Thread(target=lambda: 1 / 0)).start(); t.join()
        def test_child_fails():
            if not (pid := os.fork()):
                sys.exit(3)
            assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 3
        @deterministic_algorithms()
        def test_flagged_generator(): yield
        @pytest.mark.xfail
        def test_xfail_leaks(): torch.set_default_dtype(torch.float64)
        @pytest.mark.xfail
        def test_xfail_poisons(): torch.ones(4).to("sim")[::2].sinh(); assert False
        class TestWithInit:
            def __init__(self): pass
            def test_it(self): pass
        class TestHelper:
            def __init__(self): pass
        def load_tests(loader, tests, pattern): return tests
        class TestPlain(unittest.TestCase):
            def test_cpu_only(self): torch.ones(1)
    """,
    "test_teardown.py": """
        import pytest
        @pytest.fixture(scope="module")
        def resource():
            yield
            raise OSError("still in use")
        @pytest.mark.xfail
        def test_last(resource): assert False
    """,
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    (elsewhere / "test_linked.py").write_text("def test_linked(): pass")
    project = Project(tmp_path_factory.mktemp("vendor") / "job [1]")
    for name, text in FILES.items():
        project.write_file(name, text)
    (project.folder / "link").symlink_to(elsewhere)
    (project.folder / "loop").symlink_to(project.folder)
    variables = {"TORCH_CONFORM_SIM_CARDS": "2", "TORCH_CONFORM_SIM_FAULTS": "poisoned_card"}
    return project.run(".", "--reruns=0", device="sim:1", variables=variables)


def test_each_test_gets_its_true_result(run):
    assert run.statuses() == {
        "test_linked": "pass",
        "own_loop/test_own_loop.py": "fail",
        "test_own_option": "pass",
        "test_own_parameter[cpu]": "skip",
        "test_own_parameter[sim]": "pass",
        "test_thread": "fail",
        "test_child_fails": "pass",
        "test_flagged_generator": "fail",
        "test_xfail_leaks": "fail",
        "test_xfail_poisons": "crash",
        "TestWithInit": "fail",
        "load_tests": "fail",
        "TestPlain::test_cpu_only": "pass",
        "test_bad_mark.py": "fail",
        "test_other": "pass",
        "test_stays_pinned": "pass",
        "test_teardown.py": "fail",
        "test_last": "fail",
    }
    assert len(run.statuses()) == len(run.tests)


def test_an_xfail_excuses_only_the_tests_own_failure(run):
    names = ("test_xfail_leaks", "test_xfail_poisons", "test_teardown.py", "test_last")
    assert [run[name]["expected"] for name in names] == [False, False, False, True]


def test_the_causes_are_named(run):
    assert "10m" in run["test_bad_mark.py"]["reason"]
    assert "still in use" in run["test_teardown.py"]["reason"]
    assert run["test_cpu_only"]["labels"] == ["never used sim"]


def test_files_that_cannot_be_imported_together_both_run(project):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    source = f"import socket\nserver = socket.create_server({address})\ndef test_it(): pass"
    run = project.write(test_a=source, test_b=source).run(".", "-j1")
    assert (run.code, run.report["counts"]) == (0, {"pass": 2})


def test_a_known_fault_of_the_only_file_is_no_pass(project):
    project.write(test_a="import no_such_module")
    project.write_file("known.toml", '[[known]]\npattern="test_a.py"\nstatus="fail"\nreason="why"')
    run = project.run(".", "--expect", "known.toml")
    assert (run.code, run.report["conclusion"]) == (3, "no test ran")
