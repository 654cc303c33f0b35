"""What a task looks up by a name that its code does not show, so that no fingerprint foresaw it:
an environment variable, or a function or class to which a pickled file refers."""

import dis
import functools
import os
import sys
from collections.abc import Collection
from types import FrameType
from typing import Any

from cybertron_transforms.wire.audit_events import hear
from onyx_beam_runner.fingerprints.callers import is_users, module_of

VARIABLE, PICKLED = "variable", "pickled"
ANY_VARIABLE = f"{VARIABLE}:"

_MOST_VARIABLES = 256
# Generated code has no module.
_LOADING_FOR_THE_JOB = ("onyx_", "cybertron_", "apache_beam.", "multiprocessing.", "None.")
_GETTING = ("get", "getenv", "__contains__", "expandvars")
_STANDARD_MAPPING = ("os.", "posixpath.", "collections.abc.", "_collections_abc.")
_COPYING = ("CALL", "PRECALL", "DICT_")  # The instructions of `dict(environ)` and `{**environ}`.


class LookupRecorder:
    """In a worker. A lookup counts for all later tasks too, which may find its value in memory."""

    def __init__(self, users_modules: Collection[str]) -> None:
        self._modules = users_modules
        self.keys: set[str] = set()  # Each is a kind, a colon and a name.
        hear("pickle.find_class", self._note_pickled)
        environment: Any = type(os.environ)
        get_item = environment.__getitem__

        @functools.wraps(get_item)
        def noting_get_item(variables: Any, name: Any) -> Any:
            if type(name) is str and _is_computed_by_user(name, sys._getframe(1)):  # noqa: SLF001
                is_full = len(self.keys) >= _MOST_VARIABLES
                self.keys.add(ANY_VARIABLE if is_full else f"{VARIABLE}:{name}")
            return get_item(variables, name)

        environment.__getitem__ = noting_get_item

    def forget_variables(self) -> None:
        self.keys = {key for key in self.keys if not key.startswith(ANY_VARIABLE)}

    def _note_pickled(self, module: str, name: str) -> None:
        if module in self._modules and _is_loading_for_user(sys._getframe(2)):  # noqa: SLF001
            self.keys.add(f"{PICKLED}:{module}:{name}")


def _is_computed_by_user(name: str, frame: FrameType) -> bool:
    if dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith(_COPYING):
        return False
    while (
        frame.f_back and module_of(frame) in _STANDARD_MAPPING and frame.f_code.co_name in _GETTING
    ):
        frame = frame.f_back
    return is_users(frame) and name not in frame.f_code.co_consts


def _is_loading_for_user(frame: FrameType) -> bool:
    """False for the pickles of steps and elements, which fingerprints cover."""
    while frame.f_back and module_of(frame).startswith(("pickle.", "dill.")):
        frame = frame.f_back
    if (module := module_of(frame)).startswith("apache_beam.ml."):
        return True
    return not module.startswith(_LOADING_FOR_THE_JOB)
