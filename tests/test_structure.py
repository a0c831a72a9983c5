"""Rules for the package's source that the linters cannot express."""

import ast
import fnmatch
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from importlib import import_module

import grimp
import pytest
import torch
from project import ROOT

from torch_conform.ops import spec
from torch_conform.ops.op_db import operators


def test_no_module_imports_itself_by_way_of_others():
    """Unlike import-linter's contracts, this counts imports under `TYPE_CHECKING` too."""
    graph = grimp.build_graph("torch_conform", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_no_two_classes_share_a_name():
    files = defaultdict(list)
    for path in sorted((ROOT / "harness").rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                files[node.name].append(str(path.relative_to(ROOT)))
    assert {name: each for name, each in files.items() if len(each) > 1} == {}


def test_each_spec_is_of_an_operator_that_exists():
    """A misspelt name would leave the operator with the default rule, and nothing would say so."""
    names = set(operators())
    import_module("torch.nn.modules.linear_cross_entropy")  # it registers its operators
    for qualified in torch._C._dispatch_get_all_op_names():
        name = qualified.partition(".")[0].removeprefix("aten::")
        names |= {name, name.removesuffix("_")}
    assert [each for each in spec.DEFINED | spec._PATTERNS if not fnmatch.filter(names, each)] == []
