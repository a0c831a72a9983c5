"""The next files' workers start the device while one file runs."""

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
