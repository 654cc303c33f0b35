"""Giving an exception its step's name, and carrying it to the driver."""

import traceback
from contextlib import suppress
from typing import Any

from onyx_beam_runner.compat import pickling
from onyx_beam_runner.compat.dofns import is_blamed, mark_blamed
from onyx_runtime.errors import Failure, OnyxError

_OUR_FRAMES = ("onyx_beam_runner/", "onyx_runtime/", "<onyx ", "apache_beam/runners/common.py")


class WorkerTraceback(Exception):  # noqa: N818 - Never raised: it is shown as a cause.
    pass


def blame(error: BaseException, step: str, *, as_dofn: bool) -> BaseException:
    """Adds the step's name. In a DoFn, Beam rebuilds the exception around a longer message, or
    falls back on `RuntimeError`. Elsewhere it keeps the exception, so we only add a note."""
    if is_blamed(error) or isinstance(error, OnyxError):
        return error
    where = f"[while running '{step}']"
    if as_dofn:
        original = error
        try:
            error = type(original)(original.args[0] + f" {where}", *original.args[1:])
        except Exception:
            error = RuntimeError(f"{traceback.format_exception_only(original)[-1].strip()} {where}")
        error = error.with_traceback(original.__traceback__)
    else:
        vars(error).setdefault("__notes__", []).append(where)
    mark_blamed(error)
    return error


def describe(error: BaseException) -> Failure:
    is_rebuilt = is_blamed(error) and "__notes__" not in vars(error)
    original = error.__context__ if is_rebuilt and error.__context__ else error
    if isinstance(original, OnyxError):
        return Failure.of(original)
    shown = traceback.TracebackException.from_exception(original)
    shown.stack[:] = [f for f in shown.stack if not any(map(f.filename.__contains__, _OUR_FRAMES))]
    summary = "".join(traceback.format_exception_only(error)).strip()
    context = _pickled(original) if original is not error else b""
    return Failure(summary, "".join(shown.format()), pickling.dumps((_pickled(error), context)))


def rebuild(failure: Failure) -> BaseException:
    error: BaseException = OnyxError(failure.summary)
    if failure.exception:
        error, context = (_unpickled(data) for data in pickling.loads(failure.exception))
        error = error or RuntimeError(failure.summary)
        error.__context__ = context
    if failure.traceback:
        error.__cause__ = WorkerTraceback(f"in a worker\n{failure.traceback.rstrip()}")
    return error


def _pickled(error: BaseException) -> bytes:
    """Pickles as much of it as can be unpickled again, which is not all of every exception."""
    notes = {"__notes__": vars(error)["__notes__"]} if "__notes__" in vars(error) else {}
    for candidate in (
        error,
        _Bare(error, error.args, vars(error)),
        _Bare(error, (str(error),), notes),
    ):
        with suppress(Exception):
            data = pickling.dumps(candidate)
            if str(pickling.loads(data)) == str(error):
                return data
    return b""


def _unpickled(data: bytes) -> Any:
    with suppress(Exception):
        return pickling.loads(data)


class _Bare:
    """Unpickles as the exception, without calling its `__init__`."""

    def __init__(self, error: BaseException, args: tuple[Any, ...], state: dict[str, Any]) -> None:
        self._parts = type(error), args, state

    def __reduce__(self) -> tuple[Any, ...]:
        return _assemble, self._parts


def _assemble(kind: type[BaseException], args: tuple[Any, ...], state: dict[str, Any]) -> object:
    error = kind.__new__(kind, *args)
    vars(error).update(state)
    return error
