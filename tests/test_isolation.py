"""Workers are forked only where that is safe, and are spread over cards and cores."""

import json
from collections import Counter

import pytest
from project import STAND_INS

from torch_conform.runner import resources

RECORDS = """
    import json, os, time, pytest, torch
    from torch_conform import requires
    @pytest.fixture(autouse=True)
    def record(request, devices):
        started = time.time()
        yield
        with open("records", "a") as file:
            print(json.dumps(dict(
                name=request.node.name, file=request.path.name, pid=os.getpid(), start=started,
                end=time.time(), cards=os.environ.get("SIM_VISIBLE_DEVICES", "").split(","),
                devices=len(devices), threads=torch.get_num_threads(),
            )), file=file)
"""


def records(project):
    return [json.loads(line) for line in (project.folder / "records").read_text().splitlines()]


@pytest.mark.parametrize(
    ("on_import", "words"),
    [
        ("threading.Thread(target=time.sleep, args=[99], daemon=True).start()", "starts threads"),
        ("driver = open('/dev/zero')", "opens /dev/zero"),
        ("os.register_at_fork(after_in_child=os.abort)", "a forked process cannot use the device"),
    ],
)
def test_auto_does_not_fork_a_back_end_that_has_started(project, on_import, words):
    project.write(
        back_end=f"import os, threading, time\nPID = os.getpid()\n{on_import}",
        test_a="import os, back_end\ndef test_fresh(): assert back_end.PID == os.getpid()",
    )
    run = project.run(".", "--import", "back_end")
    assert (run.code, run.report["device"]["isolation"]) == (0, "exec")
    assert words in run.output


def test_an_initialised_ascend_is_never_forked_even_on_request(project):
    project.put_on_path(STAND_INS / "ascend")
    project.write(
        back_end="""
        import os, pathlib, torch, torch_npu
        torch.npu._lazy_init()
        os.register_at_fork(before=pathlib.Path("forked").touch)
        """,
        test_a="def test_it(): pass",
    )
    run = project.run(".", "--import", "back_end", "--isolation", "fork", device="npu")
    assert run.code == 2
    assert "initialises the device" in run.output
    assert not (project.folder / "forked").exists()


def test_cards_are_pinned_shared_and_given_alone(project):
    sleeps = RECORDS + "    def test_shared(): time.sleep(1)\n"
    project.write(
        **{f"test_{index}": sleeps for index in range(4)},
        test_greedy=sleeps
        + """
    @requires(whole_card=True)
    def test_whole(): time.sleep(0.5)
    @requires(memory_gb=1)
    def test_memory(): time.sleep(0.5)
    @requires(cards=2)
    def test_two(): time.sleep(0.5)
    @requires(cards=3)
    def test_three(): pass
    @requires(memory_gb=10**6)
    def test_too_much(): pass
    """,
    )
    project.environment.pop("OMP_NUM_THREADS", None)
    variables = {"TORCH_CONFORM_SIM_CARDS": "4", "SIM_VISIBLE_DEVICES": "3,2,1"}
    run = project.run(".", "-j4", device="sim:0,2", variables=variables)
    assert (run.code, run.report["device"]["isolation"]) == (0, "fork")
    assert run["test_three"]["reason"] == "needs 3 cards"
    assert run["test_too_much"]["status"] == "skip"
    seen = records(project)
    shared = [record for record in seen if record["name"] == "test_shared"]
    assert len({record["pid"] for record in shared}) == 5
    assert {tuple(record["cards"]) for record in shared} == {("3",), ("1",)}
    assert {record["threads"] for record in shared} == {max(1, resources.cores() // 4)}
    for alone in (record for record in seen if record not in shared):
        assert alone["devices"] == len(alone["cards"]) == (2 if alone["name"] == "test_two" else 1)
        for other in seen:
            overlaps = other["start"] < alone["end"] and alone["start"] < other["end"]
            assert other is alone or not overlaps or not set(other["cards"]) & set(alone["cards"])


@pytest.mark.parametrize(("count", "seconds"), [(600, 0), (12, 1.5)], ids=["many", "slow"])
def test_a_large_file_is_split_among_workers(project, count, seconds):
    test = f"""
    @pytest.mark.parametrize("index", range({count}))
    def test_it(index): time.sleep({seconds})
    """
    run = project.write(test_a=RECORDS + test).run(".", "-j2")
    assert run.report["counts"] == {"pass": count}
    assert len(records(project)) == count
    assert len({record["pid"] for record in records(project)}) > 1


LEAKS = """
    from torch_conform.worker import growth
    growth.MOST_GROWTH, growth.FEWEST_SECONDS = 250 * 2**20, int(os.environ["FEWEST_SECONDS"])
    held = []
    def pytest_runtest_call(): held.append(b"x" * 100 * 2**20)
"""
SHIPPED = "suites/runtime/test_03_scalars.py"


@pytest.mark.parametrize(
    ("file", "seconds", "tests_by_process"),
    [(SHIPPED, "0", [3, 1]), (SHIPPED, "600", [4]), ("test_a.py", "0", [4])],
    ids=["shipped", "too soon", "a user's"],
)
def test_a_worker_that_has_grown_is_replaced(project, file, seconds, tests_by_process):
    project.write(
        leaks=RECORDS + LEAKS,
        test_a="""
        import pytest
        @pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32"])
        def test_item_keeps(dtype): pass
        """,
    )
    project.put_on_path(project.folder)
    chosen = "-k", "item_keeps and (int8 or int16 or int32)"
    run = project.run(
        file, "-j1", *chosen, "--", "-p", "leaks", variables={"FEWEST_SECONDS": seconds}
    )
    assert (run.code, run.report["counts"]) == (0, {"pass": 4})
    assert [*Counter(record["pid"] for record in records(project)).values()] == tests_by_process


def test_the_slowest_file_goes_first_next_time(project):
    project.write(
        test_a=RECORDS + "    def test_quick(): pass",
        test_b=RECORDS + "    def test_slow(): time.sleep(1)",
    )
    project.run(".", "-j1")
    project.run(".", "-j1")
    order = [record["name"] for record in records(project)]
    assert order == ["test_quick", "test_slow", "test_slow", "test_quick"]


@pytest.mark.parametrize(
    ("cores", "memory", "cards", "card_memory", "jobs"),
    [
        (16, 128, 1, 80, 16),
        (16, 12, 1, 80, 4),
        (64, 512, 2, 8, 4),
        (2, 64, 8, 64, 8),
        (4, 1, 1, 0, 1),
    ],
)
def test_the_default_number_of_workers(monkeypatch, cores, memory, cards, card_memory, jobs):
    monkeypatch.setattr(resources, "cores", lambda: cores)
    monkeypatch.setattr(resources, "free_memory", lambda: memory * 2**30)
    assert resources.default_jobs(cards, card_memory * 2**30) == jobs


def test_a_forked_worker_compiles_with_its_own_share_of_the_cores(project):
    project.write(
        test_a="""
        import os, torch._inductor.config as inductor
        def test_share():
            assert inductor.compile_threads == int(os.environ["TORCHINDUCTOR_COMPILE_THREADS"]) == 1
        """
    )
    assert project.run("test_a.py", "--isolation=fork", "-j64").code == 0
