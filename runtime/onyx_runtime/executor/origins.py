"""Telling the user's own code from libraries, by where its file is."""

import os
from types import ModuleType

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def is_standard_library(file: str) -> bool:
    return file.startswith((_STANDARD_LIBRARY, "<frozen ")) and not _is_installed(file)


def is_users_module(module: ModuleType) -> bool:
    file = vars(module).get("__file__")
    return isinstance(file, str) and is_users_file(file)


def is_users_file(file: str) -> bool:
    return not (_is_installed(file) or is_standard_library(file))


def _is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file
