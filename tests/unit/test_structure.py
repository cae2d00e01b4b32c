"""The rules of docs/architecture.md that an import contract cannot state."""

import ast
import collections
import graphlib
import re

import pytest

from tests.support import ROOT

TEXTS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path.read_text()
    for path in (ROOT / "gpudash").rglob("*.py")
}
TREES = {name: ast.parse(text) for name, text in TEXTS.items()}
CLASSES = [(name, node) for name, tree in TREES.items() for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]


def imports_of(tree):
    """Those inside functions, and those only for types, count too."""
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.ImportFrom) else ():
            yield submodule if (submodule := f"{node.module}.{alias.name}") in TREES else node.module


def test_no_module_imports_itself_through_others():
    graph = {name: set(imports_of(tree)) & TREES.keys() for name, tree in TREES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(TREES)


@pytest.mark.parametrize(
    ("pattern", "allowed"),
    [
        # The self-test's checks are small torch programs, as the demo workload is.
        (r"torch_access\.(load|loaded|imported)\(", ("gpudash.backend", "gpudash.selftest.checks")),
        (r"register_at_fork", ("gpudash.model.forks",)),
        (r"suppress\((Base)?Exception", ("gpudash.model.failures",)),
    ],
    ids=["torch", "forks", "swallowing"],
)
def test_it_is_done_only_in_its_one_place(pattern, allowed):
    places = [name for name, text in TEXTS.items() if re.search(pattern, text)]
    assert places
    assert [name for name in places if not name.startswith(allowed)] == []


def test_every_module_and_class_says_what_it_is():
    assert [name for name, tree in TREES.items() if not ast.get_docstring(tree)] == []
    assert [f"{name}.{node.name}" for name, node in CLASSES if not ast.get_docstring(node)] == []


def test_no_two_classes_share_a_name():
    counts = collections.Counter(node.name.lstrip("_") for _, node in CLASSES)
    assert [name for name, count in counts.items() if count > 1] == []
