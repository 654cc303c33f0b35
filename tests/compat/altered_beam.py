"""A copy of the installed Beam with some of its source changed, as a later release might be."""

import os
import re
import shutil
from functools import cache
from pathlib import Path

import apache_beam

INSTALLED = Path(apache_beam.__file__).parent
VERSION = "2.999.0"


@cache
def _sources():
    files = (file for file in INSTALLED.rglob("*.py") if not file.name.endswith("_test.py"))
    return {file.relative_to(INSTALLED): file.read_text() for file in files}


def altered_beam(folder, changes):
    """Returns an environment whose Python imports the copy. `changes` maps patterns to new text.

    Compiled modules are left out, so that the changed source of each is what runs.
    """
    copy = folder / "apache_beam"
    shutil.copytree(
        INSTALLED, copy, copy_function=os.symlink, ignore=shutil.ignore_patterns("*.so")
    )
    texts = {Path("version.py"): f"__version__ = {VERSION!r}"}
    for pattern, new in changes.items():
        found = {
            name: text for name, text in (_sources() | texts).items() if re.search(pattern, text)
        }
        assert found, f"Beam has no {pattern}"
        texts |= {name: re.sub(pattern, new, text) for name, text in found.items()}
    for name, text in texts.items():
        (copy / name).unlink()
        (copy / name).write_text(text)
    path = filter(None, [str(folder), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(path)}


def renamed(*names):
    return {rf"{name}\b": f"{name}_2" for name in names}
