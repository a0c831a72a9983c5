"""Slow steps overlap: a device starts while another file runs, and a probe while one is listed."""

import pytest

# Each process notes when it starts the card, and loses it for good when the card is reset.
CARD = """
    import os
    from pathlib import Path
    from torch_conform.sim.backend import register
    from torch_conform.sim.module import DeviceProperties, SimModule

    class Module(SimModule):
        resets = None
        def set_device(self, device):
            if self.resets is None:
                self.resets = len(list(Path().glob("reset-*")))
                Path(f"started-{os.getpid()}").touch()
            super().set_device(device)
        def is_lost(self):
            return self.resets != len(list(Path().glob("reset-*")))
        def get_device_properties(self, device=None):
            return DeviceProperties(total_memory=int(os.environ["CARD_GB"]) * 2**30)

    register("mydev", Module("mydev"))
"""
TESTS = """
    import os, time, torch, psutil
    from pathlib import Path
    from torch_conform import requires

    def others_on_the_card(hoped_for):
        deadline = time.monotonic() + (60 if hoped_for else 1)
        while True:
            pids = {int(path.name[8:]) for path in Path().glob("started-*")} - {os.getpid()}
            count = sum(map(psutil.pid_exists, pids))
            if count >= max(hoped_for, 1) or time.monotonic() > deadline:
                return count
            time.sleep(0.05)

    def is_first():
        was_first = not Path("first").exists()
        Path("first").touch()
        return was_first
"""


def run_files(project, test, card_gb=16):
    project.write(card=CARD, **{f"test_{name}": TESTS + test for name in "abcd"})
    options = {"device": "mydev", "variables": {"CARD_GB": str(card_gb)}}
    return project.run(".", "--import=card", "-j1", "--reruns=0", **options)


@pytest.mark.parametrize(("card_gb", "ahead"), [(80, 2), (8, 1), (6, 0)])
def test_as_many_start_ahead_as_the_card_has_room_for(project, card_gb, ahead):
    test = f"""
    def test_it(device):
        assert not is_first() or others_on_the_card({ahead}) == {ahead}
    """
    assert run_files(project, test, card_gb).report["counts"] == {"pass": 4}


def test_a_test_that_needs_the_card_to_itself_has_it(project):
    test = """
    @requires(memory_gb=1)
    def test_alone(device):
        assert others_on_the_card(0) == 0
    """
    assert run_files(project, test).report["counts"] == {"pass": 4}


def test_a_crash_that_resets_the_card_fails_no_other_file(project):
    test = """
    def test_it(device):
        assert not torch.mydev.is_lost()
        if is_first() and others_on_the_card(2):
            Path("reset-1").touch()
            os.abort()
    """
    assert run_files(project, test).report["counts"] == {"pass": 3, "crash": 1}


SLOW_PROBE = """
    from pathlib import Path
    from torch_conform import Adapter

    class Mine(Adapter):
        device_type = "cpu"
        probes = {"compile": lambda device: Path("probed").touch()}
"""
NEEDS_A_COMPILER = """
    from torch_conform import requires

    @requires("compile")
    def test_it(device):
        assert device.type == "cpu"
"""


def test_a_slow_probe_does_not_wait_for_another_files_listing(project):
    waits = """
    import time
    from pathlib import Path

    deadline = time.monotonic() + 60
    while not (was_probed := Path("probed").exists()) and time.monotonic() < deadline:
        time.sleep(0.05)

    def test_it():
        assert was_probed
    """
    project.write(mine=SLOW_PROBE, test_a=NEEDS_A_COMPILER, test_b=waits)
    run = project.run(".", "-j2", "--reruns=0", device="mine.py")
    assert run.report["counts"] == {"pass": 2}


@pytest.mark.parametrize("option", ["--list", "--expect=never.toml"])
def test_nothing_is_probed_for_tests_that_will_not_run(project, option):
    project.write(mine=SLOW_PROBE, test_a=NEEDS_A_COMPILER)
    project.write_file("never.toml", '[[known]]\npattern="test_it"\nstatus="skip"\nreason="hangs"')
    assert "Device: " in project.command("run", "test_a.py", "--device=mine.py", option).output
    assert not (project.folder / "probed").exists()
