"""What the author of a test sees, alike under the runner, bare pytest, xdist and `python x.py`."""

import sys
from xml.etree import ElementTree

import pytest

BASE = """
    from torch_conform import TestCase
    class TestElsewhere(TestCase):
        def test_elsewhere(self): pass
    class TestBase(TestCase):
        def test_inherited(self): pass
"""
TESTS = """
    import os, unittest, expecttest, pytest, torch
    from torch_conform import *
    from base import TestBase, TestElsewhere

    def note(name):
        with open(os.environ["NOTES"], "a") as file:
            print(name, torch.rand(1).item(), file=file)

    class TestChild(TestBase): pass

    class TestMethods(TestCase):
        @parametrize(dtype=[torch.float16], shape=[(2, 3), case((4, 5), level("full"))],
                     layout=[Layout.TRANSPOSED])
        def test_case(self, dtype, shape, layout):
            x = layout.place(randn(*shape, dtype=dtype), self.device)
            self.assertEqual((x.dtype, x.stride()), (torch.float16, (1, 2)))
        @pytest.mark.parametrize("a, b", [(1, 1), pytest.param(1, 2, id="differ")])
        def test_pytests_mark(self, a, b): self.assertEqual(a, b)
        def test_wrong_tensor(self): self.assertEqual(torch.ones(2), torch.tensor([1, 1.001]))
        def test_inline(self): self.assertExpectedInline(str(1 + 1), "2")
        def test_wrong_inline(self): self.assertExpectedInline(str(1 + 1), "3")
        def test_seed(self): note("method")
        @requires("streams")
        def test_lacking(self): self.fail()
        @requires("float46")
        def test_misspelt_capability(self): pass
        def test_generator(self): yield
        def test_subtest(self):
            for index in range(2):
                with self.subTest(index): self.assertEqual(index, 1)
        @unittest.expectedFailure
        def test_expected_failure(self): self.fail()

    @default_dtype(torch.float64)
    class TestFlaggedClass(TestCase):
        def setUp(self): self.assertEqual(torch.get_default_dtype(), torch.float64)
        def test_flagged(self): pass

    class TestLeakyClass(TestCase):
        @classmethod
        def setUpClass(cls): torch.set_default_dtype(torch.float64)
        def test_in_leaky_class(self): pass

    @parametrize(dtype=[torch.float16], shape=[(2, 3), case((4, 5), level("full"))])
    def test_function(device, dtype, shape): assert device.type == "cpu"
    def test_seed(): note("function")
    def test_leaks():
        torch.backends.cudnn.allow_tf32 = True
        os.environ["LEAKED"] = "1"
    def test_not_the_victim():
        assert not torch.backends.cudnn.allow_tf32 and "LEAKED" not in os.environ
        assert torch.get_default_dtype() is torch.float32
    def test_flag_fixtures(reduced_precision, deterministic_cudnn, default_dtype, environment):
        default_dtype(torch.float64)
        environment(SET="1")
        assert torch.backends.cuda.matmul.allow_tf32 and torch.backends.cudnn.deterministic
        assert (torch.ones(1).dtype, os.environ["SET"]) == (torch.float64, "1")
    def test_pytests_own_fixtures(monkeypatch, caplog, capsys, tmp_path):
        monkeypatch.setenv("SET", "1")
        __import__("logging").warning("logged")
        print("printed")
        assert "logged" in caplog.text and "printed" in capsys.readouterr().out
    @pytest.mark.xfail(reason="was broken")
    def test_xpass(): pass
    def test_known(): assert False
    def test_known_but_passes(): pass

    if __name__ == "__main__":
        run_tests()
"""
KNOWN = """
    [[known]]
    pattern = "test_a.py::test_known*"
    status = "fail"
    reason = "a known defect"
"""
UNEXPECTED = {
    "TestElsewhere": "imported from base",
    "TestMethods::test_pytests_mark[differ]": "1 != 2",
    "TestMethods::test_wrong_tensor": "1 of 2 elements are wrong",
    "TestMethods::test_wrong_inline": "'3' != '2'",
    "TestMethods::test_misspelt_capability": "Did you mean 'float64'",
    "TestMethods::test_generator": "would pass without running",
    "TestMethods::test_subtest": "0 != 1",
    "TestLeakyClass::test_in_leaky_class": "the default dtype was torch.float32",
    "test_leaks": "torch.backends.cudnn.allow_tf32 was False and is True",
    "test_xpass": "was broken",
    "test_known_but_passes": "a known defect",
}


@pytest.fixture(scope="module")
def author(new_project):
    project = new_project().write(base=BASE, test_a=TESTS)
    project.write_file("known.toml", KNOWN)
    return project


@pytest.fixture(scope="module")
def run(author):
    arguments = ("test_a.py", "--expect", "known.toml", "--reruns=0")
    return author.run(*arguments, variables={"NOTES": "runner"})


def draws(project, name):
    return dict(line.split() for line in (project.folder / name).read_text().splitlines())


def test_exactly_the_wrong_tests_are_unexpected_and_say_why(run):
    found = {id.partition("::")[2]: t["reason"] for id, t in run.tests.items() if not t["expected"]}
    assert found.keys() == UNEXPECTED.keys()
    for name, words in UNEXPECTED.items():
        assert words in found[name]
    assert "LEAKED" in found["test_leaks"]


def test_methods_and_functions_get_the_same_ids_levels_and_requirements(run):
    assert [name for name in run.statuses() if "float16" in name] == [
        "TestMethods::test_case[float16-2x3-transposed]",
        "test_function[float16-2x3]",
    ]
    assert run["test_lacking"]["reason"] == "needs streams: the CPU has none"


def test_an_imported_base_class_runs_only_through_its_child(run):
    assert [name for name in run.statuses() if "inherited" in name] == ["TestChild::test_inherited"]


def test_a_known_failure_keeps_its_status(run):
    known = run["test_known"]
    assert (known["status"], known["expected"]) == ("fail", True)
    assert known["known_failure"] == "a known defect"


@pytest.mark.parametrize("extra", [[], ["-n", "2", "--dist", "loadscope"]], ids=["bare", "xdist"])
def test_pytest_gives_the_same_verdicts_on_the_same_inputs(author, run, extra):
    name = f"pytest{len(extra)}"
    arguments = ("test_a.py", "--device", "cpu", "--expect", "known.toml", f"--junitxml={name}.xml")
    assert author.pytest(*arguments, *extra, variables={"NOTES": name}).code == 1
    red = {
        "::".join([*case.get("classname").split(".")[1:], case.get("name")])
        for case in ElementTree.parse(author.folder / f"{name}.xml").iter("testcase")
        if case.find("failure") is not None or case.find("error") is not None
    }
    assert red == UNEXPECTED.keys()
    assert draws(author, name) == draws(author, "runner")


def test_a_script_takes_the_same_options_and_the_seed_varies_inputs(author, run):
    arguments = ("TestMethods.test_seed", "test_seed", "--device=cpu", "--seed=1", "--out=script")
    script = author.execute(
        sys.executable, "test_a.py", *arguments, out="script", variables={"NOTES": "seed1"}
    )
    assert (script.code, script.report["counts"]) == (0, {"pass": 2})
    assert len({*draws(author, "seed1").values(), *draws(author, "runner").values()}) == 4


def test_a_script_that_forgets_run_tests_is_not_green(author):
    script = author.execute(sys.executable, "base.py")
    assert script.code == 3
    assert "run_tests()" in script.output


def test_xdist_spreads_its_workers_over_the_cards(project):
    project.write(
        test_a="""
        import os, pathlib
        def test_it(device): pathlib.Path(f"card{device.index}").touch()
        """
    )
    arguments = ("--device", "sim", "-n", "2", "--dist", "each")
    project.pytest(*arguments, variables={"TORCH_CONFORM_SIM_CARDS": "2"})
    assert sorted(path.name for path in project.folder.glob("card*")) == ["card0", "card1"]


def test_bare_pytest_concludes_nothing_from_skips(project):
    project.write(test_a="import pytest\ndef test_it(): pytest.skip('no')")
    assert project.pytest("--device", "cpu").code == 3


def test_other_peoples_pytest_runs_are_left_alone(project):
    project.write(
        conftest="""
        def pytest_addoption(parser):
            parser.addoption("--device")
            parser.addoption("--seed")
        """,
        test_a="""
        import os, sys
        def test_it(request):
            os.environ["LEAKED"] = "1"
            assert "torch" not in sys.modules and request.config.option.device == "theirs"
        """,
    )
    assert project.pytest("--device", "theirs").code == 0
