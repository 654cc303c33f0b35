"""Closing what user code left open, each wrapper before the file that it writes to.

The garbage collector finalises a cycle in no such order, and then drops the buffered data.
Everything here sees only the worker's own objects: the fork server's are frozen.
"""

import gc
import io
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

from onyx_runtime.executor.origins import is_users_module

_STREAM = io.IOBase.__base__  # The C class, which Python's own files have in place of `IOBase`.
# How far to look for what an object writes to: through its dict, a list and another wrapper.
_MOST_HOPS = 4


def _objects_where(is_wanted: Callable[[type], bool]) -> list[Any]:
    """The worker's objects whose class passes the test."""
    everything = gc.get_objects()
    wanted = {id(kind) for kind in set(map(type, everything)) if is_wanted(kind)}
    return [one for one in everything if id(type(one)) in wanted] if wanted else []


def collect_garbage(unwanted: list[Any]) -> None:
    """Empties the list and collects cycles, holding every stream so that they close in order."""
    streams = _objects_where(_is_stream)
    unwanted.clear()
    gc.collect()
    del streams


def flush_local_files() -> None:
    """Hands buffered data to the system. It closes nothing, and so completes no upload."""
    for stream in _holders_first(_objects_where(_is_stream)):
        with suppress(Exception):
            if stream.fileno() > 2 and stream.writable():
                stream.flush()


def finalise_everything() -> list[object]:
    """Calls each `__del__` and closes each stream that writes. Returns them, to be kept alive."""
    found = _objects_where(
        lambda kind: _is_stream(kind) or _has_finaliser(kind) or kind is ModuleType
    )
    modules = [one for one in found if type(one) is ModuleType]
    # Where neither holds the other, a stream goes last: a `__del__` may reach it through a global.
    streams = [one for one in found if _is_stream(type(one))]
    others = [one for one in found if type(one) is not ModuleType and not _is_stream(type(one))]
    for one in _holders_first([*streams, *others]):
        if not _is_stream(type(one)):
            with suppress(Exception):
                one.close() if type(one) is GeneratorType else one.__del__()
        elif one is not sys.stdout and one is not sys.stderr and _is_open_for_writing(one):
            _close(one)
    # What is written in C, such as Arrow's files, finishes only when it is freed.
    for module in filter(is_users_module, modules):
        vars(module).clear()
    return found


def _close(stream: Any) -> None:
    try:
        # Closing a socket's pair would wait for a thread that reads from it.
        stream.flush() if isinstance(stream, io.BufferedRWPair) else stream.close()
    except OSError:
        traceback.print_exc()
    except Exception:  # What it writes to was closed on purpose.
        return


def _is_stream(kind: type) -> bool:
    return _STREAM in kind.__mro__


def _has_finaliser(kind: type) -> bool:
    return kind is GeneratorType or any(
        type(vars(base).get("__del__")) is FunctionType for base in kind.__mro__
    )


def _is_open_for_writing(stream: Any) -> bool:
    with suppress(Exception):
        return not stream.closed and stream.writable()
    return False


def _holders_first(objects: list[Any]) -> list[Any]:
    """Orders objects so that each comes before those that it holds, and otherwise in reverse."""
    unvisited = {id(one) for one in objects}
    held_first: list[Any] = []
    path: list[tuple[Any, Iterator[Any]]] = [(None, iter(objects))]
    while path:
        for one in path[-1][1]:
            if id(one) in unvisited:
                unvisited.remove(id(one))
                path.append((one, _held_by(one)))
                break
        else:
            held_first.append(path.pop()[0])
    return held_first[-2::-1]


def _held_by(holder: object) -> Iterator[object]:
    layer, seen = [holder], {id(holder)}
    for _ in range(_MOST_HOPS):
        found = {id(one): one for one in filter(gc.is_tracked, gc.get_referents(*layer))}
        layer = [
            one
            for number, one in found.items()
            if number not in seen and not issubclass(type(one), type | ModuleType | FunctionType)
        ]
        seen.update(found)
        yield from layer
