"""junit.xml within the limits and the conventions of CI systems."""

from dataclasses import replace
from xml.etree import ElementTree

from runs import result, saved_run

GITLABS_LIMIT = 30 * 10**6


def cases_of(folder):
    return list(ElementTree.parse(folder / "junit.xml").iter("testcase"))


def test_thousands_of_long_failures_fit_and_each_cause_keeps_its_stack(tmp_path):
    stack = "<frame> & é\n" * 600
    failures = [
        replace(result(f"test_a.py::test_it[{index}]", "fail", "common"), detail=stack)
        for index in range(4000)
    ]
    failures.append(replace(result("test_z.py::test_last", "crash", "rare"), detail="its stack"))
    cases = cases_of(saved_run(tmp_path, failures))
    assert (tmp_path / "junit.xml").stat().st_size < GITLABS_LIMIT
    assert [case[0].get("message") for case in cases] == ["common"] * 4000 + ["rare"]
    assert (cases[0][0].text, cases[-1][0].text) == (stack, "its stack")
    assert cases[-2][0].text == "See results.json."


def test_jenkins_groups_by_suite_and_file(tmp_path):
    ids = ["suites/jit/test_a.py::TestA::test_b[1.5]", "v2.9/test_c.py::test_d[a::b]"]
    cases = cases_of(saved_run(tmp_path, list(map(result, ids))))
    assert [(case.get("classname"), case.get("name")) for case in cases] == [
        ("suites.jit.test_a", "TestA::test_b[1.5]"),
        ("v2_9.test_c", "test_d[a::b]"),
    ]
