"""The same work on a Dask cluster, here a local one on the loopback interface."""

import json
import sys

import pytest
from project import COMMAND, Project, has_ended, wait_for

DASK = (sys.executable, "-m", "dask")
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@pytest.fixture
def cluster(tmp_path_factory):
    """Its processes live in a folder of their own, which has none of the user's files."""
    far = Project(tmp_path_factory.mktemp("cluster"))
    file = far.folder / "scheduler.json"
    processes = [far.start(*DASK, "scheduler", *LOOPBACK, "--port", "0", "--scheduler-file", file)]
    try:
        wait_for(lambda: file.exists() and file.read_text().endswith("}"), "the scheduler")
        far.address = json.loads(file.read_text())["address"]
        far.workers = {}
        for name in ("one", "two"):
            worker = (*DASK, "worker", far.address, *LOOPBACK, "--no-nanny", "--nthreads", "1")
            far.workers[name] = far.start(*worker, variables={"DASK_WORKER": name})
            processes.append(far.workers[name])
            next(line for line in processes[-1].stdout if "Registered to" in line)
        yield far
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def test_the_users_files_travel_and_faults_are_handled_as_at_home(cluster, project):
    project.write(back_end="ANSWER = 42")
    project.write_file("checks/helper.py", "ANSWER = 42")
    project.write_file("conftest.py", "import pytest\n@pytest.fixture\ndef answer(): return 42")
    project.write_file(
        "checks/test_a.py",
        f"""
        import os, sys, helper
        def test_is_elsewhere(answer):
            assert not __file__.startswith({str(project.folder)!r})
            assert os.environ["DASK_WORKER"]
            assert answer == helper.ANSWER == sys.modules["back_end"].ANSWER
        def test_crash(): os.abort()
        def test_after(): pass
        """,
    )
    shipped = "suites/jit/test_trace.py::TestTrace::test_is_tracing"
    run = project.run("checks", shipped, "--import", "back_end", "--scheduler", cluster.address)
    assert {id: test["status"] for id, test in run.tests.items()} == {
        "checks/test_a.py::test_is_elsewhere": "pass",
        "checks/test_a.py::test_crash": "crash",
        "checks/test_a.py::test_after": "pass",
        shipped: "pass",
    }
    assert run["test_crash"]["recurrence"] == "steady"


def test_a_lost_worker_costs_no_test(cluster, project):
    marker = project.folder / "blocked"
    project.write(
        test_a=f"""
        import os, pathlib, time
        marker = pathlib.Path({str(marker)!r})
        def test_before(): pass
        def test_blocks_once():
            if not marker.exists():
                marker.write_text(f"{{os.environ['DASK_WORKER']}} {{os.getpid()}}")
                time.sleep(1000)
        def test_after(): pass
        """
    )
    arguments = ("run", ".", "--device=cpu", "--out=out", "--scheduler", cluster.address)
    process = project.start(*COMMAND, *arguments)
    name, pid = wait_for(lambda: marker.exists() and marker.read_text(), "the test").split()
    cluster.workers[name].kill()
    run = project.finish(process, "out")
    assert (run.code, run.report["counts"]) == (0, {"pass": 3})
    assert "left the rotation" in run.output
    assert has_ended(pid)
