"""Of the operator suite's many cases, a worker builds only those that it may run."""

from collections import Counter

import pytest

# The shipped file, with a plugin that notes how many tests each import of it builds.
COUNTER = """
    def pytest_collection_modifyitems(session):
        with open("built", "a") as file:
            print(len(session.items), file=file)

    def pytest_runtest_call(item):
        if item.name == "test_samples[add-float32]":
            import os
            os.abort()
"""
FILE = "suites/operators/test_operators.py"


def run_and_count(project, *arguments):
    project.write(counter=COUNTER)
    project.put_on_path(project.folder)
    run = project.run(*arguments, "--op=add", "-j1", "--reruns=0", "--", "-pcounter")
    return run, list(map(int, (project.folder / "built").read_text().split()))


def test_after_a_crash_only_the_remaining_tests_are_built(project):
    run, (at_first, again) = run_and_count(project, FILE, "--dtype=float32")
    statuses = Counter(run.statuses().values())
    assert (statuses["crash"], statuses["not_run"], statuses["fail"]) == (1, 0, 0)
    assert again < at_first == len(run.statuses())


@pytest.mark.parametrize("name", ["test_tails[add-complex64]", "test_tails[add-float32]"])
def test_naming_a_test_builds_no_others_of_a_higher_level(project, name):
    run, (built,) = run_and_count(project, f"{FILE}::{name}")
    assert run.statuses() == {name: "pass"}
    standard = project.command("run", FILE, "--device=cpu", "--op=add", "--list").output
    functions = len({line.partition("[")[0] for line in standard.splitlines()})
    assert built <= len(standard.splitlines()) + functions
