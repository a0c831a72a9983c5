"""Hooks and modes that a test leaves behind never reach the next one."""

import sys

import pytest

SOURCE = """
import gc, torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

class Doubling(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **kwargs or {}) * 2

def zeroing():
    with torch.autograd.graph.saved_tensors_hooks(torch.zeros_like, lambda x: x):
        yield

def next_test():
    x = torch.ones(2, requires_grad=True)
    checkpoint(lambda x: (gc.collect(), x * x)[1], x, use_reentrant=False).sum().backward()
    (x * x).sum().backward()
    assert x.grad.tolist() == [4, 4]

def test_leaves_hooks():
    torch.autograd.graph.saved_tensors_hooks(torch.zeros_like, lambda x: x).__enter__()
def test_after_hooks(): next_test()

def test_leaves_a_mode(): Doubling().__enter__()
def test_after_a_mode(): next_test()

def test_fails_while_a_generator_holds_hooks():
    next(generator := zeroing())
    raise KeyError(generator.__name__)
def test_after_a_generator(): next_test()
"""


@pytest.fixture(scope="module")
def run(new_project):
    return new_project().write(test_it=SOURCE).run("test_it.py", "--reruns=0", "-j1")


@pytest.mark.parametrize(
    ("culprit", "words", "next_test"),
    [
        ("test_leaves_hooks", "saved-tensor hooks", "test_after_hooks"),
        ("test_leaves_a_mode", "dispatch modes", "test_after_a_mode"),
        ("test_fails_while_a_generator_holds_hooks", "KeyError", "test_after_a_generator"),
    ],
)
def test_the_culprit_fails_and_the_next_test_passes(run, culprit, words, next_test):
    assert words in run[culprit]["reason"]
    assert run[next_test]["status"] == "pass"


@pytest.mark.parametrize("table", ["operators", "module_infos"])
def test_reading_torchs_tables_leaves_the_flags_assignable(project, table):
    program = f"""
import torch
from torch_conform.ops import op_db
assert op_db.{table}()
torch.backends.cudnn.benchmark = True
"""
    assert project.execute(sys.executable, "-c", program).code == 0
