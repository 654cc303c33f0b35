"""What ruff's rules for private names cannot see, and class names that would be confused."""

import ast
import re
from collections import Counter

from tests.support import ROOT

PACKAGES = ("ir", "runtime", "cybertron_transforms", "onyx_beam_runner")
PYTHONS_OWN = {"_fields", "_initializing"}


def source_nodes():
    for file in (file for package in PACKAGES for file in (ROOT / package).rglob("*.py")):
        yield from ((file, node) for node in ast.walk(ast.parse(file.read_text())))


def names_reached(node):
    match node:
        case ast.ImportFrom(str(module), aliases) if module.startswith("apache_beam"):
            return [*module.split("."), *(alias.name for alias in aliases)]
        case ast.Call(ast.Name("getattr" | "hasattr" | "setattr"), [_, ast.Constant(name), *_]):
            return [name]
    return []


def test_only_compat_reaches_a_private_name_by_import_or_by_string():
    private = [
        (file, name)
        for file, node in source_nodes()
        for name in names_reached(node)
        if re.match("_[^_]", name) and name not in PYTHONS_OWN and "runtime" not in file.parts
    ]
    assert private, "compat has such uses, so they must be found"
    assert [(file.name, name) for file, name in private if "compat" not in file.parts] == []


def test_no_two_public_classes_share_a_name():
    names = Counter(node.name for _, node in source_nodes() if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and name[0] != "_"] == []
