"""The wheel runs the shipped suites from any folder, with the ids that a clone gives them."""

import re
import sys
import zipfile

import pytest
from project import ROOT

TEST_ID = "suites/jit/test_trace.py::TestTrace::test_is_tracing"


@pytest.fixture(scope="module")
def installed(new_project):
    builder = new_project()
    build = (sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", ".", ROOT)
    assert builder.execute(*build).code == 0
    (wheel,) = builder.folder.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(builder.folder / "site")
    return builder.folder / "site"


def test_it_installs_one_package_and_never_touches_torch(installed):
    assert [path.name for path in installed.iterdir() if "dist-info" not in path.name] == [
        "torch_conform"
    ]
    (metadata,) = installed.glob("*.dist-info/METADATA")
    required = re.findall(r"^Requires-Dist: ([\w-]+)(?!.*extra ==)", metadata.read_text(), re.M)
    assert "pytest" in required
    assert {"torch", "triton"}.isdisjoint(required)


def test_it_runs_beside_a_vendors_own_devices_and_suites(installed, project):
    project.environment["PYTHONPATH"] = str(installed)
    project.write_file("devices/cpu.py", "raise SystemExit('the wrong adapter')")
    project.write_file("suites/jit/test_theirs.py", "def test_theirs(): assert False")
    project.write_file("conftest.py", "raise SystemExit('the wrong conftest')")
    project.write_file("pytest.ini", "[pytest]\naddopts = --nonsense")
    run = project.run("jit", "-k", "test_is_tracing or theirs")
    assert run.code == 0
    assert run[TEST_ID]["status"] == "pass"
    where = project.execute(sys.executable, "-c", "import torch_conform as t; print(t.__file__)")
    assert where.output.startswith(str(installed))
