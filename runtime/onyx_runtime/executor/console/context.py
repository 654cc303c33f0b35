"""Showing the driver's log filters and formatters the context in which a worker logged.

They often read a `ContextVar` or a `threading.local` that the step has set, such as a request's id.
"""

import sys
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from onyx_runtime.executor.origins import is_users_module

Place = tuple[str, str]  # A module, and the name of one of its globals.


def context_places(module: ModuleType) -> list[Place]:
    """Where one of the user's own modules keeps context."""
    if not is_users_module(module):
        return []
    found = list(vars(module).items())
    kinds = ContextVar, threading.local
    return [(module.__name__, name) for name, value in found if issubclass(type(value), kinds)]


def read_context(places: list[Place]) -> Iterator[tuple[Place, Any]]:
    for place in places:
        holder = _holder(place)
        if isinstance(holder, threading.local):
            yield place, dict(vars(holder))
        elif isinstance(holder, ContextVar) and (value := holder.get(holder)) is not holder:
            yield place, value


def write_context(place: Place, value: Any) -> None:
    """Call it in a context and a thread that run none of the script's own code."""
    holder = _holder(place)
    if isinstance(holder, threading.local):
        vars(holder).clear()
        vars(holder).update(value)
    elif isinstance(holder, ContextVar):
        holder.set(value)


def _holder(place: Place) -> object:
    return getattr(sys.modules.get(place[0]), place[1], None)
