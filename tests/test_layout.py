"""The rules that keep the test folders independent of each other."""

import ast

from tests.support import ROOT

TESTS = ROOT / "tests"


def imports(path):
    """The dotted name of everything that the file imports."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def test_a_folder_imports_only_from_itself_and_from_support():
    strays = []
    for path in TESTS.rglob("*.py"):
        folder = path.relative_to(TESTS).parts[0]
        allowed = ("tests.support.", f"tests.{folder}.")
        names = (name for name in imports(path) if name.startswith("tests."))
        strays += [f"{path}: {name}" for name in names if not f"{name}.".startswith(allowed)]
    assert strays == []
