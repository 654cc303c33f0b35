"""A user's module that makes what belongs to one process: as it is imported, or on demand."""

import atexit
import contextlib
import ctypes
import functools
import logging.handlers
import os
import queue
import shutil
import signal
import sqlite3
import tempfile
import threading
import uuid


def connect(path=":memory:"):
    return sqlite3.connect(path, check_same_thread=False)


def works(connection):
    return connection.execute("select 1").fetchone() == (1,)


PID, THREAD = os.getpid(), threading.get_ident()
DESCRIPTOR = os.open(__file__, os.O_RDONLY)
_, PIPE = os.pipe()
FILES = [open(f"log-{name}", "a") for name in (os.getpid(), uuid.uuid4())]  # noqa: SIM115
FOLDER, SCRATCH = tempfile.TemporaryDirectory(), tempfile.mkdtemp()
DATABASE = connect(f"{FOLDER.name}/cache.db")
READY = threading.Event()
STATE = {"limit": 0, "connection": None}
model, rows = (n for n in range(3)), (n for n in range(3))
_is_open, _opened, _store, _is_armed = False, None, None, False
_by_name, _idle = {}, []


@atexit.register
def clean():
    shutil.rmtree(SCRATCH)


def _open():
    global _opened
    _opened = connect()


def opened():
    global _is_open
    if not _is_open:
        _open()
        _is_open = True
    return _opened


def by_name(name):
    if name not in _by_name:
        _by_name[name] = connect()
    return _by_name[name]


def in_state():
    if STATE["connection"] is None:
        STATE["connection"] = connect()
    return STATE["connection"]


@contextlib.contextmanager
def borrowed():
    connection = _idle.pop() if _idle else connect()
    yield connection
    _idle.append(connection)


def _remembering(function):
    results = {}

    def call(*args):
        if args not in results:
            results[args] = function(*args)
        return results[args]

    return call


remembered = _remembering(connect)


class Store:
    def __init__(self):
        self.link = connect()


def store():
    global _store
    _store = _store or Store()
    return _store


def arm():
    global _is_armed
    if not _is_armed:
        logging.addLevelName(signal.NSIG, "ARMED")
        _is_armed = True
    return logging.getLevelName(signal.NSIG) == "ARMED"


class Service:
    def __init__(self):
        self.is_started, self.requests, self.thread = False, queue.Queue(), None

    @functools.cached_property
    def cached(self):
        return connect()

    def answers(self):
        if not self.is_started:
            self.thread = threading.Thread(target=self._serve, daemon=True)
            self.thread.start()
            self.is_started = True
        self.requests.put(reply := queue.Queue())
        return reply.get(timeout=30)

    def _serve(self):
        while True:
            self.requests.get().put(True)


class Replying(logging.Handler):
    def emit(self, record):
        record.msg.put(True)


SERVICE, LISTENER = Service(), logging.handlers.QueueListener(queue.Queue(), Replying())
LISTENER.start()


def listens():
    LISTENER.queue.put(logging.makeLogRecord({"msg": (reply := queue.Queue())}))
    return reply.get(timeout=30)


class Settings:
    limit = 0


@functools.lru_cache
def settings(_region):
    return Settings()


@functools.cache
def cached_store():
    return Store()


class Comparing(type):
    """Its classes cannot be hashed, and raise the wrong error for what they lack."""

    def __eq__(cls, other):
        return cls is other

    def __getattr__(cls, name):
        raise KeyError(name)


class Odd(metaclass=Comparing):
    size = 1


class Packed(ctypes.Structure):
    unit = 1


ODD = Odd()
