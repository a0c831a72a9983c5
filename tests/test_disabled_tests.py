"""PyTorch's and Ascend's lists of disabled tests, and the other ways not to run a test."""

import gzip
import json

import pytest
from runs import result

from torch_conform.errors import UsageError
from torch_conform.results import known_files
from torch_conform.results.expectations import Expectations

ASCEND = {"name": "npu", "type": "npu", "chip": "Ascend910B3"}
ID = "test/test_ops.py::TestOpsNPU::test_add_npu_float32"
NAME = "test_add_npu_float32 (__main__.TestOpsPRIVATEUSE1)"


def is_disabled(document, test_id=ID, identity=ASCEND):
    known = known_files.parse(json.dumps(document), "list.json")
    return bool(Expectations(known, identity, "standard", "").why_not_run(test_id))


@pytest.mark.parametrize(
    ("name", "test_id", "disabled"),
    [
        (NAME, ID, True),
        (NAME, ID.replace("NPU", "PRIVATEUSE1"), True),
        (NAME, ID.replace("float32", "float16"), False),
        (NAME.replace("_npu", "_privateuse1"), ID, True),
        ("test_add (__main__.TestOps)", ID, True),
        ("test_add (test_ops.more.TestOps)", ID, True),
        ("test_add (__main__.TestOps.test_add)", ID, True),
        ("test_add (__main__.TestOther)", ID, False),
        ("test_ad (__main__.TestOps)", ID, False),
        ("test_a-b (__main__.Test_Kind.MODULE)", "x.py::Test_Kind.MODULE::test_a-b", True),
    ],
)
def test_names(name, test_id, disabled):
    assert is_disabled({name: ["", [""]]}, test_id) is disabled


def test_a_private_class_is_not_the_cpus():
    document = {"test_add (__main__.TestOpsPRIVATEUSE1)": ["", []]}
    cpu = {"name": "cpu", "type": "cpu"}
    assert not is_disabled(document, "x.py::TestOpsCPU::test_add_cpu_float32", cpu)


@pytest.mark.parametrize(
    ("tags", "chip", "disabled"),
    [
        ([], "Ascend910B3", True),
        (["A2"], "Ascend910B3", True),
        (["A2"], "Ascend910A", False),
        (["910A"], "Ascend910PremiumA", True),
        (["910A"], "Ascend910B3", False),
        (["win", "rocm", "asan"], "Ascend910B3", False),
        (["win", "Linux", "mac"], "Ascend910B3", True),
        (["a remark"], "Ascend910B3", True),
        (["a remark", "win"], "Ascend910B3", False),
    ],
)
def test_tags(tags, chip, disabled):
    assert is_disabled({NAME: ["", tags]}, identity=ASCEND | {"chip": chip}) is disabled


def test_what_is_not_understood_is_counted_and_shown():
    document = {"test_a": ["", []], "test_b ( main .T)": ["", []], "test_c (T)": "why"}
    notes = known_files.parse(json.dumps(document | {NAME: ["", ["A7"]]}), "list.json").notes
    assert "3 of its entries cannot be understood" in notes[0]
    assert all(name in notes[0] for name in document)
    assert "1 of its entries have a tag" in notes[1]
    assert "A7" in notes[1]


def test_a_name_may_be_there_twice():
    text = f'{{"{NAME}": ["", ["A2"]], "{NAME}": ["", ["910A"]]}}'
    assert len(known_files.parse(text, "list.json").entries) == 2


def test_a_file_reads_the_same_however_it_was_saved(tmp_path):
    text = json.dumps({NAME: ["why", []]}, indent=1).replace("\n", "\r\n")
    (tmp_path / "list.txt").write_bytes(text.encode("utf-8-sig"))
    (tmp_path / "list.json.gz").write_bytes(gzip.compress(text.encode()))
    patterns = [entry.patterns for entry in known_files.load(tmp_path.iterdir()).entries]
    assert patterns == [("TestOpsPRIVATEUSE1::test_add_npu_float32",)] * 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{\n"a": ["", []],\n}', "line "),
        ("[]", "expected {"),
        ("", "line 1"),
        ("[" * 10**5, "JSON"),
    ],
    ids=["comma", "list", "empty", "deep"],
)
def test_a_broken_file_gets_its_name_the_place_and_the_cause(text, words):
    with pytest.raises(UsageError, match=r"^list\.json") as refusal:
        known_files.parse(text, "list.json")
    assert words in str(refusal.value)


TESTS = """
    import os, pytest, torch, unittest
    class TestOld(unittest.TestCase):
        def test_disabled(self): os.abort()
    def test_never(): os.abort()
    @pytest.mark.conform_op("add")
    @pytest.mark.parametrize("dtype", [torch.float32, torch.int8])
    def test_add(dtype): assert dtype is torch.float32
    @pytest.mark.conform_op("cos")
    def test_cos(): os.abort()
    def test_model(): exec('''raise NotImplementedError("Could not run 'aten::_softmax.out'")''')
"""
KNOWN = """
    supported = {ops = ["add"], dtypes = ["float32"]}
    known = [{pattern = ["*::test_never", "test_bomb.py"], status = "skip", reason = "it hangs"}]
"""


def test_what_is_never_to_be_run_is_skipped_with_its_reason(project):
    project.write(test_it=TESTS, test_bomb="import os; os.abort()").write_file("a.toml", KNOWN)
    project.write_file("b.json", '{"test_disabled (__main__.TestOld)": ["slow", []], "odd": 1}')
    lists = ("--expect=a.toml", "--expect=b.json")
    run = project.run(".", *lists)
    assert run.code == 0
    assert {name: run[name]["reason"] for name, s in run.statuses().items() if s == "skip"} == {
        "test_bomb.py": "never run: it hangs",
        "TestOld::test_disabled": "never run: disabled in b.json: slow",
        "test_never": "never run: it hangs",
        "test_add[int8]": "int8 is not declared as supported",
        "test_cos": "its operator is not declared as supported",
    }
    assert run["test_model"]["status"] == "unsupported"
    assert "cannot be understood" in run.output
    bare = project.pytest("-ptorch_conform.pytest_plugin", "test_it.py", "--device=cpu", *lists)
    assert "1 passed, 4 skipped, 1 xfailed" in bare.output


@pytest.mark.parametrize(
    ("kernel", "is_excused"),
    [
        ("convolution_overrideable", False),
        ("convolution_backward", False),
        ("_linalg_svd", False),
        ("native_layer_norm_backward", False),
        ("lgamma", True),
    ],
)
def test_only_a_kernel_that_no_declared_operator_needs_is_excused(kernel, is_excused):
    ops = '["nn.functional.conv*", "nn.functional.layer_norm", "linalg.svd"]'
    known = known_files.parse(f"[supported]\nops = {ops}", "known.toml")
    failure = result("test_a.py::test_b", "unsupported", f"Could not run 'aten::{kernel}'")
    assert bool(Expectations(known, {}, "standard", "").explaining(failure)) == is_excused
