"""Rules for the package's source that the linters cannot express."""

import ast
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter

import grimp
import pytest
from project import ROOT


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
