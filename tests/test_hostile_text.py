"""What tests print, raise and are called stays text, and stays small."""

import os
import resource
import time

import psutil
import pytest
from project import COMMAND


def test_a_flood_keeps_its_head_and_tail_in_flat_memory(project):
    project.write(
        test_flood="""
        import os
        def test_flood():
            print("the head")
            for _ in range(200):
                os.write(2, b"x" * 2**20)
            print("the tail")
            assert False
        def test_quiet(): assert False
        """
    )
    process = project.start(*COMMAND, "run", ".", "--device=cpu", "--out=out", "--reruns=0")
    peak = 0
    while process.poll() is None:
        peak = max(peak, psutil.Process(process.pid).memory_info().rss)
        time.sleep(0.02)
    run = project.finish(process, "out")
    output = run["test_flood"]["output"]
    assert output.startswith("the head")
    assert output.endswith("the tail\n")
    assert "bytes left out" in output
    assert "output" not in run["test_quiet"]
    assert peak < 100 * 2**20
    assert sum(path.stat().st_size for path in run.folder.rglob("*")) < 2**20


def test_bad_characters_survive_everywhere(project):
    project.write(
        test_text=r"""
        import os, pytest
        from torch_conform import TestCase, parametrize
        BAD = "\x00\x1b[31m\ud800\udcff\uffff]]><b>&\"'"
        def test_output():
            os.write(1, b"\xff\xfe\x00")
            print(BAD)
            raise ValueError(BAD)
        def test_skip(): pytest.skip(BAD)
        @pytest.mark.parametrize("text", [BAD, "a::b\n"])
        def test_id(text): pass
        class TestIds(TestCase):
            @parametrize(text=[BAD])
            def test_id(self, text): pass
        globals()["test_" + BAD] = lambda: None
        class Unprintable(Exception):
            def __str__(self): raise RuntimeError
        def test_unprintable(): raise Unprintable
        def test_huge_message(): raise ValueError("x" * 10**7)
        """
    )
    (project.folder / os.fsdecode(b"test_\xff.py")).write_text("def test_in_odd_file(): pass")
    run = project.run(".", "--reruns=0", variables={"LC_ALL": "C", "PYTHONIOENCODING": "ascii"})
    assert run.report["counts"] == {"pass": 5, "fail": 3, "skip": 1}
    assert (
        run["test_output"]["reason"]
        == "ValueError: " + r"\x00\x1b[31m\ud800\udcff\uffff]]><b>&" + "\"'"
    )
    assert run["test_output"]["output"].startswith(r"\xff\xfe\x00")
    assert "\x1b" not in run.output
    assert (run.folder / "results.json").stat().st_size < 2**17


@pytest.mark.parametrize("out", ["a-file/out", "/proc/no-such-folder"])
def test_an_unwritable_out_is_refused(project, out):
    project.write(test_a="def test_a(): pass").write_file("a-file", "")
    run = project.run(".", out=out)
    assert run.code == 2
    assert f"cannot write to {out}" in run.output


def test_a_full_disk_loses_nothing_that_was_saved(project):
    project.write(
        test_a="""
        import pytest
        @pytest.mark.parametrize("index", range(40))
        def test_it(index): assert index < 20, "x" * 3000
        """
    )

    # A journal starts with the device's known failures, however many those are.
    passing = project.run("test_a.py::test_it[0]").folder / "journal.jsonl"
    limit = passing.stat().st_size + 30_000

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    variables = {"PYTHONDONTWRITEBYTECODE": "1"}
    full = project.run(
        ".", "--reruns=0", out="out", preexec_fn=limit_file_size, variables=variables
    )
    assert full.code == 1
    assert "cannot write" in full.output
    assert not full.report["complete"]
    resumed = project.command("run", "--resume", "out", out="out")
    assert "Running 40 tests" not in resumed.output
    assert resumed.report["counts"] == {"pass": 20, "fail": 20}
