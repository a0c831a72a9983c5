"""A fault of the device lands on the test that caused it, and a bad card leaves the rotation."""

import pytest

STEPPED = """
    import os, pytest, torch
    def stepped(device): return torch.ones(4).to(device)[::2]
    def works(device): assert (torch.ones(2).to(device) + 1).cpu().tolist() == [2, 2]
"""
FAULTS = "late_error,sticky_error,poisoned_card,missing_operators,cpu_fallback"


@pytest.fixture(scope="module")
def run(new_project):
    project = new_project().write(
        test_a=STEPPED
        + """
    def test_late_error(device): stepped(device).cos()
    def test_after_late_error(device): works(device)
    def test_sticky_error(device): stepped(device).cosh()
    def test_after_sticky_error(device): works(device)
    def test_silent_poison(device): stepped(device).sinh()
    def test_after_silent_poison(device): works(device)
    def test_fails_with_an_error_pending(device): stepped(device).cos(); assert False, "own"
    def test_after_pending_error(device): works(device)
    @pytest.fixture
    def errs_afterwards(device):
        yield
        stepped(device).cos()
    def test_error_in_teardown(errs_afterwards): pass
    def test_after_teardown(device): works(device)
    def test_missing_operator(device): stepped(device).erfinv()
    def test_own_stub(): raise NotImplementedError("to do")
    def test_fallback(device): stepped(device).atan()
    """,
        test_poisons_on_import=STEPPED + "\n    stepped('sim').sinh()\n    def test_it(): pass",
    )
    variables = {"TORCH_CONFORM_SIM_FAULTS": FAULTS}
    return project.run(".", "--reruns=0", device="sim", variables=variables)


def test_only_the_guilty_tests_fail(run):
    assert {name: s for name, s in run.statuses("test_a.py").items() if s != "pass"} == {
        "test_late_error": "fail",
        "test_sticky_error": "crash",
        "test_silent_poison": "crash",
        "test_fails_with_an_error_pending": "fail",
        "test_error_in_teardown": "fail",
        "test_missing_operator": "unsupported",
        "test_own_stub": "fail",
    }
    assert "left the device unusable" in run["test_silent_poison"]["reason"]


def test_a_file_that_poisons_the_card_on_import_is_blamed_and_the_card_is_not(run):
    assert run.statuses("test_poisons") == {
        "test_poisons_on_import.py": "crash",
        "test_it": "not_run",
    }
    assert not run.report["notes"]


def test_a_fallback_to_the_cpu_is_shown(run):
    (label,) = run["test_fallback"]["labels"]
    assert "atan" in label
    assert label in run.output


def test_a_fallback_can_be_forbidden_though_the_back_end_warns_once(project):
    project.write(
        test_a="""
        import functools, pytest, warnings
        @functools.cache
        def falls_back(): warnings.warn("'aten::foo' will fall back to run on the CPU")
        @pytest.mark.parametrize("index", range(2))
        def test_falls_back(index): falls_back()
        def test_other_warning(): warnings.warn("harmless")
        """
    )
    run = project.run(".", "--no-fallback", "--reruns=0", device="sim")
    assert list(run.statuses().values()) == ["fail", "fail", "pass"]
    assert run["test_falls_back[1]"]["labels"] == ["aten::foo fell back to the CPU"]


def test_a_fallback_that_only_the_health_check_hears_of_is_forbidden_too(project):
    project.write(
        slow_add="""
        import functools, torch, warnings
        add = torch.Tensor.__add__
        @functools.cache
        def falls_back(): warnings.warn("'aten::add' will fall back to run on the CPU")
        torch.Tensor.__add__ = lambda x, y: add(x, y) if x.is_cpu else falls_back() or add(x, y)
        """,
        test_a="import torch\ndef test_adds(device): torch.ones(2, device=device) + 1",
    )
    arguments = ("test_a.py", "--import=slow_add")
    assert project.run(*arguments, device="sim").code == 0
    run = project.run(*arguments, "--no-fallback", device="sim")
    assert run.code == 3
    assert "aten::add" in run.output


def ruin_a_card(project, cards, *arguments):
    project.write(
        test_a=STEPPED
        + """
    def test_ruins(device): stepped(device).sinh()
    @pytest.mark.parametrize("index", range(3))
    def test_after(device, index): works(device)
    """
    )
    variables = {
        "TORCH_CONFORM_SIM_FAULTS": "poisoned_card",
        "TORCH_CONFORM_SIM_CARDS": str(cards),
        "TORCH_CONFORM_SIM_DAMAGE": str(project.folder / "damage"),
    }
    return project.run(".", "--reruns=0", "-j1", *arguments, device="sim", variables=variables)


def test_a_card_that_stays_bad_gives_its_work_to_the_others(project):
    run = ruin_a_card(project, cards=2)
    assert list(run.statuses().values()) == ["crash", "pass", "pass", "pass"]
    assert "card 0 left the rotation" in run.output
    later = ruin_a_card(project, 2, "-k", "after")
    assert later.code == 0
    assert "card 0 is left out" in later.output


def test_with_no_card_left_nothing_is_concluded(project):
    project.write_file("known.toml", '[[known]]\npattern="*ruins"\nstatus="crash"\nreason="known"')
    run = ruin_a_card(project, 1, "--expect", "known.toml")
    assert run.code == 3
    assert list(run.statuses().values()) == ["crash", "not_run", "not_run", "not_run"]
    assert run.report["conclusion"] == "no working card is left"


LADDER = """
    import os
    from torch_conform.testing.marks import foundation
    def test_other(): pass
    @foundation
    def test_copy(): os.abort()
"""


def test_a_failed_foundation_ends_the_run_until_it_is_told_to_go_on(project):
    run = project.write(test_ladder=LADDER).run(".", "--reruns=0", out="run")
    assert (run.code, run.statuses()) == (1, {"test_other": "not_run", "test_copy": "crash"})
    assert "stand on test_ladder.py::test_copy" in run.output
    resumed = project.command("run", "--resume=run", "--keep-going", out="run")
    assert (resumed.code, resumed["test_other"]["status"]) == (1, "pass")


def test_a_process_whose_tensors_are_corrupt_is_given_up_and_its_exit_is_not_judged(project):
    project.write(
        test_a="""
        import atexit, os
        FAILED = 'false INTERNAL ASSERT FAILED at "/pytorch/torch/csrc/utils/{}.cpp":45'
        raised = []
        def test_other_assertion():
            raised.append(1)
            raise RuntimeError(FAILED.format("tensor_new"))
        def test_same_process(): assert raised
        def test_corrupts():
            atexit.register(os.abort)
            raise RuntimeError(FAILED.format("pyobject_preservation"))
        def test_new_process(): assert not raised
        """
    )
    assert project.run(".", "--reruns=0", "-j1").statuses("test_a.py") == {
        "test_other_assertion": "fail",
        "test_same_process": "pass",
        "test_corrupts": "fail",
        "test_new_process": "pass",
    }
