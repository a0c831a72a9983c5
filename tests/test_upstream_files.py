"""Files written on torch.testing._internal run unchanged, on the device that was asked for."""

import pytest

HEAD = """
    import os, torch
    from torch.testing._internal.common_device_type import dtypes, instantiate_device_type_tests
    from torch.testing._internal.common_utils import TestCase, run_tests
"""
TAIL = """
    if __name__ == "__main__":
        run_tests()
"""
GENERIC = """
    class TestGeneric(TestCase):
        @dtypes(torch.float32, torch.int64)
        def test_add(self, device, dtype):
            x = torch.ones(3, device=device, dtype=dtype)
            self.assertEqual(x.device.type, os.environ["WANTED"])
            self.assertEqual((x + x).cpu(), torch.full((3,), 2, dtype=dtype))
        def test_crash(self, device): os.abort()
        def test_wrong(self, device): self.assertEqual(1, 2)
    instantiate_device_type_tests(TestGeneric, globals()%s)
"""
PLAIN = """
    class TestPlain(TestCase):
        def test_on_the_cpu(self): self.assertEqual(torch.ones(2).sum().item(), 2)
        def test_names_the_device(self):
            self.assertEqual(torch.ones(2).to(os.environ["WANTED"]).sum().item(), 2)
"""


@pytest.fixture(scope="module", params=["cpu", "sim"])
def run(request, new_project):
    project = new_project().write(
        test_generic=HEAD + GENERIC % "" + TAIL,
        test_cuda_only=HEAD + GENERIC % ", only_for='cuda'" + TAIL,
        test_mixed=HEAD + GENERIC % ", only_for='cuda'" + PLAIN.replace("test_", "test_mixed_"),
        test_plain=HEAD + PLAIN + TAIL,
    )
    return project.run(".", "--reruns=0", device=request.param, variables={"WANTED": request.param})


def test_generated_tests_run_on_the_device_alone_and_are_protected(run):
    assert list(run.statuses("test_generic.py").values()) == ["pass", "pass", "crash", "fail"]


@pytest.mark.parametrize("file", ["test_cuda_only.py", "test_mixed.py"])
def test_a_file_that_makes_no_tests_for_the_device_says_so(run, file):
    assert not run[file]["expected"]
    assert "make no tests for" in run[file]["reason"]


def test_a_test_that_never_touches_the_device_is_no_pass_for_it(run):
    assert run["test_names_the_device"]["status"] == "pass"
    if run.report["device"]["name"] == "cpu":
        assert run["test_on_the_cpu"]["status"] == "pass"
    else:
        assert run["test_on_the_cpu"]["status"] == "skip"
        assert "used only the CPU" in run.output
