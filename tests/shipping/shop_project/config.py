"""A user's settings, in many shapes."""

import collections
import contextvars
import dataclasses
import enum
import functools
import os
import sqlite3
import threading
import types
import uuid
from pathlib import Path
from random import random  # noqa: F401

LIMIT = 0
OBSOLETE = 1
RUN_ID = uuid.uuid4()
FOLDER = Path(__file__).parent
MISSING = object()
TABLE = {"a": 1, "nested": {"b": 2}, "missing": MISSING}
REPLACED = [1]
WORDS = {"the"}
BY_LETTER = collections.defaultdict(list)
RECENT = collections.deque(maxlen=2)
ORDERED = collections.OrderedDict(a=1, b=2)
LARGE = {n: str(n) for n in range(5000)}
OPERATIONS = {"scale": lambda n: n * LIMIT}
HANDLERS = {}
NAMES = []
OPTIONS = types.SimpleNamespace(mode="slow")
TENANT = contextvars.ContextVar("tenant", default="nobody")
LOCAL = threading.local()
LOCK = threading.Lock()
DATABASE = sqlite3.connect(":memory:", check_same_thread=False)
_connection = None
_rate = 1


class Store:
    retries = 0

    def __init__(self):
        self.name, self.lock = "default", threading.Lock()
        self.connection = sqlite3.connect(":memory:", check_same_thread=False)

    def label(self):
        return "plain"

    @classmethod
    def attempts(cls):
        return cls.retries + 1


@dataclasses.dataclass(slots=True)
class Limits:
    most: int = 1


@dataclasses.dataclass(frozen=True)
class Region:
    code: str


class Bag(dict):
    __getattr__ = dict.get


class Level(enum.Enum):
    LOW = 1
    HIGH = 2


STORE, LIMITS, BAG, LEVEL, REGIONS = Store(), Limits(), Bag(size=1), Level.LOW, {}
look_up = TABLE.get


def or_default(value=MISSING, table=TABLE):
    return table["a"] if value is MISSING else value


def set_rate(rate):
    global _rate
    _rate = rate


def rate():
    return _rate


def connection():
    global _connection
    if _connection is None:
        _connection = sqlite3.connect(":memory:", check_same_thread=False)
    return _connection


def register(function):
    if function.__name__ in HANDLERS:
        raise KeyError("registered twice")
    HANDLERS[function.__name__] = function
    return function


def _counter():
    count = 0

    def add(n):
        nonlocal count
        count += n
        return count

    return add


add = _counter()


@functools.singledispatch
def describe(value):
    return "anything"


@functools.cache
def cached_limit():
    return LIMIT


def greet(word="hello"):
    return word


def region():
    return os.environ.get("SHOP_REGION")
