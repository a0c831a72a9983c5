"""Running failures again tells steady ones, flakes and victims of order apart."""

import pytest


@pytest.fixture(scope="module")
def run(new_project):
    project = new_project().write(
        test_a="""
        import os, pytest
        def attempt(name):
            with open(name, "a") as file:
                file.write(".")
            return os.path.getsize(name)
        state = []
        def test_steady(): assert False, f"attempt {attempt('steady')}"
        def test_fails_once(): assert attempt("once") > 1
        def test_alternates(): assert attempt("alternates") % 2 == 0
        def test_pollutes(): state.append(1)
        @pytest.mark.parametrize("index", range(4))
        def test_bystander(index): pass
        def test_victim(): assert not state
        """,
        test_b="""
        import os
        def test_crashes_once():
            if not os.path.exists("crashed"):
                open("crashed", "w").close()
                os.abort()
        """,
    )
    return project.run(".")


@pytest.mark.parametrize(
    ("name", "status", "recurrence"),
    [
        ("test_steady", "fail", "steady"),
        ("test_fails_once", "fail", "flaky"),
        ("test_alternates", "fail", "flaky"),
        ("test_crashes_once", "crash", "flaky"),
        ("test_victim", "fail", "only after other tests"),
    ],
)
def test_the_first_failure_stands_and_is_qualified(run, name, status, recurrence):
    test = run[name]
    assert (test["status"], test["expected"], test["recurrence"]) == (status, False, recurrence)
    assert f"[{recurrence}" in run.output


def test_the_message_is_the_first_failures(run):
    assert run["test_steady"]["reason"] == "attempt 1"


def test_the_polluter_is_named(run):
    assert run["test_victim"]["recurrence_note"] == "fails after test_pollutes"


def test_the_budget_goes_to_different_kinds_of_failure(project):
    project.write(
        test_a="""
        import pytest
        @pytest.mark.parametrize("index", range(50))
        def test_same(index): raise ValueError(index)
        def test_other(): raise KeyError
        """
    )
    run = project.run(".", "--reruns", "2")
    again = [id for id, test in run.tests.items() if "recurrence" in test]
    assert again == ["test_a.py::test_same[0]", "test_a.py::test_other"]
