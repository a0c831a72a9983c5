"""Each part of the runtime suite passes on a sound device, and fails on one with a defect."""

import runpy

import pytest
from project import ROOT, STAND_INS

FULL_CARD = STAND_INS / "full_card" / "full_card.py"
DEFECTS = runpy.run_path(FULL_CARD.with_name("card_defects.py"))["DEFECTS"]
SIM_FAULTS = {
    "item_ignores_offset": "test_item_of_a_view_is_its_own_element",
    "moved_scalar_ignores_offset": "test_a_view_of_one_element_or_none_can_be_moved[in]",
    "unfold_stops_aliasing": "test_a_write_to_a_view_reaches_its_base[unfold-at_once]",
}
VICTIMS = DEFECTS | SIM_FAULTS
# The CPU and the simulated device skip these, so they would otherwise never run in CI.
NEED_A_FULL_CARD = ("second_card", "streams", "accelerator", "device_memory", "(pinned and 5000)")


def run_on_the_full_card(project, names, *arguments, **variables):
    keywords = " or ".join(name.partition("=")[0] for name in names)  # -k takes no `=`
    arguments = ("runtime", "-j1", "--reruns=0", "-k", keywords, *arguments)
    return project.run(*arguments, device=FULL_CARD, variables={"OMP_NUM_THREADS": "1"} | variables)


@pytest.fixture(scope="module")
def sound(new_project):
    return run_on_the_full_card(new_project(), [*NEED_A_FULL_CARD, *VICTIMS.values()])


@pytest.fixture(scope="module")
def defective(new_project):
    project = new_project()
    # Or the run would stop at its first rung.
    known = "[[known]]\npattern='*do_not_overlap'\nstatus='fail'\nreason='planted'"
    return run_on_the_full_card(
        project,
        VICTIMS.values(),
        *("--expect", project.write_file("known.toml", known)),
        CARD_DEFECTS="1",
        TORCH_CONFORM_SIM_FAULTS=",".join(SIM_FAULTS),
    )


def test_a_sound_card_passes_and_every_race_is_real(sound):
    assert sound.code == 0
    assert {test["status"] for test in sound.tests.values()} == {"pass"}
    assert not [test for test in sound.tests.values() if test.get("labels")]


@pytest.mark.parametrize("defect", VICTIMS)
def test_a_defect_fails_its_test(sound, defective, defect):
    assert sound[VICTIMS[defect]]["status"] == "pass"
    assert defective[VICTIMS[defect]]["status"] == "fail"


def test_every_part_has_a_defect(defective):
    failed = {id.partition("::")[0] for id, t in defective.tests.items() if t["status"] == "fail"}
    assert failed == {str(path.relative_to(ROOT)) for path in ROOT.glob("suites/runtime/*.py")}


def test_a_race_that_never_happens_is_labelled(project):
    project.put_on_path(STAND_INS / "ascend")  # whose streams do all their work at once
    run = project.run("runtime", "-k", "test_stream_synchronize", device="npu")
    assert "passes without the ordering too" in run["test_stream_synchronize"]["labels"][0]
