"""Going on when the process that hosts a `MultiProcessShared` object dies.

A new host makes the object anew, without what earlier calls did to it. So the task that finds the
host dead runs again, from `setup`. A handle that outlives the task connects to the new host.
"""

import functools
import socket
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.managers import BaseProxy, RemoteError
from typing import Any
from weakref import WeakKeyDictionary, ref

from onyx_beam_runner.compat import shared_objects as beams
from onyx_beam_runner.shipping.state.imports import AfterImport
from onyx_runtime.errors import HelperLost

_MOST_TRIES = 5
_CONNECT_SECONDS = 1.0
_CAUSE = "lost the process that hosted a shared object"


class SharedObjects:
    """A worker's handles to such objects. Make it before any of the user's code runs."""

    def __init__(self) -> None:
        self._links: WeakKeyDictionary[Any, _Link] = WeakKeyDictionary()
        self._is_in_task = self._has_lost = False
        imports = AfterImport(lambda _: None)
        with imports.holding_back():
            imports.add(beams.MODULE, self._watch_handles)

    def run(self, task: Callable[[], None], drop_steps: Callable[[], None]) -> None:
        """Raises `HelperLost` if a host was lost, even if the steps caught the error."""
        self._is_in_task = True
        try:
            task()
        finally:
            self._is_in_task = False
            if self._has_lost:
                self._has_lost = False
                drop_steps()
                raise HelperLost(_CAUSE)

    def note_loss(self) -> None:
        for link in list(self._links.values()):
            link.check_host()
        if self._is_in_task and not self._has_lost:
            self._has_lost = True
            raise HelperLost(_CAUSE)

    def _watch_handles(self) -> None:
        if not beams.shared_handles:
            return
        kind = sys.modules[beams.MODULE].MultiProcessShared
        acquire, release = kind.acquire, kind.release

        @functools.wraps(acquire)
        def watched_acquire(shared: Any) -> Any:
            connect = functools.partial(_acquire, acquire, shared)
            handle = connect()
            self._links[handle] = _Link(handle, connect, self)
            return handle

        @functools.wraps(release)
        def lenient_release(shared: Any, obj: Any) -> None:
            if not (obj in self._links and self._links[obj].is_lost):
                with _suppressing_lost_host(), _suppressing_shared_reply():
                    release(shared, obj)

        kind.acquire, kind.release = watched_acquire, lenient_release


class _Link:
    """Carries one handle's calls to the object, wherever that is now."""

    is_lost: bool

    def __init__(self, handle: Any, connect: Callable[[], Any], owner: SharedObjects) -> None:
        self._handle, self._connect, self._owner = ref(handle), connect, owner
        self._take(beams.target_of(handle))

    def check_host(self) -> None:
        if isinstance(self._target, BaseProxy) and not self.is_lost:
            try:
                socket.create_connection(beams.host_of(self._target), _CONNECT_SECONDS).close()
            except OSError as error:
                self.is_lost = not isinstance(error, TimeoutError)

    def _take(self, target: Any) -> None:
        self._target, self.is_lost = target, False
        if handle := self._handle():
            beams.retarget(handle, target)
        if isinstance(target, BaseProxy):
            beams.route_calls(target, self._call)

    def _call(self, method: str, args: Any = (), kwds: Any = None) -> Any:
        for _ in range(0 if beams.is_deletion(method) else _MOST_TRIES):
            with _suppressing_lost_host():
                return self._send(method, args, kwds or {})
            self.is_lost = True
            self._owner.note_loss()
        return self._send(method, args, kwds or {})

    def _send(self, method: str, args: Any, kwargs: Any) -> Any:
        if self.is_lost:
            self._take(beams.target_of(self._connect()))
        if isinstance(self._target, BaseProxy):
            return beams.send(self._target, method, args, kwargs)
        return getattr(self._target, method)(*args, **kwargs)


def _acquire(acquire: Callable[[Any], Any], shared: Any) -> Any:
    for _ in range(_MOST_TRIES):
        with _suppressing_lost_host():
            return acquire(shared)
        beams.forget_host(shared)
    return acquire(shared)


@contextmanager
def _suppressing_shared_reply() -> Iterator[None]:
    """A release's result, None, is sent as a proxy. When two workers release at once, one may drop
    the entry that both proxies share. The other then fails, after its release has been done."""
    try:
        yield
    except RemoteError as error:
        if "KeyError" not in str(error) or beams.MODULE.rpartition(".")[2] in str(error):
            raise


@contextmanager
def _suppressing_lost_host() -> Iterator[None]:
    """Lets through the errors that the object itself raised, which may be of the same types."""
    try:
        yield
    except (EOFError, ConnectionError) as error:
        *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
        if innermost.f_globals.get("__name__") != "multiprocessing.connection":
            raise
