"""What counts as the same build of a port, and as the same run."""

import shutil
import sys
from types import SimpleNamespace

import pytest
from project import COMMAND, wait_for
from runs import result, saved_run

from torch_conform.commands.run import finish
from torch_conform.device import builds
from torch_conform.locations import DEVICES
from torch_conform.results import sources
from torch_conform.results.journal import Journal


@pytest.fixture
def build_of(project, monkeypatch):
    monkeypatch.syspath_prepend(project.folder)

    def build(module):
        adapter, source = SimpleNamespace(imports=()), SimpleNamespace(path=DEVICES / "generic.py")
        return builds.of_back_ends(adapter, source, SimpleNamespace(imports=[module]))

    yield build
    sys.modules.pop("port", None)


@pytest.mark.parametrize(
    ("module", "file", "counts"),
    [
        ("port/__init__.py", "port/lib/libkernels.so.1", True),
        ("port/__init__.py", "port/kernels/add.cubin", True),
        ("port/__init__.py", "port/kernels/tiling.json", True),
        ("port/__init__.py", "port.libs/libruntime-1a2b.so.3", True),
        ("port/__init__.py", "port/.libs/libk.so.1", True),
        ("port.py", "build/lib/add.cubin", True),
        ("port.py", "kernels/add.cl", True),
        ("port/__init__.py", "port/out/journal.jsonl", False),
        ("port.py", "libkernels.so.1", True),
        ("port.py", "build/add.cubin", True),
        ("port/__init__.py", "port/logs/today.txt", False),
        ("port/__init__.py", "port/compile.log", False),
        ("port.py", "notes.txt", False),
    ],
)
def test_a_rebuilt_file_makes_another_build(project, build_of, module, file, counts):
    project.write_file(module, "")
    project.write_file(file, "first")
    before = build_of("port")
    project.write_file(file, "again")
    assert (build_of("port") != before) is counts


def test_code_that_a_test_imports_only_when_it_runs_counts_as_its_source(project):
    test = "def f():\n import m1, m2, torch\n from pkg import a\n importlib.import_module('m3')"
    helpers = {"pkg/a.py": "from . import b", "m1.py": "def f(): import m4.part"}
    rest = ("m2.py", "m3.py", "m4/part.py", "pkg/__init__.py", "pkg/b.py")
    files = {"test_a.py": test, **helpers, **dict.fromkeys(rest, "")}
    for name, text in {**files, "torch.py": "", "unused.py": "", "pkg/unused.py": ""}.items():
        project.write_file(name, text)
    found = sources.with_their_imports([project.folder / "test_a.py"])
    assert found == {project.folder / name for name in files}


def test_a_run_whose_folder_went_to_a_retry_leaves_the_retrys_reports_alone(project):
    project.write(
        test_slow="""
        import pathlib, time
        def test_it():
            pathlib.Path("started").touch()
            for _ in range(6000):
                if not pathlib.Path("go").exists(): time.sleep(0.1)
        """
    )
    first = project.start(*COMMAND, "run", "test_slow.py", "--device=cpu", "--out=out")
    wait_for((project.folder / "started").exists, "the test to start")
    shutil.rmtree(project.folder / "out")
    retry = saved_run(project.folder / "out", [result("test_a.py::test_red", "fail")])
    red = {path.name: path.read_bytes() for path in retry.iterdir()}
    (project.folder / "go").touch()
    ended = project.finish(first)
    assert ended.code == 3
    assert "was deleted or replaced during the run" in ended.output
    assert "--resume" not in ended.output
    assert {path.name: path.read_bytes() for path in retry.iterdir()} == red


def test_reports_that_could_not_be_written_are_said_to_be_old(tmp_path, capsys):
    saved_run(tmp_path, [result("test_a.py::test_it")])
    (tmp_path / "results.json").unlink()
    (tmp_path / "results.json/in the way").mkdir(parents=True)
    capsys.readouterr()
    assert finish(Journal.reopen(tmp_path)) == 3
    output = capsys.readouterr().out
    assert "are old, and do not show this verdict" in output
    assert "--resume" in output
