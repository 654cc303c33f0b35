"""What a task looks up by a name that its code does not show, so that no fingerprint foresaw it:
an environment variable, or a function or class to which a pickled file refers."""

import dis
import functools
import os
import sys
from collections.abc import Collection
from itertools import takewhile
from types import CodeType, FrameType
from typing import Any

from cybertron_transforms.wire.audit_events import hear
from onyx_beam_runner.fingerprints.callers import frames_from, is_users, module_of

VARIABLE, PICKLED = "variable", "pickled"
ANY_VARIABLE = f"{VARIABLE}:"

_MOST_VARIABLES = 1024  # For one piece of code. Past that, the whole environment counts.
# Generated code has no module.
_LOADING_FOR_THE_JOB = ("onyx_", "cybertron_", "apache_beam.", "multiprocessing.", "None.")
_GETTING = ("get", "getenv", "__contains__", "expandvars")
_MAPPING = ("os.", "posixpath.", "collections.abc.", "_collections_abc.")
_COPYING = ("CALL", "PRECALL", "DICT_")  # The instructions of `dict(environ)` and `{**environ}`.


class LookupRecorder:
    """In a worker. A lookup counts for all later tasks too, which may find its value in memory."""

    def __init__(self, users_modules: Collection[str]) -> None:
        self._modules = users_modules
        self._pickled: set[str] = set()
        self._variables: dict[CodeType, set[str]] = {}  # By the code that looked them up.
        hear("pickle.find_class", self._note_pickled)
        environment: Any = type(os.environ)
        get_item = environment.__getitem__

        @functools.wraps(get_item)
        def noting_get_item(variables: Any, name: Any) -> Any:
            if type(name) is str and (code := _computing(name, sys._getframe(1))):  # noqa: SLF001
                names = self._variables.setdefault(code, set())
                names.add(name if len(names) < _MOST_VARIABLES else "")
            return get_item(variables, name)

        environment.__getitem__ = noting_get_item

    def keys(self) -> list[str]:
        """Each is a kind, a colon and a name. Code that reads most variables only copies them."""
        present = set(os.environ)
        each = (n for n in list(self._variables.values()) if 2 * len(n & present) <= len(present))
        return sorted(self._pickled.union(f"{VARIABLE}:{name}" for name in set().union(*each)))

    def forget_variables(self) -> None:
        self._variables.clear()

    def _note_pickled(self, module: str, name: str) -> None:
        if module in self._modules and _is_loading_for_user(sys._getframe(2)):  # noqa: SLF001
            self._pickled.add(f"{PICKLED}:{module}:{name}")


def _computing(name: str, frame: FrameType) -> CodeType | None:
    """The user's code that looks a variable up, unless it or a caller spells the name out."""
    if dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith(_COPYING):
        return None
    while frame.f_back and module_of(frame) in _MAPPING and frame.f_code.co_name in _GETTING:
        frame = frame.f_back
    callers = [one.f_code for one in takewhile(is_users, frames_from(frame))]
    return None if not callers or any(name in code.co_consts for code in callers) else callers[0]


def _is_loading_for_user(frame: FrameType) -> bool:
    """False for the pickles of steps and elements, which fingerprints cover."""
    while frame.f_back and module_of(frame).startswith(("pickle.", "dill.")):
        frame = frame.f_back
    if (module := module_of(frame)).startswith("apache_beam.ml."):
        return True
    return not module.startswith(_LOADING_FOR_THE_JOB)
