"""Kinds of element. Their module is searched for instances, so it holds nothing else."""

import collections
import dataclasses
import enum


class Plain:
    def __init__(self, value):
        self.value = value


class Forgetful(Plain):
    def __getstate__(self):
        return {"value": None}


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object


class Colour(enum.Enum):
    RED = 1


class Url(str):
    def __new__(cls, path):
        url = super().__new__(cls, f"https://site/{path}")
        url.path = path
        return url


class Stateless:
    pass


class Tagged(str):
    pass


class BadLineError(Exception):
    def __init__(self, line):
        super().__init__(f"cannot parse {line}")
        self.line = line


Point = collections.namedtuple("Point", "x y")
MISSING = Plain("missing")
UNSET = Slotted("unset")
