"""`--budget` and `--failed-in`."""

import json
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from runs import outcome_of, result, saved_run

from torch_conform.locations import ROOT, cache_file
from torch_conform.report.acceptance import Patterns
from torch_conform.results.records import Needs, file_of
from torch_conform.results.subjects import OPERATOR_FILE, subject_of
from torch_conform.runner import budget, history
from torch_conform.runner.plan import ListedFile
from torch_conform.worker.protocol import PlannedTest, SourceFile

NAMES = [
    f"test_{kind}[op{op}-{dtype}{direction}]"
    for kind in ("one", "two", "three")
    for op in range(40)
    for dtype in ("float32", "int8")
    for direction in ("", "-backward")
]


@pytest.fixture
def recorded(monkeypatch, tmp_path):
    """A history in which each of the tests took a second."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    made = history.History("npu", "standard")
    made.tests = {f"{OPERATOR_FILE}::{name}": 1.0 for name in NAMES}
    steps = (history.LISTING.format(OPERATOR_FILE), history.WARMING.format(OPERATOR_FILE))
    made.steps = dict.fromkeys((*steps, history.STARTING, history.PROBING.format("")), 0.0)
    return made


def chosen(recorded, seconds, workers=1, needs=()):
    tests = [PlannedTest(name, dict(needs).get(name, Needs())) for name in NAMES]
    file = ListedFile(SourceFile(OPERATOR_FILE, Path(), Path()), tests, "", 0)
    return budget.choose([file], seconds, recorded, workers, cards=1).ids


@pytest.mark.parametrize(("seconds", "workers"), [(10, 1), (100, 1), (25, 8)])
def test_the_plan_fills_its_time_and_no_more(recorded, seconds, workers):
    assert 0.9 * seconds * workers <= len(chosen(recorded, seconds, workers)) <= seconds * workers


def test_each_kernel_gets_a_test_before_any_gets_a_second(recorded):
    subjects = list(map(subject_of, chosen(recorded, 81)))
    assert Counter(Counter((each.op, each.backward) for each in subjects).values()) == {1: 80}
    assert len({(each.kind, each.dtype) for each in subjects}) == 6


def test_what_failed_and_the_foundations_come_first_and_what_is_skipped_last(recorded):
    failed, skipped = (f"{OPERATOR_FILE}::{name}" for name in NAMES[:2])
    recorded.failed, recorded.skipped, recorded.tests[failed] = {failed}, {skipped}, 3.0
    first = chosen(recorded, 4.135, needs={NAMES[4]: Needs(foundation=True)})
    assert first == {failed, f"{OPERATOR_FILE}::{NAMES[4]}"}
    assert len(chosen(recorded, 1000)) == len(NAMES)


def test_an_operator_that_models_call_is_tested_deeper(recorded):
    names = [name.replace("op7-", "addmm-") for name in NAMES]
    file = ListedFile(
        SourceFile(OPERATOR_FILE, Path(), Path()), [PlannedTest(n, Needs()) for n in names], "", 0
    )
    recorded.tests = {f"{OPERATOR_FILE}::{name}": 1.0 for name in names}
    tests = Counter(subject_of(id).op for id in budget.choose([file], 50, recorded, 1, 1).ids)
    assert tests.pop("addmm") > 2 >= max(tests.values())


def test_a_file_of_quick_tests_leaves_time_for_one_of_slow_tests(recorded):
    files = []
    for name, count, seconds in (("quick.py", 2000, 0.1), ("slow.py", 20, 2.0)):
        tests = [PlannedTest(f"test_{n}", Needs()) for n in range(count)]
        files.append(ListedFile(SourceFile(name, Path(), Path()), tests, "", 0))
        recorded.tests |= {f"{name}::{test.name}": seconds for test in tests}
    planned = Counter(map(file_of, budget.choose(files, 100, recorded, 1, 1).ids))
    assert planned["quick.py"] > 700
    assert 4 <= planned["slow.py"] <= 10


def test_a_slow_probe_is_paid_for(recorded):
    needs = dict.fromkeys(NAMES[::2], Needs(capabilities=("compile",)))
    recorded.steps[history.PROBING.format("compile")] = 30
    assert len(chosen(recorded, 50, needs=needs)) == 19
    assert all("backward" in each for each in chosen(recorded, 20, needs=needs))


def test_every_worker_pays_for_the_process_of_a_test_that_has_the_card_alone(recorded):
    needs = {NAMES[0]: Needs(ranks=2)}
    recorded.failed = {f"{OPERATOR_FILE}::{NAMES[0]}"}
    planned = {}
    for seconds in (0, 10):
        recorded.steps[history.PROCESS.format(OPERATOR_FILE)] = seconds
        planned[seconds] = chosen(recorded, 30, workers=4, needs=needs)
        assert recorded.failed < planned[seconds]
    assert len(planned[0]) - len(planned[10]) == 10 * 4 + 10  # and one for the others' process


def test_with_workers_to_spare_a_slow_probe_costs_only_what_the_listing_does_not_hide(recorded):
    needs = dict.fromkeys(NAMES, Needs(capabilities=("compile",)))
    recorded.steps[history.LISTING.format(OPERATOR_FILE)] = 10
    planned = {}
    for seconds in (0, 10, 15):
        recorded.steps[history.PROBING.format("compile")] = seconds
        planned[seconds] = len(chosen(recorded, 30, workers=8, needs=needs))
    assert planned[0] == planned[10] == planned[15] + 5 * 8


@pytest.mark.parametrize("text", ["", "[]", '{"tests": {"a": "b"}}', '{"tests": {"a": NaN}}'])
def test_a_damaged_history_is_an_empty_one(recorded, text):
    path = cache_file("history-npu.json")
    path.parent.mkdir()
    path.write_text(text)
    assert history.History("npu", "standard").seconds_for_test("a") == 0.1


def test_the_shipped_times_are_of_files_that_exist_and_follow_this_machines_pace(recorded):
    functions = json.loads(history.shipped_times("npu").read_bytes())["functions"]
    on_the_host = json.loads(history.shipped_times("cpu").read_bytes())["functions"]
    assert all((ROOT / name.partition("::")[0]).is_file() for name in functions | on_the_host)
    samples, tails = (f"{OPERATOR_FILE}::test_{kind}" for kind in ("samples", "tails"))
    recorded.tests = {f"{samples}[{n}]": 3 * functions[samples] for n in range(20)}
    assert recorded.seconds_for_test(f"{tails}[0]") == pytest.approx(3 * functions[tails])


def test_a_card_has_other_estimates_than_the_host_and_knows_its_long_tests(recorded):
    test = f"{OPERATOR_FILE}::test_samples[add-float32]"
    cpu, sim, npu = (history.History(name, "standard") for name in ("cpu", "sim", "npu"))
    assert cpu.seconds_for_test(test) == sim.seconds_for_test(test) < npu.seconds_for_test(test)
    long_tests = json.loads(history.shipped_times("npu").read_bytes())["long_tests"]
    assert min(map(npu.seconds_for_test, long_tests)) > history.LONG_TEST


@pytest.mark.parametrize("device", ["cpu", "npu"])
def test_the_full_level_knows_its_own_slow_tests_and_is_never_thought_quicker(recorded, device):
    standard, full = (history.History(device, level) for level in ("standard", "full"))
    times = json.loads(history.shipped_times(device, "full").read_bytes())
    assert all((ROOT / name.partition("::")[0]).is_file() for name in times["functions"])
    assert min(map(full.seconds_for_test, times["long_tests"])) > history.LONG_TEST
    assert min(map(standard.seconds_for_test, times["long_tests"])) < history.LONG_TEST
    usual = json.loads(history.shipped_times(device).read_bytes())["functions"]
    assert all(full.seconds_for_test(name) >= seconds for name, seconds in usual.items())


def test_a_files_warm_up_is_what_its_first_test_took_beyond_the_like_of_it(recorded, tmp_path):
    def warm_up(**seconds):
        results = [
            replace(result(name.replace("_", "[") + "]"), seconds=s) for name, s in seconds.items()
        ]
        run = outcome_of(saved_run(tmp_path / "-".join(seconds), results)).run
        recorded.save(run, {}, with_times=True)
        return recorded.seconds_for_step(history.WARMING.format(OPERATOR_FILE))

    assert warm_up(samples_a=3.5, samples_b=0.5, samples_c=0.5, tails_a=9) == 3
    assert warm_up(samples_b=0.25, samples_c=0.5, samples_d=0.5) == 0
    assert warm_up(tails_a=2, samples_a=9) == 2
    # The longest tests start first, and their time is their own.
    assert warm_up(samples_e=90, samples_f=1, samples_g=1) == history.LONGEST_WARM_UP


@pytest.mark.parametrize(("status", "seconds"), [("fail", 1), ("crash", 7), ("timeout", 7)])
def test_a_test_that_loses_its_process_costs_another(recorded, tmp_path, status, seconds):
    lost = replace(result("samples[a]", status), seconds=1)
    steps = {history.PROCESS.format(OPERATOR_FILE): 4, history.WARMING.format(OPERATOR_FILE): 2}
    recorded.save(outcome_of(saved_run(tmp_path / "run", [lost])).run, steps, with_times=True)
    assert recorded.seconds_for_test(lost.id) == seconds


def test_a_budgets_run_does_not_speak_for_the_tests_that_it_left_out(tmp_path):
    failures = [result(f"samples[cos-{dtype}]", "fail") for dtype in ("float32", "int8")]
    ids = [failure.id for failure in failures]
    assert Patterns(outcome_of(saved_run(tmp_path, failures, budget=9)).run).covering(ids) == ids


TIMED = """
    import os, time, pytest

    @pytest.mark.parametrize("n", range(30))
    def test_a(n): time.sleep(0.1); assert n != 17 or os.path.exists("mended")
"""


def test_a_budget_is_planned_from_recorded_times_and_every_report_says_so(project):
    project.write(test_a=TIMED).run(".", "-j1", "--reruns=0")
    # As if the machine were slow, and started at once.
    (path,) = project.folder.glob(".cache/*/history-cpu.json")
    saved = json.loads(path.read_text())
    assert min(saved["tests"].values()) >= 0.1
    tests, steps = dict.fromkeys(saved["tests"], 10), dict.fromkeys(saved["steps"], 0)
    path.write_text(json.dumps(saved | {"tests": tests, "steps": steps}))
    arguments = ".", "-j1", "--budget=55s", "--reruns=0"
    first, second = project.run(*arguments), project.run(*arguments)
    assert (first.code, first["test_a[17]"]["status"], len(first.tests)) == (1, "fail", 5)
    assert first.statuses() == second.statuses()
    assert "--budget 55s planned 5 of 30 tests, for about 50 s" in first.output
    for name in ("results.json", "summary.md", "report.html", "junit.xml"):
        assert " 5 of 30 tests" in (first.folder / name).read_text(encoding="utf-8")
    lines = (first.folder / "journal.jsonl").read_text().splitlines(keepends=True)
    (first.folder / "journal.jsonl").write_text("".join(lines[:-2]))
    path.unlink()
    resumed = project.command("run", "--resume", first.folder, out=first.folder)
    assert resumed.statuses() == second.statuses()


def test_what_a_process_spends_on_no_test_is_recorded(project):
    slow_to_end = "import atexit, time\ndef test_a(): atexit.register(time.sleep, 1)"
    assert project.write(test_a=slow_to_end).run(".", "-j1").code == 0
    (path,) = project.folder.glob(".cache/*/history-cpu.json")
    assert json.loads(path.read_text())["steps"][history.PROCESS.format("test_a.py")] > 0.9


EARLIER = """
    import os, pytest, torch
    state = []

    def test_fine(): pass
    def test_seeded(): assert os.path.exists("mended") or not torch.rand(1).item()
    def test_spoils(): state.append(1)
    def test_victim(): assert not state
"""


def test_failed_in_repeats_what_was_unexpected_on_the_same_inputs(project):
    project.write(test_a=EARLIER, test_b="def test_b(): pass", test_c="import no_such")
    earlier = project.run(".", "--seed=5", "-j1")

    def again(*arguments):
        out = f"again-{time.monotonic_ns()}"
        command = "run", "--failed-in", earlier.folder, "--reruns=0", "-j1", "--out", out
        return project.command(*command, *arguments, out=out)

    run = again()
    failures = dict.fromkeys(("test_seeded", "test_victim", "test_c.py"), "fail")
    assert run.statuses() == failures | {"test_spoils": "pass"}
    assert run["test_seeded"]["reason"] == earlier["test_seeded"]["reason"]
    (project.folder / "mended").touch()
    mended = again("test_a.py", "-k", "seeded")
    assert (mended.code, mended.statuses()) == (0, {"test_seeded": "pass"})
    assert (again("test_b.py").code, again("--resume", earlier.folder).code) == (3, 2)
    project.write(test_a=EARLIER.replace("test_victim", "test_renamed"))
    assert "has no test 'test_victim'" in again("test_a.py").output
    narrowed = again("test_a.py", "-k", "seeded or victim")
    assert (narrowed.code, "has no test 'test_victim'" in narrowed.output) == (2, True)


@pytest.mark.parametrize("narrowing", ["--op=add", "--dtype=fp32"])
def test_failed_in_tells_a_vanished_test_of_an_operator_from_one_left_out(project, narrowing):
    def again(name, *tests):
        failed = [result(each, "fail") for each in ("samples[exp-float16]", *tests)]
        earlier = saved_run(project.folder / name, failed)
        options = "--device=cpu", "-j1", "--out", f"{name}-again", narrowing
        return project.command("run", "--failed-in", earlier, *options, out=f"{name}-again")

    run = again("vanished", "samples[add-float32]", "removed[add-float32]")
    assert (run.code, "has no test 'test_removed[add-float32]'" in run.output) == (2, True)
    assert again("whole", "samples[add-float32]").statuses() == {
        "test_samples[add-float32]": "pass"
    }
