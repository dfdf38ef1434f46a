"""The shape of the package. `.importlinter` has the rules for imports, which the lint checks."""

import ast
import doctest
import importlib
from collections import Counter, defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "mr_magics"
MODULES = sorted(PACKAGE.rglob("*.py"))
MOST_MODULES = 14


def name_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def test_no_folder_is_a_heap():
    sizes = Counter(name_of(path.parent) for path in MODULES if path.name != "__init__.py")
    assert {folder: size for folder, size in sizes.items() if size > MOST_MODULES} == {}


def test_a_public_class_name_means_one_thing():
    homes = defaultdict(list)
    for path in MODULES:
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(name_of(path))
    assert {name: modules for name, modules in homes.items() if modules[1:]} == {}


def test_each_folder_of_tests_is_one_of_the_package():
    folders = {path.parent.relative_to(ROOT / "tests") for path in (ROOT / "tests").rglob("test_*.py")}
    assert [folder for folder in folders if not (PACKAGE / folder).is_dir()] == []


@pytest.mark.parametrize("module", [name_of(path) for path in MODULES if b"    >>> " in path.read_bytes()])
def test_the_examples_in_docstrings(module):
    failed, tried = doctest.testmod(importlib.import_module(module), optionflags=doctest.NORMALIZE_WHITESPACE)
    assert tried and not failed
