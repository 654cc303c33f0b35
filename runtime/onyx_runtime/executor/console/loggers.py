"""Giving a worker the driver's loggers, with a stand-in for each of the driver's handlers.

A record for a stand-in goes to the driver, where the logger's filters and that handler take it.
A handler that user code adds in the worker stays the worker's own.
"""

import fcntl
import logging
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from typing import Any, NamedTuple

import cloudpickle

from onyx_runtime.executor.console.imports import RepeatedImports
from onyx_runtime.executor.console.records import Logged


class _HandlerState(NamedTuple):
    number: int
    level: int
    kind: type  # Its nearest class in the standard library.
    name: str | None
    file: str | None
    stream: str  # "stdout", "stderr", or empty.


class _LoggerState(NamedTuple):
    level: int = logging.NOTSET
    propagate: bool = True
    disabled: bool = False
    handlers: tuple[Any, ...] = ()
    filters: tuple[Any, ...] = ()

    @classmethod
    def of(cls, logger: logging.Logger) -> "_LoggerState":
        lists = tuple(logger.handlers), tuple(logger.filters)
        return cls(logger.level, logger.propagate, logger.disabled, *lists)

    def give_to(self, logger: logging.Logger) -> None:
        if logger.level != self.level:
            logger.setLevel(self.level)
        logger.propagate, logger.disabled = self.propagate, self.disabled
        logger.handlers, logger.filters = list(self.handlers), list(self.filters)


class LogSettings(NamedTuple):
    """How the driver's logging is set up."""

    loggers: dict[str, _LoggerState]  # With described handlers and pickled filters.
    level_names: dict[str, int]
    disabled_up_to: int
    taken_at: float

    @classmethod
    def of_this_process(cls) -> "LogSettings":
        loggers = {}
        for logger in _all_loggers():
            is_plain = logger.propagate and not (logger.level or logger.disabled)
            if logger.handlers or logger.filters or not is_plain or logger is logging.root:
                state = _LoggerState.of(logger)
                handlers = tuple(map(_describe, state.handlers))
                filters = tuple(_pickled_filters(logger))
                loggers[logger.name] = state._replace(handlers=handlers, filters=filters)
        names = {n: v for n, v in logging.getLevelNamesMapping().items() if _is_shown_as(v, n)}
        return cls(loggers, names, logging.root.manager.disable, time.time())

    @property
    def uses_stdout(self) -> bool:
        return any(h.stream == "stdout" for one in self.loggers.values() for h in one.handlers)


def all_handlers() -> dict[int, logging.Handler]:
    """This process's handlers, by the numbers that their stand-ins have."""
    return {id(handler): handler for logger in _all_loggers() for handler in logger.handlers}


def handle(logged: Logged, handlers: dict[int, logging.Handler]) -> None:
    """Passes a worker's record through the driver's filters to the driver's handlers."""
    logged.enter_context()
    record = logged.record()
    if passed := logging.getLogger(record.name).filter(record):
        record = passed if isinstance(passed, logging.LogRecord) else record
        for number in logged.handlers:
            if (handler := handlers.get(number)) and record.levelno >= handler.level:
                handler.handle(record)


class _StandIn(logging.Handler):
    """Looks enough like the driver's handler for code that checks whether to add its own."""

    def __init__(
        self, state: _HandlerState, send: Callable[[logging.LogRecord, list[int]], None]
    ) -> None:
        super().__init__(state.level)
        self.state, self._send = state, send
        self._name, self.baseFilename = state.name, state.file

    @cached_property
    def stream(self) -> Any:
        if self.state.file:
            return open(self.state.file, "a", buffering=1)
        return getattr(sys, self.state.stream, None)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.state.kind

    def emit(self, record: logging.LogRecord) -> None:
        self.forward(record, [self.state.number])

    def forward(self, record: logging.LogRecord, handlers: list[int]) -> None:
        try:
            self._send(record, handlers)
        except Exception:
            self.handleError(record)


class WorkerLogging:
    """Takes over a worker's `logging` module."""

    def __init__(
        self, settings: LogSettings, imports: RepeatedImports, send: Callable[[Logged], None]
    ) -> None:
        self._settings, self._imports = settings, imports
        self._unclaimed = dict(settings.loggers)
        self._stand_in = cache(lambda state: _StandIn(state, self._forward))
        self._send = send

    def install(self) -> None:
        for name, level in self._settings.level_names.items():
            logging.addLevelName(level, name)
        manager: Any = logging.root.manager
        # Touch few loggers: each write copies a page of the fork server's memory.
        if manager.disable != self._settings.disabled_up_to:
            logging.disable(self._settings.disabled_up_to)
        for name in self._settings.loggers:
            logger = logging.root if name == logging.root.name else manager.loggerDict.get(name)
            if isinstance(logger, logging.Logger):
                self._state_for(name).give_to(logger)
        self._get_logger, manager.getLogger = manager.getLogger, self._logger_named
        self._open_file = logging.FileHandler._open
        logging.FileHandler._open = lambda handler: self._open(handler)  # type: ignore[method-assign,assignment]
        logging.Logger.callHandlers = lambda *args: self._call_handlers(*args)  # type: ignore[method-assign]
        self._imports.guards.append(self._keeping_loggers)

    def _forward(self, record: logging.LogRecord, handlers: list[int]) -> None:
        self._send(Logged.of(record, handlers, self._imports.context_places))

    def _logger_named(self, name: str) -> logging.Logger:
        """Sets a logger up when it is first asked for, by when a module has chosen its class."""
        logger: logging.Logger = self._get_logger(name)
        while name:
            if name in self._unclaimed:
                self._state_for(name).give_to(self._get_logger(name))
            name = name.rpartition(".")[0]
        return logger

    def _state_for(self, name: str) -> _LoggerState:
        self._unclaimed.pop(name, None)
        state = self._settings.loggers.get(name, _LoggerState())
        return state._replace(handlers=tuple(map(self._stand_in, state.handlers)), filters=())

    @contextmanager
    def _keeping_loggers(self) -> Iterator[None]:
        """Undoes what an import does to loggers: the driver's settings have its effects already."""
        before = {logger: _LoggerState.of(logger) for logger in _all_loggers()}
        disabled_up_to = logging.root.manager.disable
        try:
            yield
        finally:
            for logger in _all_loggers():
                (before.get(logger) or self._state_for(logger.name)).give_to(logger)
            logging.disable(disabled_up_to)

    def _call_handlers(self, logger: logging.Logger, record: logging.LogRecord) -> None:
        if self._imports.is_repeating:
            return
        handlers = list(_handlers_above(logger)) or filter(None, [logging.lastResort])
        due = [handler for handler in handlers if record.levelno >= handler.level]
        if stand_ins := [handler for handler in due if type(handler) is _StandIn]:
            stand_ins[0].forward(record, [handler.state.number for handler in stand_ins])
        if len(due) > len(stand_ins):
            state = self._settings.loggers.get(logger.name, _LoggerState())
            if passed := _filterer(state.filters).filter(record):
                for handler in due:
                    if type(handler) is not _StandIn:
                        handler.handle(passed if isinstance(passed, logging.LogRecord) else record)

    def _open(self, handler: logging.FileHandler) -> Any:
        """Opens a `mode="w"` log for appending, and empties it only if it predates the job."""
        if "w" not in handler.mode:
            return self._open_file(handler)
        handler.mode = handler.mode.replace("w", "a")
        file = self._open_file(handler)
        if not self._imports.is_repeating:
            with suppress(OSError):  # It is a pipe or a device.
                fcntl.flock(file, fcntl.LOCK_EX)
                try:
                    if os.fstat(file.fileno()).st_mtime < self._settings.taken_at:
                        file.truncate(0)
                finally:
                    fcntl.flock(file, fcntl.LOCK_UN)
        return file


def _all_loggers() -> list[logging.Logger]:
    named = list(logging.root.manager.loggerDict.values())
    return [logging.root, *(one for one in named if isinstance(one, logging.Logger))]


def _handlers_above(logger: logging.Logger | None) -> Iterator[logging.Handler]:
    while logger:
        yield from logger.handlers
        logger = logger.parent if logger.propagate else None


def _is_shown_as(level: int, name: str) -> bool:
    return logging.getLevelName(level) == name


def _describe(handler: logging.Handler) -> _HandlerState:
    standard = (k for k in type(handler).__mro__ if k.__module__ in ("logging", "logging.handlers"))
    name, file = getattr(handler, "name", None), getattr(handler, "baseFilename", None)
    target = getattr(handler, "stream", handler)
    stream = "stdout" if target is sys.stdout else "stderr" if target is sys.stderr else ""
    kind = next(standard, logging.Handler)
    return _HandlerState(id(handler), handler.level, kind, name, file, stream)


def _pickled_filters(logger: logging.Logger) -> Iterator[bytes]:
    for one in logger.filters:
        with suppress(Exception):
            yield cloudpickle.dumps(one)


@cache
def _filterer(pickled: tuple[bytes, ...]) -> logging.Filterer:
    """Copies of the driver's filters, for records that go to the worker's own handlers."""
    filterer = logging.Filterer()
    for data in pickled:
        with suppress(Exception):
            filterer.addFilter(pickle.loads(data))
    return filterer
